// The control that steps through the layers, with what is known of the chosen one.
function layerStrip(onChoose) {
  const slider = html("input", { type: "range", min: 0, value: 0, "aria-label": "Layer", autocomplete: "off" });
  const [number, facts] = [html("b", { class: "layer-number" }), html("span", { class: "note" })];
  slider.oninput = () => onChoose(slider.valueAsNumber);

  function show(example, layer) {
    slider.max = example.gap.length - 1;
    slider.value = number.textContent = layer;
    const flag = example.flagged.includes(layer) ? " ⚠ not converged" : "";
    facts.textContent = `gap ${percent(example.gap[layer])}%, ${example.nodes[layer]} nodes${flag}`;
  }

  const name = html("span", { class: "layer-name" }, "Layer ", number);
  return { element: html("div", { class: "controls layer-strip" }, name, slider, facts), show };
}
