"""The results of interventions, as Python objects. This module needs no torch."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from layerscope.analysis.block_roles import HOW_TO_READ
from layerscope.analysis.results.blocks import Block, Findings, Heading, Note
from layerscope.analysis.results.charts import LayerMapChart, SignedMap, without_interval
from layerscope.analysis.results.names import shown_name
from layerscope.analysis.results.wording import quoted
from layerscope.data.records import Array
from layerscope.readers.records import Answer, Candidate
from layerscope.report.page import figure_of, notebook_frame, result_page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STRONGEST = 5


@dataclass(frozen=True)
class Ablation:
    """What knocking out some words or heads did.

    Attributes:
        answer, candidates: The model's answer and its best spans afterwards.
        before, after: The span that was watched, with its probability before and afterwards. It is
            the intact model's answer unless another was named.
        fall: How far that span's log-odds fell. A negative fall is a rise.
        settings: The model and all else that made it, by keyword.
    """

    answer: Answer = field(repr=False)
    candidates: list[Candidate] = field(repr=False)
    before: Candidate
    after: Candidate
    fall: float
    settings: dict[str, Any] = field(repr=False)

    def __repr__(self) -> str:
        return (
            f"<Ablation of {self.settings['model']}: {self.before.text!r} goes from probability "
            f"{self.before.probability:.3f} to {self.after.probability:.3f}, a fall of "
            f"{self.fall:.2f} in log-odds; the answer is then {self.answer.prediction!r}>"
        )


@dataclass(frozen=True, eq=False)
class Heads:
    """What each attention head alone does for a span.

    Attributes:
        span: The span that was watched. It is the answer unless another was named.
        falls: [block, head]: how far its log-odds fall when that head gives only its mean output.
            Blocks and heads are numbered from 1, so `falls[0, 0]` is block 1, head 1. The falls do
            not add up, since heads stand in for one another.
        ranked: Every (block, head), from the largest fall to the largest rise.
        settings: The model and all else that made it, by keyword.
    """

    span: Candidate
    falls: Array
    settings: dict[str, Any]

    @property
    def ranked(self) -> list[tuple[int, int]]:
        order = np.argsort(-self.falls, axis=None, kind="stable").tolist()
        return [(i // self.falls.shape[1] + 1, i % self.falls.shape[1] + 1) for i in order]

    def plot(self) -> "Figure":
        """A matplotlib figure of the falls, as blocks by heads."""
        return figure_of(head_map(self))

    def _repr_html_(self) -> str:
        return notebook_frame(result_page("Attention heads", blocks_of(self)))

    def __repr__(self) -> str:
        return f"<Heads of {self.settings['model']}. {strongest_heads(self)}>"


@dataclass(frozen=True, eq=False)
class Trace:
    """Where each layer keeps the choice between the answers to two questions on one passage.

    Attributes:
        questions, answers: The two questions, and the model's answers to them.
        shares: For "question", "answers", "passage" and "special", by layer: how far the answer
            goes with those tokens when their states are swapped between the two runs. At 1 they
            hold the whole choice. The shares need not sum to 1.
        swing: By how many logits the questions move the one answer's lead over the other.
        settings: The model and all else that made it, by keyword.
    """

    questions: tuple[str, str]
    answers: tuple[Answer, Answer]
    shares: dict[str, Array]
    swing: float
    settings: dict[str, Any]

    def plot(self) -> "Figure":
        """A matplotlib figure of the shares, block by block."""
        return figure_of(trace_chart(self))

    def _repr_html_(self) -> str:
        return notebook_frame(result_page("Trace", trace_blocks(self)))

    def __repr__(self) -> str:
        first, second = (answer.text for answer in self.answers)
        by_layer = " ".join(f"{share:z.2f}" for share in self.shares["question"])
        return f"<Trace of {first!r} against {second!r}; the question's share: {by_layer}>"


def trace_chart(trace: Trace) -> LayerMapChart:
    first, second = (quoted(answer.text, 24) for answer in trace.answers)
    return LayerMapChart(
        "trace",
        f"Where the choice between {first} and {second} lies",
        {name: without_interval(values) for name, values in trace.shares.items()},
        [[] for _ in trace.shares["question"][1:]],
        intervention_source(trace.settings, "the trace of one pair"),
    )


def trace_sentences(trace: Trace) -> list[str]:
    """Where the two main shares change most. One pair is too little to give blocks their roles."""
    sentences = []
    for group, whose, verb, sign in (
        ("question", "question's share of the choice", "falls", -1),
        ("answers", "share of the two answers' own tokens", "rises", 1),
    ):
        shares = trace.shares[group]
        block = int(np.argmax(sign * np.diff(shares))) + 1
        sentences.append(
            f"The {whose} {verb} most across block {block}, from {shares[block - 1]:z.0%} to "
            f"{shares[block]:z.0%}."
        )
    return [*sentences, "That holds for this pair of questions, and another pair may differ."]


def trace_blocks(trace: Trace) -> list[Block]:
    return [Findings(trace_sentences(trace)), trace_chart(trace), Note(HOW_TO_READ)]


def intervention_source(settings: dict[str, Any], measure: str) -> str:
    model = shown_name(settings["model"])
    return f"{model}: {measure}, in {settings['precision']} on {settings['device']}"


def head_map(heads: Heads) -> SignedMap:
    blocks, count = ([str(i + 1) for i in range(size)] for size in heads.falls.shape)
    return SignedMap(
        "heads",
        f"What each attention head does for {quoted(heads.span.text)}",
        heads.falls,
        blocks,
        count,
        "block",
        "head",
        ("works for it", "works against it"),
        intervention_source(heads.settings, "fall in log-odds when a head gives its mean output"),
    )


def strongest_heads(heads: Heads) -> str:
    def named(places: list[tuple[int, int]], sign: int) -> str:
        falls = {place: heads.falls[place[0] - 1, place[1] - 1] for place in places}
        found = [f"{b}.{h} ({fall:+.2f})" for (b, h), fall in falls.items() if sign * fall > 0]
        return ", ".join(found) or "none"

    most, least = heads.ranked[:_STRONGEST], heads.ranked[::-1][:_STRONGEST]
    return (
        f"As block.head, most for {quoted(heads.span.text)}: {named(most, 1)}. "
        f"Most against it: {named(least, -1)}."
    )


def blocks_of(heads: Heads) -> list[Block]:
    note = Note(
        "Each attention head in turn gives every token its own mean output, and the rest of the "
        "model runs on. The number is how far the span's log-odds then fall. The falls do not add "
        "up, since heads stand in for one another."
    )
    return [Heading("Attention heads"), note, head_map(heads)]
