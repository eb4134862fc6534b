"""What a span reader makes of one example: its answer, the rivals, and the answer at each layer."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from layerscope.config.answering import Answering
from layerscope.config.recipe import Recipe
from layerscope.data.records import Array, Example
from layerscope.readers.protocol import Choice, Question
from layerscope.readers.records import Alternatives, Input, LayerAnswer, Miss
from layerscope.readers.span import choosing
from layerscope.readers.span.answer import SpanAnswer
from layerscope.readers.span.candidates import ScoredWindows
from layerscope.readers.span.decoding import decode
from layerscope.readers.span.misses import miss_of
from layerscope.readers.span.windows import Windower


@dataclass(frozen=True)
class SpanResponse:
    example: Example
    answer: SpanAnswer
    miss: Miss | None
    # These windows hold the model's own logits, which are the top layer's.
    scored: ScoredWindows
    # Each window's logits are [token, layer, 2]. Without the lens there is only the top layer.
    logits: list[Array]

    @classmethod
    def of(
        cls,
        example: Example,
        windows: list[Input],
        logits: list[Array],
        answering: Answering,
        windower: Windower,
    ) -> Self:
        own, longest = [each[:, -1] for each in logits], answering.longest_answer
        answer = decode(example.context, windows, own, answering)
        too_long = windower.answer_tokens(example) > longest
        miss = miss_of(example, answer, windows[answer.window], too_long)
        scored = ScoredWindows(example.context, windows, own, longest)
        return cls(example, answer, miss, scored, logits)

    @property
    def input(self) -> Input:
        return self.scored.windows[self.answer.window]

    @cached_property
    def alternatives(self) -> Alternatives:
        scored = self.scored
        return Alternatives(
            tuple(map(scored.candidate, scored.ranked)),
            tuple(self._by_layer()),
            tuple(scored.by_window()) if len(scored.windows) > 1 else (),
        )

    def choose(self, question: Question, recipe: Recipe, language: str) -> Choice:
        return choosing.choose(question, self.scored, self.answer, recipe, language)

    def _by_layer(self) -> list[LayerAnswer]:
        spans, final, found = dict.fromkeys(self.example.gold_spans), self.scored.best, []
        gold = [placed for span in spans for placed in self.scored.placements(span)]
        for layer in range(self.logits[0].shape[1]):
            scored = replace(self.scored, logits=[each[:, layer] for each in self.logits])
            found.append(
                LayerAnswer(
                    **vars(scored.candidate(scored.best)),
                    answer_probability=scored.candidate(final).probability,
                    gold_probability=max(
                        (scored.candidate(each).probability for each in gold), default=None
                    ),
                )
            )
        return found
