"""Finding a sampled question its partner, and tracing the two."""

from dataclasses import dataclass, replace
from functools import lru_cache

from layerscope.data.records import Example
from layerscope.errors import RecordError
from layerscope.methods.trace import paired_windows, trace
from layerscope.readers.engine import Engine
from layerscope.readers.records import Answer
from layerscope.runs.records import Skipped, Traced


@dataclass(frozen=True)
class Partnered:
    """A question, and those on its passage that it may be paired with, in the order to try."""

    rank: int
    example: Example
    partners: tuple[Example, ...]


class Tracer:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # Questions on one long passage try the same partners, and each answer takes many windows.
        self._answer = lru_cache(maxsize=256)(self._answer_afresh)

    def trace(self, question: Partnered) -> Traced | Skipped:
        example, reason = question.example, "it has no partner"
        for other in question.partners:
            try:
                answers = self._answer(example), self._answer(other)
                pair = paired_windows(self._engine, example, other, answers)
            except RecordError as error:
                reason = str(error)
                continue
            traced = trace(self._engine, question.rank, (example, other), answers, pair)
            windows = self._engine.windower.windows(example)
            return replace(traced, miss=self._engine.miss(example, answers[0], windows))
        return Skipped(question.rank, example.id, reason)

    def _answer_afresh(self, example: Example) -> Answer:
        return self._engine.read([example])[0][2]
