"""Which words two texts share, and what one has that the other lacks."""

import itertools
from difflib import SequenceMatcher

from layerscope.data.records import Span
from layerscope.data.text.words import slices, word_spans


def aligned_words(first: str, second: str) -> list[tuple[Span | None, Span | None]]:
    """All words of both in order. A shared word is one pair, and any other stands beside None."""
    ours, theirs = ([Span(*each) for each in word_spans(text).tolist()] for text in (first, second))
    old, new = slices(first, word_spans(first)), slices(second, word_spans(second))
    # Taking off the common ends first keeps an added sentence whole, and a long passage quick.
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    middle = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail], False)
    matches = [(0, 0, head), *((head + a, head + b, n) for a, b, n in middle.get_matching_blocks())]
    pairs: list[tuple[Span | None, Span | None]] = []
    done_a = done_b = 0
    for a, b, size in [*matches, (len(old) - tail, len(new) - tail, tail)]:
        pairs += [(each, None) for each in ours[done_a:a]]
        pairs += [(None, each) for each in theirs[done_b:b]]
        pairs += zip(ours[a : a + size], theirs[b : b + size], strict=True)
        done_a, done_b = a + size, b + size
    return pairs


def added_spans(original: str, changed: str) -> list[Span]:
    """The runs of words in `changed` that are new."""
    words = [(old is None, new) for old, new in aligned_words(original, changed) if new]
    runs = (
        [span for _, span in run]
        for added, run in itertools.groupby(words, lambda w: w[0])
        if added
    )
    return [Span(run[0].start, run[-1].end) for run in runs]


def _shared_start(first: list[str], second: list[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
