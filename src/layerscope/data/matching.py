"""Finding an answer in its passage."""

import unicodedata
from collections.abc import Iterator

import numpy as np
import regex

from layerscope.data.records import Span
from layerscope.data.text.words import WORD_CHARACTER, word_spans

_END_MARKS = regex.compile(r"^[\s\p{P}]+|[\s\p{P}]+$")
_JOINED = regex.compile(rf"{WORD_CHARACTER}{{2}}", regex.V1)
_HANGUL = regex.compile(r"\p{Hangul}")
_INSIDE_NUMBER = regex.compile(r"(?<=\d[.,]?)\d|(?<=\d)[.,]\d")
# Word processors and web pages put these in place of what people type.
_TYPOGRAPHY = str.maketrans("\u00a0\u202f‘’“”–—", "  ''\"\"--")


def is_whole_words(span: Span, passage: str) -> bool:
    """Whether neither end of the span lies inside a word, such as "1943" or "1,200"."""
    starts, ends = word_spans(passage).T
    before = np.searchsorted(starts, span) - 1
    return not any(word >= 0 and edge < ends[word] for word, edge in zip(before, span, strict=True))


def cuts_word(span: Span, passage: str) -> bool:
    """Whether the span cuts a word. It may end before a particle, which Korean joins to a word."""
    if _HANGUL.match(passage, span.end):
        span = Span(span.start, span.start)
    return not is_whole_words(span, passage)


def cuts_number(span: Span, passage: str) -> bool:
    return any(_INSIDE_NUMBER.match(passage, edge) for edge in span)


def as_spelled_in(passage: str, answer: str) -> str:
    """The answer with the passage's kind of spaces, quotes, dashes and accents."""
    if answer.strip() in passage:
        return answer
    plain_passage = passage.translate(_TYPOGRAPHY)
    for form in ("NFC", "NFD"):
        plain = unicodedata.normalize(form, answer).translate(_TYPOGRAPHY)
        if (start := plain_passage.find(plain)) >= 0:
            return passage[start : start + len(plain)]
    return answer


def occurrences(answer: str, passage: str) -> Iterator[Span]:
    start = passage.find(answer) if answer.strip() else -1
    while start >= 0:
        yield Span(start, start + len(answer))
        start = passage.find(answer, start + 1)


def find_first(answer: str, passage: str) -> Span | None:
    """The first match, even inside a word. This is DuoRC's rule."""
    return next(occurrences(answer, passage), None)


def find_forgiving(answer: str, passage: str) -> Span | None:
    """The first match in whole words, ignoring case, spacing and punctuation at the ends."""
    found = list(forgiving_matches(answer, passage))
    return min(found, key=lambda span: not is_whole_words(span, passage), default=None)


def find_forgiving_in_plot(answer: str, passage: str) -> Span | None:
    """The first forgiving match, even in a number such as "1,200". This is the rule for DuoRC."""
    return next(forgiving_matches(answer, passage), None)


def forgiving_matches(answer: str, passage: str) -> Iterator[Span]:
    core = _END_MARKS.sub("", answer) or answer
    pattern = r"\s+".join(map(regex.escape, core.split()))
    for found in (
        regex.finditer(pattern, passage, regex.IGNORECASE, overlapped=True) if pattern else ()
    ):
        if not any(edge and _JOINED.match(passage, edge - 1) for edge in found.span()):
            yield Span(*found.span())


def with_carriage_returns(offset: int, passage: str) -> int:
    """Where an offset lies that counted each CRLF as one character."""
    for found in regex.finditer("\r\n", passage):
        if found.start() >= offset:
            break
        offset += 1
    return offset


def from_utf16_units(offset: int, passage: str) -> int:
    """Where an offset lies that counted each emoji or other rare character as two."""
    for found in regex.finditer("[\U00010000-\U0010ffff]", passage):
        if found.start() >= offset:
            break
        offset -= 1
    return offset


def _recounted(start: int, passage: str) -> Iterator[tuple[int, str]]:
    """Where the offset points under each other way of counting."""
    yield start, "the line ends in the answer are not the passage's"
    yield with_carriage_returns(start, passage), "it does not count carriage returns"
    yield len(passage.encode()[:start].decode(errors="ignore")), "it counts bytes, not characters"
    yield from_utf16_units(start, passage), "it counts UTF-16 units, not characters"
    returns = passage.replace("\r\n", "\n").replace("\n", "\r\n")[:start].count("\r")
    yield start - returns, "it counts carriage returns that the passage lacks"


def mend_offset(answer: str, start: int, passage: str) -> tuple[Span | None, str]:
    """Where an answer with a wrong offset really lies, and what was wrong."""
    with_any_line_ends = regex.compile(
        r"\r?\n".join(map(regex.escape, regex.split(r"\r?\n", answer)))
    )
    for counted, cause in _recounted(start, passage):
        if counted <= len(passage) and (found := with_any_line_ends.match(passage, counted)):
            return Span(*found.span()), cause
    exact = [Span(*found.span()) for found in with_any_line_ends.finditer(passage, overlapped=True)]
    whole = [span for span in exact if is_whole_words(span, passage)]
    spans = whole or exact or list(forgiving_matches(answer, passage))
    if not spans:
        return None, "the answer is not in the passage"
    nearest = min(spans, key=lambda span: abs(span.start - start))
    if exact:
        return nearest, f"the answer starts at {nearest.start}"
    return nearest, f"the passage has {passage[slice(*nearest)][:60]!r} at {nearest.start}"
