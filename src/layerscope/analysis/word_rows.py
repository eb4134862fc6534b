"""An explanation as tidy columns, with a row for each layer and word or token."""

import numpy as np

from layerscope.analysis.features import WordView
from layerscope.records import Array


def word_rows(view: WordView) -> dict[str, Array]:
    spans = view.measurement.words.spans
    by_word = {
        "word": np.array(view.texts, object),
        "start": spans[:, 0],
        "end": spans[:, 1],
        "part": np.where(np.arange(len(spans)) < view.first, "question", "passage").astype(object),
    }
    return _by_layer(view, by_word, view.importance[1], view.evidence[0])


def _by_layer(
    view: WordView, fixed: dict[str, Array], importance: Array, evidence: Array
) -> dict[str, Array]:
    layers, size = importance.shape
    return {
        "id": np.full(layers * size, view.measurement.example.id, object),
        "layer": np.repeat(np.arange(layers), size),
        **{name: np.tile(values, layers) for name, values in fixed.items()},
        "importance": importance.ravel(),
        "evidence": evidence.ravel(),
    }
