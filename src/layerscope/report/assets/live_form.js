// The question and the passage, the examples to start from, and what has been tried.
function askingForm({ onAsk, onRecipe, onExample, onReturn, onError }) {
  const MOST_TRIED = 30;
  const question = html("textarea", { rows: 2, name: "question", dir: "auto", autocomplete: "off" });
  const context = html("textarea", { name: "context", dir: "auto", rows: 8, autocomplete: "off" });
  const field = (text, control) => html("label", { class: "field" }, text, control);
  const search = html("input", { type: "search", placeholder: "Search questions and ids", "aria-label": "Search the examples" });
  const [examples, tried, total] = [html("ul", { class: "examples starts" }), html("ul", { class: "examples tried" }), html("p", { class: "note" })];
  const starts = html("details", {}, html("summary", {}, "Start from an example"), search, examples, total);
  const past = html("details", { hidden: "" }, html("summary", {}, "What you tried"), tried);
  const inputs = html("div", {}, field("Question", question), field("Passage", context));
  const recipes = html("select", { name: "recipe", autocomplete: "off" },
    html("option", { value: "" }, "default: Integrated Gradients"), html("option", { value: "flow" }, "flow: quicker, from one path"));
  const texts = () => [question.value, context.value];
  const inUse = () => inputs.contains(document.activeElement) || texts().some(Boolean);
  const ask = () => onAsk({ question: question.value, context: context.value });
  const element = html("div", {}, inputs, field("Recipe", recipes),
    html("div", { class: "controls" }, button({ class: "action main ask" }, ask, "Ask"), html("span", { class: "note" }, "or Ctrl+Enter")), starts, past);
  let views = kept.read("tried") ?? [];

  inputs.oninput = () => kept.write("typed", texts());
  inputs.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing || !(event.target === question || event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    ask();
  };

  async function list() {
    const wanted = search.value;
    const found = await (await fetched(`/api/examples?${new URLSearchParams({ search: wanted })}`)).json();
    if (wanted !== search.value) return [];
    examples.replaceChildren(...found.examples.map((each) =>
      html("li", {}, button({ dir: "auto" }, () => onExample(each.id), each.question, html("small", {}, each.id)))));
    total.textContent = found.total ? `${found.examples.length} of ${found.total}` : "Nothing found.";
    return found.examples;
  }

  function about(view) {
    const knocked = view.knocked_out && "something knocked out";
    return [view.span && "another span", view.versus && "a contrast", view.recipe, knocked, view.with_heads && "heads", view.other_question && "a trace"]
      .filter(Boolean).join(", ") || view.context.slice(0, 44);
  }

  function remember(view) {
    if (view) views = [view, ...views.filter((each) => JSON.stringify(each) !== JSON.stringify(view))].slice(0, MOST_TRIED);
    kept.write("tried", views);
    past.hidden = !views.length;
    tried.replaceChildren(...views.map((each) =>
      html("li", {}, button({ dir: "auto" }, () => onReturn(each), each.question, html("small", {}, about(each))))));
  }

  function fill(...given) {
    [question.value, context.value] = given;
    inputs.oninput();
  }

  search.oninput = () => list().catch(onError);
  recipes.onchange = onRecipe;
  remember();
  return { element, fill, texts, inUse, list, remember, recipe: () => recipes.value || undefined, choose: (name) => (recipes.value = name ?? "") };
}
