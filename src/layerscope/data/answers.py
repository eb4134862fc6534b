"""The answers that a row gives, in whatever form its cells hold them."""

import re
from collections.abc import Mapping
from typing import Any

from layerscope.data.cells import (
    as_list,
    as_offset,
    as_text,
    is_missing,
    marks_missing,
    written_collection,
)
from layerscope.data.matching import find_exact, is_whole_words, with_carriage_returns
from layerscope.data.records import Span
from layerscope.errors import RecordError

# An answer's text, and its offset if one is given.
Given = tuple[str, int | None]

_STARTS = ("answer_start", "start", "start_offset")
_ENDS = ("answer_end", "end", "end_offset")


class CutOut(str):
    """Text that a range cut from the passage, so that it cannot show the range to be right."""


def given_answers(cells: Mapping[str, Any], column: str, context: str, typed: bool) -> list[Given]:
    """`column` is the plain name of the answers' column. `typed` is false if all cells are text."""
    answers, starts = cells.get("answer"), written_collection(cells.get("start"))
    if column.endswith(("range", "ranges")) and isinstance(answers, str) and "[" not in answers:
        return _written_ranges(answers, context, in_words="token" in column)
    if "answer" not in cells and "end" in cells:
        ends = zip(_listed(starts), _listed(written_collection(cells["end"])), strict=False)
        return [_between(*pair, context) for pair in ends if as_offset(pair[0]) is not None]
    if (
        not typed
        and marks_missing(answers)
        and not _is_meant(str(answers).strip(), starts, context)
    ):
        answers = None
    # "[1]" can be an answer as well as a list.
    if isinstance(answers, str) and (answers.strip() == "[]" or answers.strip() not in context):
        answers = written_collection(answers)
    if isinstance(answers, Mapping):
        answers, starts = _text_and_start(answers, context)
    items = _listed(answers)
    offsets = _listed(None if marks_missing(starts) else starts) or [None] * len(items)
    if len(offsets) != len(items):
        if not items and all(as_offset(offset) in (None, 0) for offset in offsets):
            return []
        hint = "" if "answer" in cells else "; name the answers' column with --answer-column"
        raise RecordError(f"it has {len(items)} answers but {len(offsets)} offsets{hint}")
    pairs = [_one(item, offset, context) for item, offset in zip(items, offsets, strict=True)]
    return [
        (as_text(text, "answer"), as_offset(start)) for text, start in pairs if not is_missing(text)
    ]


def _is_meant(mark: str, start: Any, context: str) -> bool:
    """Whether "NA" or the like is an answer after all."""
    span = find_exact(mark, context)
    if span is None or marks_missing(start):
        return False
    return is_whole_words(span, context) or not is_missing(start)


def _one(item: Any, offset: Any, context: str) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        return _text_and_start(item, context)
    match as_list(item):
        # doccano adds a label.
        case [start, end] | [start, end, str()] if _are_numbers(start, end):
            return _between(start, end, context)
    return item, offset


def _are_numbers(*values: Any) -> bool:
    return all(re.fullmatch(r"\d+(\.0*)?", str(value).strip()) for value in values)


def _text_and_start(answer: Mapping[str, Any], context: str) -> tuple[Any, Any]:
    start, end = (
        next((answer[n] for n in names if n in answer), None) for names in (_STARTS, _ENDS)
    )
    if "text" in answer:
        return answer["text"], start
    if start is None or end is None:
        raise RecordError("an answer has no 'text', and no 'start' and 'end'")
    return _between(start, end, context)


def _between(start: Any, end: Any, context: str) -> Given:
    """The text of a range, whose end is excluded, without the blanks around it."""
    first, last = as_offset(start), as_offset(end)
    if first is None or last is None or not first < last <= len(context):
        raise RecordError(
            f"the range {start} to {end} is not within the passage's {len(context)} characters"
        )
    span = Span(first, last)
    # No text says how the line ends were counted, so the count that cuts no word is taken.
    shifted = Span(*(with_carriage_returns(edge, context) for edge in span))
    if shifted != span and not is_whole_words(span, context) and is_whole_words(shifted, context):
        span = shifted
    text = context[slice(*span)]
    return CutOut(text.strip()), span.start + len(text) - len(text.lstrip())


def _written_ranges(cell: str, context: str, *, in_words: bool) -> list[Given]:
    """NewsQA's "196:228|196:202,217:228|None": what each of several people marked."""
    given = []
    for part in re.split("[|,]", cell):
        if is_missing(part) or marks_missing(part) or part.strip() == "-1:-1":
            continue
        if not (found := re.fullmatch(r"\s*(\d{1,9}):(\d{1,9})\s*", part)):
            raise RecordError(f"{part[:60]!r} is not a range such as 196:228")
        start, end = int(found[1]), int(found[2])
        if in_words:
            words = [word.span() for word in re.finditer(r"\S+", context)]
            if not start < end <= len(words):
                raise RecordError(
                    f"the range {part} is not within the passage's {len(words)} words"
                )
            start, end = words[start][0], words[end - 1][1]
        given.append(_between(start, end, context))
    return list(dict.fromkeys(given))


def _listed(value: Any) -> list[Any]:
    items = as_list(value)
    if items is None:
        return [] if is_missing(value) else [value]
    return items
