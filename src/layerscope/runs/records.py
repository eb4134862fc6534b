"""What a run measures and stores."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from layerscope.config.analysis import Analysis
from layerscope.data.records import Array, Example, Span
from layerscope.data.sampling import passage_key
from layerscope.readers.records import (
    Alternatives,
    Answer,
    Contrast,
    Input,
    Miss,
)

TRACE_GROUPS = ("question", "answers", "passage", "special")
TOKEN_CATEGORIES = ("answer", "special", "query", "sentence", "background")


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
    # What the analyses noted of the answer while it was measured, by name.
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
    """All that a study measures for one question: an entry of a shard."""

    rank: int
    example: Example
    answer: Answer
    window: Input
    tokens: tuple[str, ...]
    words: Words
    # The start and end tokens in F, and the characters that count as the answer.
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
    # What the analyses noted while the hidden states were at hand: numbers and arrays, by name.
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
    # The SHA-256 of each file, under "labels" or "note", by which it is known under any name.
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
