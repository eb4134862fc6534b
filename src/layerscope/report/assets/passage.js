// The characters of a word's element, and whether two such ranges share any.
const rangeOf = (word) => word.dataset.span.split(":").map(Number);
const overlap = (a, b) => Array.isArray(a) && Array.isArray(b) && a[0] < b[1] && b[0] < a[1];

// A text whose words are coloured by one layer's evidence or importance.
function passageView(className) {
  const element = html("p", { class: className, dir: "auto" });

  let drawn = null;

  // While the text stays, its elements do too, and with them whatever the reader has selected.
  function show(words, layer, scale) {
    const text = JSON.stringify(words.map((word) => [word.before, word.text]));
    if (text !== drawn) element.replaceChildren(...words.flatMap((word) => [word.before, html("span", {}, word.text)]));
    drawn = text;
    words.forEach((word, index) => fill(element.children[index], {
      class: `word ${word.kind} ${word.classes.length ? "classed" : ""} ${scale.measure === "importance" && word.onTop[layer] ? "top" : ""}`,
      style: scale.style(word, layer),
      "data-tip": [`${word.text}: ${scale.text(word[scale.measure][layer], 1)}`, word.kind, ...word.classes].filter(Boolean).join(", "),
      ...(word.span && { "data-span": word.span.join(":"), "data-part": word.inQuestion ? "question_words" : "words" }),
    }, []));
  }

  return { element, show };
}

// The words that are strongest in some layer, with their value in every layer.
function wordMap(onChoose) {
  const STRONGEST = 4;
  let drawn = null;
  const table = html("table", { class: "word-map" });
  table.onclick = ({ target }) => target.dataset.layer && onChoose(Number(target.dataset.layer));

  function strongest(words, scale) {
    if (scale.measure === "importance") return words.passage.filter((word) => word.onTop.includes(true));
    const all = [...words.question, ...words.passage, ...words.special];
    const chosen = new Set(scale.largest.flatMap((_, layer) => [1, -1].flatMap((sign) => all
      .filter((word) => sign * scale.strength(word, layer) > 0.08)
      .sort((a, b) => sign * (b.evidence[layer] - a.evidence[layer])).slice(0, STRONGEST))));
    return all.filter((word) => chosen.has(word));
  }

  function show(words, current, scale) {
    drawn = { words, scale };
    const cell = (tag, layer, style, text) =>
      html(tag, { class: layer === current ? "current" : "", style, "data-layer": layer }, text);
    table.replaceChildren(
      html("tr", {}, html("th", {}, "layer"), ...scale.largest.map((_, layer) => cell("th", layer, "", layer))),
      ...strongest(words, scale).map((word) => html("tr", {},
        html("th", {}, html("bdi", { class: `word ${word.kind}` }, word.text), word.inQuestion ? html("small", {}, " question") : ""),
        ...word[scale.measure].map((value, layer) => cell("td", layer, scale.style(word, layer), scale.text(value))))),
    );
  }

  function save() {
    const { words, scale } = drawn;
    const rows = [...words.question, ...words.passage].map((word) =>
      [csvText(word.text), word.inQuestion ? "question" : "passage", ...word[scale.measure].map((value) => value.toPrecision(4))]);
    const header = ["word", "part", ...scale.largest.map((_, layer) => `layer ${layer}`)];
    download(`${scale.measure}.csv`, `\ufeff${[header, ...rows].join("\n")}\n`, "text/csv");
  }

  const scrolling = html("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": "Words by layers" }, table);
  const saving = html("p", { class: "downloads" }, "Download all words as ", button({ class: "link all-words" }, save, "CSV"));
  return { element: html("div", {}, scrolling, saving), show };
}

// The switch between evidence and importance, and what the colours then mean.
function legend(terms, onChoose) {
  const buttons = ["evidence", "importance"].map((name) =>
    button({ "data-measure": name, "data-tip": terms[name] }, () => onChoose(name), name));
  const meaning = html("span", { class: "legend" });

  function show(example, layer, scale) {
    for (const each of buttons) each.setAttribute("aria-pressed", each.dataset.measure === scale.measure);
    const [top, ramp] = [scale.largest[layer], html("i", { class: `ramp ${scale.measure}` })];
    meaning.replaceChildren(...(scale.measure === "importance"
      ? [html("span", {}, "0"), ramp, html("span", {}, `${scale.text(top)} of the layer`)]
      : [html("span", {}, html("bdi", {}, example.sides[1]), ` ${scale.text(-top)}`), ramp,
        html("span", {}, `${scale.text(top)} `, html("bdi", {}, example.sides[0]))]));
  }

  const group = html("span", { class: "switch", role: "group", "aria-label": "Colour by" }, ...buttons);
  return { element: html("div", { class: "controls" }, group, meaning), show };
}
