"""Which kinds of word each layer relies on."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from layerscope.analysis.block_roles import BlockRole, blocks_that
from layerscope.analysis.bootstrap import known_range
from layerscope.analysis.claim_statistics import Thirds
from layerscope.analysis.plateau import plateau_of
from layerscope.analysis.published import Published, published_curves, published_for
from layerscope.analysis.sample import Columns, Sample
from layerscope.analysis.section import Section, Witness
from layerscope.analysis.word_classes import PARTS_OF_SPEECH, SEMANTIC
from layerscope.records import Array
from layerscope.results.blocks import Block, Caution, Note, PublishedSwitch
from layerscope.results.charts import Chart, Series, curves_by_layer, without_interval
from layerscope.results.estimate import Estimate
from layerscope.results.tables import Table, table_by_layer
from layerscope.results.wording import label, layer_list, listed
from layerscope.settings import Analysis

_TITLES = {
    "semantic": "Answer, contextual and query words",
    "semantic_abstained": "The same for abstentions, by their best span",
    "parts_of_speech": "Parts of speech",
}
_OF_IMPORTANCE = "% of all words' importance"
_IN_WORDS = {
    "answer": "the answer's own words",
    "contextual": "the words around it",
    "query": "the words that repeat the question",
}


@dataclass(frozen=True)
class Share(Estimate):
    """By layer: the % of the top words that belong to a class."""

    # What random words would get.
    chance: Estimate


@dataclass(frozen=True)
class ShareWithRanges(Share):
    """With the least and greatest share below the plateau, and in it."""

    range_distinctive: tuple[float, float] | None
    range_plateau: tuple[float, float] | None


@dataclass(frozen=True)
class Words(Section):
    title, menu = "Which words each layer relies on", "Words"

    # By the name of the table, and then by class.
    shares: dict[str, dict[str, Share]]
    plateau_start: int | None
    thirds: Thirds
    analysis: Analysis
    published: Published | None
    published_series: dict[str, list[Series]]
    # By class and then by layer: the % of all words' importance.
    importance: dict[str, Estimate]

    @classmethod
    def of(cls, sample: Sample) -> Self:
        columns, first = sample.attributed, plateau_of(sample).first_layer
        shares = {"semantic": _shares(columns, "semantic", SEMANTIC, columns.general)}
        for name, each in shares["semantic"].items() if first is not None else ():
            below, within = known_range(each.mean[:first]), known_range(each.mean[first:])
            shares["semantic"][name] = ShareWithRanges.around(
                each, chance=each.chance, range_distinctive=below, range_plateau=within
            )
        if (abstained := columns["abstained"] & columns["general"]).any():
            shares["semantic_abstained"] = _shares(columns, "semantic", SEMANTIC, abstained)
        if sample.manifest.data.english:
            shares["parts_of_speech"] = _shares(columns, "speech", PARTS_OF_SPEECH, columns.general)
        theirs = {name: published_curves(sample, name, each) for name, each in shares.items()}
        thirds = Thirds.of(sample.manifest.model.blocks)
        mass = columns.bootstrap.estimate(100 * columns["semantic_mass"], columns.general)
        importance = {name: mass.at(..., index) for index, name in enumerate(SEMANTIC)}
        published = published_for(sample)
        return cls(shares, first, thirds, sample.analysis, published, theirs, importance)

    def entries(self) -> dict[str, Any]:
        return {**self.shares, "semantic_importance": self.importance}

    def sentences(self) -> list[str]:
        semantic, early, late = self.shares["semantic"], self.thirds.early, self.thirds.late
        if not late or np.isnan(semantic["answer"].mean).all():
            return []

        def change(estimate: Estimate) -> str:
            return f"{estimate.mean[early].mean():.0f}% to {estimate.mean[late].mean():.0f}%"

        mass = [f"{change(each)} for {_IN_WORDS[name]}" for name, each in self.importance.items()]
        top = listed([change(each) for each in semantic.values()])
        return [
            f"From early layers to late, the share of importance goes from {listed(mass)}. Their "
            f"places among the {self.analysis.top_words} top words go from {top}."
        ]

    def witnesses(self, blocks: list[BlockRole]) -> list[Witness]:
        answer, query = self.importance["answer"].mean, self.importance["query"].mean
        if np.isnan(answer).any():
            return []
        says = [
            f"answer {a:.0f}%, query {q:.0f}%" for a, q in zip(answer[1:], query[1:], strict=True)
        ]
        # The last layer gathers on the answer by construction, so it is left out.
        rises, picking, disagreement = np.diff(answer)[:-1], blocks_that("picks", blocks), None
        if picking and rises.size and (most := int(rises.argmax()) + 1) not in picking:
            disagreement = (
                "Attribution and the trace differ: below the last layer, importance gathers on the "
                f"answer most in block {most}, but the answer is picked in "
                f"{layer_list(picking, 'block')}. Only the trace intervenes."
            )
        return [Witness("importance on words", says, disagreement)]

    def tables(self) -> list[Table]:
        unit, tables = f"% of the top {self.analysis.top_words} passage words", []
        for name, shares in self.shares.items():
            table = table_by_layer(name, f"{_TITLES[name]}, {unit}", shares)
            chance = ["chance", *(each.chance for each in shares.values())]
            tables.append(replace(table, rows=[*table.rows, chance]))
        rows = [
            [name, part, *ends]
            for name, each in self.shares["semantic"].items()
            if isinstance(each, ShareWithRanges)
            for part, ends in (
                ("distinctive", each.range_distinctive),
                ("plateau", each.range_plateau),
            )
            if ends
        ]
        if rows:
            title = f"Ranges below the plateau and in it (from layer {self.plateau_start}), {unit}"
            columns = ["words", "layers", "least", "greatest"]
            tables.append(Table("semantic_ranges", title, columns, rows))
        return [*tables, table_by_layer("semantic_importance", _OF_IMPORTANCE, self.importance)]

    def charts(self) -> list[Chart]:
        chance = [
            Series(label(name), index, range(len(each.mean)), without_interval(level), "chance")
            for index, (name, each) in enumerate(self.shares["semantic"].items())
            for level in [np.full_like(each.mean, each.chance.mean)]
        ]
        unit = f"% of the top {self.analysis.top_words} words"
        charts: list[Chart] = [
            curves_by_layer(
                name, title, unit, self.shares[name], *more, *self.published_series[name]
            )
            for name, title, more in (
                ("semantic", "Which words matter", chance),
                ("parts_of_speech", "Parts of speech", []),
            )
            if name in self.shares
        ]
        title = "How much they matter"
        return [
            *charts,
            curves_by_layer("semantic_importance", title, _OF_IMPORTANCE, self.importance),
        ]

    def page(self) -> list[Block]:
        blocks: list[Block] = [
            Note(
                "Answer words overlap the explained span, query words repeat the question, and "
                f"contextual words lie within {self.analysis.context_words} words of the answer. "
                "Bands are 95% intervals."
            )
        ]
        if self.published:
            caution = (
                "Dashed curves are not ours: they are the reproducibility study's, for "
                f"{self.published.name}, stretched over this model's depth. Its program counted "
                "every word left of the answer as contextual and tagged words alone; "
                "`--preset as-published` counts the same way."
            )
            blocks += [PublishedSwitch(), Caution(caution, with_published=True)]
        return blocks + super().page()


def _shares(
    columns: Columns, feature: str, names: tuple[str, ...], where: Array
) -> dict[str, Share]:
    estimate = columns.bootstrap.estimate
    return {
        name: Share.around(
            estimate(columns[feature][..., index], where),
            chance=estimate(columns[f"{feature}_chance"][:, index], where),
        )
        for index, name in enumerate(names)
    }
