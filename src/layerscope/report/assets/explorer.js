// Searching a run's examples, with the chosen one beside the list.
function explorer(data) {
  const PAGE = 100;
  const searchable = new Map(data.examples.map((each) =>
    [each, [each.id, each.question.join(""), each.passage.join("")].join("\n").toLowerCase()]));
  const types = [...new Set(data.examples.map((each) => each.question_type).filter(Boolean))].sort();
  let [current, listed, moved] = [data.examples[0], PAGE, null];

  const select = (name, any, values) =>
    html("select", { name, "aria-label": name }, new Option(any, ""), ...values.map((each) => new Option(each)));
  const search = html("input", { type: "search", placeholder: "Search questions, passages, ids", "aria-label": "Search" });
  const [outcome, type] = [select("outcome", "any outcome", ["right", "wrong", "abstained"]), select("type", "any type", types)];
  const [quantifier, projected] = ["quantifier", "projection"].map((name) => html("input", { type: "checkbox", name }));
  const count = html("span", { class: "note matches" });
  const controls = html("div", { class: "controls" }, search, outcome,
    ...(types.length ? [type, html("label", {}, quantifier, " quantifier")] : []),
    html("label", {}, projected, " with projection"), count);
  const [list, link] = [html("ul", { class: "examples" }), html("a", { class: "note", hidden: "" })];
  const shown = viewer(data, remember);
  shown.element.prepend(link);
  const element = html("div", {}, controls, html("div", { class: "explorer" }, list, shown.element));

  function matches() {
    const terms = search.value.toLowerCase().split(/\s+/);
    return data.examples.filter((each) =>
      (!outcome.value || each.outcome === outcome.value) &&
      (!type.value || each.question_type === type.value) &&
      (!quantifier.checked || each.quantifier) &&
      (!projected.checked || each.projection) &&
      terms.every((term) => searchable.get(each).includes(term)));
  }

  function button(attributes, onclick, ...children) {
    return html("li", {}, Object.assign(html("button", attributes, ...children), { onclick }));
  }

  function drawList() {
    const found = matches();
    count.textContent = `${found.length} of ${data.examples.length}`;
    const items = found.slice(0, listed).map((each) => button(
      { "aria-current": each === current, "data-id": each.id, dir: "auto" },
      () => choose(each),
      each.question.join(""),
      html("small", {}, [each.outcome, each.question_type].filter(Boolean).join(" · ")),
    ));
    if (found.length > listed) {
      items.push(button({ class: "more" }, () => { listed += PAGE; drawList(); }, `Show more (${found.length - listed} left)`));
    }
    list.replaceChildren(...items);
  }

  function updateLink() {
    link.textContent = `Link to ${current.id}`;
    link.href = `#${new URLSearchParams({ example: current.id, layer: shown.layer() })}`;
    link.hidden = !moved;
  }

  function remember() {
    updateLink();
    moved?.(link.getAttribute("href"));
  }

  function choose(example) {
    current = example;
    shown.show(example);
    for (const each of list.querySelectorAll("[data-id]")) {
      each.setAttribute("aria-current", each.dataset.id === example.id);
    }
    remember();
  }

  function follow(address) {
    const wanted = new URLSearchParams(address.slice(1));
    const example = data.examples.find((each) => each.id === wanted.get("example"));
    current = example ?? current;
    shown.show(current, Number(wanted.get("layer")) || 0);
    updateLink();
    drawList();
    if (wanted.has("example")) element.scrollIntoView();
    if (wanted.has("example") && !example) count.append(". The linked example is not in this page.");
  }

  controls.oninput = () => {
    listed = PAGE;
    const found = matches();
    if (found.length && !found.includes(current)) choose(found[0]);
    drawList();
  };
  list.onkeydown = shown.press;
  follow("");
  return { element, follow, onMove: (listener) => (moved = listener) };
}
