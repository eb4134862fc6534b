"""Means over examples with 95% intervals, resampling passages since questions share them."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from layerscope.analysis.results.estimate import Estimate
from layerscope.data.records import Array


class Bootstrap:
    """All means share the same resamples, so that differences between them are paired.

    A statistic is passed on as its draws: an array whose row 0 is from the sample itself, and whose
    other rows are from the resamples.
    """

    def __init__(self, passages: Sequence[str] | Array, resamples: int, seed: int) -> None:
        keys, self._passage = np.unique(np.asarray(passages, str), return_inverse=True)
        count = len(keys)
        rng = np.random.default_rng(seed)
        self._weights = np.ones((resamples + 1, count))
        for row in self._weights[1:] if count else ():
            row[:] = np.bincount(rng.integers(count, size=count), minlength=count)

    def mean(self, values: Array, where: Array | None = None) -> Array:
        """Draws of the mean over the first axis, leaving out NaN and rows outside `where`."""
        rows = np.arange(len(values)) if where is None else np.flatnonzero(where)
        shape = (len(self._weights), *values.shape[1:])
        if not len(rows):
            return np.full(shape, np.nan)
        flat = values[rows].reshape(len(rows), -1)
        present, member_of = np.unique(self._passage[rows], return_inverse=True)
        members = sparse.csr_array((np.ones(len(rows)), (member_of, np.arange(len(rows)))))
        known = np.isfinite(flat)
        weights = self._weights[:, present]
        totals = weights @ (members @ np.where(known, flat, 0))
        counts = weights @ (members @ (known[:, :1] if known.all() else known))
        draws = totals / np.where(counts > 0, counts, np.nan)
        if len(present) < 2:
            # One passage says nothing about how passages vary.
            draws[1:] = np.nan
        return draws.reshape(shape)

    def estimate(self, values: Array, where: Array | None = None) -> Estimate:
        return interval(self.mean(values, where))

    def passages(self, where: Array) -> int:
        return len(np.unique(self._passage[where]))


def interval(draws: Array) -> Estimate:
    quantile: Any = np.nanquantile if np.isnan(draws).any() else np.quantile
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All-NaN slice")
        low, high = quantile(draws[1:], [0.025, 0.975], axis=0)
    return Estimate(draws[0], low, high)


def known_range(values: Array) -> tuple[float, float] | None:
    known = values[np.isfinite(values)]
    return (known.min(), known.max()) if known.size else None
