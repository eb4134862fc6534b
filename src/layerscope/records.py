"""The values that pass between the stages."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

Array = NDArray[Any]
Stratum = Literal["general", "quantifier"]

DISTANCES = ("query_answer", "query_sentence", "repeats", "numerical")
TOKEN_CATEGORIES = ("answer", "special", "query", "sentence", "background")


class Span(NamedTuple):
    """Characters of a text; the end is excluded."""

    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Example:
    id: str
    question: str
    context: str
    # The accepted answers: None if the data gives none, empty if there is no answer.
    gold: tuple[str, ...] | None = None
    gold_spans: tuple[Span, ...] = ()
    # DuoRC's answers as written, found in the passage or not.
    original_answers: tuple[str, ...] | None = None
    title: str = ""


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


@dataclass(frozen=True)
class Answer:
    """The best span. When the model abstains it is still the span that is explained."""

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
class Prediction:
    """An answered question, without its passage."""

    id: str
    rank: int
    question: str
    passage_key: str
    gold: tuple[str, ...] | None
    original_answers: tuple[str, ...] | None
    answer: Answer
    numerical_words: int


@dataclass(frozen=True, eq=False)
class Words:
    """A window's words: the question's first, then the passage's."""

    spans: Array
    in_question: int
    # Penn tags; empty for text that is not English.
    tags: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Attribution:
    """Integrated Gradients of one window. Every array has a row for each layer."""

    signed: Array
    norms: Array
    gap: Array
    nodes: Array
    # F at the hidden states minus F at the baseline.
    rise: Array


@dataclass(frozen=True, eq=False)
class Measurement:
    """All that a study measures for one question: the content of a shard."""

    rank: int
    stratum: Stratum
    example: Example
    answer: Answer
    numerical_words: int
    window: Window
    tokens: tuple[str, ...]
    words: Words
    # The start and end tokens in F, and the characters that count as the answer.
    positions: tuple[int, int]
    focus: Span
    attribution: Attribution
    # [layer, DISTANCES]; NaN where the window has no such pair.
    distances: Array
    token_categories: Array


@dataclass(frozen=True)
class Skipped:
    """A question of the sample that has no measurement."""

    rank: int
    id: str
    reason: str
    # A failure may pass, so the next run tries again.
    retry: bool = False


@dataclass(frozen=True)
class Checked:
    """What one check measured for one question."""

    rank: int
    check: str
    arrays: dict[str, Array]
    # The run format of the release that measured it.
    format_version: int
