"""How well each layer's scores add up to the rise that they should explain."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from layerscope.analysis.results.charts import Chart, curves_by_layer
from layerscope.analysis.results.estimate import Estimate
from layerscope.analysis.results.tables import Table
from layerscope.analysis.sample import Sample
from layerscope.analysis.section import Section
from layerscope.config.recipe import METHODS, Recipe
from layerscope.data.records import Array


@dataclass(frozen=True)
class Gaps:
    tolerance: float
    integrals: int
    flagged: int
    flagged_by_layer: Array
    gap: Estimate
    largest_gap: Array
    nodes: Estimate


@dataclass(frozen=True)
class Convergence(Section):
    title, menu, appendix = "How well the scores add up", "Convergence", True

    gaps: Gaps
    recipe: Recipe
    checked: bool
    # A question whose change is near zero has a huge gap, and would decide a mean alone.
    median_gap: float

    @classmethod
    def of(cls, sample: Sample) -> Self:
        columns, recipe = sample.attributed, sample.manifest.recipe
        sizes = np.abs(columns["gap"])
        flagged = sizes > recipe.flagged_above
        gaps = Gaps(
            tolerance=recipe.tolerance,
            integrals=sizes.size,
            flagged=flagged.sum(),
            flagged_by_layer=flagged.sum(axis=0),
            gap=columns.bootstrap.estimate(sizes),
            largest_gap=sizes.max(axis=0),
            nodes=columns.bootstrap.estimate(columns["nodes"]),
        )
        return cls(gaps, recipe, bool(sample.checked), float(np.median(sizes.mean(axis=1))))

    def entries(self) -> dict[str, Any]:
        return {"convergence": self.gaps}

    def sentences(self) -> list[str]:
        gaps, bound = self.gaps, f"{100 * self.gaps.tolerance:g}% completeness gap"
        if not self.recipe.integrates:
            return [
                f"These importances are {METHODS[self.recipe.method].label}, not Integrated "
                "Gradients. Nothing was integrated, so a large completeness gap is to be expected."
            ]
        if not self.recipe.promises_tolerance:
            return [
                f"At {gaps.nodes.mean.mean():.0f} nodes, flow's scores miss the change that they "
                f"explain by {self.median_gap:.0%} for the median question, and by "
                f"{gaps.gap.mean.mean():.0%} on average. A ranking settles long before its sum, "
                "so that is not flagged; --tolerance makes flow run on."
            ]
        if not gaps.flagged:
            trust = "the checks say" if self.checked else "`check`, which has not been run, tells"
            return [
                f"The scores add up as they should: all {gaps.integrals:,} layer integrals are "
                f"within the {bound}. That is only arithmetic; {trust} whether their rankings can "
                "be trusted."
            ]
        return [
            f"The integration did not converge everywhere: {gaps.flagged:,} of "
            f"{gaps.integrals:,} layer integrals miss the {bound} and are flagged. "
            f"The largest gap is {gaps.largest_gap.max():.0%}."
        ]

    def tables(self) -> list[Table]:
        gaps = self.gaps
        rows = [
            [i, gaps.gap.at(i), gaps.largest_gap[i], flagged, gaps.nodes.at(i)]
            for i, flagged in enumerate(gaps.flagged_by_layer)
        ]
        columns = ["layer", "mean gap", "largest gap", "flagged", "nodes"]
        return [Table("convergence", "Size of the completeness gap, and nodes", columns, rows, 3)]

    def charts(self) -> list[Chart]:
        return [curves_by_layer("gap", "Completeness gap", "mean size", {"gap": self.gaps.gap})]
