"""Which differences between groups are clear: a max-statistic test that permutes the labels.

Every difference is put in units of its own spread under permutation. It is clear if it exceeds the
largest of all differences in nearly all permutations, so the error rate holds for the whole family.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from layerscope.data.records import Array

PERMUTATIONS = 999
MIN_GROUP_PASSAGES = 10


@dataclass(frozen=True)
class Comparisons:
    """Questions in groups, and the pairs of groups to compare on each of several measures."""

    # [question, measure], with NaN where a question has no value.
    values: Array
    # For each question, numbered from 0: its group, its cluster, and its key.
    groups: Array
    clusters: Array
    # Differences are taken within a key, and then averaged. Unpaired questions all have key 0.
    keys: Array
    pairs: Sequence[tuple[int, int]]

    @cached_property
    def _sums_and_counts(self) -> Array:
        known = np.isfinite(self.values)
        return np.hstack([np.where(known, self.values, 0), known])

    def by_key(self, groups: Array) -> Array:
        """[pair, key, measure]: the second group's mean less the first's, or NaN."""
        shape, size = (self.groups.max() + 1, self.keys.max() + 1), len(groups)
        cells = np.ravel_multi_index((groups, self.keys), shape)
        members = sparse.csc_array(
            (np.ones(size), cells, np.arange(size + 1)), (np.prod(shape), size)
        )
        sums, counts = np.hsplit(members @ self._sums_and_counts, 2)
        means = (sums / np.where(counts > 0, counts, np.nan)).reshape(*shape, -1)
        first, second = np.array(self.pairs).T
        return means[second] - means[first]

    def differences(self, groups: Array) -> Array:
        """[pair, measure]"""
        by_key = self.by_key(groups)
        counts = np.isfinite(by_key).sum(axis=1)
        return np.nansum(by_key, axis=1) / np.where(counts > 0, counts, np.nan)

    @cached_property
    def passages(self) -> Array:
        """[pair, measure]: the clusters that the smaller group brings to the difference."""
        used = np.isfinite(self.by_key(self.groups))[:, self.keys] & np.isfinite(self.values)
        size = len(self.groups)
        members = sparse.csc_array((np.ones(size), self.clusters, np.arange(size + 1)))

        def held(rows: Array, group: int) -> Array:
            return (members @ (rows & (self.groups == group)[:, None]) > 0).sum(axis=0)

        return np.array(
            [
                np.minimum(held(rows, a), held(rows, b))
                for rows, (a, b) in zip(used, self.pairs, strict=True)
            ]
        )

    def adjusted_p(self, rng: np.random.Generator) -> Array:
        """[pair, measure]: how often chance gives any difference as large. NaN if not tested."""
        found = np.array([self.differences(g) for g in (self.groups, *self._permuted(rng))])
        # A difference that a permutation leaves without data counts as none.
        found = np.nan_to_num(found)
        spread = found.std(axis=0)
        tested = (self.passages >= MIN_GROUP_PASSAGES) & (spread > 0)
        sizes = np.abs(found - found.mean(axis=0)) / np.where(tested, spread, np.inf)
        largest = np.sort(sizes.max(axis=(1, 2)))
        as_large = len(largest) - np.searchsorted(largest, sizes[0] * (1 - 1e-9))
        return np.where(tested, as_large / len(largest), np.nan)

    def _permuted(self, rng: np.random.Generator) -> Iterator[Array]:
        """Labels move within a key; or else with their whole cluster, and within it."""
        groups, clusters, size = self.groups, self.clusters, len(self.groups)
        own = np.zeros(clusters.max() + 1, int)
        own[clusters] = groups
        sizes = np.bincount(clusters)[clusters]
        for _ in range(PERMUTATIONS):
            permuted = np.empty_like(groups)
            if self.keys.any():
                places = np.lexsort((rng.random(size), self.keys))
                permuted[places] = groups[np.argsort(self.keys)]
            elif (own[clusters] == groups).all():
                permuted = rng.permutation(own)[clusters]
            else:
                # Only clusters of one size can swap their labels.
                places = np.lexsort((rng.random(size), rng.random(len(own))[clusters], sizes))
                permuted[places] = groups[np.lexsort((clusters, sizes))]
            yield permuted
