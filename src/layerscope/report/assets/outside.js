// The text that lies before and after the window that is shown.

// What a search ignores: case, accents, and the shape of quotes and dashes.
const searchForm = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase()
  .replace(/[‘’‚ʼ′`]/g, "'").replace(/[“”„«»]/g, '"').replace(/\p{Pd}/gu, "-");

// All of the context before the shown window, and all of it after. That includes any other passages.
function aroundWindow({ passages, shown_passage: shown, text_before, text_after }) {
  const texts = passages.map(withTitle);
  return [[...texts.slice(0, shown), text_before].join("\n\n"), [text_after, ...texts.slice(shown + 1)].join("\n\n")];
}

const wholeContext = (example) => aroundWindow(example).join(example.passage.join(""));

// A part of a text, with a little of what surrounds it.
function excerpt(text, start, end, around = 50) {
  const [from, to] = [Math.max(0, start - around), end + around];
  return `${from ? "…" : ""}${text.slice(from, to).trim()}${to < text.length ? "…" : ""}`;
}

// Where a text differs from another: all of it but the start and the end that they share.
function changedRange(text, other) {
  const most = Math.min(text.length, other.length);
  let [head, tail] = [0, 0];
  while (head < most && text[head] === other[head]) head += 1;
  while (head + tail < most && text.at(-1 - tail) === other.at(-1 - tail)) tail += 1;
  return [head, text.length - tail];
}

// A sentence on where a search term is, given that it is not in the shown window.
function foundOutside(example, term) {
  const index = example.passages.findIndex((each) => searchForm(withTitle(each)).includes(term));
  const whole = index < 0 ? wholeContext(example) : withTitle(example.passages[index]);
  // The search form has another length than the text, so its characters are counted one by one.
  let [place, left] = [0, searchForm(whole).indexOf(term)];
  for (const character of whole) {
    if ((left -= searchForm(character).length) < 0) break;
    place += character.length;
  }
  const side = place < example.text_before.length ? "before" : "after";
  const where = index < 0 || index === example.shown_passage ? [`${side} the shown window`] : ["in ", ...passageName(example, index)];
  return ["The search finds this ", ...where, ": ", quoted(excerpt(whole, place, place + term.length))];
}

// A sentence on where a passage differs from its twin's, if that is not in the shown window.
function differenceOutside(example, twin) {
  const LONGEST = 200;
  const [whole, [before, after]] = [wholeContext(example), aroundWindow(example)];
  const [start, end] = changedRange(whole, wholeContext(twin));
  const [opens, closes] = [before.length, whole.length - after.length];
  const differs = example.passages.length ? "These passages differ from the other example's" : "This passage differs from the other";
  const said = (side, from, to) => [`${differs} ${side} the shown window: `, quoted(excerpt(whole, from, to, 20))];
  if (whole === wholeContext(twin)) return null;
  if (start < opens && before.trim()) return said("before", start, Math.min(end, opens, start + LONGEST));
  if (end > closes && after.trim()) return said("after", Math.max(start, closes, end - LONGEST), end);
  return null;
}

// One side of the passage, folded away.
function outsideText(side) {
  const element = html("div");
  let drawn = null;

  function show(example) {
    const text = example[`text_${side}`].trim();
    // Drawing the same again would fold it.
    if (text === drawn) return;
    drawn = text;
    element.replaceChildren(text && html("details", { class: "outside" },
      html("summary", {}, `The passage ${side} this window`), html("p", { class: "note", dir: "auto" }, text)));
  }

  return { element, show };
}
