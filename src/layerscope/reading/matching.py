"""Finding an answer in its passage."""

import regex

from layerscope.records import Span
from layerscope.text.words import WORD_CHARACTER

_END_MARKS = regex.compile(r"^[\s\p{P}]+|[\s\p{P}]+$")
_JOINED = regex.compile(rf"{WORD_CHARACTER}{{2}}", regex.V1)


def find_exact(answer: str, passage: str) -> Span | None:
    start = passage.find(answer)
    return Span(start, start + len(answer)) if answer.strip() and start >= 0 else None


def find_forgiving(answer: str, passage: str) -> Span | None:
    """The first match in whole words, ignoring case, spacing and punctuation at the ends."""
    core = _END_MARKS.sub("", answer) or answer
    if not core.strip():
        return None
    pattern = r"\s+".join(map(regex.escape, core.split()))
    for found in regex.finditer(pattern, passage, regex.IGNORECASE, overlapped=True):
        if not any(edge and _JOINED.match(passage, edge - 1) for edge in found.span()):
            return Span(*found.span())
    return None


def mend_offset(answer: str, start: int, passage: str) -> tuple[int | None, str]:
    """Where an answer with a wrong offset really starts, and what was wrong."""
    for encoding, width, unit in (("utf-8", 1, "bytes"), ("utf-16-le", 2, "UTF-16 units")):
        counted = len(passage.encode(encoding)[: start * width].decode(encoding, "ignore"))
        if counted != start and passage.startswith(answer, counted):
            return counted, f"it counts {unit}, not characters"
    around = (passage.rfind(answer, 0, start + len(answer)), passage.find(answer, start))
    found = [position for position in around if position >= 0]
    if not found:
        return None, "the answer is not in the passage"
    nearest = min(found, key=lambda position: abs(position - start))
    return nearest, f"the answer starts at {nearest}"
