// Unpacking an example from the few bytes in which the page holds it.
const WORD_KINDS = { a: "answer", q: "query", c: "contextual" };

// Each word gets the text before it, its kind, its share of every layer, and where it is on top.
function wordsOf(example) {
  const bytes = new DataView(Uint8Array.from(atob(example.importance), (c) => c.charCodeAt(0)).buffer);
  const pieces = [...example.question, ...example.passage];
  const [count, first] = [pieces.length / 2, example.question.length / 2];
  const words = Array.from({ length: count }, (_, i) => ({
    before: pieces[2 * i],
    text: pieces[2 * i + 1],
    kind: WORD_KINDS[example.kinds[i - first]] ?? "",
    shares: example.gap.map((_, layer) => bytes.getUint16(2 * (layer * count + i), true) / 65535),
    onTop: example.top.map((top) => top.includes(i - first)),
  }));
  const largest = example.gap.map((_, layer) => Math.max(...words.map((word) => word.shares[layer])));
  for (const word of words) word.strengths = word.shares.map((share, layer) => share / largest[layer] || 0);
  return { question: words.slice(0, first), passage: words.slice(first) };
}

const shade = (strength) => `background:rgba(230,159,0,${(strength ** 0.8 * 0.9).toFixed(3)})`;
