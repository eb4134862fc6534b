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
    # The window and the span to explain, if not the answer's.
    window: int | None = None
    span: Span | None = None
    versus: Rival | None = None


@dataclass(frozen=True)
class Choice:
    """What is explained of a question."""

    target: Target
    # The characters that count as the answer.
    focus: Span
    contrast: Contrast | None = None
    # The rival in its own window, if no window holds both spans.
    rival_part: "Choice | None" = None


class NothingToExplain(Exception):
    """The recipe has no target for this question; the text says why."""


@dataclass(frozen=True)
class Pair:
    """Two inputs whose tokens line up, so that states can be patched from one into the other."""

    inputs: tuple[Input, Input]
    # Its contrast is the lead of the first input's answer over the second's.
    target: Target
    # For each group that the trace patches: [input, token], true at the group's tokens.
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
        """How the answer lies to the gold one, should it be wrong."""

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
        """With `lens`, the head also reads every layer below the top."""

    def tokens(self, input: Input) -> tuple[str, ...]: ...

    def blanked(self, input: Input, baseline: str) -> Input:
        """The input with the baseline's token in place of every ordinary one."""

    def wrong_choice(self, right: Choice, example: Example, seed: int) -> Choice:
        """A random wrong target in the same input, which serves as a control."""

    def score(self, objective: str, targets: Sequence[Target], states: Tensor) -> Tensor:
        """[row]: each target's score, when the head reads `states` [row, token, unit].

        Given the states of a lower layer than the top, this is the logit lens.
        """

    def line_up(
        self, example: Example, other: Example, answers: Sequence[Answer]
    ) -> tuple[Input, Input]:
        """Inputs for two questions on one passage. Raises `RecordError` if they make no pair."""

    def pair(
        self, inputs: tuple[Input, Input], states: Tensor, answers: Sequence[Answer]
    ) -> tuple[Pair, bool]:
        """From the inputs' top states: the pair, and whether both still give these answers."""

    def obstacle_to_tracing(self) -> str | None:
        """Why no pair can be traced in this model, if that is so."""

    def with_backbone(self, backbone: Backbone) -> Self: ...

    def with_new_head(self, redraw: Redraw) -> Self: ...
