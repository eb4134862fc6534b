"""What kind of word each word of the passage is."""

from collections.abc import Sequence

import numpy as np

from layerscope.data.records import Array, Span
from layerscope.data.text.english import STOP_WORDS
from layerscope.data.text.words import is_punctuation

SEMANTIC = ("answer", "contextual", "query")


def overlapping(spans: Array, span: Span) -> Array:
    return (spans[:, 0] < span.end) & (spans[:, 1] > span.start) & (spans[:, 1] > spans[:, 0])


def query_words(question: Sequence[str], passage: Sequence[str], english: bool) -> Array:
    asked = {word.lower() for word in question if not is_punctuation(word)}
    if english:
        asked -= STOP_WORDS
    return np.array([word.lower() in asked for word in passage], bool)


def query_words_as_published(question: Sequence[str], passage: Sequence[str]) -> Array:
    """As the reproducibility study's program found them.

    It skipped the question's first word, took in the passage's first, and left out stop words only
    where they were in lower case.
    """
    asked = {word.lower() for word in [*question[1:], *passage[:1]]}
    return np.array([word.lower() in asked and word not in STOP_WORDS for word in passage], bool)


def semantic_classes(
    answer: Array, query: Array, reach: int, *, count_twice: bool = False, left_bound: bool = True
) -> dict[str, Array]:
    near = np.zeros_like(answer)
    if answer.any():
        first, last = np.flatnonzero(answer)[[0, -1]]
        near[max(0, first - reach) if left_bound else 0 : last + reach + 1] = True
    contextual = near & ~answer if count_twice else near & ~answer & ~query
    return {"answer": answer, "contextual": contextual, "query": query & ~answer}
