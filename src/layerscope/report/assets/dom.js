// Building elements. Text only ever enters as text nodes, so a passage cannot become markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const fixed = (value, digits) => (value === null ? "n/a" : value.toFixed(digits));
// An interval that is absent, or whose bounds print alike, is left out.
const withInterval = (mean, low, high, digits) => fixed(mean, digits) +
  (low == null || high == null || fixed(low, digits) === fixed(high, digits) ? "" : ` [${fixed(low, digits)}, ${fixed(high, digits)}]`);
const percent = (share) => (100 * share).toFixed(1);
const labelled = (text, control) => html("label", {}, `${text} `, control);
const signed = (value, digits) => (Number(value.toFixed(digits)) < 0 ? "−" : "+") + Math.abs(value).toFixed(digits);
const quoted = (text) => html("bdi", {}, `“${text}”`);
const term = (meaning, text) => html("dfn", { tabindex: 0, "data-tip": meaning }, text);
const button = (attributes, onclick, ...children) =>
  Object.assign(html("button", { type: "button", ...attributes }, ...children), { onclick });

// An address may name a choice that this page does not offer. The first one is then taken.
function choose(select, value) {
  select.selectedIndex = Math.max(0, [...select.options].findIndex((each) => each.value === value && !each.disabled));
}
