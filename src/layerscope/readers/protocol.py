"""The seam between the methods and the kinds of reader.

A backbone gives hidden states and knows no head. A `Reader` adds what depends on the task: it turns
examples into inputs and answers, and the top layer's states into one number for each row. The
methods see only what this module names, so a new kind of reader needs no change to them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, Self

from torch import Tensor

from layerscope.config.recipe import Recipe
from layerscope.data.records import Array, Example, Span
from layerscope.readers.backbone import Backbone, Redraw, Target
from layerscope.readers.batching import Batcher
from layerscope.readers.records import Alternatives, Answer, Contrast, Input, Miss

# "mistake" sets a wrong answer against the gold one, and a right one against the runner-up.
Rival = Span | Literal["runner-up", "mistake"]


@dataclass(frozen=True, slots=True)
class Question:
    """An example, its place in the seeded order, and what is to be explained of it."""

    rank: int
    example: Example
    supplementary: bool = False
    # This window and this span are explained in place of the answer's, if they are given.
    window: int | None = None
    span: Span | None = None
    versus: Rival | None = None


@dataclass(frozen=True)
class Choice:
    """What is explained of a question."""

    target: Target
    # These characters count as the answer.
    focus: Span
    contrast: Contrast | None = None
    # If no window holds both spans of a contrast, this is the rival in its own window.
    rival_part: "Choice | None" = None


class NothingToExplain(Exception):
    """The recipe has no target for this question; the text says why."""


@dataclass(frozen=True)
class Pair:
    """Two inputs whose tokens line up, so that states can be patched from one into the other."""

    inputs: tuple[Input, Input]
    # The target's contrast is the lead of the first input's answer over the second's.
    target: Target
    # Each group that the trace patches has a mask [input, token], which is true at its tokens.
    groups: Mapping[str, Array]


class Response(Protocol):
    """All that a reader makes of one example."""

    @property
    def answer(self) -> Answer: ...

    @property
    def input(self) -> Input:
        """The input from which the answer came."""

    @property
    def miss(self) -> Miss | None:
        """Where the answer lies in relation to the gold one. It matters only if it is wrong."""

    @property
    def alternatives(self) -> Alternatives:
        """The rivals, and the answer at each layer if the example was read with the lens."""

    def choose(self, question: Question, recipe: Recipe, language: str) -> Choice:
        """Raises `NothingToExplain` if the question has no such target."""


class Reader(Protocol):
    """A loaded model on its device, with the settings by which it answers."""

    @property
    def backbone(self) -> Backbone: ...

    @property
    def batcher(self) -> Batcher: ...

    def respond(self, examples: Sequence[Example], *, lens: bool = False) -> Sequence[Response]:
        """Answers each example. With `lens`, the head also reads every layer below the top."""

    def tokens(self, input: Input) -> tuple[str, ...]: ...

    def blanked(self, input: Input, baseline: str) -> Input:
        """The input with the baseline's token in place of every ordinary one."""

    def wrong_choice(self, right: Choice, example: Example, seed: int) -> Choice:
        """A random wrong target in the same input, which serves as a control."""

    def score(self, objective: str, targets: Sequence[Target], states: Tensor) -> Tensor:
        """Returns each target's score, as [row], when the head reads `states` [row, token, unit].

        Given the states of a lower layer than the top, this is the logit lens.
        """

    def line_up(
        self, example: Example, other: Example, answers: Sequence[Answer]
    ) -> tuple[Input, Input]:
        """Returns inputs for two questions on one passage, or raises `RecordError`."""

    def pair(
        self, inputs: tuple[Input, Input], states: Tensor, answers: Sequence[Answer]
    ) -> tuple[Pair, bool]:
        """Returns the pair, and whether the inputs' top `states` still give these answers."""

    def obstacle_to_tracing(self) -> str | None:
        """Returns why no pair can be traced in this model, or None if pairs can be."""

    def with_backbone(self, backbone: Backbone) -> Self: ...

    def with_new_head(self, redraw: Redraw) -> Self: ...
