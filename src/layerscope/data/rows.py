"""One flat row to one example."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from layerscope.config.reading import Reading
from layerscope.data import limits
from layerscope.data.answers import CutOut, Given, given_answers
from layerscope.data.cells import (
    as_list,
    as_text,
    as_truth,
    is_missing,
    marks_missing,
    written_collection,
)
from layerscope.data.columns import find_columns, plain_name
from layerscope.data.layouts import Inheriting
from layerscope.data.matching import (
    find_exact,
    find_first,
    find_forgiving,
    find_forgiving_in_plot,
    is_whole_words,
    mend_offset,
)
from layerscope.data.records import Example, Span
from layerscope.data.sheets import SheetRow
from layerscope.data.user_columns import other_columns
from layerscope.errors import RecordError

DuorcCase = Literal["no_answer", "one_found", "several_found", "not_found"]


@dataclass
class ReadRow:
    example: Example
    repairs: list[str] = field(default_factory=list)
    duorc_case: DuorcCase | None = None
    # The answer is blank, and no flag says that this means 'unanswerable'.
    blank_answer: bool = False
    # An answer that came without its offset, or without its text, lies inside a longer word.
    inside_word: bool = False
    # Haystack's id of the row's one answer.
    answer_id: str = ""


def row_id(row: Mapping[str, Any], reading: Reading) -> str | None:
    columns = find_columns(tuple(row), reading)
    return as_text(row[columns["id"]], "id").strip() if "id" in columns else None


def read_row(row: Mapping[str, Any], id: str, reading: Reading) -> ReadRow:
    columns = find_columns(tuple(row), reading)
    cells = {role: row[name] for role, name in columns.items()}
    question = checked_text(cells["question"], "question").strip()
    context = checked_text(cells["context"], "passage")
    title = as_text(cells.get("title"), "title")
    typed = not isinstance(row, SheetRow)
    given = given_answers(cells, plain_name(columns.get("answer", "")), context, typed)
    if not typed:
        question = question.replace("\r\n", "\n")
        context, given = _with_plain_line_ends(context, given)
    flags = [as_truth(cells.get(name), name) for name in ("is_impossible", "no_answer")]
    meta = other_columns(row, [name for role, name in columns.items() if role != "answer_id"])
    if isinstance(row, Inheriting):
        meta = other_columns(row.inherited, row) | meta
    if "answer" not in cells and not given and not any(flags):
        return ReadRow(Example(id, question, context, title=title, meta=meta))

    read = ReadRow(Example(id, question, context), answer_id=str(cells.get("answer_id", "")))
    flag = cells.get("is_impossible")
    original, accepted = (
        _texts(cells.get(name)) for name in ("original_answers", "accepted_answers")
    )
    is_duorc = plain_name(columns["context"]) == "plot" or "no_answer" in cells
    if is_duorc and all(start is None for _, start in given):
        original = () if any(flags) else tuple(text for text, _ in given)
        spans, read.duorc_case = _duorc_spans(original, context, reading)
    elif any(flags) and given:
        raise RecordError("it is marked unanswerable but has an answer")
    elif not given and not any(flags) and not (is_missing(flag) or marks_missing(flag)):
        raise RecordError("it is marked answerable but has no answer")
    else:
        spans = [_locate(text, start, context, reading, read) for text, start in given]
        read.blank_answer = not given and not any(flags)
    gold = accepted or tuple(context[start:end] for start, end in spans)
    read.example = Example(id, question, context, gold, tuple(spans), original, title, meta)
    return read


def checked_text(value: Any, what: str) -> str:
    text = as_text(value, what)
    if len(text) > limits.MAX_PASSAGE_CHARACTERS:
        limit = limits.MAX_PASSAGE_CHARACTERS
        raise RecordError(f"the {what} has {len(text):,} characters; the limit is {limit:,}")
    if not text or text.isspace():
        raise RecordError(f"the {what} is empty")
    return text


def _texts(value: Any) -> tuple[str, ...] | None:
    items = as_list(written_collection(value))
    return None if items is None else tuple(as_text(item, "answer") for item in items)


def _with_plain_line_ends(context: str, given: list[Given]) -> tuple[str, list[Given]]:
    """Undo CRLF inside cells, whichever line end the offsets were counted with."""
    plain = context.replace("\r\n", "\n")
    moved: list[Given] = []
    for text, start in given:
        answer = type(text)(text.replace("\r\n", "\n"))
        if start and not plain.startswith(answer, start) and context.startswith(text, start):
            start -= context.count("\r\n", 0, start)
        moved.append((answer, start))
    return plain, moved


def _duorc_spans(
    answers: tuple[str, ...], plot: str, reading: Reading
) -> tuple[list[Span], DuorcCase]:
    find = find_first if reading.match == "exact" else find_forgiving_in_plot
    found = [span for text in answers if (span := find(text, plot))]
    if not found:
        return [], "not_found" if answers else "no_answer"
    kept = found[:1] if reading.split == "train" else found
    return kept, "one_found" if len(found) == 1 else "several_found"


def _locate(text: str, start: int | None, context: str, reading: Reading, read: ReadRow) -> Span:
    if start is None:
        find = find_exact if reading.match == "exact" else find_forgiving
        if span := find(text.strip(), context):
            read.inside_word |= not is_whole_words(span, context)
            return span
        fault = f"the answer {text[:60]!r} is not in the passage"
        mended = find_forgiving(text, context)
        if mended:
            fault += " as written (--match forgiving finds it)"
    elif context.startswith(text, start):
        span = Span(start, start + len(text))
        read.inside_word |= isinstance(text, CutOut) and not is_whole_words(span, context)
        return span
    elif context.startswith(text.strip(), start):
        return Span(start, start + len(text.strip()))
    else:
        mended, cause = mend_offset(text, start, context)
        fault = f"offset {start} does not match the answer {text[:60]!r}: {cause}"
    if mended is None or reading.faults != "repair":
        raise RecordError(fault)
    read.repairs.append(fault)
    return mended
