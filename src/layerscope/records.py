"""The values that pass between the stages."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

Array = NDArray[Any]
Stratum = Literal["general", "quantifier"]

# How the best span lies to the gold answer, should it be wrong. Release 0.1.0 did not store it.
Miss = Literal["too long", "boundary", "same sentence", "same window", "other window"]

DISTANCES = ("query_answer", "query_sentence", "repeats", "numerical")
TRACE_GROUPS = ("question", "answers", "passage", "special")
TOKEN_CATEGORIES = ("answer", "special", "query", "sentence", "background")


class Span(NamedTuple):
    """Characters of a text; the end is excluded."""

    start: int
    end: int

    def overlaps(self, other: "Span") -> bool:
        return self.start < other.end and other.start < self.end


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
    # The data's other columns. They change no measurement, so a run keeps them apart.
    meta: dict[str, Any] = field(default_factory=dict, compare=False)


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
    miss: Miss | None = None


@dataclass(frozen=True, eq=False)
class Words:
    """A window's words: the question's first, then the passage's."""

    spans: Array
    in_question: int
    # Penn tags; empty for text that is not English.
    tags: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Attribution:
    """The scores of one window. Every array has a row for each layer."""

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
    alternatives: Alternatives = Alternatives()
    contrast: Contrast | None = None
    # If no window holds both spans of a contrast, this is the rival's half, in its own window.
    rival_part: "Measurement | None" = None
    miss: Miss | None = None


@dataclass(frozen=True)
class Skipped:
    """A question of the sample that has no measurement."""

    rank: int
    id: str
    reason: str
    # A failure may pass, so the next run tries again.
    retry: bool = False


@dataclass(frozen=True, eq=False)
class Traced:
    """Two questions on one passage. The first is the sampled one, and gives the pair its rank."""

    rank: int
    example: Example
    answer: Answer
    other_id: str
    other_question: str
    other_answer: Answer
    # How far the lead of one answer over the other moves between the two questions, in logits.
    swing: float
    # [TRACE_GROUPS, layer], or None and the reason if the pair was dropped.
    shares: Array | None
    dropped: str | None = None
    miss: Miss | None = None


@dataclass(frozen=True)
class TracePlan:
    """What was last asked of the trace, and how that ended."""

    wanted: int
    finished: bool
    # Why this model or data can have no trace.
    obstacle: str | None = None


@dataclass(frozen=True)
class RunColumns:
    """What the data says of a run's questions besides their text, by id."""

    values: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Under --pair-by: each question's key, and the cluster that keys and passages link it into.
    keys: dict[str, str] = field(default_factory=dict)
    clusters: dict[str, str] = field(default_factory=dict)
    # A hash of every id in the data, so that a label for an unsampled question is no mistake.
    id_hashes: Array | None = None


@dataclass(frozen=True)
class ReportInputs:
    """The content of the files that a report was given, which may have moved since."""

    labels: dict[str, dict[str, Any]] = field(default_factory=dict)
    note: str = ""


@dataclass(frozen=True)
class Checked:
    """What one check measured for one question."""

    rank: int
    check: str
    arrays: dict[str, Array]
    # The run format of the release that measured it.
    format_version: int
