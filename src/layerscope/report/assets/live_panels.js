// The parts of the live page around the viewer.
function statusLine() {
  const STAGES = { reading: "Reading the passage", attributing: "Working out the evidence", refining: "Refining the evidence" };
  const [bar, text, badge] = [html("progress", { hidden: "" }), html("span", { role: "status" }), html("span", { class: "verdict stage", hidden: "" })];
  const error = html("p", { class: "caution error", role: "alert", hidden: "" });

  function busy({ event, stage, done, total }) {
    bar.hidden = false;
    if (total) Object.assign(bar, { max: total, value: done });
    else bar.removeAttribute("value");
    const doing = event === "waiting" ? "Waiting for another page's request" : STAGES[stage] ?? stage[0].toUpperCase() + stage.slice(1);
    text.textContent = `${doing}${total ? `: window ${done + 1} of ${total}` : ""}…`;
  }

  function idle() {
    [bar.hidden, text.textContent] = [true, ""];
  }

  function label(name, look = "") {
    Object.assign(badge, { hidden: !name, textContent: name, className: `verdict stage ${look}` });
  }

  function fail(message) {
    Object.assign(error, { hidden: !message, textContent: message.replaceAll("`", "") });
    if (message) error.scrollIntoView({ block: "nearest" });
  }

  return { elements: [html("p", { class: "status" }, badge, bar, text), error], busy, idle, label, fail };
}

const figureButtons = (name, onSave) => html("p", { class: "downloads" }, "Save the figure as ",
  ...["png", "pdf"].flatMap((ending) => [button({ class: "link", "data-file": `${name}.${ending}` }, () => onSave(`${name}.${ending}`), ending.toUpperCase()), " "]));

// A chart that the server drew. It is parsed as XML, in which users' text is only ever text.
function picturePanel(name, onSave) {
  const place = html("div", { class: `picture scroll ${name === "trace" ? "" : "wide"}` });
  const element = html("div", { "data-picture": name, hidden: "" }, place, figureButtons(name, onSave));

  function show(markup) {
    element.hidden = !markup;
    const text = markup?.replace("<svg", '<svg xmlns="http://www.w3.org/2000/svg"');
    place.replaceChildren(markup ? new DOMParser().parseFromString(text, "image/svg+xml").documentElement : "");
  }

  return { element, show };
}

// Naming a span by typing, or by selecting it in the passage, and what to do with it.
function spanChooser(root, actions) {
  const input = html("input", { type: "text", name: "span", dir: "auto", autocomplete: "off", "aria-label": "A span of the passage", placeholder: "Select words above, or type them" });
  let selected = null;

  function named() {
    const offsets = input.value.match(/^\s*(\d{1,9}):(\d{1,9})\s*$/);
    return selected ?? (offsets ? offsets.slice(1).map(Number) : `text:${input.value.replace(/^text:/, "")}`);
  }

  function follow(selection) {
    if (selection.isCollapsed) return;
    const range = selection.getRangeAt(0);
    // A selection that only touches the edge of a word does not hold it.
    const holds = ({ firstChild: text }) => range.intersectsNode(text) &&
      !(range.startContainer === text && range.startOffset === text.length) && !(range.endContainer === text && range.endOffset === 0);
    const words = [...root.querySelectorAll("[data-part=words]")].filter(holds);
    if (!words.length) return;
    const [first, last] = [words[0], words.at(-1)];
    selected = [Number(first.dataset.span.split(":")[0]), Number(last.dataset.span.split(":")[1])];
    const whole = new Range();
    whole.setStartBefore(first);
    whole.setEndAfter(last);
    input.value = whole.toString();
  }

  input.oninput = () => (selected = null);
  const buttons = Object.entries(actions).map(([text, act]) => button({ class: "action" }, () => (input.value.trim() ? act(named()) : input.focus()), text));
  const clear = () => ([input.value, selected] = ["", null]);
  return { element: html("div", { class: "controls chooser" }, input, ...buttons), follow, clear };
}
