// A text whose words are coloured by one layer's importance.
function passageView(className) {
  const element = html("p", { class: className, dir: "auto" });

  function show(words, layer) {
    element.replaceChildren(...words.flatMap((word) => [word.before, html("span", {
      class: `word ${word.kind} ${word.onTop[layer] ? "top" : ""}`,
      style: shade(word.strengths[layer]),
      "data-tip": `${word.text}: ${percent(word.shares[layer])}%${word.kind && `, ${word.kind}`}`,
    }, word.text)]));
  }

  return { element, show };
}

// The words that are on top in some layer, with their share of every layer.
function wordMap(onChoose) {
  const table = html("table", { class: "word-map" });
  table.onclick = ({ target }) => target.dataset.layer && onChoose(Number(target.dataset.layer));

  function show(words, current) {
    const cell = (tag, layer, style, text) =>
      html(tag, { class: layer === current ? "current" : "", style, "data-layer": layer }, text);
    table.replaceChildren(
      html("tr", {}, html("th", {}, "layer"), ...(words[0]?.shares ?? []).map((_, layer) => cell("th", layer, "", layer))),
      ...words.filter((word) => word.onTop.includes(true)).map((word) => html("tr", {},
        html("th", {}, html("bdi", { class: `word ${word.kind}` }, word.text)),
        ...word.shares.map((share, layer) => cell("td", layer, shade(word.strengths[layer]), percent(share))))),
    );
  }

  return { element: html("div", { class: "scroll" }, table), show };
}
