"""The answers that a row gives, in whatever form its cells hold them."""

import re
from collections.abc import Mapping
from numbers import Integral
from typing import Any, Literal

from layerscope.data.cells import (
    as_list,
    as_offset,
    as_text,
    is_missing,
    marks_missing,
    written_collection,
)
from layerscope.data.matching import is_whole_words, occurrences, with_carriage_returns
from layerscope.data.records import Span
from layerscope.errors import RecordError

# A given answer is its text, and its offset if it has one.
GivenAnswer = tuple[str, int | None]
# An absence is how a row says that it has no answer. A blank may only mean that it is unlabelled.
# An empty list is SQuAD 2.0's way of saying "unanswerable", and "stated" leaves no doubt of that.
Absence = Literal["blank", "empty list", "stated"]

_STARTS = ("answer_start", "start", "start_offset")
_ENDS = ("answer_end", "end", "end_offset")
_RANGE_COLUMN = re.compile(r"(ranges?|indices|offsets)$")
_WRITTEN_PAIR = re.compile(r"\s*\(\s*(\d+)\s*,\s*(\d+)\s*\)\s*")
# QuAC and SubjQA end every passage with such a word, and give it as the answer where there is none.
_NO_ANSWER_WORDS = ("CANNOTANSWER", "ANSWERNOTFOUND")


class RangeText(str):
    """Text that a range cut from the passage. Unlike a given text, it cannot confirm the range."""


def given_answers(
    cells: Mapping[str, Any], column: str, context: str, from_sheet: bool
) -> tuple[list[GivenAnswer], Absence]:
    """The answers, and how the row says so if it has none. `column` is the answers' plain name."""
    answers, starts = cells.get("answer"), written_collection(cells.get("start"))
    if "answer" not in cells and "end" in cells:
        pairs = zip(_listed(starts), _listed(written_collection(cells["end"])), strict=False)
        ranges = [_between(*pair, context) for pair in pairs if as_offset(pair[0]) is not None]
        return ranges, "blank"

    holds_ranges = bool(_RANGE_COLUMN.search(column))
    if isinstance(answers, str):
        if holds_ranges and not answers.lstrip().startswith(("[", "(", "{")):
            says_none = "None" in answers or "-1:-1" in answers
            ranges = _written_ranges(answers, context, in_words="token" in column)
            return ranges, "stated" if says_none else "blank"
        answers = _parsed(answers, starts, context, from_sheet)
    if _is_pair(answers) and (holds_ranges or isinstance(answers, tuple)):
        answers = [answers]

    absence: Absence = "empty list" if as_list(answers) == [] else "blank"
    if isinstance(answers, Mapping):
        answers, starts = _text_and_start(answers, context)
        # This is how the hub writes SQuAD 2.0.
        absence = "stated" if as_list(answers) == [] else "blank"
    return _with_offsets(_listed(answers), starts, context, "answer" in cells), absence


def without_no_answer_word(
    context: str, given: list[GivenAnswer]
) -> tuple[str, list[GivenAnswer], bool]:
    """Removes a word such as CANNOTANSWER, and says whether the question is unanswerable.

    It is if at least half of the annotators gave the word, as in QuAC's scorer.
    """
    spans = [(text, start) for text, start in given if text.strip() not in _NO_ANSWER_WORDS]
    if given and 2 * len(spans) <= len(given):
        return _without_last_word(context), [], True
    kept = [(_without_last_word(text), start) for text, start in spans]
    return _without_last_word(context), kept, False


def _without_last_word(text: str) -> str:
    for word in _NO_ANSWER_WORDS:
        if text.rstrip().endswith(f" {word}"):
            return text.rstrip().removesuffix(word).rstrip()
    return text


def _parsed(cell: str, starts: Any, context: str, from_sheet: bool) -> Any:
    """Returns what a cell's text spells: nothing, a range, a list, an object or just that text."""
    text = cell.strip()
    if from_sheet and marks_missing(text) and not _mark_is_answer(text, starts, context):
        return None
    # "[1]" can be an answer as well as a list.
    if text != "[]" and text in context:
        return cell
    if pair := _WRITTEN_PAIR.fullmatch(cell):
        return [pair.groups()]
    return written_collection(cell)


def _mark_is_answer(mark: str, start: Any, context: str) -> bool:
    """Whether "NA" or the like is an answer after all."""
    if mark not in context or marks_missing(start):
        return False
    as_words = any(is_whole_words(span, context) for span in occurrences(mark, context))
    return as_words or not is_missing(start)


def _is_pair(value: Any) -> bool:
    items = as_list(value) or []
    return len(items) == 2 and all(isinstance(item, Integral) for item in items)


def _with_offsets(
    items: list[Any], starts: Any, context: str, has_column: bool
) -> list[GivenAnswer]:
    offsets = _listed(None if marks_missing(starts) else starts) or [None] * len(items)
    if len(offsets) != len(items):
        if not items and all(as_offset(offset) in (None, 0) for offset in offsets):
            return []
        hint = "" if has_column else "; name the answers' column with --answer-column"
        raise RecordError(f"it has {len(items)} answers but {len(offsets)} offsets{hint}")
    pairs = [
        _one_answer(item, offset, context) for item, offset in zip(items, offsets, strict=True)
    ]
    return [
        (as_text(text, "answer"), as_offset(start)) for text, start in pairs if not is_missing(text)
    ]


def _one_answer(item: Any, offset: Any, context: str) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        return _text_and_start(item, context)
    match as_list(item):
        # doccano puts a label after the start and the end.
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
        if isinstance(answer["text"], str) and _are_numbers(start, end):
            # Label Studio writes a line end in the marked text as a backslash and an "n".
            first = as_offset(start)
            marked = context[first : as_offset(end)]
            if re.sub(r"\r?\n", r"\\n", marked) == answer["text"]:
                return marked, first
        return answer["text"], start
    if start is None or end is None:
        raise RecordError("an answer has no 'text', and no 'start' and 'end'")
    return _between(start, end, context)


def _between(start: Any, end: Any, context: str) -> GivenAnswer:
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
    return RangeText(text.strip()), span.start + len(text) - len(text.lstrip())


def _written_ranges(cell: str, context: str, *, in_words: bool) -> list[GivenAnswer]:
    """Reads ranges such as NewsQA's "196:228|196:202,217:228|None", with a part for each person."""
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
