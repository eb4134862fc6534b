// The text of a long passage that lies before and after the window that is shown.

// What a search ignores: case, accents, and the shape of quotes and dashes.
const searchForm = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase()
  .replace(/[‘’‚ʼ′`]/g, "'").replace(/[“”„«»]/g, '"').replace(/\p{Pd}/gu, "-");

const wholePassage = (example) => example.text_before + example.passage.join("") + example.text_after;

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
  const whole = wholePassage(example);
  // The search form has another length than the text, so its characters are counted one by one.
  let [place, left] = [0, searchForm(whole).indexOf(term)];
  for (const character of whole) {
    if ((left -= searchForm(character).length) < 0) break;
    place += character.length;
  }
  const side = place < example.text_before.length ? "before" : "after";
  return [`The search finds this ${side} the shown window: `, quoted(excerpt(whole, place, place + term.length))];
}

// A sentence on where a passage differs from its twin's, if that is not in the shown window.
function differenceOutside(example, twin) {
  const LONGEST = 200;
  const whole = wholePassage(example);
  const [start, end] = changedRange(whole, wholePassage(twin));
  const [opens, closes] = [example.text_before.length, whole.length - example.text_after.length];
  const said = (side, from, to) => [`This passage differs from the other ${side} the shown window: `, quoted(excerpt(whole, from, to, 20))];
  if (whole === wholePassage(twin)) return null;
  if (start < opens && example.text_before.trim()) return said("before", start, Math.min(end, opens, start + LONGEST));
  if (end > closes && example.text_after.trim()) return said("after", Math.max(start, closes, end - LONGEST), end);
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
