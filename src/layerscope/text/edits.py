"""What one text has that another lacks."""

from difflib import SequenceMatcher

from layerscope.records import Span
from layerscope.text.words import slices, word_spans


def added_spans(original: str, changed: str) -> list[Span]:
    """The runs of words in `changed` that are new."""
    spans = word_spans(changed)
    old, new = slices(original, word_spans(original)), slices(changed, spans)
    # Taking off the common ends first keeps an added sentence whole, and a long passage quick.
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    middle = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail], False)
    return [
        Span(int(spans[head + first, 0]), int(spans[head + last - 1, 1]))
        for kind, _, _, first, last in middle.get_opcodes()
        if kind in ("insert", "replace")
    ]


def _shared_start(first: list[str], second: list[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
