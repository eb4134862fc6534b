"""Matching the words of two explanations, so that they can be shown side by side."""

from typing import NamedTuple

import numpy as np

from layerscope.analysis.features import WordView
from layerscope.data.records import Array
from layerscope.data.text.edits import aligned_words

ABSENT = -1


class Aligned(NamedTuple):
    """A row for each word that either explanation holds."""

    # The word's index in the first explanation and in the other, or ABSENT.
    words: Array
    other_words: Array
    # "kept", "added", "removed", or "in one window" if only one explanation's window holds it.
    status: Array
    # For each layer of the first, the other's layer at the nearest relative depth.
    other_layers: Array


def align(first: WordView, other: WordView) -> Aligned:
    """Whole texts are aligned, since two windows of one passage may share only chance words."""
    rows, status = [], []
    for part in ("question", "context"):
        texts = (getattr(view.measurement.example, part) for view in (first, other))
        ours, theirs = _indices(first, part), _indices(other, part)
        for old, new in aligned_words(*texts):
            row = ours.get(old, ABSENT), theirs.get(new, ABSENT)
            if row != (ABSENT, ABSENT):
                rows.append(row)
                both = "in one window" if ABSENT in row else "kept"
                status.append("added" if old is None else "removed" if new is None else both)
    layers, other_layers = (len(view.measurement.attribution.gap) for view in (first, other))
    nearest = np.floor(np.linspace(0, other_layers - 1, layers) + 0.5).astype(int)
    words, other_words = np.array(rows).T
    return Aligned(words, other_words, np.array(status, object), nearest)


def _indices(view: WordView, part: str) -> dict[tuple[int, ...] | None, int]:
    spans = enumerate(view.measurement.words.spans.tolist())
    return {tuple(span): i for i, span in spans if (i < view.first) == (part == "question")}
