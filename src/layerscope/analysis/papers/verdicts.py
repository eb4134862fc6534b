"""Each claim's statistic over a sample, its controls, and its verdict."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from layerscope.analysis.columns import Columns
from layerscope.analysis.papers.claim_statistics import (
    CLAIMS,
    CONFIDENCES,
    PER_EXAMPLE,
    confidence_groups,
    confidences,
    distance_of,
    quantifier_rows,
    scale_of,
    top_minus_rest,
)
from layerscope.analysis.results.estimate import Estimate
from layerscope.analysis.sample import Sample
from layerscope.analysis.section import Measure
from layerscope.analysis.statistics import Scale, interval
from layerscope.analysis.thirds import Thirds, gain
from layerscope.data.records import Array

MIN_PASSAGES = 20
NEED_ENGLISH = ("6", "7")
# Longer answers are too rare to compare length by length, so they share one class.
_LONGEST_LENGTH_CLASS = 6
_SHAPED_BY_LAST_LAYER = ("2a", "2b", "2c", "3", "6")


@dataclass(frozen=True)
class Judged(Estimate):
    """An effect, with the verdict that its interval alone gives."""

    verdict: str
    passages: int
    examples: int


class Statistic(NamedTuple):
    """A claim's effect on some questions."""

    estimate: Estimate
    passages: int
    examples: int
    # If the effect is a plain mean, this is each question's value, or NaN where it does not count.
    values: Array | None = None
    # Otherwise, this is the effect in the layout of `Clusters.jackknife`.
    jackknifed: Array | None = None

    def judged(self) -> Judged:
        verdict = "inconclusive"
        if self.passages >= MIN_PASSAGES and self.estimate.low > 0:
            verdict = "supported"
        elif self.passages >= MIN_PASSAGES and self.estimate.high < 0:
            verdict = "contradicted"
        return Judged.around(
            self.estimate, verdict=verdict, passages=self.passages, examples=self.examples
        )


def statistic(claim: str, sample: Sample) -> Statistic:
    columns = sample.attributed
    if claim in NEED_ENGLISH and not sample.manifest.data.english:
        return Statistic(Estimate(np.nan, np.nan, np.nan), 0, 0)
    if claim == "1":
        return _mean(columns, top_minus_rest(sample), columns.general, scale_of(claim))
    if claim == "5":
        return _numbers_stay_close(columns)
    if claim == "7":
        return _confidence_gain(sample.answered, "confidence")
    return _per_example(claim, columns, Thirds.of(sample.manifest.model.blocks))


def claim_measures(sample: Sample) -> dict[str, Measure]:
    """By claim, each question's value of the effects that are plain means."""
    columns, measures = sample.attributed, {}
    for claim in ("1", *PER_EXAMPLE):
        if (values := statistic(claim, sample).values) is not None:
            name, unit = f"the effect of claim {claim}", CLAIMS[claim][2]
            where = np.isfinite(values)
            measures[claim] = Measure(name, unit, columns, values, where, scale_of(claim))
    return measures


def controls(claim: str, sample: Sample, checked: Columns | None) -> dict[str, Statistic]:
    """`checked` holds the wrong spans that the baseline check explained, if it was run."""
    columns, thirds, found = sample.attributed, Thirds.of(sample.manifest.model.blocks), {}
    if claim in NEED_ENGLISH and not sample.manifest.data.english:
        return {}
    scale = scale_of(claim)
    if claim == "1":
        observed, shuffled = top_minus_rest(sample), top_minus_rest(sample, "shuffled")
        found["shuffled"] = _mean(columns, shuffled, columns.general, scale)
        found["beyond_shuffled"] = _mean(
            columns, observed - shuffled, columns.general, scale.of_differences
        )
    if claim in _SHAPED_BY_LAST_LAYER:
        found["without_last_layer"] = _per_example(claim, columns, thirds.without_last_layer())
        if sample.controls:
            found["wrong_span"] = _per_example(claim, sample.controls, thirds)
        if checked and claim != "6":
            found["wrong_span_in_the_checks"] = _per_example(claim, checked, thirds)
    if claim == "6":
        values = gain(columns["numbers_report"], thirds)
        found["report_form"] = _mean(columns, values, quantifier_rows(columns), scale)
    if claim == "7":
        found["same_answer_length"] = _confidence_gain_by_length(sample.answered)
        for name in list(CONFIDENCES)[1:]:
            found[name] = _confidence_gain(sample.answered, name)
    return found


def _mean(columns: Columns, values: Array, where: Array, scale: Scale) -> Statistic:
    where = where & np.isfinite(values)
    estimate, passages = (
        columns.clusters.estimate(values, where, scale),
        columns.clusters.count(where),
    )
    return Statistic(estimate, passages, int(where.sum()), values=np.where(where, values, np.nan))


def _from_jackknife(jackknifed: Array, passages: int, where: Array) -> Statistic:
    # An effect of exactly 0 must not get a sign, and so a verdict, from rounding errors.
    estimate = interval(jackknifed.round(12), passages)
    return Statistic(estimate, passages, int(where.sum()), jackknifed=jackknifed)


def _per_example(claim: str, columns: Columns, thirds: Thirds) -> Statistic:
    where = quantifier_rows(columns) if claim == "6" else columns.general
    return _mean(columns, PER_EXAMPLE[claim](columns, thirds), where, scale_of(claim))


def _numbers_stay_close(columns: Columns) -> Statistic:
    distance = distance_of(columns, "numerical")
    where = columns.general & np.isfinite(distance).all(axis=1)
    jackknifed = 1 - columns.clusters.jackknife(distance, where).max(axis=1)
    return _from_jackknife(jackknifed, columns.clusters.count(where), where)


def _compared_by_claim_7(answered: Columns) -> tuple[Array, Array]:
    """The rows of quantifier questions with several numbers, and those that ask for no quantity."""
    groups = confidence_groups(answered)
    return groups["several_numbers"] & answered.counted, groups["other"] & answered.counted


def _confidence_gain(answered: Columns, name: str) -> Statistic:
    (several, other), clusters = _compared_by_claim_7(answered), answered.clusters
    values = confidences(answered, name)
    jackknifed = clusters.jackknife(values, several) - clusters.jackknife(values, other)
    return _from_jackknife(jackknifed, min(map(clusters.count, (several, other))), several | other)


def _confidence_gain_by_length(answered: Columns) -> Statistic:
    """The gain among answers of one length, weighted by how common each is on quantifiers."""
    (several, other), clusters = _compared_by_claim_7(answered), answered.clusters
    tokens = [
        each.answer.end_token - each.answer.start_token + 1 for each in answered["prediction"]
    ]
    lengths = np.minimum(tokens, _LONGEST_LENGTH_CLASS)
    has_length = lengths[:, None] == np.arange(1, _LONGEST_LENGTH_CLASS + 1)
    by_length = np.where(has_length, answered["confidence"][:, None], np.nan)
    gains = clusters.jackknife(by_length, several) - clusters.jackknife(by_length, other)
    # A length that one of the two groups lacks cannot be compared, and gets no weight.
    weights = clusters.jackknife(has_length.astype(float), several) * np.isfinite(gains)
    total = weights.sum(axis=1)
    jackknifed = np.nansum(gains * weights, axis=1) / np.where(total > 0, total, np.nan)
    comparable = has_length[:, np.isfinite(gains[0])].any(axis=1)
    several, other = several & comparable, other & comparable
    return _from_jackknife(jackknifed, min(map(clusters.count, (several, other))), several | other)
