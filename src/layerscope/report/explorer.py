"""What the page's explorer, and the terminal, show of an example."""

import base64
from typing import Any

import numpy as np

from layerscope.analysis.features import WordView
from layerscope.analysis.geometry import numerical_tokens
from layerscope.qa.scoring import score
from layerscope.records import Array, Measurement
from layerscope.report.wording import one_line
from layerscope.text.english import is_quantifier, question_type

Entry = dict[str, Any]
# Importances travel as 16-bit shares of this.
_WHOLE = 65535
_CANVAS = 1000


def explorer_entry(view: WordView) -> Entry:
    measurement = view.measurement
    example, answer, words = measurement.example, measurement.answer, measurement.words
    english = bool(words.tags)
    classes = view.semantic
    marks = np.select(
        [classes["answer"], classes["query"], classes["contextual"]], list("aqc"), "-"
    )
    shares = np.round(view.importance[1] * _WHOLE).astype("<u2")
    return {
        "id": example.id,
        "question": _pieces(example.question, words.spans[: view.first]),
        "passage": _pieces(example.context, words.spans[view.first :]),
        "marks": "".join(marks),
        "importance": base64.b64encode(shares.tobytes()).decode(),
        "top": view.top_words,
        "answer": answer.text,
        "explained": example.context[slice(*measurement.focus)],
        "confidence": round(answer.confidence, 4),
        "gold": None if example.gold is None else list(dict.fromkeys(example.gold)),
        "outcome": _outcome(measurement),
        "type": question_type(example.question) if english else None,
        "quantifier": english and is_quantifier(example.question),
        "window": [measurement.window.index + 1, measurement.window.count],
        "gap": np.round(measurement.attribution.gap, 4).tolist(),
        "nodes": measurement.attribution.nodes.tolist(),
        "flagged": view.flagged,
    }


def entry_importance(entry: Entry) -> Array:
    """[layer, passage word]"""
    shares = np.frombuffer(base64.b64decode(entry["importance"]), "<u2") / _WHOLE
    return shares.reshape(len(entry["gap"]), -1)[:, len(entry["question"]) // 2 :]


def projection_entry(measurement: Measurement, points: dict[str, Array]) -> Entry:
    """`points` holds [layer, token, 2] for each method."""
    example, window = measurement.example, measurement.window
    texts = [
        (example.question if i in window.question else example.context)[start:end] or token
        for i, (token, (start, end)) in enumerate(
            zip(measurement.tokens, window.offsets, strict=True)
        )
    ]
    return {
        "tokens": [one_line(text) for text in texts],
        "categories": measurement.token_categories.tolist(),
        "numerical": numerical_tokens(example, window, measurement.words).tolist(),
        "points": {method: _on_canvas(each).tolist() for method, each in points.items()},
    }


def _on_canvas(points: Array) -> Array:
    """Each layer centred and scaled alike on both axes, so that distances keep their ratios."""
    low, high = points.min(axis=1, keepdims=True), points.max(axis=1, keepdims=True)
    size = np.maximum((high - low).max(axis=2, keepdims=True), 1e-12)
    return np.round(_CANVAS * ((points - (low + high) / 2) / size + 0.5)).astype(int)


def _pieces(text: str, spans: Array) -> list[str]:
    """Words at odd places, and before each one the text since the last.

    Cut here because JavaScript counts UTF-16 units, not characters.
    """
    pieces: list[str] = []
    position = int(spans[0, 0]) if len(spans) else 0
    for start, end in spans.tolist():
        pieces += text[position:start], text[start:end]
        position = end
    return pieces


def _outcome(measurement: Measurement) -> str:
    if measurement.answer.abstained:
        return "abstained"
    gold = measurement.example.gold
    if gold is None:
        return "unlabelled"
    return "right" if gold and score(measurement.answer.text, gold, version_2=False)[0] else "wrong"
