"""Each block's role, from how the trace's shares change across it, and second opinions on it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from layerscope.analysis.results.estimate import Estimate
from layerscope.analysis.results.wording import layer_list
from layerscope.analysis.statistics import Clusters
from layerscope.data.records import Array
from layerscope.runs.records import TRACE_GROUPS

MIN_TRACED_PASSAGES = 10
HOW_TO_READ = (
    "Two questions with different answers are read on the same passage. At each layer, the states "
    "of one group of tokens are swapped between the two runs, and the group's share is how far the "
    "answer goes with them. At first the choice lies wholly in the question's tokens, and at last "
    "in those of the two answers. The shares need not sum to 100%."
)
ROLES = {
    "prepares": "leaves the choice in the question's tokens",
    "reads": "moves it out of the question, usually into the passage",
    "picks": "moves it into the answers' own tokens",
    "carries": "neither reads nor picks while the choice is under way",
    "settled": "finds the choice already made",
}
_LEAST_CHANGE, NEARLY_ALL = 0.1, 0.9
_USUAL_DEPTH = 12


@dataclass(frozen=True)
class BlockRole:
    block: int
    # A role is firm if its whole interval clears the bar, and possible if the interval spans it.
    roles: list[str]
    possible: list[str]
    # How far the question's share falls across the block, and how far the answers' share rises.
    reading: Estimate
    picking: Estimate

    @property
    def in_words(self) -> str:
        return roles_in_words(self.roles, self.possible) or "none"


class SecondOpinion(NamedTuple):
    """What another analysis says of each block. It is a column of the layer map's table."""

    name: str
    by_block: list[str]
    # A sentence on where the analysis does not bear out the trace.
    disagreement: str | None = None


class GivesSecondOpinions(ABC):
    """A section that has something to say of each block."""

    @abstractmethod
    def second_opinions(self, blocks: list[BlockRole]) -> list[SecondOpinion]:
        """`blocks` holds the roles that the trace found."""


def roles_in_words(roles: Sequence[str], possible: Sequence[str]) -> str:
    """Such as "reads and picks", or "reads, possibly picks"."""
    parts = [" and ".join(roles), *(f"possibly {role}" for role in possible)]
    return ", ".join(filter(None, parts))


def block_roles(shares: Array, clusters: Clusters, *, judged: bool) -> list[BlockRole]:
    """`shares` is [pair, group of tokens, layer]. The blocks get roles only if `judged`."""
    question, answers = (shares[:, TRACE_GROUPS.index(name)] for name in ("question", "answers"))
    by_layer = clusters.estimate(question), clusters.estimate(answers)
    reading, picking = clusters.estimate(-np.diff(question)), clusters.estimate(np.diff(answers))
    blocks = [
        BlockRole(i + 1, [], [], reading.at(i), picking.at(i)) for i in range(len(reading.mean))
    ]
    return [with_roles(each, *by_layer) for each in blocks] if judged else blocks


def with_roles(block: BlockRole, question: Estimate, answers: Estimate) -> BlockRole:
    """The block with the roles that its intervals give it, from those two shares by layer."""
    moving = {"reads": block.reading, "picks": block.picking}
    resting = {"prepares": question.at(block.block), "settled": answers.at(block.block - 1)}
    for figures, bar in ((moving, least_change(len(question.mean) - 1)), (resting, NEARLY_ALL)):
        firm = [role for role, each in figures.items() if each.low >= bar]
        possible = [role for role, each in figures.items() if each.low < bar <= each.high]
        if firm or possible:
            return replace(block, roles=firm, possible=possible)
    return replace(block, roles=["carries"], possible=[])


def least_change(blocks: int) -> float:
    """The bar for reading and picking. In a deeper model each block does less, so it is lower."""
    return _LEAST_CHANGE * min(1, _USUAL_DEPTH / blocks)


def blocks_that(role: str, blocks: list[BlockRole]) -> list[int]:
    return [each.block for each in blocks if role in each.roles]


def blocks_that_may(role: str, blocks: list[BlockRole]) -> list[int]:
    return [each.block for each in blocks if role in each.possible]


def where_picked(blocks: list[BlockRole]) -> tuple[list[int], str]:
    """The blocks that pick the answer or may do so, and a phrase that names them."""
    firm, possible = blocks_that("picks", blocks), blocks_that_may("picks", blocks)
    phrases = [
        f"{adverb}in {layer_list(found, 'block')}"
        for adverb, found in (("", firm), ("possibly ", possible))
        if found
    ]
    return sorted(firm + possible), ", and ".join(phrases)
