// One layer's hidden states in two dimensions.
function projectionView({ categories: kinds, methods }) {
  const inTheme = (colour) => (colour === "#000000" ? "currentColor" : colour);
  const method = html("select", { name: "method", "aria-label": "Projection" });
  const picture = svg("svg", {
    class: "projection", viewBox: "-60 -60 1120 1120", role: "img", "aria-label": "Projection of the hidden states",
    fill: "currentColor", "font-size": 32, "text-anchor": "middle", "dominant-baseline": "central",
  });
  const key = html("p", { class: "note key" },
    ...kinds.map(([kind, colour]) => html("span", {}, html("b", { style: `color:${inTheme(colour)}` }, "●"),
      kind === "sentence" ? " answer's sentence" : ` ${kind}`)),
    html("span", {}, "■ numerical"));
  const element = html("div", {}, html("div", { class: "controls" }, html("h3", {}, "Hidden states"), method), picture, key,
    html("p", { class: "downloads" }, "Download ", button({ class: "link" }, () => downloadPicture("projection", picture), "SVG")));

  function show(projection, layer) {
    element.hidden = !projection;
    if (!projection) return;
    const { tokens, categories, numerical, points } = projection;
    if (!method.length) method.append(...Object.keys(points).map((name) => new Option(methods[name], name)));
    method.onchange = () => show(projection, layer);
    const backgroundFirst = tokens.map((_, i) => i).sort((a, b) => categories[b] - categories[a]);
    picture.replaceChildren(...backgroundFirst.flatMap((i) => {
      const [x, y] = points[method.value][layer][i];
      const [kind, fill] = kinds[categories[i]];
      const look = { fill: inTheme(fill), "data-tip": `${tokens[i]} (${kind}${numerical[i] ? ", numerical" : ""})` };
      const dot = numerical[i]
        ? svg("rect", { x: x - 12, y: y - 12, width: 24, height: 24, stroke: "currentColor", "stroke-width": 3, ...look })
        : svg("circle", { cx: x, cy: y, r: 11, ...look });
      return kind === "answer" ? [dot, svg("text", { x, y: y - 30 }, tokens[i])] : [dot];
    }));
  }

  return { element, show };
}
