"""The verdicts on the papers' claims, with their controls."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from layerscope.analysis.bootstrap import interval
from layerscope.analysis.claim_statistics import (
    CLAIMS,
    PER_EXAMPLE,
    Thirds,
    confidence_groups,
    distance_of,
    gain,
    top_minus_rest,
)
from layerscope.analysis.sample import Columns, Sample
from layerscope.analysis.section import Section
from layerscope.records import Array
from layerscope.results.blocks import Block, Note, Verdict, Verdicts
from layerscope.results.charts import Chart, Effect, Effects
from layerscope.results.estimate import Estimate
from layerscope.results.tables import Table
from layerscope.results.wording import count, effect, label, listed

MIN_PASSAGES = 20
# Longer answers are too rare to compare length by length, so they share one class.
_LONGEST_LENGTH_CLASS = 6
_NEED_ENGLISH = ("6", "7")
_SHAPED_BY_LAST_LAYER = ("2a", "2b", "2c", "3", "6")


@dataclass(frozen=True)
class Judged(Estimate):
    verdict: str
    passages: int
    examples: int


@dataclass(frozen=True)
class Claim(Judged):
    claim: str
    statement: str
    statistic: str
    unit: str
    controls: dict[str, Judged]


# A claim's own result, and its controls by name.
Outcome = tuple[Judged, dict[str, Judged]]


@dataclass(frozen=True)
class Claims(Section):
    title, menu = "The papers' claims", "Claims"

    claims: list[Claim]
    thirds: Thirds
    passages: int
    english: bool
    has_wrong_spans: bool

    @classmethod
    def of(cls, sample: Sample) -> Self:
        thirds, columns = Thirds.of(sample.manifest.model.blocks), sample.attributed
        claims = []
        for name, (statement, statistic, unit) in CLAIMS.items():
            judged, controls = _outcome(name, sample, thirds)
            about = dict[str, Any](claim=name, statement=statement, statistic=statistic, unit=unit)
            claims.append(Claim(**vars(judged), **about, controls=controls))
        passages = columns.bootstrap.passages(columns.general)
        return cls(claims, thirds, passages, sample.manifest.data.english, bool(sample.controls))

    def entries(self) -> dict[str, Any]:
        return {"thirds": self.thirds, "claims": self.claims}

    def sentences(self) -> list[str]:
        said = []
        if self.passages < MIN_PASSAGES:
            said = [f"A verdict needs {MIN_PASSAGES} passages, and the sample has {self.passages}."]
        for verdict in ("supported", "contradicted"):
            if claims := [each for each in self.claims if each.verdict == verdict]:
                named = "; ".join(f"{each.statement.lower()} ({each.claim})" for each in claims)
                said.append(f"{verdict.capitalize()}: {named}.")
        if names := [each.claim for each in self.claims if each.verdict == "inconclusive"]:
            said.append(f"Inconclusive: claim{'s' * (len(names) > 1)} {listed(names)}.")
        return said

    def tables(self) -> list[Table]:
        rows = [
            [claim.claim, name, result.at(), claim.unit, result.passages, result.verdict]
            for claim in self.claims
            for name, result in [
                (claim.statement, claim),
                *((f"control: {label(key)}", each) for key, each in claim.controls.items()),
            ]
        ]
        columns = ["claim", "statement", "effect", "unit", "passages", "verdict"]
        return [Table("claims", "The claims and their controls", columns, rows, 3)]

    def charts(self) -> list[Chart]:
        rows = [
            Effect(
                each.unit or "relative distance or confidence",
                f"{each.claim}. {each.statement}: {each.verdict}",
                each,
            )
            for each in self.claims
        ]
        return [Effects("claims", "The claims' effects, with 95% intervals", rows)]

    def page(self) -> list[Block]:
        early, late = (", ".join(map(str, part)) for part in (self.thirds.early, self.thirds.late))
        note = (
            "Each effect is positive when its claim holds. Brackets are 95% intervals from "
            f"resampling passages. Early layers: {early}. Late: {late or 'none'}."
        )
        if not self.has_wrong_spans:
            note += " This run has no wrong-span control; `study --controls 50` adds one."
        return [Note(note), Verdicts([self._verdict(claim) for claim in self.claims])]

    def _verdict(self, claim: Claim) -> Verdict:
        return Verdict(
            f"claim-{claim.claim}",
            claim.verdict,
            f"{claim.claim}. {claim.statement}",
            f"{claim.statistic.capitalize()}; {count(claim.passages, 'passage')}. "
            + self.caveat(claim),
            effect(claim, claim.unit),
            {
                label(name): effect(control, claim.unit)
                for name, control in claim.controls.items()
                if np.isfinite(control.mean)
            },
        )

    def caveat(self, claim: Claim) -> str:
        """Why a verdict may say less than it seems to."""
        verdicts, name = {key: each.verdict for key, each in claim.controls.items()}, claim.claim
        if name in _NEED_ENGLISH and not self.english:
            return "This claim needs English questions."
        notes = []
        if claim.passages < MIN_PASSAGES:
            more = {"6": "--quantifier", "7": "--predictions"}.get(name, "-n")
            notes.append(f"A verdict needs {MIN_PASSAGES} passages; raise {more}.")
        if name == "1":
            notes.append("This holds almost by construction: layers of pure noise pass it too.")
        if "without_last_layer" in verdicts and claim.verdict == "supported":
            stays = verdicts["without_last_layer"] == "supported"
            notes.append(
                "The last layer gathers on the answer by construction; "
                f"without it the claim is {'still' if stays else 'not'} supported."
            )
            if verdicts.get("wrong_span") == "supported":
                notes.append("A wrong span shows the trend too, so it belongs to the method.")
        if name == "7":
            notes.append("Numbers are short answers, and short answers tend to be confident.")
        return " ".join(notes)


def _outcome(claim: str, sample: Sample, thirds: Thirds) -> Outcome:
    if claim in _NEED_ENGLISH and not sample.manifest.data.english:
        return judge(np.full(2, np.nan), 0, 0), {}
    if claim == "1":
        return _divergence_claim(sample)
    if claim == "5":
        return _numbers_stay_close(sample.attributed), {}
    if claim == "7":
        return _confidence_claim(sample.answered)
    return _with_controls(claim, sample, thirds)


def judge(draws: Array, passages: int, examples: int) -> Judged:
    estimate, verdict = interval(draws), "inconclusive"
    if passages >= MIN_PASSAGES and estimate.low > 0:
        verdict = "supported"
    elif passages >= MIN_PASSAGES and estimate.high < 0:
        verdict = "contradicted"
    return Judged.around(estimate, verdict=verdict, passages=passages, examples=examples)


def _judge_mean(columns: Columns, values: Array, where: Array) -> Judged:
    where = where & np.isfinite(values)
    draws = columns.bootstrap.mean(values, where)
    return judge(draws, columns.bootstrap.passages(where), int(where.sum()))


def _per_example(claim: str, columns: Columns, thirds: Thirds) -> Judged:
    where = columns.quantifier if claim == "6" else columns.general
    return _judge_mean(columns, PER_EXAMPLE[claim](columns, thirds), where)


def _with_controls(claim: str, sample: Sample, thirds: Thirds) -> Outcome:
    columns, controls = sample.attributed, {}
    if claim in _SHAPED_BY_LAST_LAYER:
        controls["without_last_layer"] = _per_example(claim, columns, thirds.without_last_layer())
        if sample.controls:
            controls["wrong_span"] = _per_example(claim, sample.controls, thirds)
    if claim == "6":
        values = gain(columns["numbers_report"], thirds)
        controls["report_form"] = _judge_mean(columns, values, columns.quantifier)
    return _per_example(claim, columns, thirds), controls


def _divergence_claim(sample: Sample) -> Outcome:
    columns = sample.attributed
    observed, shuffled = top_minus_rest(sample), top_minus_rest(sample, "shuffled")
    controls = {
        "shuffled": _judge_mean(columns, shuffled, columns.general),
        "beyond_shuffled": _judge_mean(columns, observed - shuffled, columns.general),
    }
    return _judge_mean(columns, observed, columns.general), controls


def _numbers_stay_close(columns: Columns) -> Judged:
    distance = distance_of(columns, "numerical")
    where = columns.general & np.isfinite(distance).all(axis=1)
    draws = 1 - columns.bootstrap.mean(distance, where).max(axis=1)
    return judge(draws, columns.bootstrap.passages(where), int(where.sum()))


def _confidence_claim(answered: Columns) -> Outcome:
    groups, bootstrap = confidence_groups(answered), answered.bootstrap
    several, other = (groups[name] & answered.counted for name in ("several_numbers", "other"))

    def difference(name: str, where: Array | bool = True) -> Array:
        values = answered[name]
        return bootstrap.mean(values, several & where) - bootstrap.mean(values, other & where)

    def judged(draws: Array, where: Array | bool = True) -> Judged:
        passages = min(bootstrap.passages(group & where) for group in (several, other))
        return judge(draws, passages, int(((several | other) & where).sum()))

    # Each length's difference counts by that length's share of the quantifier answers.
    lengths = np.minimum(answered["answer_tokens"], _LONGEST_LENGTH_CLASS)
    classes = [lengths == length for length in range(1, _LONGEST_LENGTH_CLASS + 1)]
    within = np.stack([difference("confidence", each) for each in classes])
    weights = np.stack([bootstrap.mean(each, several) for each in classes]) * np.isfinite(within)
    total = weights.sum(axis=0)
    matched = np.nansum(within * weights, axis=0) / np.where(total > 0, total, np.nan)
    comparable = np.isfinite(within[:, 0])[lengths - 1]
    controls = {
        "same_answer_length": judged(matched, comparable),
        "confidence_sum": judged(difference("confidence_sum")),
        "confidence_joint": judged(difference("confidence_joint")),
    }
    return judged(difference("confidence")), controls
