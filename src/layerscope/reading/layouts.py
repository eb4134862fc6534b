"""Nested layouts. Each function flattens one record, or returns None if it is not of its layout."""

from collections.abc import Callable, Mapping
from typing import Any

from layerscope.errors import RecordError
from layerscope.reading.cells import as_list

Record = Mapping[str, Any]
# A part that is faulty is returned as its error, so that its neighbours can still be read.
Rows = list[Record | RecordError]


def squad(record: Record) -> Rows | None:
    if "paragraphs" not in record:
        return None
    rows: Rows = []
    for number, paragraph in enumerate(_objects(record, "paragraphs"), 1):
        try:
            shared = {"title": record.get("title"), "context": paragraph.get("context")}
            rows += [{**question, **shared} for question in _objects(paragraph, "qas")]
        except RecordError as error:
            rows.append(RecordError(f"in paragraph {number}, {error}"))
    return rows


def duorc(record: Record) -> Rows | None:
    if "plot" not in record or "qa" not in record:
        return None
    shared = {"title": record.get("title"), "plot": record["plot"]}
    return [{**question, **shared} for question in _objects(record, "qa")]


def mrqa(record: Record) -> Rows | None:
    if set(record) == {"header"}:
        return []
    if "qas" not in record or "context" not in record:
        return None
    rows: Rows = []
    for question in _objects(record, "qas"):
        try:
            rows.append(_mrqa_row(question, record["context"]))
        except RecordError as error:
            rows.append(RecordError(f"in question {question.get('qid')!r}, {error}"))
    return rows


LAYOUTS: tuple[Callable[[Record], Rows | None], ...] = (squad, duorc, mrqa)


def flatten(record: Any) -> tuple[str, Rows]:
    """The name of a record's layout, and its flat rows."""
    if not isinstance(record, Mapping):
        raise RecordError(f"expected named fields, found {type(record).__name__}")
    for layout in LAYOUTS:
        rows = layout(record)
        if rows is not None:
            return layout.__name__, rows
    return "flat", [record]


def _objects(record: Record, key: str) -> list[Record]:
    items = as_list(record.get(key))
    if items is None or not all(isinstance(item, Mapping) for item in items):
        raise RecordError(f"{key!r} is not a list of objects")
    return items


def _mrqa_row(question: Record, context: Any) -> Record:
    if "detected_answers" not in question:
        return {**question, "context": context}
    answers = []
    for detected in _objects(question, "detected_answers"):
        text = str(detected.get("text"))
        for span in as_list(detected.get("char_spans")) or []:
            match as_list(span):
                case [int(first), int(last)]:
                    # The span includes its end, and the text may differ in case and spacing.
                    found = str(context)[first : last + 1]
                    same = _letters(found) == _letters(text)
                    answers.append({"text": found if same else text, "answer_start": first})
                case _:
                    raise RecordError(f"the span {span!r} is not two whole numbers")
    accepted = question.get("answers")
    return {
        **question,
        "context": context,
        "answers": answers or accepted,
        "accepted_answers": accepted,
    }


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
