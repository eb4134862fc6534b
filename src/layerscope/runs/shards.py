"""Measurements and traced pairs to stored records and arrays, and back."""

from dataclasses import asdict
from typing import Any

import msgspec
import numpy as np

from layerscope.data.records import Array, Example, Span
from layerscope.readers.records import Alternatives, Answer, Contrast, Window
from layerscope.runs.records import Attribution, Measurement, Skipped, Traced, Words

_RIVAL = "rival_part."
_ARRAY_TYPES = {
    "token_ids": np.int32,
    "type_ids": np.int8,
    "offsets": np.int32,
    "word_spans": np.int32,
    "signed": np.float32,
    "norms": np.float32,
    "gap": np.float64,
    "nodes": np.int32,
    "rise": np.float64,
    "distances": np.float32,
    "token_categories": np.int8,
}


def encode_shard(result: Measurement | Skipped) -> tuple[dict[str, Any], dict[str, Array]]:
    if isinstance(result, Skipped):
        return {"skipped": asdict(result)}, {}
    window, words = result.window, result.words
    record = {
        "rank": result.rank,
        "stratum": "quantifier" if result.supplementary else "general",
        "example": _without_meta(result.example),
        "answer": asdict(result.answer),
        "numerical_words": result.extras["numerical_words"],
        "window": {
            "index": window.index,
            "count": window.count,
            "question": [window.question.start, window.question.stop],
            "passage": [window.passage.start, window.passage.stop],
        },
        "tokens": result.tokens,
        "question_words": words.in_question,
        "tags": words.tags,
        "positions": result.positions,
        "focus": result.focus,
        "alternatives": asdict(result.alternatives),
        "miss": result.miss,
        "contrast": result.contrast and asdict(result.contrast),
    }
    whole: dict[str, Any] = {
        **vars(window),
        **vars(result.attribution),
        "word_spans": words.spans,
        "distances": result.extras["distances"],
        "token_categories": result.token_categories,
    }
    arrays = {name: whole[name].astype(kind) for name, kind in _ARRAY_TYPES.items()}
    if result.rival_part:
        record["rival_part"], own = encode_shard(result.rival_part)
        arrays |= {_RIVAL + name: array for name, array in own.items()}
    return record, arrays


def decode_shard(record: dict[str, Any], arrays: dict[str, Array]) -> Measurement | Skipped:
    if "skipped" in record:
        return msgspec.convert(record["skipped"], Skipped)
    return _measurement(record, arrays)


def _measurement(record: dict[str, Any], arrays: dict[str, Array]) -> Measurement:
    window, rival_part = record["window"], None
    if "rival_part" in record:
        own = {name: arrays[_RIVAL + name] for name in _ARRAY_TYPES}
        rival_part = _measurement(record["rival_part"], own)
    return Measurement(
        rank=record["rank"],
        supplementary=record["stratum"] != "general",
        example=msgspec.convert(record["example"], Example),
        answer=msgspec.convert(record["answer"], Answer),
        extras={"numerical_words": record["numerical_words"], "distances": arrays["distances"]},
        window=Window(
            window["index"],
            window["count"],
            arrays["token_ids"],
            arrays["type_ids"],
            arrays["offsets"],
            range(*window["question"]),
            range(*window["passage"]),
        ),
        tokens=tuple(record["tokens"]),
        words=Words(arrays["word_spans"], record["question_words"], tuple(record["tags"])),
        positions=tuple(record["positions"]),
        focus=Span(*record["focus"]),
        attribution=Attribution(*(arrays[k] for k in ("signed", "norms", "gap", "nodes", "rise"))),
        token_categories=arrays["token_categories"],
        alternatives=msgspec.convert(record.get("alternatives", {}), Alternatives),
        contrast=msgspec.convert(record.get("contrast"), Contrast | None),
        rival_part=rival_part,
        miss=record.get("miss"),
    )


def encode_trace(result: Traced | Skipped) -> tuple[dict[str, Any], dict[str, Array]]:
    if isinstance(result, Skipped):
        return encode_shard(result)
    record: dict[str, Any] = asdict(result) | {"example": _without_meta(result.example)}
    shares = record.pop("shares")
    return record, {} if shares is None else {"shares": shares.astype(np.float64)}


def decode_trace(record: dict[str, Any], arrays: dict[str, Array]) -> Traced | Skipped:
    if "skipped" in record:
        return msgspec.convert(record["skipped"], Skipped)
    return Traced(
        rank=record["rank"],
        example=msgspec.convert(record["example"], Example),
        answer=msgspec.convert(record["answer"], Answer),
        other_id=record["other_id"],
        other_question=record["other_question"],
        other_answer=msgspec.convert(record["other_answer"], Answer),
        swing=record["swing"],
        shares=arrays.get("shares"),
        dropped=record["dropped"],
        miss=record.get("miss"),
    )


def _without_meta(example: Example) -> dict[str, Any]:
    return {name: value for name, value in asdict(example).items() if name != "meta"}
