"""What a run measures and stores."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from layerscope.config.analysis import Analysis
from layerscope.data.records import Array, Example, Span
from layerscope.data.sampling import passage_key
from layerscope.readers.records import Alternatives, Answer, Contrast, Input, Miss

TRACE_GROUPS = ("question", "answers", "passage", "special")
TOKEN_CATEGORIES = ("answer", "special", "query", "sentence", "background")
# The untrained twin is drawn three times, and each draw is a kind of stored file of its own.
TWIN_KINDS = ("twin-1", "twin-2", "twin-3")
# The files of these kinds hold attributions.
ATTRIBUTED_KINDS = ("main", "control", *TWIN_KINDS)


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
    miss: Miss | None = None
    # Analyses note values here, by name, while the answer is measured.
    extras: dict[str, Any] = field(default_factory=dict)


def prediction_of(
    example: Example, rank: int, answer: Answer, miss: Miss | None, extras: dict[str, Any]
) -> Prediction:
    about = example.question, passage_key(example.context), example.gold, example.original_answers
    return Prediction(example.id, rank, *about, answer, miss, extras)


@dataclass(frozen=True, eq=False)
class Words:
    """A window's words: the question's first, then the passage's."""

    spans: Array
    in_question: int
    # The words have Penn tags only if the text is English.
    tags: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Attribution:
    """The scores of one window. Every array has a row for each layer."""

    signed: Array
    norms: Array
    gap: Array
    nodes: Array
    # The rise is the objective at the hidden states minus the objective at the baseline.
    rise: Array


@dataclass(frozen=True, eq=False)
class Measurement:
    """All that a study measures for one question: an entry of a shard."""

    rank: int
    example: Example
    answer: Answer
    window: Input
    tokens: tuple[str, ...]
    words: Words
    # `positions` has the first and last token that the objective reads, and `focus` has the
    # characters that count as the answer.
    positions: tuple[int, int]
    focus: Span
    attribution: Attribution
    token_categories: Array
    alternatives: Alternatives = field(default_factory=Alternatives)
    contrast: Contrast | None = None
    # If no window holds both spans of a contrast, this is the rival's half, in its own window.
    rival_part: "Measurement | None" = None
    miss: Miss | None = None
    # The question was added for one analysis, so it stays out of the general averages.
    supplementary: bool = False
    # Analyses note numbers and arrays here, by name, while the hidden states are at hand.
    extras: dict[str, Any] = field(default_factory=dict)


class HiddenStates(NamedTuple):
    """The hidden states of an example that is projected, as [layer, token, unit]."""

    rank: int
    states: Array


@dataclass(frozen=True)
class Skipped:
    """A question of the sample that has no measurement."""

    rank: int
    id: str
    reason: str
    # It is true after a failure, which may not recur, so the next run tries the question again.
    retry: bool = False
    # A gold answer that is in no passage cannot be explained, but the model's answer is scored.
    prediction: Prediction | None = None


@dataclass(frozen=True, eq=False)
class Traced:
    """Two questions on one passage. The first is the sampled one, and gives the pair its rank."""

    rank: int
    example: Example
    answer: Answer
    other_id: str
    other_question: str
    other_answer: Answer
    # The swing is the change, in logits, of one answer's lead over the other between the questions.
    swing: float
    # The shares are [TRACE_GROUPS, layer]. A dropped pair has none, and `dropped` says why.
    shares: Array | None
    dropped: str | None = None
    miss: Miss | None = None


@dataclass(frozen=True)
class TracePlan:
    """What was last asked of the trace, and how that ended."""

    wanted: int
    finished: bool
    # If this model or data can have no trace, the obstacle says why.
    obstacle: str | None = None


@dataclass(frozen=True)
class RunColumns:
    """What the data says of a run's questions besides their text, by id."""

    values: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Under --pair-by, each question has a key, and shared keys and passages link it into a cluster.
    keys: dict[str, str] = field(default_factory=dict)
    clusters: dict[str, str] = field(default_factory=dict)
    # Every id in the data is hashed, so that a label for an unsampled question is accepted.
    id_hashes: Array | None = None


@dataclass(frozen=True)
class ReportInputs:
    """The content of the files that a report was given, which may have moved since."""

    labels: dict[str, dict[str, Any]] = field(default_factory=dict)
    note: str = ""
    # Each file's SHA-256, under "labels" or "note", identifies it under any name.
    digests: dict[str, str] = field(default_factory=dict)


class ReportSettings(NamedTuple):
    """What a run's report is made with."""

    analysis: Analysis
    inputs: ReportInputs


@dataclass(frozen=True)
class Checked:
    """What one check measured for one question."""

    rank: int
    check: str
    arrays: dict[str, Array]
