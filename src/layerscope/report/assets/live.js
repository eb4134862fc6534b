// The live page. A view is what has been asked; each action makes a new one, and the page then catches up with it.
const place = document.getElementById("live");
const data = JSON.parse(place.textContent);
const [server, status] = [client(), statusLine()];
// `showing` names, for each route, the request whose result is on the page.
let [view, showing, example] = [null, {}, null];

const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const askedOf = ({ question, context, span, versus, answer, answer_start, recipe }) => ({ question, context, span, versus, answer, answer_start, recipe });
const action = (text, onclick, name = "") => button({ class: `action ${name}` }, onclick, text);

const form = askingForm({ onAsk: ask, onRecipe: useRecipe, onExample: open, onReturn: (past) => go(past, true), onError: fail });
const shown = viewer(data, markKnockedOut, (each) => {
  const span = [each.start, each.end];
  const own = example.contrast?.span ?? example.candidates.find(({ text }) => text === example.explained);
  if (own && same([own.start, own.end], span)) return [];
  return [button({ class: "link why-not" }, () => askWhy({ versus: span }), "why not this?"), " ",
    button({ class: "link explain" }, () => explainSpan(span), "explain")];
});
const chooser = spanChooser(shown.element, {
  "Why not this?": (versus) => askWhy({ versus }),
  "Explain this": explainSpan,
  "Knock it out": (span) => toggle("words", span),
});
const reset = action("Back to the answer alone", () => go({ ...view, span: undefined, versus: undefined }), "reset");
shown.element.querySelector(".key").after(
  html("p", { class: "note" }, "Click a word to knock it out at this layer. Select some to ask about them."), chooser.element, reset);
const [source, lines, before] = [html("p", { class: "note source" }), html("pre", { class: "lines", tabindex: 0, hidden: "" }), html("p")];
const [heads, headsTitle] = [headMap((head) => toggle("heads", head)), html("p", { class: "note" })];
const headsPanel = html("div", { hidden: "" }, headsTitle, heads.element, figureButtons("heads", save));
const headsButton = action("Measure every head", () => go({ ...view, with_heads: true }), "heads");
const [difference, trace] = [picturePanel("difference", save), picturePanel("trace", save)];
const changed = html("div", { class: "changed" }, html("h3", {}, "What changed since the last result"), before, difference.element);
const other = html("input", { type: "text", name: "other", dir: "auto", autocomplete: "off", "aria-label": "A second question", placeholder: "Another question on this passage" });
const traceButton = action("Trace the pair", () => go({ ...view, other_question: other.value }), "trace");
const effect = html("div", { role: "status" });
const knocked = html("div", { class: "knocked", hidden: "" }, effect, html("div", { class: "controls" },
  action("Undo", () => go({ ...view, ...view.undone }), "undo"),
  action("Restore all", () => go({ ...view, knocked_out: undefined, undone: undefined }), "restore")));
const results = html("div", { class: "results", hidden: "" }, shown.element, source, figureButtons("evidence", save), changed,
  html("h3", {}, term(data.terms["attention head"], "Attention heads")), headsButton, headsPanel,
  html("h3", {}, "A second question"),
  html("p", { class: "note" }, "Its ", term(data.terms.trace, "trace"), " shows where the layers keep the choice between the two answers."),
  html("div", { class: "controls" }, other, traceButton), trace.element,
  html("h3", {}, "Save this view"),
  html("div", { class: "controls" }, action("As an offline page", () => save("page.html"), "page"), action("As Python lines", () => save("lines.py"), "python")),
  lines, knocked);
place.replaceChildren(html("div", { class: "live" }, form.element, html("div", {}, ...status.elements, results)));

