"""Examples as a SQuAD document."""

from collections.abc import Sequence
from typing import Any

from layerscope.data.columns import is_recognised
from layerscope.data.records import Example


def squad_document(examples: Sequence[Example]) -> dict[str, Any]:
    version_2 = any(example.gold == () for example in examples)
    articles: dict[str, dict[str, list[dict[str, Any]]]] = {}
    for example in examples:
        questions = articles.setdefault(example.title, {}).setdefault(example.context, [])
        questions.append(_question(example, version_2))
    data = [
        {"title": title, "paragraphs": [{"context": c, "qas": qas} for c, qas in passages.items()]}
        for title, passages in articles.items()
    ]
    return {"version": "v2.0" if version_2 else "1.1", "data": data}


def _question(example: Example, version_2: bool) -> dict[str, Any]:
    record: dict[str, Any] = {"id": example.id, "question": example.question}
    # A user's column named like one of ours gets a prefix, so that the file reads back the same.
    record |= {f"user_{k}" if is_recognised(k) else k: v for k, v in example.meta.items()}
    if example.gold is None:
        return record
    answers = [{"text": example.context[s:e], "answer_start": s} for s, e in example.gold_spans]
    record["answers"] = answers
    if version_2:
        record["is_impossible"] = not example.gold
    if example.gold != tuple(answer["text"] for answer in answers):
        record["accepted_answers"] = example.gold
    if example.original_answers is not None:
        record["original_answers"] = example.original_answers
    return record
