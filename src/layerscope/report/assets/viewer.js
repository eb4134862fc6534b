// One example: its answer, its text by layer, the words-by-layers map and the projection.
function answerLine(example) {
  const quoted = (text) => html("bdi", {}, `“${text}”`);
  const parts = example.outcome === "abstained"
    ? ["No answer; its best span is ", quoted(example.answer)]
    : ["Answer ", html("b", {}, quoted(example.answer))];
  parts.push(`, confidence ${example.confidence.toFixed(2)} `);
  if (example.gold) {
    const gold = example.gold.flatMap((text) => [quoted(text), " "]);
    parts.push(html("span", { class: `verdict ${example.outcome}` }, example.outcome));
    parts.push(html("span", { class: "note" }, " Gold: ", ...(gold.length ? gold : ["no answer"])));
  }
  if (example.explained !== example.answer) parts.push(" Explained: ", quoted(example.explained));
  if (example.windows > 1) parts.push(html("span", { class: "note" }, ` · window ${example.window} of ${example.windows}`));
  return parts;
}

function viewer(data, onStep = () => {}) {
  let example, words, layer = 0;
  const [question, passage, answer] = [passageView("question"), passageView("passage"), html("p")];
  const [strip, map, projection] = [layerStrip(step), wordMap(step), projectionView(data)];
  const sample = (className, text) => html("span", { class: `word ${className}` }, text);
  const element = html("article", { class: "viewer", tabindex: -1 },
    question.element, answer, strip.element, passage.element,
    html("p", { class: "note key" }, sample("shade", "more important"), sample("top", "top word"),
      ...Object.values(WORD_KINDS).map((kind) => sample(kind, kind)), html("span", {}, "← → step through the layers")),
    html("h3", {}, "Words by layers"), map.element,
    html("p", { class: "note" }, "Each word's % of a layer's importance, for the words that are on top in some layer."),
    projection.element);

  function draw(wanted) {
    layer = Math.max(0, Math.min(Math.round(wanted), example.gap.length - 1));
    strip.show(example, layer);
    question.show(words.question, layer);
    passage.show(words.passage, layer);
    map.show(words.passage, layer);
    projection.show(example.projection, layer);
  }

  function step(wanted) {
    draw(wanted);
    onStep();
  }

  function show(chosen, wanted = layer) {
    [example, words] = [chosen, wordsOf(chosen)];
    answer.replaceChildren(...answerLine(example));
    draw(wanted);
  }

  function press(event) {
    const change = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const taken = event.altKey || event.metaKey || event.shiftKey || event.target.matches("select, input");
    if (!change || taken) return;
    event.preventDefault();
    step(layer + change);
  }

  element.onkeydown = press;
  return { element, show, press, layer: () => layer };
}

function singleExample(data) {
  const shown = viewer(data);
  shown.show(data.examples[0]);
  return shown;
}
