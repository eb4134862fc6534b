"""From a question to its measurement: choose the span, attribute, and describe the window."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layerscope.analysis.geometry import relative_distances, token_categories
from layerscope.analysis.word_classes import overlapping
from layerscope.errors import LayerscopeError
from layerscope.methods.attribution import attribute
from layerscope.model.engine import Engine
from layerscope.model.objective import Target
from layerscope.qa.decoding import best_span, prediction_of
from layerscope.qa.sampling import stable_hash
from layerscope.qa.window_words import count_numerical, window_words
from layerscope.qa.windows import characters, covering_tokens, filled_tokens
from layerscope.records import (
    Answer,
    Array,
    Attribution,
    Example,
    Measurement,
    Prediction,
    Skipped,
    Span,
    Stratum,
    Window,
)
from layerscope.settings import Recipe


@dataclass(frozen=True, slots=True)
class Question:
    rank: int
    example: Example
    stratum: Stratum = "general"
    # The window to explain, if not the answer's.
    window: int | None = None


@dataclass(frozen=True)
class _Choice:
    question: Question
    answer: Answer
    answer_window: Window
    target: Target
    focus: Span


class _NothingToExplain(Exception):
    """The recipe has no span for this question; the text says why."""


@dataclass(frozen=True)
class Measurer:
    engine: Engine
    recipe: Recipe
    english: bool
    seed: int = 0

    def predict(self, questions: Sequence[Question]) -> list[Prediction]:
        readings = self.engine.read([question.example for question in questions])
        return [
            prediction_of(
                each.example,
                each.rank,
                answer,
                self._numerical_words(each.example, windows[answer.window]),
            )
            for each, (windows, _, answer) in zip(questions, readings, strict=True)
        ]

    def measure(
        self, questions: Sequence[Question], *, wrong_span: bool = False
    ) -> list[Measurement | Skipped]:
        results: list[Measurement | Skipped] = []
        choices = []
        readings = self.engine.read([question.example for question in questions])
        for question, (windows, logits, answer) in zip(questions, readings, strict=True):
            try:
                target, focus = self._choose(question, windows, logits, answer)
                if wrong_span:
                    target, focus = self._wrong_span(question.example, target.window, focus)
            except _NothingToExplain as reason:
                results.append(Skipped(question.rank, question.example.id, str(reason)))
                continue
            choices.append(_Choice(question, answer, windows[answer.window], target, focus))
        recipe = self.recipe.for_improbable_span() if wrong_span else self.recipe
        found = attribute(self.engine, [choice.target for choice in choices], recipe)
        return results + [self._describe(c, *each) for c, each in zip(choices, found, strict=True)]

    def _choose(
        self, question: Question, windows: list[Window], logits: list[Array], answer: Answer
    ) -> tuple[Target, Span]:
        index = answer.window if question.window is None else question.window
        if not 0 <= index < len(windows):
            raise LayerscopeError(
                f"--show-window must be from 1 to {len(windows)}, not {index + 1}."
            )
        window = windows[index]
        if self.recipe.positions == "gold":
            others = windows if question.window is None else []
            return _gold_target(question.example, [window, *others])
        if not len(filled_tokens(window)):
            raise _NothingToExplain("the window holds only blanks")
        _, start, end = best_span(window, logits[index], self.engine.answering.max_answer_tokens)
        focus = characters(window, start, end)
        if self.recipe.positions == "argmax":
            start, end = logits[index].argmax(axis=0).tolist()
        return Target(window, start, end), focus

    def _wrong_span(self, example: Example, window: Window, focus: Span) -> tuple[Target, Span]:
        """A random span that touches no right answer, as long as the answer if there is room."""
        words = window_words(example, window, english=False)
        spans = words.spans[words.in_question :]
        rng = np.random.default_rng(stable_hash(self.seed, example.id))
        right = (focus, *example.gold_spans)
        for length in range(max(1, overlapping(spans, focus).sum()), 0, -1):
            for first in rng.permutation(len(spans) - length + 1):
                span = Span(int(spans[first, 0]), int(spans[first + length - 1, 1]))
                clear = all(span.end <= other.start or other.end <= span.start for other in right)
                if clear and (tokens := covering_tokens(window, span, example.context)):
                    return Target(window, *tokens), span
        raise _NothingToExplain("the window has no room for a wrong span")

    def _numerical_words(self, example: Example, window: Window) -> int:
        return count_numerical(example, window_words(example, window, self.english))

    def _describe(self, choice: _Choice, attribution: Attribution, states: Array) -> Measurement:
        example, window = choice.question.example, choice.target.window
        words = window_words(example, window, self.english)
        categories = token_categories(example, window, words, choice.focus)
        return Measurement(
            rank=choice.question.rank,
            stratum=choice.question.stratum,
            example=example,
            answer=choice.answer,
            numerical_words=self._numerical_words(example, choice.answer_window),
            window=window,
            tokens=self.engine.windower.tokens(window),
            words=words,
            positions=(choice.target.start, choice.target.end),
            focus=choice.focus,
            attribution=attribution,
            distances=relative_distances(states, example, window, words, categories),
            token_categories=categories,
        )


def _gold_target(example: Example, windows: list[Window]) -> tuple[Target, Span]:
    if not example.gold_spans:
        raise _NothingToExplain("it has no gold answer")
    span = example.gold_spans[0]
    for window in windows:
        if tokens := covering_tokens(window, span, example.context):
            return Target(window, *tokens), span
    raise _NothingToExplain("no window holds the whole gold answer")
