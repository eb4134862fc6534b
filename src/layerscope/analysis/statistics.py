"""The 95% intervals of every mean and difference, and which differences are clear.

Questions on one passage are not independent, so the unit of every standard error is the cluster:
a passage, or several passages that `--pair-by` joins. Standard errors come from the jackknife,
which leaves out one cluster at a time, and intervals from Student's t distribution.

Values are arrays whose first axis is the question. NaN marks a value that a question lacks.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from layerscope.analysis.results.estimate import Estimate
from layerscope.data.records import Array

ERROR_RATE = 0.05
# A mean over fewer clusters than this has no interval: its bounds are NaN.
MIN_INTERVAL_PASSAGES = 5
# A difference is tested only if each of its sides has this many clusters.
MIN_TEST_PASSAGES = 10
# A standard error below this means that all the clusters agree, apart from rounding.
_NO_SPREAD = 1e-9


class Scale(NamedTuple):
    """The range of a measure's values. An interval of its mean is cut to this range.

    A small sample of values that pile up at a bound, such as exact match, often misses the rare
    values at the other bound, and so seems more certain than it is. Its interval therefore counts
    one made-up cluster at each bound. So does that of any bounded measure whose clusters all agree.
    """

    low: float = -math.inf
    high: float = math.inf
    piles_up: bool = False

    @property
    def of_differences(self) -> "Scale":
        """The scale of one such value minus another."""
        return Scale(self.low - self.high, self.high - self.low, self.piles_up)


UNBOUNDED = Scale()
# A share in percent, such as that of a class of words in the importance or in the top words.
PERCENT = Scale(0, 100)
# Exact match, F1, or 100 for yes and 0 for no.
RATE = Scale(0, 100, piles_up=True)


@dataclass(frozen=True)
class Mean:
    """A mean and what its interval is made of. Each field is shaped like one question's value."""

    value: Array
    # The middle of the interval, which made-up clusters move away from the value.
    centre: Array
    variance: Array
    degrees_of_freedom: Array
    questions: Array
    clusters: Array

    def estimate(self, scale: Scale = UNBOUNDED) -> Estimate:
        freedom = np.where(self.clusters >= MIN_INTERVAL_PASSAGES, self.degrees_of_freedom, np.nan)
        margin = special.stdtrit(freedom, 1 - ERROR_RATE / 2) * np.sqrt(self.variance)
        low = np.minimum(np.maximum(self.centre - margin, scale.low), self.value)
        high = np.maximum(np.minimum(self.centre + margin, scale.high), self.value)
        return Estimate(np.asarray(self.value)[()], low, high)


class Clusters:
    """Says which cluster each question belongs to, and takes means over the questions."""

    def __init__(self, names: Sequence[str] | Array) -> None:
        distinct, self._cluster = np.unique(np.asarray(names, str), return_inverse=True)
        self._count = len(distinct)

    def count(self, where: Array) -> int:
        """How many clusters the questions in `where` belong to."""
        return len(np.unique(self._cluster[where]))

    def estimate(
        self, values: Array, where: Array | None = None, scale: Scale = UNBOUNDED
    ) -> Estimate:
        """The mean over the questions in `where`, or over all, with its 95% interval."""
        return self.mean(values, where, scale).estimate(scale)

    def mean(self, values: Array, where: Array | None = None, scale: Scale = UNBOUNDED) -> Mean:
        totals, sizes = self._totals(values, where)
        value, variance, clusters = _mean_and_variance(totals, sizes)
        centre, counted = value, clusters
        if math.isfinite(scale.high - scale.low):
            # A made-up cluster holds as many questions as the average real one.
            size = _ratio(sizes.sum(axis=0), clusters)
            size = np.where(scale.piles_up | (variance < _NO_SPREAD**2), size, 0)
            centre, variance, counted = _mean_and_variance(
                np.concatenate([totals, [scale.low * size, scale.high * size]]),
                np.concatenate([sizes, [size, size]]),
            )
        return Mean(value, centre, variance, counted - 1, sizes.sum(axis=0).astype(int), clusters)

    def jackknife(self, values: Array, where: Array | None = None) -> Array:
        """Row 0 is the mean, and each further row is the mean without one of the clusters.

        Any smooth function of such arrays, applied row by row, can be given to `interval`.
        """
        return _jackknife(*self._totals(values, where))

    def estimate_over_seeds(self, values: Array, scale: Scale = UNBOUNDED) -> Estimate:
        """The mean of [question, seed] values. Several seeds add the variance of training."""
        mean, seeds = self.mean(values.mean(axis=1), None, scale), values.shape[1]
        if seeds == 1:
            return mean.estimate(scale)
        of_training = values.mean(axis=0).var(ddof=1) / seeds
        variance, freedom = _welch(mean.variance, mean.degrees_of_freedom, of_training, seeds - 1)
        both = Mean(mean.value, mean.centre, variance, freedom, mean.questions, mean.clusters)
        return both.estimate(scale)

    def _totals(self, values: Array, where: Array | None) -> tuple[Array, Array]:
        """For each cluster, the sum of its known values and their number."""
        rows = np.arange(len(values)) if where is None else np.flatnonzero(where)
        flat = values[rows].reshape(len(rows), math.prod(values.shape[1:]))
        members = sparse.csr_array(
            (np.ones(len(rows)), (self._cluster[rows], np.arange(len(rows)))),
            shape=(self._count, len(rows)),
        )
        known, shape = np.isfinite(flat), (self._count, *values.shape[1:])
        return (members @ np.where(known, flat, 0)).reshape(shape), (members @ known).reshape(shape)


def interval(jackknifed: Array, passages: int, scale: Scale = UNBOUNDED) -> Estimate:
    """The interval of a statistic that is computed from the rows of `Clusters.jackknife`.

    `passages` is the number of clusters that it rests on. Where it sets two groups of questions
    against each other, that is the smaller group's number.
    """
    value, count = jackknifed[0], np.asarray(passages)
    variance = _jackknife_variance(jackknifed, count)
    return Mean(value, value, variance, count - 1, count, count).estimate(scale)


def known_range(values: Array) -> tuple[float, float] | None:
    """The least and the greatest value that is not NaN, if there is any."""
    known = values[np.isfinite(values)]
    return (known.min(), known.max()) if known.size else None


def _mean_and_variance(totals: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """The mean, its variance, and the number of clusters that have a value."""
    jackknifed, clusters = _jackknife(totals, sizes), (sizes > 0).sum(axis=0)
    return jackknifed[0], _jackknife_variance(jackknifed, clusters), clusters


def _jackknife(totals: Array, sizes: Array) -> Array:
    total, size = totals.sum(axis=0), sizes.sum(axis=0)
    return _ratio(np.concatenate([[total], total - totals]), np.concatenate([[size], size - sizes]))


def _jackknife_variance(jackknifed: Array, clusters: Array) -> Array:
    return ((jackknifed[1:] - jackknifed[0]) ** 2).sum(axis=0) * _ratio(clusters - 1, clusters)


def _welch(
    first: Array, first_freedom: Array | int, second: Array, second_freedom: Array | int
) -> tuple[Array, Array]:
    """The sum of two independent variances, and Welch's degrees of freedom for it."""
    variance = first + second
    spread = _ratio(first**2, first_freedom) + _ratio(second**2, second_freedom)
    return variance, np.where(variance > 0, _ratio(variance**2, spread), first_freedom)


def _ratio(numerator: Array, denominator: Array | int) -> Array:
    """NaN where the denominator is not positive."""
    return numerator / np.where(np.asarray(denominator) > 0, denominator, np.nan)