// For each route: what the view asks of it, if anything, and how its events and its absence look.
const PARTS = {
  ablate: {
    body: ({ question, context, span, knocked_out }) => knocked_out && { question, context, span, knocked_out },
    show(event) {
      effect.replaceChildren(...(event?.view ?? ["Knocking out…"]).map((text) => html("p", {}, text)));
      // The server has turned any typed text into characters.
      showing.knockedOut = event?.result.settings;
      markKnockedOut();
    },
    without: () => ({ knocked_out: undefined, undone: undefined, ...view.undone }),
  },
  explain: { body: askedOf, show: showExplanation, without: () => ({ span: undefined, versus: undefined }) },
  heads: {
    body: ({ question, context, span, with_heads }) => with_heads && { question, context, span },
    show(event) {
      headsPanel.hidden = !event;
      if (!event) return;
      headsTitle.replaceChildren(`${event.view}: how far its `, term(data.terms["log-odds"], "log-odds"), " fall without that head. Click one to knock it out.");
      heads.show(event.result.falls);
      markKnockedOut();
    },
    without: () => ({ with_heads: undefined }),
  },
  trace: {
    body: ({ question, context, other_question }) => other_question !== undefined && { question, context, other_question },
    show: (event) => trace.show(event?.view),
    without: () => ({ other_question: undefined }),
  },
  diff: {
    body: (each) => each.before && { ...askedOf(each), before: each.before },
    show: (event) => difference.show(event?.view),
    without: () => ({ before: undefined }),
  },
};

function showExplanation(event) {
  if (!event) showing.hadFocus ||= results.contains(document.activeElement);
  results.classList.toggle("outdated", !event);
  results.inert = !event;
  if (!event) return status.label("");
  if (showing.hadFocus && !form.element.contains(document.activeElement)) shown.element.focus({ preventScroll: true });
  showing.hadFocus = false;
  // After an interruption the answer comes again, and must not take the place of its own first picture.
  if (event.event === "answer" && showing.picture) return;
  example = event.view;
  showing.picture = event.event === "explanation";
  results.hidden = false;
  shown.show(example, ...(history.state?.layer === undefined ? [] : [history.state.layer, history.state.show]));
  source.textContent = example.source ?? "";
  status.label(...stageOf(event));
  if (view.was) {
    before.replaceChildren("The answer was ", quoted(view.was.answer), ` (confidence ${view.was.confidence.toFixed(2)}), and is now `,
      quoted(example.answer), ` (${example.confidence.toFixed(2)}).`);
  }
  markKnockedOut();
}

function stageOf(event) {
  if (!showing.picture) return ["no evidence yet"];
  // Flow stops at a set number of nodes, and claims no convergence.
  if (view.recipe === "flow") return [`flow, ${example.nodes[0]} nodes${event.provisional ? ", provisional" : ""}`, event.provisional ? "" : "passed"];
  if (event.provisional) return ["provisional"];
  return example.flagged.length ? ["finished, but some layers did not converge", "failed"] : ["converged", "passed"];
}

function markKnockedOut() {
  const out = showing.knockedOut ?? view.knocked_out ?? {};
  for (const word of shown.element.querySelectorAll("[data-span]")) {
    const [start, end] = word.dataset.span.split(":").map(Number);
    word.classList.toggle("out", (out[word.dataset.part] ?? []).some((span) => Array.isArray(span) && span[0] < end && start < span[1]));
  }
  heads.mark(out.heads ?? []);
  if (example) history.replaceState({ view, ...shown.state() }, "");
}

function toggle(part, item) {
  const out = view.knocked_out ?? { words: [], question_words: [], heads: [], layer: 0 };
  const rest = out[part].filter((each) => !same(each, item));
  const added = rest.length === out[part].length;
  const next = { ...out, [part]: added ? [...rest, item] : rest, layer: added && part !== "heads" ? shown.state().layer : out.layer };
  const some = next.words.length + next.question_words.length + next.heads.length;
  go({ ...view, knocked_out: some ? next : undefined, undone: { knocked_out: view.knocked_out, undone: view.undone } });
}

// What changed is told only between two plain answers, since a contrast is another quantity.
function askWhy(spans) {
  go({ ...view, ...spans, before: undefined, was: undefined });
}

// Another recipe is another view, so no picture changes its method in place.
function useRecipe() {
  if (view) askWhy({ recipe: form.recipe() });
}

function explainSpan(span) {
  askWhy({ span, versus: undefined });
}

function ask(typed) {
  if (view && view.question === typed.question && view.context === typed.context) return catchUp();
  const last = showing.picture && { before: askedOf({ ...view, span: undefined, versus: undefined }), was: { answer: example.answer, confidence: example.confidence } };
  go({ ...typed, recipe: form.recipe(), ...last });
}

// An example that arrives late gives way to what has been typed or asked since.
function open(id, replace = false, unwanted = () => false) {
  const [signal, texts] = [server.stop(), form.texts()];
  fetched(`/api/examples?${new URLSearchParams({ id })}`, { signal }).then((response) => response.json()).then((found) => {
    if (signal.aborted) return;
    if (same(texts, form.texts()) && !unwanted()) go(askedOf({ ...found, recipe: form.recipe() }), true, replace);
    else if (view) catchUp();
  }).catch(fail);
}

