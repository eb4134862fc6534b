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
const withInterval = (mean, low, high, digits) =>
  fixed(mean, digits) + (low == null ? "" : ` [${fixed(low, digits)}, ${fixed(high, digits)}]`);
const percent = (share) => (100 * share).toFixed(1);
const labelled = (text, control) => html("label", {}, `${text} `, control);
