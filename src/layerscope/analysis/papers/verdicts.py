"""Each claim's statistic over a sample, its controls, and its verdict."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from layerscope.analysis.bootstrap import interval
from layerscope.analysis.columns import Columns
from layerscope.analysis.papers.claim_statistics import (
    PER_EXAMPLE,
    Thirds,
    confidence_groups,
    distance_of,
    gain,
    top_minus_rest,
)
from layerscope.analysis.results.estimate import Estimate
from layerscope.analysis.sample import Sample
from layerscope.data.records import Array

MIN_PASSAGES = 20
NEED_ENGLISH = ("6", "7")
# Longer answers are too rare to compare length by length, so they share one class.
_LONGEST_LENGTH_CLASS = 6
_SHAPED_BY_LAST_LAYER = ("2a", "2b", "2c", "3", "6")


@dataclass(frozen=True)
class Judged(Estimate):
    verdict: str
    passages: int
    examples: int


class Drawn(NamedTuple):
    """A statistic's bootstrap draws, and what they rest on."""

    draws: Array
    passages: int
    examples: int

    def judged(self) -> Judged:
        estimate, verdict = interval(self.draws), "inconclusive"
        if self.passages >= MIN_PASSAGES and estimate.low > 0:
            verdict = "supported"
        elif self.passages >= MIN_PASSAGES and estimate.high < 0:
            verdict = "contradicted"
        return Judged.around(
            estimate, verdict=verdict, passages=self.passages, examples=self.examples
        )


def statistic(claim: str, sample: Sample) -> Drawn:
    columns = sample.attributed
    if claim in NEED_ENGLISH and not sample.manifest.data.english:
        return Drawn(np.full(2, np.nan), 0, 0)
    if claim == "1":
        return _mean(columns, top_minus_rest(sample), columns.general)
    if claim == "5":
        return _numbers_stay_close(columns)
    if claim == "7":
        return _confidence_gain(sample.answered, "confidence")
    return _per_example(claim, columns, Thirds.of(sample.manifest.model.blocks))


def controls(claim: str, sample: Sample) -> dict[str, Drawn]:
    columns, thirds, found = sample.attributed, Thirds.of(sample.manifest.model.blocks), {}
    if claim in NEED_ENGLISH and not sample.manifest.data.english:
        return {}
    if claim == "1":
        observed, shuffled = top_minus_rest(sample), top_minus_rest(sample, "shuffled")
        found["shuffled"] = _mean(columns, shuffled, columns.general)
        found["beyond_shuffled"] = _mean(columns, observed - shuffled, columns.general)
    if claim in _SHAPED_BY_LAST_LAYER:
        found["without_last_layer"] = _per_example(claim, columns, thirds.without_last_layer())
        if sample.controls:
            found["wrong_span"] = _per_example(claim, sample.controls, thirds)
    if claim == "6":
        values = gain(columns["numbers_report"], thirds)
        found["report_form"] = _mean(columns, values, columns.quantifier)
    if claim == "7":
        found["same_answer_length"] = _confidence_gain_by_length(sample.answered)
        for name in ("confidence_sum", "confidence_joint"):
            found[name] = _confidence_gain(sample.answered, name)
    return found


def _mean(columns: Columns, values: Array, where: Array) -> Drawn:
    where = where & np.isfinite(values)
    draws = columns.bootstrap.mean(values, where)
    return Drawn(draws, columns.bootstrap.passages(where), int(where.sum()))


def _per_example(claim: str, columns: Columns, thirds: Thirds) -> Drawn:
    where = columns.quantifier if claim == "6" else columns.general
    return _mean(columns, PER_EXAMPLE[claim](columns, thirds), where)


def _numbers_stay_close(columns: Columns) -> Drawn:
    distance = distance_of(columns, "numerical")
    where = columns.general & np.isfinite(distance).all(axis=1)
    draws = 1 - columns.bootstrap.mean(distance, where).max(axis=1)
    return Drawn(draws, columns.bootstrap.passages(where), int(where.sum()))


def _confidence_gain(answered: Columns, name: str, where: Array | bool = True) -> Drawn:
    groups, bootstrap = confidence_groups(answered), answered.bootstrap
    several, other = (
        groups[each] & answered.counted & where for each in ("several_numbers", "other")
    )
    return Drawn(
        bootstrap.mean(answered[name], several) - bootstrap.mean(answered[name], other),
        min(map(bootstrap.passages, (several, other))),
        int((several | other).sum()),
    )


def _confidence_gain_by_length(answered: Columns) -> Drawn:
    """Each length's difference counts by that length's share of the quantifier answers."""
    several = confidence_groups(answered)["several_numbers"] & answered.counted
    lengths = np.minimum(answered["answer_tokens"], _LONGEST_LENGTH_CLASS)
    classes = [lengths == length for length in range(1, _LONGEST_LENGTH_CLASS + 1)]
    within = np.stack([_confidence_gain(answered, "confidence", each).draws for each in classes])
    weights = np.stack([answered.bootstrap.mean(each, several) for each in classes])
    weights *= np.isfinite(within)
    total = weights.sum(axis=0)
    matched = np.nansum(within * weights, axis=0) / np.where(total > 0, total, np.nan)
    comparable = np.isfinite(within[:, 0])[lengths - 1]
    return _confidence_gain(answered, "confidence", comparable)._replace(draws=matched)
