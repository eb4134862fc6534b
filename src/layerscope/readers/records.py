"""What a reader is given and what it answers. This module needs no torch."""

from dataclasses import dataclass
from typing import Literal

from layerscope.data.records import Array, Span

# How the best span lies to the gold answer, should it be wrong. Release 0.1.0 did not store it.
Miss = Literal["too long", "boundary", "same sentence", "same window", "other window"]


@dataclass(frozen=True, eq=False)
class Window:
    """The pair encoding of a question and one slice of its passage."""

    index: int
    count: int
    token_ids: Array
    type_ids: Array
    # [token, 2]: characters of the question or the passage, empty for special and blank tokens.
    offsets: Array
    question: range
    passage: range
    # The token at which the model points when it has no answer. A run does not store it.
    classifier: int = 0
    # Positions after the question that attention cannot see. Only the trace has any.
    unseen: range = range(0)


@dataclass(frozen=True)
class Answer:
    """The model's best span. When the model abstains it is still the span that is explained.

    Attributes:
        text, start, end: Its text, and where that lies among the passage's characters.
        prediction: Its text, or "" if the model abstained.
        abstained: Whether the model prefers to give no answer.
        confidence: P(start) x P(end) in its window.
        window, start_token, end_token: Its window, counted from 0, and its first and last token.
        score: Its start logit plus its end logit.
        null_min, null_max: The least and the greatest score of "no answer" in any window.
        confidence_sum, confidence_joint: The measures of the reproducibility study. They are the
            largest P(start) plus the largest P(end), and the largest softmax of both logits' sum.
    """

    text: str
    start: int
    end: int
    window: int
    start_token: int
    end_token: int
    score: float
    null_min: float
    null_max: float
    abstained: bool
    confidence: float
    confidence_sum: float
    confidence_joint: float

    @property
    def prediction(self) -> str:
        return "" if self.abstained else self.text


@dataclass(frozen=True)
class Candidate:
    """A span of the passage, and what the model thinks of it.

    Attributes:
        text, start, end: Its text, and where that lies among the passage's characters.
        window: The window in which it was scored, counted from 0.
        score: Its start logit plus its end logit, by which candidates are ranked.
        probability: P(start) x P(end) in that window.
    """

    text: str
    start: int
    end: int
    window: int
    score: float
    probability: float


@dataclass(frozen=True)
class LayerAnswer(Candidate):
    """The best span when the model's own head reads one layer.

    Attributes:
        answer_probability, gold_probability: What that layer gives the final answer, and the gold
            one if a window holds it.
    """

    answer_probability: float
    gold_probability: float | None


@dataclass(frozen=True)
class WindowBest(Candidate):
    """The best span of one window, which `covers` these characters of the passage."""

    covers: tuple[int, int]


@dataclass(frozen=True)
class Alternatives:
    """What else the model might have answered. Release 0.1.0 kept none of this."""

    candidates: tuple[Candidate, ...] = ()
    by_layer: tuple[LayerAnswer, ...] = ()
    by_window: tuple[WindowBest, ...] = ()


def span_of(found: Answer | Candidate) -> Span:
    return Span(found.start, found.end)


@dataclass(frozen=True)
class Contrast:
    """The two spans of a contrast. A rival without text stands for "no answer"."""

    span: Candidate
    rival: Candidate
    # The rival's first and last token in the measured window, or None if it lies in another.
    rival_tokens: tuple[int, int] | None
