// What a search ignores: case, accents, and the shape of quotes and dashes.
const searchForm = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase()
  .replace(/[‘’‚ʼ′`]/g, "'").replace(/[“”„«»]/g, '"').replace(/\p{Pd}/gu, "-");

// Searching a run's examples, with the chosen one beside the list.
function explorer(data, changed) {
  const PAGE = 100;
  // No id starts with a blank.
  const NONE = " nothing";
  const searchable = new Map(data.examples.map((each) =>
    [each, searchForm([each.id, each.question.join(""), each.passage.join("")].join("\n"))]));
  const types = [...new Set(data.examples.map((each) => each.question_type).filter(Boolean))].sort();
  let [current, mate, listed] = [data.examples[0], null, PAGE];

  const select = (name, any, values) => html("select", { name, "aria-label": name, autocomplete: "off" },
    new Option(any, ""), ...values.map((each) => new Option(each, each)));
  const search = html("input", { type: "search", placeholder: "Search questions, passages, ids", "aria-label": "Search", autocomplete: "off" });
  const [outcome, type] = [select("outcome", "any outcome", ["right", "wrong", "abstained"]), select("type", "any type", types)];
  const [quantifier, projected] = ["quantifier", "projection"].map((name) => html("input", { type: "checkbox", name, autocomplete: "off" }));
  const byColumn = columnFilter(data.examples);
  const count = html("span", { class: "note matches", role: "status" });
  const controls = html("div", { class: "controls" }, search, outcome,
    ...(types.length ? [type, html("label", {}, quantifier, " quantifier")] : []),
    ...byColumn.elements, html("label", {}, projected, " with projection"), count);
  const list = html("ul", { class: "examples" });
  const link = button({ class: "link copy" }, copyLink);
  // `layerscope serve` shows the report at this path, and the live view at the root.
  const live = html("a", { class: "copy to-live-view" }, "Open in the live view");
  live.hidden = location.protocol !== "http:" || location.pathname !== "/report";
  // The two viewers of a pair keep to one layer and one measure.
  const [shown, other] = [0, 1].map((side) => viewer(data, () => {
    const { layer, show } = [shown, other][side].state();
    if (mate) [other, shown][side].show([mate, current][side], layer, show);
    changed("adjusted");
  }));
  const beside = html("select", { name: "beside", autocomplete: "off" });
  const [pairing, viewers] = [labelled("Beside it:", beside), html("div", { class: "viewers" })];
  beside.onchange = () => { setBeside(beside.value); changed("moved"); };
  const nothing = html("p", { class: "caution nothing" }, "Nothing found. Change the search or the filters.");
  const both = html("div", { class: "explorer" }, list, html("div", {}, html("div", { class: "controls" }, link, live, pairing), viewers));

  function matches() {
    const terms = searchForm(search.value).split(/\s+/);
    return data.examples.filter((each) =>
      (!outcome.value || each.outcome === outcome.value) &&
      (!type.value || each.question_type === type.value) &&
      (!quantifier.checked || each.quantifier) &&
      (!projected.checked || each.projection) &&
      byColumn.admits(each) &&
      terms.every((term) => searchable.get(each).includes(term)));
  }

  function drawList() {
    const found = matches();
    count.textContent = `${found.length} of ${data.examples.length}`;
    [both.hidden, nothing.hidden] = [!found.length, found.length > 0];
    const items = found.slice(0, listed).map((each) => button(
      { "aria-current": each === current, "data-id": each.id, dir: "auto" },
      () => { open(each); changed("moved"); },
      each.question.join(""),
      html("small", {}, [each.pinned && "pinned", each.outcome, each.question_type, byColumn.label(each)].filter(Boolean).join(" · ")),
    ));
    if (found.length > listed) items.push(button({ class: "more" }, showMore, `Show more (${found.length - listed} left)`));
    list.replaceChildren(...items.map((each) => html("li", {}, each)));
  }

  function showMore() {
    listed += PAGE;
    drawList();
    list.querySelectorAll("button")[listed - PAGE].focus();
  }

  function copyLink() {
    const copied = navigator.clipboard?.writeText(changed("adjusted")) ?? Promise.reject();
    copied.then(() => "Copied", () => "Copy it from the address bar").then((text) => (link.textContent = text));
  }

  function setBeside(id) {
    choose(beside, id);
    mate = beside.value === NONE ? null : data.examples.find((each) => each.id === beside.value);
    const { layer, show } = shown.state();
    if (mate) other.show(mate, layer, show);
    if (!viewers.firstChild) viewers.append(shown.element);
    if (mate) viewers.append(other.element);
    else other.element.remove();
  }

  function open(example, ...view) {
    current = example;
    shown.show(example, ...view);
    const mates = data.examples.filter((each) => each.key !== null && each.key === example.key && each !== example);
    beside.replaceChildren(...mates.map((each) => new Option([each.columns.variant, each.id].filter(Boolean).join(": "), each.id)),
      new Option("nothing", NONE));
    pairing.hidden = !mates.length;
    setBeside();
    live.href = `/#${new URLSearchParams({ example: example.id })}`;
    link.textContent = `Copy a link to ${current.id}`;
    for (const each of list.querySelectorAll("[data-id]")) each.setAttribute("aria-current", each.dataset.id === example.id);
  }

  const state = () => ({
    example: current.id, ...shown.state(), search: search.value, outcome: outcome.value, type: type.value,
    quantifier: quantifier.checked, projected: projected.checked, ...byColumn.state(),
    beside: beside.selectedIndex ? beside.value : "",
  });

  function restore(view) {
    search.value = view.search ?? "";
    choose(outcome, view.outcome);
    choose(type, view.type);
    [quantifier.checked, projected.checked] = [Boolean(view.quantifier), Boolean(view.projected)];
    byColumn.restore(view);
    const linked = data.examples.find((each) => each.id === view.example);
    open(linked ?? matches()[0] ?? data.examples[0], Number(view.layer) || 0, view.show ?? "");
    setBeside(view.beside);
    drawList();
    if (view.example && !linked) count.append(". The linked example is not in this page.");
  }

  controls.oninput = ({ target }) => {
    listed = PAGE;
    const found = matches();
    if (found.length && !found.includes(current)) open(found[0]);
    drawList();
    changed(target === search ? "typed" : "moved");
  };
  list.onkeydown = shown.press;
  return { element: html("div", {}, controls, nothing, both), state, restore };
}
