// The spans that the model weighed. `offer` gives what a live page lets the reader do with one.
function candidateList(terms, offer) {
  const element = html("div", { class: "scroll" });
  let drawn = null;

  function show(example) {
    const { candidates, explained } = example;
    const several = example.passages.length > 0;
    // Drawing the same again would take the keyboard's focus away.
    const wanted = JSON.stringify([candidates, explained, example.passages, example.shown_passage]);
    if (wanted === drawn) return;
    drawn = wanted;
    element.hidden = !candidates.length;
    element.replaceChildren(html("table", { class: "candidates" },
      html("tr", {}, html("th", { class: "text" }, "candidate"), several ? html("th", { class: "text" }, "passage") : "", html("th", {}, "probability"),
        html("th", {}, term(terms.logits, "logits")), html("th", { class: "characters" }, "characters")),
      ...candidates.map((each) => html("tr", {},
        html("td", { class: "text" }, html("bdi", {}, each.text)),
        several ? html("td", { class: "text from" }, ...passageLabel(example, each.passage)) : "",
        html("td", { class: "meter", style: `--share:${percent(each.probability)}%` }, each.probability.toFixed(3)),
        html("td", {}, each.score.toFixed(1)), html("td", { class: "characters" }, `${each.start}:${each.end}`),
        offer ? html("td", { class: "text" }, ...offer(each)) : ""))));
  }

  return { element, show };
}

// A long passage from end to end, with each window's best span where it stands. Of several passages it is the shown one.
function documentMap(terms, offer) {
  const LISTED = 5;
  const element = html("div", { class: "document-map" });

  function show(example) {
    const [windows, several] = [ownWindows(example), example.passages.length > 0];
    element.hidden = windows.length < (several ? 2 : 1);
    if (element.hidden) return;
    const scores = windows.map((each) => each.score);
    const first = several ? windows[0].covers[0] : 0;
    const [low, high, length] = [Math.min(...scores), Math.max(...scores), windows.at(-1).covers[1] - first];
    const across = (character) => `${percent(character / length)}%`;
    const about = (each) => `logits ${each.score.toFixed(1)}, characters ${each.start}:${each.end}`;
    const shown = windows.filter((each) => [example.window, example.rival_part?.window].includes(each.window + 1));
    const picture = html("div", { class: "document", role: "img", "aria-label": "Each window's best span along the passage" },
      ...shown.map(({ covers: [from, to] }) => html("i", { style: `left:${across(from - first)};width:${across(to - from)}` })),
      ...windows.map((each) => html("b", {
        class: each.score === high ? "best" : "",
        style: `left:${across((each.start + each.end) / 2 - first)};height:${percent(0.08 + 0.88 * ((each.score - low) / (high - low) || 0))}%`,
        "data-tip": `Window ${each.window + 1}: “${each.text}”, ${about(each)}`,
      })));
    const strongest = [...windows].sort((a, b) => b.score - a.score).slice(0, LISTED);
    element.replaceChildren(html("h3", {}, several ? `The whole of passage ${example.shown_passage + 1}` : "The whole passage"), picture,
      html("p", { class: "note" }, "Each ", term(terms.window, "window"), "'s best span stands where it lies, and is taller the " +
        "higher it scores. The shaded part is shown below.", ...(offer ? [] : [" To explain another, give its characters to ",
        html("code", {}, "explain --span"), " or ", html("code", {}, "--versus"), "."])),
      html("ul", { class: "note" }, ...strongest.map((each) =>
        html("li", {}, `Window ${each.window + 1}: `, quoted(each.text), `, ${about(each)} `, ...(offer?.(each) ?? [])))));
  }

  return { element, show };
}
