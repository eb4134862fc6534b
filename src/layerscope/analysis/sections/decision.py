"""At which layer the answer becomes legible to the model's own head."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from layerscope.analysis.block_roles import (
    BlockRole,
    GivesSecondOpinions,
    SecondOpinion,
    where_picked,
)
from layerscope.analysis.features import Features, WordView
from layerscope.analysis.results.blocks import Block, Note
from layerscope.analysis.results.charts import Chart, curves_by_layer
from layerscope.analysis.results.estimate import Estimate
from layerscope.analysis.results.tables import Table, table_by_layer
from layerscope.analysis.results.wording import count, listed, with_interval
from layerscope.analysis.sample import Sample
from layerscope.analysis.section import ATTRIBUTIONS, Measure, Need, Section
from layerscope.analysis.statistics import RATE, Scale
from layerscope.data.records import Array


@dataclass(frozen=True)
class Decided:
    """Where the answers of one group are decided."""

    questions: int
    mean_layer: Estimate
    # By layer: the % that are decided there, and what the head gives the final and the gold answer.
    percent: Estimate
    answer_probability: Estimate
    gold_probability: Estimate

    @property
    def median_layer(self) -> int:
        return int(np.argmax(self.percent.mean.cumsum() >= 50 - 1e-9))

    @property
    def by_median_layer(self) -> str:
        """Such as "13 of the 20 answers by layer 5"."""
        layer = self.median_layer
        if self.questions == 1:
            return f"the one answer by layer {layer}"
        decided = round(self.questions * self.percent.mean[: layer + 1].sum() / 100)
        return f"{decided:,} of the {self.questions:,} answers by layer {layer}"


def _known(sample: Sample) -> Array:
    return sample.attributed.general & np.isfinite(sample.attributed["decided"])


@dataclass(frozen=True)
class Decision(Section, GivesSecondOpinions):
    title, menu = "Where the answer is decided", "Decided"
    needs = (
        ATTRIBUTIONS,
        Need(
            lambda sample: bool(_known(sample).any()),
            "The run holds no answer that was read at each layer.",
        ),
    )

    # For all answers, and for the right and the wrong ones if there are any.
    groups: dict[str, Decided]
    # Questions that an older release attributed, which did not keep the answer at each layer.
    unknown: int

    @staticmethod
    def features(view: WordView) -> Features:
        by_layer = view.measurement.alternatives.by_layer
        unknown = [np.nan] * len(view.measurement.attribution.gap)
        return {
            "decided": np.nan if view.decided is None else view.decided,
            "answer_probability": [each.answer_probability for each in by_layer] or unknown,
            "gold_probability": np.array([e.gold_probability for e in by_layer] or unknown, float),
        }

    @classmethod
    def of(cls, sample: Sample) -> Self:
        columns, blocks, groups = sample.attributed, sample.manifest.model.blocks, {}
        decided, correct = columns["decided"], columns["correct"]
        known, estimate = _known(sample), columns.clusters.estimate
        at_layer = 100.0 * (decided[:, None] == np.arange(blocks + 1))
        for name, chosen in (("all", known), ("right", correct == 1), ("wrong", correct == 0)):
            if (where := known & chosen).any():
                groups[name] = Decided(
                    int(where.sum()),
                    estimate(decided, where, Scale(0, blocks)),
                    estimate(at_layer, where, RATE),
                    estimate(columns["answer_probability"], where, Scale(0, 1)),
                    estimate(columns["gold_probability"], where, Scale(0, 1)),
                )
        return cls(groups, int((columns.general & ~known).sum()))

    @staticmethod
    def measures(sample: Sample) -> list[Measure]:
        columns, name = sample.attributed, "the layer that decides"
        layers = Scale(0, sample.manifest.model.blocks)
        return [Measure(name, "layers", columns, columns["decided"], columns.general, layers)]

    def entries(self) -> dict[str, Any]:
        return {"decided": self.groups}

    def sentences(self) -> list[str]:
        text = f"The span head can read off {self.groups['all'].by_median_layer}."
        if {"right", "wrong"} <= self.groups.keys():
            means = [
                f"{with_interval(each.mean_layer, 1)} for {count(each.questions, f'{name} answer')}"
                for name, each in self._shown.items()
            ]
            text += f" The mean layer at which they are decided is {listed(means)}."
        return [text]

    def second_opinions(self, blocks: list[BlockRole]) -> list[SecondOpinion]:
        decided, (picking, picked) = self.groups["all"], where_picked(blocks)
        layer, disagreement = decided.median_layer, None
        if picking and not picking[0] <= layer <= picking[-1]:
            why = (
                "A head can favour a likely span before the question has chosen it."
                if layer < picking[0]
                else "A choice can be made before the head is able to read it."
            )
            disagreement = (
                f"The span head and the trace differ: the head reads {decided.by_median_layer}, "
                f"but the answer is picked {picked}. {why}"
            )
        by_block = [f"{share:.0f}%" for share in decided.percent.mean.cumsum()[1:]]
        return [SecondOpinion("answers legible", by_block, disagreement)]

    def cautions(self) -> list[str]:
        if not self.unknown:
            return []
        return [
            f"Release 0.1.0 attributed {count(self.unknown, 'question')} of this run, and did not "
            "keep their answers by layer. They are left out of where answers are decided."
        ]

    def tables(self) -> list[Table]:
        return [
            table_by_layer(
                "decided", "% of answers that are decided at each layer", self._percents
            ),
            table_by_layer(
                "probability_by_layer", "Probabilities by layer", self._probabilities, 3
            ),
        ]

    def charts(self) -> list[Chart]:
        title = "What the head reads at each layer"
        return [
            curves_by_layer("decided", self.title, "% of answers", self._percents),
            curves_by_layer("probability_by_layer", title, "probability", self._probabilities),
        ]

    def page(self) -> list[Block]:
        note = Note(
            "The model's own span head reads each layer as if it were the last. An answer is "
            "decided at the lowest layer from which the best span always overlaps it. The head was "
            "trained on the last layer alone, so this tells when the answer is legible to it; "
            "`prune --kind head` tells when it could be learned."
        )
        return [note, *super().page()]

    @property
    def _shown(self) -> dict[str, Decided]:
        return {name: each for name, each in self.groups.items() if name != "all"} or self.groups

    @property
    def _percents(self) -> dict[str, Estimate]:
        return {f"{name} answers ({e.questions:,})": e.percent for name, e in self._shown.items()}

    @property
    def _probabilities(self) -> dict[str, Estimate]:
        found = {f"{name} answers": each.answer_probability for name, each in self._shown.items()}
        if "wrong" in self.groups:
            found["gold, where wrong"] = self.groups["wrong"].gold_probability
        return found
