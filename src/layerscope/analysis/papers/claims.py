"""The verdicts on the papers' claims, each with its controls and caveats."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from layerscope.analysis.papers.claim_statistics import (
    CLAIMS,
    MEANINGS,
    PER_EXAMPLE,
    Thirds,
    top_minus_rest,
)
from layerscope.analysis.papers.learning import MIN_TWIN_PASSAGES, AgainstTwin, against_twin
from layerscope.analysis.papers.verdicts import (
    MIN_PASSAGES,
    NEED_ENGLISH,
    Judged,
    controls,
    statistic,
)
from layerscope.analysis.results.blocks import Block, Note, Verdict, Verdicts
from layerscope.analysis.results.charts import Chart, Effect, Effects
from layerscope.analysis.results.tables import Table
from layerscope.analysis.results.wording import count, effect, label, listed, number
from layerscope.analysis.sample import Sample
from layerscope.analysis.section import Measure, Section
from layerscope.config.recipe import METHODS, Recipe

_ON_IMPORTANCE = "1236"
_LEARNED = {
    "yes": "Most of the effect comes from training.",
    "no": "Most of the effect is there without training.",
    "undecided": "More questions are needed to tell whether it is learned; raise `check -n`.",
}


@dataclass(frozen=True)
class Claim(Judged):
    claim: str
    statement: str
    statistic: str
    unit: str
    controls: dict[str, Judged]
    learned: str
    twin: AgainstTwin | None

    @property
    def qualified_verdict(self) -> str:
        return self.verdict


@dataclass(frozen=True)
class Claims(Section):
    title, menu = "The papers' claims", "Claims"

    claims: list[Claim]
    thirds: Thirds
    passages: int
    english: bool
    has_wrong_spans: bool
    has_twin: bool
    recipe: Recipe
    # By claim, what other sections hold against it.
    doubted: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, sample: Sample) -> Self:
        columns, claims = sample.attributed, []
        for name, (statement, measure, unit) in CLAIMS.items():
            judged, twin = statistic(name, sample).judged(), None
            if sample.twinned and judged.verdict == "supported":
                twin = against_twin(name, sample.twinned)
            claims.append(
                Claim(
                    **vars(judged),
                    claim=name,
                    statement=statement,
                    statistic=measure,
                    unit=unit,
                    controls={key: each.judged() for key, each in controls(name, sample).items()},
                    learned=twin.learned if twin else "untested",
                    twin=twin,
                )
            )
        return cls(
            claims,
            Thirds.of(sample.manifest.model.blocks),
            columns.bootstrap.passages(columns.general),
            sample.manifest.data.english,
            bool(sample.controls),
            bool(sample.twinned),
            sample.manifest.recipe,
        )

    @staticmethod
    def measures(sample: Sample) -> list[Measure]:
        columns, thirds = sample.attributed, Thirds.of(sample.manifest.model.blocks)
        values = {"1": top_minus_rest(sample)}
        values |= {name: each(columns, thirds) for name, each in PER_EXAMPLE.items() if name != "6"}
        return [
            Measure(f"the effect of claim {name}", CLAIMS[name][2], columns, each, columns.general)
            for name, each in values.items()
        ]

    def beside(self, sections: Sequence[Section]) -> Self:
        return replace(self, doubted={k: v for each in sections for k, v in each.doubts().items()})

    def entries(self) -> dict[str, Any]:
        return {"thirds": self.thirds, "claims": self.claims}

    def sentences(self) -> list[str]:
        if self.passages < MIN_PASSAGES:
            return [
                f"A verdict needs {MIN_PASSAGES} passages, and the sample has {self.passages}, so "
                "the papers' claims stay open."
            ]
        verdicts = Counter(each.verdict for each in self.claims)
        text = (
            f"Of the papers' {len(self.claims)} claims, this run supports {verdicts['supported']}, "
            f"contradicts {verdicts['contradicted']} and leaves {verdicts['inconclusive']} open."
        )
        supported = [each for each in self.claims if each.verdict == "supported"]
        if failing := sum(bool(self._failed_controls(each)) for each in supported):
            text += f" A control speaks against {failing} of those that it supports."
        if supported and self.has_twin:
            learned = Counter(each.learned for each in supported)
            text += (
                f" By an untrained twin, the effect is mostly learned in {learned['yes']}, mostly "
                f"there without training in {learned['no']}, and undecided in "
                f"{learned['undecided']}."
            )
        elif supported:
            text += (
                " An untrained model supports some of them too; `check` tells which are learned."
            )
        return [text + self._other_quantity]

    @property
    def by_method(self) -> str:
        """To follow a name, if the importances are not the papers' Integrated Gradients."""
        other = self.recipe.method != Recipe().method
        return f" (by {METHODS[self.recipe.method].label}, not the papers' quantity)" * other

    @property
    def _other_quantity(self) -> str:
        return bool(self.by_method) * (
            f" Importance here is {METHODS[self.recipe.method].label}, which is not the papers' "
            "quantity, so the verdicts on claims 1, 2, 3 and 6 may differ from the default "
            "recipe's."
        )

    def _statement(self, claim: Claim) -> str:
        return claim.statement + self.by_method * (claim.claim[0] in _ON_IMPORTANCE)

    def tables(self) -> list[Table]:
        rows = [
            [claim.claim, name, result.at(), claim.unit, result.passages, result.verdict]
            for claim in self.claims
            for name, result in [
                (self._statement(claim), claim),
                *((f"control: {label(key)}", each) for key, each in claim.controls.items()),
            ]
        ]
        columns = ["claim", "statement", "effect", "unit", "passages", "verdict"]
        tables = [Table("claims", "The claims and their controls", columns, rows, 3)]
        return tables + [each for each in [self.twin_table()] if each.rows]

    def twin_table(self) -> Table:
        rows = [
            [
                f"{each.claim}. {each.statement}",
                each.learned,
                twin.model,
                twin.twin,
                twin.built_in_share,
                *twin.by_draw,
            ]
            for each in self.claims
            if (twin := each.twin)
        ]
        columns = ["claim", "learned", "model", "untrained twin", "built-in share"]
        columns += ["draw 1", "draw 2", "draw 3"]
        return Table("learned", "Learned, or built in? On the checked questions", columns, rows, 2)

    def charts(self) -> list[Chart]:
        rows = [
            Effect(
                each.unit or "relative distance or confidence",
                f"{each.claim}. {self._statement(each)}: {each.verdict}",
                each,
            )
            for each in self.claims
        ]
        return [Effects("claims", "The claims' effects, with 95% intervals", rows)]

    def page(self) -> list[Block]:
        early, late = (", ".join(map(str, part)) for part in (self.thirds.early, self.thirds.late))
        note = (
            "Ramnath, Nema, Sahni and Khapra (2020), and two texts on their study, made these "
            "claims about BERT. Each effect is positive when its claim holds, and a claim is "
            "supported when the whole interval, in brackets, lies above 0. Its controls stand "
            f"under it. Early layers: {early}. Late: {late or 'none'}.{self._other_quantity}"
        )
        if not self.has_wrong_spans:
            note += " This run has no wrong-span control; `study --controls 50` adds one."
        return [Note(note), Verdicts([self.verdict(c) for c in self.claims]), *self.tables()]

    def verdict(self, claim: Claim) -> Verdict:
        beside = {
            label(name): effect(control, claim.unit)
            for name, control in claim.controls.items()
            if np.isfinite(control.mean)
        }
        if claim.twin:
            beside["on the checked questions"] = effect(claim.twin.model, claim.unit)
            beside["untrained twin, on those"] = effect(claim.twin.twin, claim.unit)
        return Verdict(
            f"claim-{claim.claim}",
            claim.verdict,
            f"{claim.claim}. {self._statement(claim)}",
            MEANINGS[claim.claim],
            self.caveats(claim),
            f"Measured as {claim.statistic}, on {count(claim.passages, 'passage')}.",
            effect(claim, claim.unit),
            beside,
        )

    def caveats(self, claim: Claim) -> list[str]:
        """Why a verdict may say less than it seems to."""
        if claim.claim in NEED_ENGLISH and not self.english:
            return ["This claim needs English questions."]
        if claim.passages < MIN_PASSAGES:
            more = {"6": "--quantifier", "7": "--predictions"}.get(claim.claim, "-n")
            return [
                f"A verdict needs {MIN_PASSAGES} passages, and it has {claim.passages}; raise "
                f"{more}."
            ]
        if claim.verdict != "supported":
            return []
        notes = self._failed_controls(claim)
        if claim.claim == "1" and not notes:
            notes.append("This holds almost by construction: layers of pure noise pass it too.")
        if claim.claim == "7":
            notes.append("Numbers are short answers, and short answers tend to be confident.")
        return notes + ([_against_twin(claim, claim.twin)] if claim.twin else [])

    def _failed_controls(self, claim: Claim) -> list[str]:
        verdicts, notes = {key: each.verdict for key, each in claim.controls.items()}, []
        if verdicts.get("beyond_shuffled") == "contradicted":
            notes.append("Shuffled layers show a larger effect, so noise would pass this too.")
        if verdicts.get("without_last_layer", "supported") != "supported":
            notes.append(
                "The last layer gathers on the answer by construction; without it the claim is not "
                "supported."
            )
        if verdicts.get("wrong_span") == "supported":
            notes.append("A wrong span shows the trend too, so it belongs to the method.")
        elif claim.claim in self.doubted:
            notes.append(self.doubted[claim.claim])
        return notes


def _against_twin(claim: Claim, twin: AgainstTwin) -> str:
    if twin.passages < MIN_TWIN_PASSAGES:
        return (
            f"To tell whether it is learned takes {MIN_TWIN_PASSAGES} passages, and the untrained "
            f"twin has {twin.passages}; raise `check -n`."
        )
    draws = listed([number(each, 1 if claim.unit == "points" else 3, "+") for each in twin.by_draw])
    share = f"{twin.built_in_share:z.0%} of it" if np.isfinite(twin.built_in_share) else "the above"
    return f"{_LEARNED[claim.learned]} An untrained twin shows {share} (its three draws: {draws})."
