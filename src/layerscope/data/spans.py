"""Spans of a text as users name them: by their characters, or by their words."""

import operator
import re
from collections.abc import Sequence
from typing import Any

from layerscope.data.matching import find_forgiving, is_whole_words, occurrences
from layerscope.data.records import Span
from layerscope.errors import LayerscopeError
from layerscope.readers.records import Answer, Candidate

SpanName = str | Sequence[int] | Answer | Candidate
# Text after this prefix is never taken for offsets, or for a word such as "gold".
LITERAL = "text:"
_MOST_LISTED = 10


def typed_span(typed: str | None) -> SpanName | None:
    """On the command line, START:END names characters and anything else is text."""
    found = re.fullmatch(r"\s*(-?\d{1,12})\s*:\s*(-?\d{1,12})\s*", typed or "")
    return (int(found[1]), int(found[2])) if found else typed


def named_span(name: Any, text: str, what: str, within: str = "passage") -> Span:
    """Returns the span that a user named. `what` is the flag or keyword, for the messages."""
    if isinstance(name, str):
        return _by_text(name.removeprefix(LITERAL).strip(), text, what, within)
    if isinstance(name, (Answer, Candidate)):
        if name.start is None or text[name.start : name.end] != name.text:
            raise LayerscopeError(f"{what} {name.text[:60]!r} comes from another {within}.")
        name = name.start, name.end
    try:
        start, end = map(operator.index, name)
    except (TypeError, ValueError):
        raise LayerscopeError(f"{what} must be text, or (start, end), not {name!r}.") from None
    if start >= end:
        raise LayerscopeError(
            f"{what} {start}:{end} is empty, since it must end after it starts. "
            f"{LITERAL}{start}:{end} would name that text."
        )
    if start < 0 or end > len(text):
        raise LayerscopeError(
            f"{what} {start}:{end} lies outside the {within}, which has {len(text):,} characters."
        )
    if text[start:end].isspace():
        raise LayerscopeError(f"{what} {start}:{end} holds only blanks.")
    return Span(start, end)


def _by_text(wanted: str, text: str, what: str, within: str) -> Span:
    if not wanted:
        raise LayerscopeError(f"{what} is empty.")
    spans = list(occurrences(wanted, text))
    spans = [span for span in spans if is_whole_words(span, text)] or spans
    if not spans:
        near = find_forgiving(wanted, text)
        hint = f" It has {text[slice(*near)][:60]!r} at {near.start}:{near.end}." if near else ""
        raise LayerscopeError(f"{what} {wanted[:60]!r} is not in the {within}.{hint}")
    if len(spans) > 1:
        places = ", ".join(f"{start}:{end}" for start, end in spans[:_MOST_LISTED])
        raise LayerscopeError(
            f"{what} {wanted[:60]!r} is ambiguous: it occurs {len(spans):,} times, at {places}"
            f"{' and more' * (len(spans) > _MOST_LISTED)}. Name one by its offsets."
        )
    return spans[0]
