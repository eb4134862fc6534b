"""From a question to its measurement: choose the span, attribute, and describe the window."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from layerscope.analysis.papers.geometry import relative_distances
from layerscope.analysis.token_categories import token_categories
from layerscope.config.recipe import Recipe
from layerscope.data.records import Array, Example
from layerscope.methods import choosing
from layerscope.methods.answer_by_layer import LayeredReading, read_by_layer
from layerscope.methods.attribution import attribute
from layerscope.methods.choosing import Choice, NothingToExplain, Question
from layerscope.readers.engine import Engine
from layerscope.readers.records import Window
from layerscope.readers.span.decoding import prediction_of
from layerscope.readers.span.window_words import count_numerical, window_words
from layerscope.runs.records import Attribution, Measurement, Prediction, Skipped


@dataclass(frozen=True)
class Measurer:
    engine: Engine
    recipe: Recipe
    # The text's ISO 639 code.
    language: str
    seed: int = 0

    def predict(self, questions: Sequence[Question]) -> list[Prediction]:
        readings = self.engine.read([question.example for question in questions])
        return [
            prediction_of(
                each.example,
                each.rank,
                answer,
                self.engine.miss(each.example, answer, windows),
                {"numerical_words": self._numerical_words(each.example, windows[answer.window])},
            )
            for each, (windows, _, answer) in zip(questions, readings, strict=True)
        ]

    def measure(
        self, questions: Sequence[Question], *, wrong_span: bool = False
    ) -> list[Measurement | Skipped]:
        results: list[Measurement | Skipped] = []
        chosen = []
        readings = read_by_layer(self.engine, [question.example for question in questions])
        for question, reading in zip(questions, readings, strict=True):
            try:
                choice = choosing.choose(question, reading, self.recipe, self.language)
                if wrong_span:
                    choice = choosing.wrong_span(choice, question.example, self.seed)
                chosen.append((question, reading, choice))
            except NothingToExplain as reason:
                results.append(Skipped(question.rank, question.example.id, str(reason)))
        recipe = self.recipe.for_improbable_span() if wrong_span else self.recipe
        targets = [part.target for *_, each in chosen for part in (each, each.rival_part) if part]
        found = iter(attribute(self.engine, targets, recipe))
        for question, reading, choice in chosen:
            measured = self._describe(question, reading, choice, *next(found))
            if choice.rival_part:
                attribution, states = next(found)
                against = _negated(attribution)
                part = self._describe(question, reading, choice.rival_part, against, states)
                measured = replace(measured, rival_part=part)
            results.append(measured)
        return results

    def unattributed(self, question: Question) -> Measurement:
        """All but the scores, which are zeros from no nodes. It takes one forward pass."""
        [reading] = read_by_layer(self.engine, [question.example])
        choice = choosing.choose(question, reading, self.recipe, self.language)
        shape = self.engine.backbone.depth + 1, len(choice.target.window.token_ids)
        by_token, by_layer = np.zeros(shape), np.zeros(shape[0], int)
        nothing = Attribution(by_token, by_token, by_layer, by_layer, by_layer)
        return self._describe(question, reading, choice, nothing, by_token[..., None])

    def _numerical_words(self, example: Example, window: Window) -> int:
        return count_numerical(example, window_words(example, window, self.language == "en"))

    def _describe(
        self,
        question: Question,
        reading: LayeredReading,
        choice: Choice,
        attribution: Attribution,
        states: Array,
    ) -> Measurement:
        example, window, answer = question.example, choice.target.window, reading.answer
        words = window_words(example, window, self.language == "en")
        categories = token_categories(example, window, words, choice.focus)
        return Measurement(
            rank=question.rank,
            supplementary=question.supplementary,
            example=example,
            answer=answer,
            window=window,
            tokens=self.engine.windower.tokens(window),
            words=words,
            positions=(choice.target.start, choice.target.end),
            focus=choice.focus,
            attribution=attribution,
            extras={
                "numerical_words": self._numerical_words(
                    example, reading.scored.windows[answer.window]
                ),
                "distances": relative_distances(states, example, window, words, categories),
            },
            token_categories=categories,
            alternatives=reading.alternatives,
            contrast=choice.contrast,
            miss=self.engine.miss(example, answer, reading.scored.windows),
        )


def _negated(found: Attribution) -> Attribution:
    """What raises the rival's logits argues against the span."""
    return replace(found, signed=-found.signed, gap=-found.gap, rise=-found.rise)
