"""What each block does, by the trace, with the other analyses beside it as witnesses."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from layerscope.analysis.block_roles import (
    HOW_TO_READ,
    MIN_TRACED_PASSAGES,
    ROLES,
    BlockRole,
    block_roles,
    blocks_that,
)
from layerscope.analysis.bootstrap import interval
from layerscope.analysis.results.blocks import Block, Caution, Findings, Heading, Note, Unfolded
from layerscope.analysis.results.charts import Chart, LayerMapChart
from layerscope.analysis.results.estimate import Estimate
from layerscope.analysis.results.tables import Table, table_by_layer
from layerscope.analysis.results.wording import count, layer_list, listed
from layerscope.analysis.sample import Sample
from layerscope.analysis.section import Measure, Section, Witness
from layerscope.runs.records import TRACE_GROUPS, Skipped, Traced

_NOT_ASKED = "No pairs were traced. `layerscope trace`, or `study --traces 20`, adds them."
_NO_PARTNERS = (
    "No question has a partner on its passage that the model answers with another span. Bring "
    "passages that each have two questions with different answers."
)


@dataclass(frozen=True)
class Shares:
    pairs: int
    passages: int
    # By reason: pairs that were dropped. And questions that found no partner.
    dropped: dict[str, int]
    unpaired: int
    # By group of tokens, and then by layer.
    shares: dict[str, Estimate]
    # Why there is no map, or why its blocks have no roles.
    obstacle: str | None


@dataclass(frozen=True)
class LayerMap(Section):
    title, menu, leads, needs_attributions = "What each block does", "Layer map", True, False

    trace: Shares
    blocks: list[BlockRole]
    source: str
    unfinished: bool
    heard: Sequence[Witness] = ()

    @classmethod
    def of(cls, sample: Sample) -> Self:
        plan, columns, manifest = sample.trace_plan, sample.traced, sample.manifest
        dropped = Counter(e.dropped for e in sample.pairs if isinstance(e, Traced) and e.dropped)
        unpaired = sum(isinstance(each, Skipped) for each in sample.pairs)
        pairs, passages = int(columns.general.sum()), columns.bootstrap.passages(columns.general)
        obstacle, shares, blocks = None, {}, []
        if dropped.total() > pairs:
            obstacle = f"Most pairs were dropped, mainly because {dropped.most_common(1)[0][0]}."
        elif not pairs:
            obstacle = (plan and plan.obstacle) or (_NO_PARTNERS if unpaired else _NOT_ASKED)
        elif passages < MIN_TRACED_PASSAGES:
            obstacle = (
                f"Roles need pairs on {MIN_TRACED_PASSAGES} passages; `study --traces` or "
                "`trace -n` adds more, if the data has them."
            )
        if pairs:
            draws = columns.bootstrap.mean(columns["shares"], columns.general)
            shares = {name: interval(draws[:, i]) for i, name in enumerate(TRACE_GROUPS)}
            blocks = block_roles(draws, judged=obstacle is None)
        source = f"{manifest.model.name}, {count(pairs, 'pair')}; bands are 95% intervals"
        trace = Shares(pairs, passages, dict(dropped), unpaired, shares, obstacle)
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
        heard = [
            each for section in sections if self.blocks for each in section.witnesses(self.blocks)
        ]
        return replace(self, heard=heard)

    def entries(self) -> dict[str, Any]:
        blocks = [
            vars(each) | {"witnesses": {w.name: w.says[index] for w in self.heard}}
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
        found = [self._preparing(), self._reading(), self._picking(), self._resting(), f"{basis}."]
        return [sentence for sentence in found if sentence]

    def disagreements(self) -> list[str]:
        return [each.disagreement for each in self.heard if each.disagreement]

    def cautions(self) -> list[str]:
        return ["The trace is unfinished. Run its command again."] * self.unfinished

    def tables(self) -> list[Table]:
        if not self.blocks:
            return []
        rows = [
            [
                each.block,
                " and ".join(each.roles) or "none",
                100 * float(each.reading.mean),
                100 * float(each.picking.mean),
                *(witness.says[index] for witness in self.heard),
            ]
            for index, each in enumerate(self.blocks)
        ]
        columns = [
            "block",
            "role",
            "question's share lost, points",
            "answers' share gained, points",
        ]
        title = "The trace: each group's share of the choice between two answers"
        return [
            Table("layer_map", "Block by block", columns + [w.name for w in self.heard], rows, 0),
            table_by_layer("trace", title, self.trace.shares, 2),
        ]

    def charts(self) -> list[Chart]:
        if not self.blocks:
            return []
        roles, title = [each.roles for each in self.blocks], "Where the choice of answer lies"
        return [LayerMapChart("layer_map", title, self.trace.shares, roles, self.source)]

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
                f"A block that is marked {roles}. A role says only what a block does to the choice "
                "between two answers: one that prepares may still be indispensable. `prune` and "
                "`check` each add a witness to the table."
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

    def _reading(self) -> str:
        if not (blocks := blocks_that("reads", self.blocks)):
            return "No single block stands out as reading the question into the passage."
        most = max(blocks, key=lambda block: self.blocks[block - 1].reading.mean)
        return (
            f"{_subject(blocks, 'read')} the question into the passage. {_across(blocks, most)} "
            f"the question's share of the choice falls from {self._share('question', most - 1)} to "
            f"{self._share('question', most)}."
        )

    def _picking(self) -> str:
        if not (blocks := blocks_that("picks", self.blocks)):
            return "No single block stands out as picking the answer."
        most = max(blocks, key=lambda block: self.blocks[block - 1].picking.mean)
        return (
            f"{_subject(blocks, 'pick')} the answer. {_across(blocks, most)} the share that lies "
            f"in the answers' own tokens rises from {self._share('answers', most - 1)} to "
            f"{self._share('answers', most)}."
        )

    def _resting(self) -> str:
        parts = []
        if blocks := blocks_that("carries", self.blocks):
            verb = "carry" if len(blocks) > 1 else "carries"
            parts.append(f"{layer_list(blocks, 'block')} only {verb} the choice on")
        if blocks := blocks_that("settled", self.blocks):
            parts.append(f"in {layer_list(blocks, 'block')} the answer is already settled")
        return f"{listed(parts).capitalize()}." if parts else ""

    def _halfway(self) -> list[str]:
        question, answers = (self.trace.shares[name].mean for name in ("question", "answers"))
        left, arrived = (int(np.argmax(each)) for each in (question < 0.5, answers > 0.5))
        return [
            f"Most of the choice of answer has left the question's tokens by layer {left}.",
            f"Most of it lies in the answers' own tokens by layer {arrived}.",
        ]


def _subject(blocks: list[int], verb: str) -> str:
    return f"{layer_list(blocks, 'Block')} {verb}{'s' * (len(blocks) == 1)}"


def _across(blocks: list[int], most: int) -> str:
    return "Across it," if len(blocks) == 1 else f"Block {most} does most: across it,"
