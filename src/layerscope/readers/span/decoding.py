"""From the start and end logits of a question's windows to its answer."""

from collections.abc import Sequence

import numpy as np

from layerscope.config.answering import Answering
from layerscope.data.records import Array
from layerscope.errors import RecordError
from layerscope.readers.records import Input
from layerscope.readers.span.answer import SpanAnswer
from layerscope.readers.span.windows import characters, classifier_token, filled_tokens

BEST_POSITIONS = 20


def decode(
    context: str, windows: Sequence[Input], logits: Sequence[Array], answering: Answering
) -> SpanAnswer:
    """Returns the best span of all windows. `logits` holds a [token, 2] array for each window."""
    if not all(np.isfinite(each).all() for each in logits):
        raise RecordError("the model's logits are not finite")
    spans = [
        best_span(window, each, answering.longest_answer)
        for window, each in zip(windows, logits, strict=True)
    ]
    best = max(range(len(spans)), key=lambda index: spans[index][0])
    score, first, last = spans[best]
    if score == -np.inf:
        raise RecordError("the window holds only blanks")
    start, end = characters(windows[best], first, last)
    nulls = [
        float(each[classifier_token(w)].sum()) for w, each in zip(windows, logits, strict=True)
    ]
    null = min(nulls) if answering.null_score == "min" else max(nulls)
    probabilities = softmax(logits[best])
    return SpanAnswer(
        text=context[start:end],
        start=start,
        end=end,
        passage=windows[best].passage_index,
        window=windows[best].index,
        start_token=first,
        end_token=last,
        score=score,
        null_min=min(nulls),
        null_max=max(nulls),
        abstained=bool(answering.abstain) and null > score,
        confidence=float(probabilities[first, 0] * probabilities[last, 1]),
        confidence_sum=float(probabilities.max(axis=0).sum()),
        confidence_joint=float(softmax(logits[best].sum(axis=1)).max()),
    )


def best_span(window: Input, logits: Array, longest: int) -> tuple[float, int, int]:
    """The score, first token and last token of a window's best candidate."""
    filled = filled_tokens(window)
    if not len(filled):
        return -np.inf, 0, 0
    passage = logits[window.passage.start : window.passage.stop]
    ranked = np.argsort(-passage, axis=0, kind="stable")[:BEST_POSITIONS]
    starts, ends = np.sort(ranked + window.passage.start, axis=0).T
    holds_text = np.searchsorted(filled, starts)[:, None] < np.searchsorted(filled, ends, "right")
    valid = holds_text & (ends - starts[:, None] < longest)
    if not valid.any():
        token = int(filled[logits[filled].sum(axis=1).argmax()])
        return float(logits[token].sum()), token, token
    scores = np.where(valid, logits[starts, 0, None] + logits[ends, 1], -np.inf)
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    return float(scores[row, column]), int(starts[row]), int(ends[column])


def softmax(logits: Array) -> Array:
    weights = np.exp(logits.astype(np.float64) - logits.max(axis=0))
    return weights / weights.sum(axis=0)
