"""Whether a claim's effect is learned, or is there in an untrained twin of the model too."""

from dataclasses import dataclass

import numpy as np

from layerscope.analysis.bootstrap import interval
from layerscope.analysis.papers.verdicts import statistic
from layerscope.analysis.results.estimate import Estimate
from layerscope.analysis.sample import Twinned
from layerscope.runs.folder import TWIN_KINDS

MIN_TWIN_PASSAGES = 10


@dataclass(frozen=True)
class AgainstTwin:
    """A claim's statistic for the model and for its twin, on the same questions."""

    passages: int
    model: Estimate
    twin: Estimate
    # The twin's statistic over the model's, and under each draw of its weights alone.
    built_in_share: float
    by_draw: list[float]
    # The model's statistic less twice the twin's, which is positive if most of it is learned.
    lead: Estimate

    @property
    def learned(self) -> str:
        if self.passages >= MIN_TWIN_PASSAGES and self.lead.low > 0:
            return "yes"
        return "no" if self.passages >= MIN_TWIN_PASSAGES and self.lead.high < 0 else "undecided"


def against_twin(claim: str, twinned: Twinned) -> AgainstTwin:
    own, twin = statistic(claim, twinned.model), statistic(claim, twinned.twin)

    def under_draw(draw: int) -> float:
        part = twinned.twin.of_ids({id for id, own in twinned.draws.items() if own == draw})
        return float(statistic(claim, part).draws[0]) if part.attributed else np.nan

    return AgainstTwin(
        passages=min(own.passages, twin.passages),
        model=interval(own.draws),
        twin=interval(twin.draws),
        built_in_share=float(twin.draws[0] / own.draws[0]) if own.draws[0] > 0 else np.nan,
        by_draw=[under_draw(draw) for draw in range(len(TWIN_KINDS))],
        lead=interval(own.draws - 2 * twin.draws),
    )
