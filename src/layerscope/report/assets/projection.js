// One layer's hidden states in two dimensions. `onChoose` hears of the method that the reader chooses.
function projectionView({ categories: kinds, methods }, onChoose) {
  const inTheme = (colour) => (colour === "#000000" ? "currentColor" : colour);
  const method = html("select", { name: "method", "aria-label": "Projection", autocomplete: "off" });
  const picture = svg("svg", {
    class: "projection", viewBox: "-130 -80 1220 1350", role: "img", "aria-label": "Projection of the hidden states",
    fill: "currentColor", "font-size": 32, "text-anchor": "middle",
  });
  let title = [];
  const element = html("div", {}, html("div", { class: "controls" }, html("h3", {}, "Hidden states"), method), picture,
    html("p", { class: "downloads" }, "Download ", ...pictureButtons("projection", picture, () => title)));
  method.onchange = () => onChoose(method.selectedIndex ? method.value : "");

  const mark = (x, y, numerical, look) => (numerical
    ? svg("rect", { x: x - 12, y: y - 12, width: 24, height: 24, stroke: "currentColor", "stroke-width": 3, ...look })
    : svg("circle", { cx: x, cy: y, r: 11, ...look }));

  function key() {
    const entries = [...kinds.map(([kind, colour]) => [kind === "sentence" ? "answer's sentence" : kind, inTheme(colour)]), ["numerical", "none"]];
    return entries.flatMap(([name, fill], index) => {
      const [x, y] = [-40 + 400 * (index % 3), 1180 + 50 * Math.floor(index / 3)];
      return [mark(x, y, name === "numerical", { fill }), svg("text", { x: x + 26, y: y + 11, "text-anchor": "start" }, name)];
    });
  }

  const axes = (name) => [
    svg("rect", { x: -70, y: -70, width: 1140, height: 1140, fill: "none", stroke: "#999", "stroke-width": 2 }),
    svg("text", { x: 500, y: 1115 }, `${name} dimension 1`),
    svg("text", { transform: "translate(-90 500) rotate(-90)" }, `${name} dimension 2`),
  ];

  function show(example, layer, wanted) {
    element.hidden = !example.projection;
    if (!example.projection) return;
    const { tokens, categories, numerical, points } = example.projection;
    if (!method.length) method.append(...Object.keys(points).map((name) => new Option(methods[name], name)));
    choose(method, wanted);
    title = [`${methods[method.value]} of the hidden states at layer ${layer}`, example.question.join("")];
    const backgroundFirst = tokens.map((_, i) => i).sort((a, b) => categories[b] - categories[a]);
    picture.replaceChildren(...axes(methods[method.value]), ...key(), ...backgroundFirst.flatMap((i) => {
      const [x, y] = points[method.value][layer][i];
      const [kind, fill] = kinds[categories[i]];
      const dot = mark(x, y, numerical[i], { fill: inTheme(fill), "data-tip": `${tokens[i]} (${kind}${numerical[i] ? ", numerical" : ""})` });
      return kind === "answer" ? [dot, svg("text", { x, y: y - 20 }, tokens[i])] : [dot];
    }));
  }

  return { element, show };
}
