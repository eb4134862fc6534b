// A view of the live page is all that has been asked: a question, a passage, and what is done with them.
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const sameText = (a, b) => a?.question === b.question && a?.context === b.context;
const askedOf = ({ question, context, span, versus, answer, answer_start, recipe }) => ({ question, context, span, versus, answer, answer_start, recipe });

// Whether one passage is an edit of the other: it holds the other, or they share half of their words.
function alike(first, second) {
  const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });
  const [a, b] = [first, second].map((text) =>
    new Set(Array.from(segmenter.segment(text), (each) => each.isWordLike && each.segment).filter(Boolean)));
  const shared = [...a].filter((word) => b.has(word)).length;
  return first.includes(second) || second.includes(first) || shared >= (a.size + b.size) / 4;
}

// The line that tells a view from the others in "What you tried".
function describeView(view) {
  const { question, context, span, versus, knocked_out: out, before } = view;
  // The server counts Unicode characters, and JavaScript counts UTF-16 units.
  const named = (each, text = context) => `“${excerpt(Array.isArray(each) ? [...text].slice(...each).join("") : each.replace(/^text:/, ""), 0, 30, 0)}”`;
  const words = out ? [...out.question_words.map((each) => named(each, question.trim())), ...out.words.map((each) => named(each))] : [];
  const edited = before && before.context !== context;
  const [start] = edited ? changedRange(context, before.context) : [0];
  return [
    view.isDraft && "typed, not asked",
    span && `explaining ${named(span)}`,
    versus && `against ${named(versus)}`,
    words.length && `without ${words.join(", ")} at layer ${out.layer}`,
    ...(out?.heads ?? []).map((head) => `without head ${head.join(".")}`),
    view.with_heads && "every head",
    view.other_question && `traced against ${named(view.other_question)}`,
    view.recipe,
    excerpt(context, start, start + 30, 14),
  ].filter(Boolean).join(" · ");
}
