"""Whether a claim's effect is learned, or is there in an untrained twin of the model too."""

from dataclasses import dataclass

import numpy as np

from layerscope.analysis.papers.claim_statistics import scale_of
from layerscope.analysis.papers.verdicts import Statistic, statistic
from layerscope.analysis.results.estimate import Estimate
from layerscope.analysis.sample import Twinned
from layerscope.analysis.statistics import Clusters, Scale, interval
from layerscope.runs.records import TWIN_KINDS

MIN_TWIN_PASSAGES = 10


@dataclass(frozen=True)
class AgainstTwin:
    """A claim's statistic for the model and for its twin, on the same questions."""

    passages: int
    model: Estimate
    twin: Estimate
    # The twin's statistic over the model's.
    built_in_share: float
    # The twin's statistic under each draw of its weights alone.
    by_draw: list[float]
    # The model's statistic less twice the twin's, which is positive if most of it is learned.
    lead: Estimate

    @property
    def learned(self) -> str:
        if self.passages < MIN_TWIN_PASSAGES:
            return "undecided"
        # The lead alone could come from a twin with the opposite effect, or a model without any.
        if self.lead.low > 0 and self.model.mean > 0:
            return "yes"
        return "no" if self.lead.high < 0 and self.twin.low > 0 else "undecided"

    @property
    def shows_it_too(self) -> bool:
        """Whether the twin has the effect, and the model is not shown to have much more of it."""
        return bool(self.twin.low > 0) and self.learned != "yes"


def against_twin(claim: str, twinned: Twinned) -> AgainstTwin:
    own, twin = statistic(claim, twinned.model), statistic(claim, twinned.twin)

    def under_draw(draw: int) -> float:
        part = twinned.twin.of_ids({id for id, own in twinned.draws.items() if own == draw})
        return float(statistic(claim, part).estimate.mean) if part.attributed else np.nan

    effect = own.estimate.mean
    return AgainstTwin(
        passages=min(own.passages, twin.passages),
        model=own.estimate,
        twin=twin.estimate,
        built_in_share=float(twin.estimate.mean / effect) if effect > 0 else np.nan,
        by_draw=[under_draw(draw) for draw in range(len(TWIN_KINDS))],
        lead=_lead(own, twin, twinned.model.attributed.clusters, scale_of(claim)),
    )


def _lead(own: Statistic, twin: Statistic, clusters: Clusters, scale: Scale) -> Estimate:
    if own.values is not None and twin.values is not None:
        of_lead = Scale(scale.low - 2 * scale.high, scale.high - 2 * scale.low, scale.piles_up)
        return clusters.estimate(own.values - 2 * twin.values, None, of_lead)
    assert own.jackknifed is not None and twin.jackknifed is not None
    return interval(own.jackknifed - 2 * twin.jackknifed, min(own.passages, twin.passages))
