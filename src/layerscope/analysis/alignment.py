"""Two explanations, word beside word."""

import itertools
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from layerscope.analysis.features import WordView
from layerscope.records import Array

ABSENT = -1


class Aligned(NamedTuple):
    """For each row, its word's index in either explanation, or ABSENT."""

    words: Array
    other_words: Array
    # For each layer of the first, the other's layer at the nearest relative depth.
    other_layers: Array


def align(first: WordView, other: WordView) -> Aligned:
    rows = _rows(first.texts[: first.first], other.texts[: other.first], 0, 0)
    rows += _rows(first.texts[first.first :], other.texts[other.first :], first.first, other.first)
    layers, other_layers = (len(view.measurement.attribution.gap) for view in (first, other))
    nearest = np.floor(np.linspace(0, other_layers - 1, layers) + 0.5).astype(int)
    words, other_words = np.array(rows).T
    return Aligned(words, other_words, nearest)


def _rows(
    ours: list[str], theirs: list[str], start: int, other_start: int
) -> list[tuple[int, int]]:
    rows: list[tuple[int, int]] = []
    for kind, a, a_end, b, b_end in SequenceMatcher(None, ours, theirs, False).get_opcodes():
        left, right = range(start + a, start + a_end), range(other_start + b, other_start + b_end)
        if kind == "equal":
            rows += zip(left, right, strict=True)
        else:
            rows += [*itertools.product(left, [ABSENT]), *itertools.product([ABSENT], right)]
    return rows
