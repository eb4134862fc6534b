// What a search ignores: case, accents, and the shape of quotes and dashes.
const searchForm = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase()
  .replace(/[‘’‚ʼ′`]/g, "'").replace(/[“”„«»]/g, '"').replace(/\p{Pd}/gu, "-");

// Searching a run's examples, with the chosen one beside the list.
function explorer(data, changed) {
  const PAGE = 100;
  const searchable = new Map(data.examples.map((each) =>
    [each, searchForm([each.id, each.question.join(""), each.passage.join("")].join("\n"))]));
  const types = [...new Set(data.examples.map((each) => each.question_type).filter(Boolean))].sort();
  let [current, listed] = [data.examples[0], PAGE];

  const select = (name, any, values) => html("select", { name, "aria-label": name, autocomplete: "off" },
    new Option(any, ""), ...values.map((each) => new Option(each, each)));
  const search = html("input", { type: "search", placeholder: "Search questions, passages, ids", "aria-label": "Search", autocomplete: "off" });
  const [outcome, type] = [select("outcome", "any outcome", ["right", "wrong", "abstained"]), select("type", "any type", types)];
  const [quantifier, projected] = ["quantifier", "projection"].map((name) => html("input", { type: "checkbox", name, autocomplete: "off" }));
  const count = html("span", { class: "note matches", role: "status" });
  const controls = html("div", { class: "controls" }, search, outcome,
    ...(types.length ? [type, html("label", {}, quantifier, " quantifier")] : []),
    html("label", {}, projected, " with projection"), count);
  const list = html("ul", { class: "examples" });
  const link = button({ class: "link copy" }, copyLink);
  const shown = viewer(data, () => changed("adjusted"));
  shown.element.prepend(link);
  const nothing = html("p", { class: "caution nothing" }, "Nothing found. Change the search or the filters.");
  const both = html("div", { class: "explorer" }, list, shown.element);

  function matches() {
    const terms = searchForm(search.value).split(/\s+/);
    return data.examples.filter((each) =>
      (!outcome.value || each.outcome === outcome.value) &&
      (!type.value || each.question_type === type.value) &&
      (!quantifier.checked || each.quantifier) &&
      (!projected.checked || each.projection) &&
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
      html("small", {}, [each.outcome, each.question_type].filter(Boolean).join(" · ")),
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

  function open(example, ...view) {
    current = example;
    shown.show(example, ...view);
    link.textContent = `Copy a link to ${current.id}`;
    for (const each of list.querySelectorAll("[data-id]")) each.setAttribute("aria-current", each.dataset.id === example.id);
  }

  const state = () => ({
    example: current.id, ...shown.state(), search: search.value, outcome: outcome.value, type: type.value,
    quantifier: quantifier.checked, projected: projected.checked,
  });

  function restore(view) {
    search.value = view.search ?? "";
    choose(outcome, view.outcome);
    choose(type, view.type);
    [quantifier.checked, projected.checked] = [Boolean(view.quantifier), Boolean(view.projected)];
    const linked = data.examples.find((each) => each.id === view.example);
    open(linked ?? matches()[0] ?? data.examples[0], Number(view.layer) || 0, view.show ?? "");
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
