// Several passages: their names, and the list of them. An example with a single text has no `passages`.

// A passage's part of the context, which has its title on a line above its text.
const withTitle = ({ title, text }) => (title ? `${title}\n${text}` : text);

// A passage as people count them, with its title and its gold mark, for use in a sentence.
function passageName({ passages }, index) {
  const { title, gold } = passages[index];
  const notes = [title && quoted(title), gold !== null && (gold ? "marked as gold" : "not marked as gold")].filter(Boolean);
  return [`passage ${index + 1}`, ...(notes.length ? [" (", ...notes.flatMap((each) => [", ", each]).slice(1), ")"] : [])];
}

// The same in short, for a table.
function passageLabel({ passages }, index) {
  const { title, gold } = passages[index];
  return [html("b", {}, index + 1), " ", html("bdi", {}, title), " ", gold ? html("span", { class: "gold", "data-tip": "The data marks this passage as gold." }, "gold") : ""];
}

// Where a span lies, as the end of a sentence about it.
const inPassage = (example, { passage }) => (example.passages.length ? ` in passage ${passage + 1}` : "");

// The best spans of the windows that belong to the shown passage.
const ownWindows = (example) => example.by_window.filter((each) => each.passage === example.shown_passage);

// The line above the text of `part`, which is the example itself or its rival's half.
function shownPassage(example, part) {
  if (!example.passages.length) return "";
  const isLong = example.by_window.filter((each) => each.passage === part.shown_passage).length > 1;
  return html("p", { class: "shown-passage" }, isLong ? `Showing window ${part.window}, a part of ` : "Showing ", ...passageName(example, part.shown_passage));
}

// Every passage with its best span. `offer` gives what a live page lets the reader do with a span.
function passageList(terms, offer) {
  const element = html("div", { class: "passage-list" });
  let drawn = null;

  function row(example, { title, text, best }, index) {
    const isShown = index === example.shown_passage;
    const figures = best ? `logits ${best.score.toFixed(1)}, characters ${best.start}:${best.end}` : "The model can read none of its text.";
    const opening = title ? "" : html("bdi", {}, " ", excerpt(text, 0, 24, 0));
    const summary = html("summary", {}, ...passageLabel(example, index), opening, isShown ? html("small", {}, " shown below") : "");
    return html("li", { "aria-current": isShown },
      html("details", {}, summary, html("p", { class: "note", dir: "auto" }, text)),
      html("div", { class: "best" }, best ? quoted(best.text) : "", " ", html("small", {}, figures), " ", ...(best && offer ? offer(best) : [])));
  }

  function show(example) {
    // Drawing the same again would fold the texts, and take the keyboard's focus away.
    const wanted = JSON.stringify([example.passages, example.shown_passage, example.explained, example.contrast?.span]);
    if (wanted === drawn) return;
    drawn = wanted;
    element.hidden = !example.passages.length;
    if (element.hidden) return element.replaceChildren();
    element.replaceChildren(html("h3", {}, `The ${example.passages.length} passages, and the best span of each`),
      html("p", { class: "note" }, "The model reads each passage on its own, and the best span of all is the one with the highest ", term(terms.logits, "logits"),
        ". Click a passage to read it.", ...(offer ? [] : [" To explain another span, give its characters to ", html("code", {}, "explain --span"), "."])),
      html("ul", {}, ...example.passages.map((each, index) => row(example, each, index))));
  }

  return { element, show };
}
