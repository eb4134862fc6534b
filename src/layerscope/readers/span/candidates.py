"""The spans that the model might have given, and what each window thinks of any span."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from layerscope.data.records import Array, Span
from layerscope.readers.records import Candidate, Input, WindowBest, span_of
from layerscope.readers.span.decoding import best_span, softmax
from layerscope.readers.span.windows import characters, covering_tokens, filled_tokens

CANDIDATES = 5


class Placed(NamedTuple):
    """A span by its window, and its first and last token there."""

    window: int
    first: int
    last: int


@dataclass(frozen=True)
class ScoredWindows:
    """One question's windows, each with its logits [token, 2]."""

    context: str
    windows: Sequence[Input]
    logits: Sequence[Array]
    # An answer has at most so many tokens.
    longest: int

    def score(self, placed: Placed) -> float:
        logits = self.logits[placed.window]
        return float(logits[placed.first, 0] + logits[placed.last, 1])

    def candidate(self, placed: Placed) -> Candidate:
        window, shares = self.windows[placed.window], softmax(self.logits[placed.window])
        in_passage = placed.first in window.passage
        start, end = characters(window, placed.first, placed.last) if in_passage else (0, 0)
        probability = float(shares[placed.first, 0] * shares[placed.last, 1])
        text, score, passage = self.context[start:end], self.score(placed), window.passage_index
        return Candidate(text, start, end, placed.window, score, probability, passage=passage)

    def placements(self, span: Span) -> list[Placed]:
        """The span in each window that holds all of it, the highest score first."""
        found = [
            Placed(index, *tokens)
            for index, window in enumerate(self.windows)
            if (tokens := covering_tokens(window, span, self.context))
        ]
        return sorted(found, key=self.score, reverse=True)

    @cached_property
    def bests(self) -> dict[int, Placed]:
        """The best span of each window that holds some text."""
        return {
            index: Placed(index, *best_span(window, self.logits[index], self.longest)[1:])
            for index, window in enumerate(self.windows)
            if len(filled_tokens(window))
        }

    @property
    def best(self) -> Placed:
        return max(self.bests.values(), key=self.score)

    def by_window(self) -> Iterator[WindowBest]:
        for index, placed in self.bests.items():
            window = self.windows[index]
            covers = characters(window, window.passage[0], window.passage[-1])
            yield WindowBest(**vars(self.candidate(placed)), covers=(covers.start, covers.end))

    @cached_property
    def ranked(self) -> list[Placed]:
        """The answer, and then the best spans of all windows that overlap no better candidate."""
        ranked = [self.best]
        while len(ranked) < CANDIDATES:
            taken = [span_of(self.candidate(each)) for each in ranked]
            free = (self._best_beside(index, taken, ranked[0]) for index in self.bests)
            if not (found := [placed for placed in free if placed]):
                break
            ranked.append(max(found, key=self.score))
        return ranked

    def _best_beside(self, index: int, taken: list[Span], answer: Placed) -> Placed | None:
        tokens, logits = filled_tokens(self.windows[index]), self.logits[index]
        starts, ends = self.windows[index].offsets[tokens].T
        lengths = tokens - tokens[:, None]
        scores = logits[tokens, 0, None] + logits[tokens, 1]
        # Decoding pairs only the best starts and ends, so it can miss a span that scores above its
        # answer. Such a span is no candidate.
        valid = (lengths >= 0) & (lengths < self.longest) & (scores <= self.score(answer))
        for span in taken:
            valid &= (starts[:, None] >= span.end) | (ends <= span.start)
        if not valid.any():
            return None
        first, last = np.unravel_index(np.where(valid, scores, -np.inf).argmax(), scores.shape)
        return Placed(index, int(tokens[first]), int(tokens[last]))
