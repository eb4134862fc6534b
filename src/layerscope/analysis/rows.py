"""An explanation as tidy columns: one row for it, or one for each layer and word or token."""

from dataclasses import replace
from typing import Any

import numpy as np

from layerscope.analysis.features import WordView
from layerscope.data.records import Array, Example
from layerscope.data.text.words import token_shares
from layerscope.readers.records import Answer


def answer_columns(example: Example, answer: Answer) -> dict[str, Any]:
    """The columns that the tables of `export` and `predict` share."""
    return {
        "gold": example.gold[0] if example.gold else None,
        "answer": answer.prediction,
        "start": answer.start,
        "end": answer.end,
        "passage": answer.passage,
        "confidence": answer.confidence,
    }


def example_row(view: WordView) -> dict[str, Any]:
    measured, example, answer = view.measurement, view.measurement.example, view.measurement.answer
    return {
        "id": example.id,
        "question": example.question,
        "context": example.context,
        **answer_columns(example, answer),
        "f1": view.scores[1] if view.scores else None,
        "decided": view.decided,
        "explained": view.explained,
        "rival": measured.contrast.rival.text if measured.contrast else None,
        "window": measured.window.index + 1,
        "windows": measured.window.count,
        "flagged_layers": len(view.flagged),
        "stratum": "quantifier" if measured.supplementary else "general",
        "pair_key": view.annotations.columns.keys.get(example.id),
        **view.columns,
    }


def parts_of(view: WordView) -> list[WordView]:
    """The explained window, and the rival's if a contrast has two."""
    rival = view.measurement.rival_part
    return [view, replace(view, measurement=rival)] if rival else [view]


def word_rows(view: WordView) -> dict[str, Array]:
    words = view.measurement.words
    by_word = {
        "word": np.array(view.texts, object),
        "start": words.spans[:, 0],
        "end": words.spans[:, 1],
        "part": np.array(["passage", "question"], object)[
            1 * (np.arange(len(view.texts)) < view.first)
        ],
        "tag": np.array(words.tags or [""] * len(view.texts), object),
    }
    return _by_layer(view, by_word, view.importance[1], view.evidence[0], _classes(view))


def token_rows(view: WordView) -> dict[str, Array]:
    measured, window = view.measurement, view.measurement.window
    part = np.full(len(measured.tokens), "special", object)
    part[window.question], part[window.passage] = "question", "passage"
    by_token = {
        "position": np.arange(len(part)),
        "token": np.array(measured.tokens, object),
        "start": window.offsets[:, 0],
        "end": window.offsets[:, 1],
        "part": part,
    }
    shares = token_shares(window, measured.words.spans, view.first)
    classes = {name: shares @ members > 0 for name, members in _classes(view).items()}
    return _by_layer(view, by_token, view.importance[0], measured.attribution.signed, classes)


def _classes(view: WordView) -> dict[str, Array]:
    none = np.zeros(view.first, bool)
    return {name: np.concatenate([none, members]) for name, members in view.classes.items()}


def _by_layer(
    view: WordView,
    fixed: dict[str, Array],
    importance: Array,
    evidence: Array,
    classes: dict[str, Array],
) -> dict[str, Array]:
    layers, size = importance.shape
    return {
        "id": np.full(layers * size, view.measurement.example.id, object),
        "window": np.full(layers * size, view.measurement.window.index + 1),
        "passage": np.full(layers * size, view.measurement.window.passage_index),
        "layer": np.repeat(np.arange(layers), size),
        **{name: np.tile(values, layers) for name, values in fixed.items()},
        "importance": importance.ravel(),
        "evidence": evidence.ravel().astype(float),
        **{name: np.tile(values, layers) for name, values in classes.items()},
    }
