"""Each block's role, from how the trace's shares change across it."""

from dataclasses import dataclass

import numpy as np

from layerscope.analysis.bootstrap import interval
from layerscope.analysis.results.estimate import Estimate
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
    "reads": "moves it out of the question, into the passage",
    "picks": "moves it into the answers' own tokens",
    "carries": "moves little while the choice is under way",
    "settled": "finds the choice already made",
}
_LEAST_CHANGE, _NEARLY_ALL = 0.1, 0.9
# In a deeper model each block has less to do, so the least change shrinks in proportion.
_USUAL_DEPTH = 12


@dataclass(frozen=True)
class BlockRole:
    block: int
    roles: list[str]
    # How far the question's share falls across the block, and how far the answers' share rises.
    reading: Estimate
    picking: Estimate


def block_roles(draws: Array, *, judged: bool) -> list[BlockRole]:
    """`draws` holds the mean shares as [draw, group, layer]. Roles are given if `judged`."""
    question, answers = (draws[:, TRACE_GROUPS.index(name)] for name in ("question", "answers"))
    changes = {"reads": interval(-np.diff(question)), "picks": interval(np.diff(answers))}
    blocks = question.shape[1] - 1
    least = _LEAST_CHANGE * min(1, _USUAL_DEPTH / blocks)

    def roles(index: int) -> list[str]:
        if found := [k for k, v in changes.items() if v.mean[index] >= least and v.low[index] > 0]:
            return found
        if question[0, index + 1] > _NEARLY_ALL:
            return ["prepares"]
        return ["settled" if answers[0, index] > _NEARLY_ALL else "carries"]

    return [
        BlockRole(i + 1, roles(i) if judged else [], *(each.at(i) for each in changes.values()))
        for i in range(blocks)
    ]


def blocks_that(role: str, blocks: list[BlockRole]) -> list[int]:
    return [each.block for each in blocks if role in each.roles]