function go(next, refill = false, replace = false) {
  history[replace ? "replaceState" : "pushState"]({ view: next }, "", "/");
  form.remember(next);
  enter(next, refill);
}

function enter(next, refill) {
  const sameText = view?.question === next.question && view?.context === next.context;
  view = next;
  if (refill) form.fill(view.question, view.context);
  form.choose(view.recipe);
  if (!sameText) chooser.clear();
  if (!sameText || view.other_question) other.value = view.other_question ?? "";
  catchUp();
  if (!sameText && status.elements[0].getBoundingClientRect().top > innerHeight / 2) status.elements[0].scrollIntoView();
}

// Whatever no longer belongs to the view goes at once, so that nothing stale is ever shown as current.
function dropOutdated() {
  for (const [route, part] of Object.entries(PARTS)) {
    const wanted = JSON.stringify(part.body(view) || null);
    if (showing[route]?.wanted === wanted) continue;
    showing[route] = { wanted, done: wanted === "null" };
    if (route === "explain") showing.picture = false;
    part.show(null);
  }
  knocked.hidden = !view.knocked_out;
  reset.hidden = !view.span && !view.versus;
  headsButton.hidden = Boolean(view.with_heads);
  changed.hidden = !view.before;
  markKnockedOut();
}

async function catchUp(first = null, message = "") {
  const signal = server.stop();
  const hearing = (show) => (event) => (["progress", "waiting"].includes(event.event) ? status.busy(event) : show(event));
  status.fail(message);
  lines.hidden = true;
  dropOutdated();
  // A refinement can wait for what has just been asked, but a new text comes first.
  const routes = showing.picture ? ["ablate", "heads", "trace", "explain", "diff"] : ["explain", "ablate", "heads", "trace", "diff"];
  let route = null;
  try {
    if (first) await server.ask("save", first.body, signal, hearing(first.show));
    for (route of routes) {
      if (showing[route].done) continue;
      await server.ask(route, PARTS[route].body(view), signal, hearing(PARTS[route].show));
      showing[route].done = true;
    }
    status.idle();
  } catch (error) {
    if (signal.aborted) return;
    const less = route && { ...view, ...PARTS[route].without() };
    if (!less || error.message === GONE || same(less, view)) return fail(error);
    // The rest of the view is still good, so it carries on without the part that was refused.
    view = less;
    history.replaceState({ view }, "");
    catchUp(null, error.message);
  }
}

function fail(error) {
  if (error.name === "AbortError") return;
  status.idle();
  status.fail(error.message);
}

function save(file) {
  const { knocked_out, other_question, before: earlier, with_heads } = view;
  catchUp({
    body: { ...askedOf(view), knocked_out, other_question, before: earlier, with_heads, file },
    show(event) {
      const bytes = Uint8Array.from(atob(event.base64), (c) => c.charCodeAt(0));
      if (file === "lines.py") Object.assign(lines, { hidden: false, textContent: new TextDecoder().decode(bytes) });
      download(`layerscope-${file}`, bytes, "application/octet-stream");
    },
  });
}

shown.element.addEventListener("click", ({ target }) => {
  const { span, part } = target.dataset;
  if (span && getSelection().isCollapsed) toggle(part, span.split(":").map(Number));
});
other.onkeydown = ({ key, isComposing }) => key === "Enter" && !isComposing && traceButton.click();
document.addEventListener("selectionchange", () => chooser.follow(getSelection()));
tooltip(document.getElementById("tip"), place);

function follow(reloaded) {
  const linked = new URLSearchParams(location.hash.slice(1)).get("example");
  const typed = reloaded && kept.read("typed");
  if (linked) return open(linked, true);
  if (example && history.state?.layer !== undefined) shown.show(example, history.state.layer, history.state.show);
  if (history.state?.view) enter(history.state.view, true);
  if (typed) form.fill(...typed);
}

addEventListener("popstate", () => follow(false));
const firstVisit = !location.hash && !history.state?.view && !kept.read("typed");
follow(true);
// Nobody chose the opening example, so a cursor in the form is enough to keep it out.
form.list().then(([first]) => firstVisit && first && !view && !form.inUse() && open(first.id, true, form.inUse)).catch(fail);
