"""What each block does, by the trace (activation patching), beside the other analyses' opinions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from layerscope.analysis.block_roles import (
    HOW_TO_READ,
    MIN_TRACED_PASSAGES,
    NEARLY_ALL,
    ROLES,
    BlockRole,
    GivesSecondOpinions,
    SecondOpinion,
    block_roles,
    blocks_that,
    blocks_that_may,
    least_change,
)
from layerscope.analysis.results.blocks import Block, Caution, Findings, Heading, Note, Unfolded
from layerscope.analysis.results.charts import Chart, LayerMapChart
from layerscope.analysis.results.estimate import Estimate
from layerscope.analysis.results.names import shown_name
from layerscope.analysis.results.tables import Table, table_by_layer
from layerscope.analysis.results.wording import count, layer_list, listed, with_interval
from layerscope.analysis.sample import Sample
from layerscope.analysis.section import Measure, Section
from layerscope.analysis.statistics import MIN_INTERVAL_PASSAGES
from layerscope.runs.records import TRACE_GROUPS, Skipped, Traced

_NOT_ASKED = "No pairs were traced. `layerscope trace`, or `study --traces 20`, adds them."
# For the two roles that move the choice: the field of `BlockRole` that holds the change, the group
# of tokens whose share changes, and the words for that share.
_MOVES = {
    "reads": ("reading", "question", "the question's share of the choice"),
    "picks": ("picking", "answers", "the share that lies in the answers' own tokens"),
}


@dataclass(frozen=True)
class TraceShares:
    pairs: int
    passages: int
    # The number of pairs that were dropped, by reason.
    dropped: dict[str, int]
    # The number of questions that gave no pair.
    unpaired: int
    # By group of tokens, and then by layer.
    shares: dict[str, Estimate]
    # Why there is no map, or why its blocks have no roles.
    obstacle: str | None


@dataclass(frozen=True)
class LayerMap(Section):
    title, menu, leads = "What each block does", "Layer map", True

    trace: TraceShares
    blocks: list[BlockRole]
    source: str
    unfinished: bool
    opinions: Sequence[SecondOpinion] = ()

    @classmethod
    def of(cls, sample: Sample) -> Self:
        plan, columns, manifest = sample.trace_plan, sample.traced, sample.manifest
        dropped = Counter(e.dropped for e in sample.pairs if isinstance(e, Traced) and e.dropped)
        unpaired = [each for each in sample.pairs if isinstance(each, Skipped)]
        pairs, passages = len(columns), columns.clusters.count(columns.general)
        obstacle, shares, blocks = None, {}, []
        if dropped.total() > pairs:
            reason, times = dropped.most_common(1)[0]
            obstacle = (
                f"Most pairs were dropped ({dropped.total():,} of {dropped.total() + pairs:,}), "
                f"{times:,} of them because {reason}."
            )
        elif not pairs:
            obstacle = (plan and plan.obstacle) or _why_no_pairs(unpaired)
        elif passages < MIN_TRACED_PASSAGES:
            obstacle = (
                f"Roles need pairs on {MIN_TRACED_PASSAGES} passages; `study --traces` or "
                "`trace -n` adds more, if the data has them."
            )
        if pairs:
            estimate = columns.average("shares")
            shares = {name: estimate.at(i) for i, name in enumerate(TRACE_GROUPS)}
            blocks = block_roles(columns["shares"], columns.clusters, judged=obstacle is None)
        source = f"{shown_name(manifest.model.name)}, {count(pairs, 'pair')}"
        source += "; bands are 95% intervals" * (passages >= MIN_INTERVAL_PASSAGES)
        trace = TraceShares(pairs, passages, dict(dropped), len(unpaired), shares, obstacle)
        return cls(trace, blocks, source, unfinished=bool(plan and not plan.finished))

    @staticmethod
    def measures(sample: Sample) -> list[Measure]:
        columns = sample.traced
        return [
            Measure(name, "points", columns, 100 * columns["shares"][:, index], columns.general)
            for index, name in enumerate(["the question's share", "the answers' share"])
            if columns
        ]

    def beside(self, sections: Sequence[Section]) -> Self:
        if not self.blocks:
            return self
        others = [each for each in sections if isinstance(each, GivesSecondOpinions)]
        opinions = [each for other in others for each in other.second_opinions(self.blocks)]
        return replace(self, opinions=opinions)

    def entries(self) -> dict[str, Any]:
        blocks = [
            vars(each) | {"witnesses": {o.name: o.by_block[index] for o in self.opinions}}
            for index, each in enumerate(self.blocks)
        ]
        return {"trace": self.trace, "layer_map": blocks}

    def sentences(self) -> list[str]:
        trace = self.trace
        if not trace.pairs:
            return [f"There is no layer map. {trace.obstacle}"]
        basis = (
            f"This rests on {count(trace.pairs, 'pair')} of questions on "
            f"{count(trace.passages, 'passage')}"
        )
        if dropped := sum(trace.dropped.values()):
            basis += f", after {count(dropped, 'pair')} had to be dropped"
        if trace.obstacle:
            return [*self._halfway(), f"{basis}, so no block is given a role. {trace.obstacle}"]
        found = [
            self._preparing(),
            *(sentence for role in _MOVES for sentence in self._moving(role)),
            *self._resting(),
            *self._moving_back(),
            f"{basis}.",
        ]
        return [sentence for sentence in found if sentence]

    def disagreements(self) -> list[str]:
        return [each.disagreement for each in self.opinions if each.disagreement]

    def cautions(self) -> list[str]:
        return ["The trace is unfinished. Run its command again."] * self.unfinished

    def tables(self) -> list[Table]:
        if not self.blocks:
            return []
        rows = [
            [
                each.block,
                each.in_words,
                _in_points(each.reading),
                _in_points(each.picking),
                *(opinion.by_block[index] for opinion in self.opinions),
            ]
            for index, each in enumerate(self.blocks)
        ]
        columns = [
            "block",
            "role",
            "question's share lost, points",
            "answers' share gained, points",
            *(each.name for each in self.opinions),
        ]
        title = "The trace: each group's share of the choice between two answers"
        return [
            Table("layer_map", "Block by block", columns, rows),
            table_by_layer("trace", title, self.trace.shares, 2),
        ]

    def charts(self) -> list[Chart]:
        if not self.blocks:
            return []
        roles, possible = (
            [getattr(e, kind) for e in self.blocks] for kind in ("roles", "possible")
        )
        title = "Where the choice of answer lies"
        return [LayerMapChart("layer_map", title, self.trace.shares, roles, self.source, possible)]

    def page(self) -> list[Block]:
        if not self.blocks:
            return [Findings(self.sentences())]
        blocks, shares = self.tables()
        roles = "; ".join(f"“{name}” {meaning}" for name, meaning in ROLES.items())
        return [
            *self.charts(),
            Findings(self.sentences()),
            *map(Caution, self.disagreements()),
            Unfolded(blocks),
            Heading("How the map is made"),
            Note(HOW_TO_READ),
            Note(
                f"A block that is marked {roles}. It reads or picks if the whole interval of the "
                f"change reaches {self._bar}, and “possibly” does if the interval spans that bar. "
                "A role says only what a block does to the choice between two answers: one that "
                "prepares may still be indispensable. `prune` and `check` each add a column to the "
                "table."
            ),
            shares,
        ]

    def _share(self, group: str, layer: int) -> str:
        return f"{self.trace.shares[group].mean[layer]:z.0%}"

    def _preparing(self) -> str:
        if not (blocks := blocks_that("prepares", self.blocks)):
            return ""
        return (
            f"{_subject(blocks, 'prepare')} the text: the choice of answer still lies in the "
            f"question's own tokens ({self._share('question', blocks[-1])} after block "
            f"{blocks[-1]})."
        )

    @property
    def _bar(self) -> str:
        return f"{100 * least_change(len(self.blocks)):.3g} points"

    def _change(self, role: str, block: int) -> Estimate:
        """By how many points the role's share moves across a block, in the role's direction."""
        return _in_points(getattr(self.blocks[block - 1], _MOVES[role][0]))

    def _from_to(self, role: str, block: int) -> str:
        _, group, words = _MOVES[role]
        before, after = self.trace.shares[group].mean[block - 1 : block + 1]
        return (
            f"{words} {'rises' if after > before else 'falls'} from "
            f"{self._share(group, block - 1)} to {self._share(group, block)}"
        )

    def _moving(self, role: str) -> list[str]:
        firm, possible = blocks_that(role, self.blocks), blocks_that_may(role, self.blocks)
        verb, what = ("read", "the question") if role == "reads" else ("pick", "the answer")
        said = []
        if firm:
            into = f" into {self._destination(firm)}" if role == "reads" else ""
            said.append(f"{_subject(firm, verb)} {what}{into}. {self._largest_change(role, firm)}")
        if possible:
            changes = listed([with_interval(self._change(role, block), 1) for block in possible])
            said.append(
                f"{_subject(possible, verb, 'possibly ')} {what}{' too' * bool(firm)}: "
                f"{_MOVES[role][2]} {'falls' if role == 'reads' else 'rises'} by {changes} points, "
                f"and the bar for the role is {self._bar}."
            )
        return said or [f"No single block {role} {what}: none moves its share by {self._bar}."]

    def _largest_change(self, role: str, blocks: list[int]) -> str:
        """A block is said to do most only if its interval lies above those of the others."""
        most, *others = sorted(blocks, key=lambda block: -self._change(role, block).mean)
        if not others:
            return f"Across it, {self._from_to(role, most)}."
        if all(self._change(role, each).high < self._change(role, most).low for each in others):
            return f"Of these, block {most} does most: {self._from_to(role, most)}."
        (first, second), group = sorted([most, others[0]]), _MOVES[role][1]
        return (
            f"Across block {first}, {self._from_to(role, first)}, and across block {second} from "
            f"{self._share(group, second - 1)} to {self._share(group, second)}."
        )

    def _destination(self, reading: list[int]) -> str:
        """Which tokens gain more of the choice across the blocks that read the question."""
        gains = {
            group: sum(share.mean[block] - share.mean[block - 1] for block in reading)
            for group, share in self.trace.shares.items()
        }
        special = gains["special"] > gains["passage"] + gains["answers"]
        return "the special tokens" if special else "the passage"

    def _resting(self) -> list[str]:
        said = []
        if blocks := blocks_that("carries", self.blocks):
            verbs = (
                "read nor pick, and carry" if len(blocks) > 1 else "reads nor picks, and carries"
            )
            said.append(f"{layer_list(blocks, 'Block')} neither {verbs} the choice on.")
        if blocks := blocks_that("settled", self.blocks):
            said.append(f"{_subject(blocks, 'find')} the answer already settled.")
        if blocks := blocks_that_may("prepares", self.blocks):
            said.append(
                f"{_subject(blocks, 'prepare', 'possibly ')} the text: the interval of the "
                f"question's share there spans the bar of {NEARLY_ALL:.0%}."
            )
        if blocks := blocks_that_may("settled", self.blocks):
            said.append(
                f"{_subject(blocks, 'find', 'possibly ')} the answer already settled: the interval "
                f"of the answers' share there spans the bar of {NEARLY_ALL:.0%}."
            )
        return said

    def _moving_back(self) -> list[str]:
        """No role describes a block that undoes the work of earlier ones, so a sentence does."""
        bar = 100 * least_change(len(self.blocks))
        return [
            f"Block {each.block} moves the choice back: {self._from_to(role, each.block)}."
            for each in self.blocks
            for role in _MOVES
            if self._change(role, each.block).high <= -bar
        ]

    def _halfway(self) -> list[str]:
        question, answers = (self.trace.shares[name].mean for name in ("question", "answers"))
        said = []
        for holds, words in (
            (question < 0.5, "under half of the choice of answer lies in the question's tokens"),
            (answers > 0.5, "over half of it lies in the answers' own tokens"),
        ):
            if holds[-1]:
                layer = max(np.flatnonzero(~holds), default=-1) + 1
                said.append(f"From layer {layer} on, {words}.")
        return said


def _why_no_pairs(unpaired: list[Skipped]) -> str:
    if failed := [each for each in unpaired if each.retry]:
        return f"Tracing failed for {count(len(failed), 'question')}. Run its command again."
    if not unpaired:
        return _NOT_ASKED
    return (
        f"For the {count(len(unpaired), 'question')} that the trace tried, it found no partner "
        "with another answer in the same window. Bring passages that each have two questions with "
        "different answers."
    )


def _in_points(share: Estimate) -> Estimate:
    return Estimate(100 * share.mean, 100 * share.low, 100 * share.high)


def _subject(blocks: list[int], verb: str, adverb: str = "") -> str:
    return f"{layer_list(blocks, 'Block')} {adverb}{verb}{'s' * (len(blocks) == 1)}"
