"""The differences between the groups of one column, on every measure that the analyses offer."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from layerscope.analysis.bootstrap import Bootstrap, interval
from layerscope.analysis.permutation import MIN_GROUP_PASSAGES, Comparisons
from layerscope.analysis.results.estimate import Estimate
from layerscope.analysis.sample import Sample
from layerscope.analysis.section import Measure
from layerscope.data.records import Array

ERROR_RATE = 0.05
# With more groups than this, each is compared with the largest alone.
_MOST_ALL_PAIRS = 6
# A measure that varies by less is the same for all questions, but for rounding.
_LEAST_RANGE = 1e-3


@dataclass(frozen=True)
class GroupDifference(Estimate):
    """One group's mean less another's."""

    group: str
    against: str
    measure: str
    layer: int | None
    unit: str
    passages: int
    # How often chance would give so large a difference anywhere in the family; NaN if untested.
    p: float
    clear: bool


@dataclass(frozen=True)
class GroupDifferences:
    paired: bool
    differences: list[GroupDifference]


def group_differences(
    sample: Sample, names: Mapping[str, str], measures: Sequence[Measure], columns_tested: int
) -> GroupDifferences:
    """`names` gives each id's group. The error rate is shared among the columns that are tested."""
    ids, values, clusters, about = _matrix(measures, names)
    passages = Counter(
        name for name, _ in {(names[id], c) for id, c in zip(ids, clusters, strict=True)}
    )
    order = sorted(passages, key=lambda name: (name != "original", -passages[name], name))
    large = [name for name in order if passages[name] >= MIN_GROUP_PASSAGES]
    if len(large) < 2 or not about:
        return GroupDifferences(False, [])
    kept = np.array([names[id] in large for id in ids])
    ids, values, clusters = ids[kept], values[kept], _numbered(clusters[kept])
    groups = np.array([large.index(names[id]) for id in ids])
    keys = _numbered([sample.annotations.columns.keys.get(id, f"\1{id}") for id in ids])
    mixed = np.bincount(np.unique(np.c_[keys, groups], axis=0)[:, 0])[keys] > 1
    paired = len({*clusters[mixed]}) >= MIN_GROUP_PASSAGES
    pairs = list(itertools.combinations(range(len(large)), 2))
    pairs = pairs if len(large) <= _MOST_ALL_PAIRS else pairs[: len(large) - 1]
    compared = Comparisons(values, groups, clusters, keys * paired, pairs)
    seed = sample.manifest.sampling.seed
    p = np.minimum(1, columns_tested * compared.adjusted_p(np.random.default_rng(seed)))
    found = []
    for index, estimate in enumerate(_intervals(compared, sample.analysis.resamples, seed)):
        against, group = (large[each] for each in pairs[index])
        clear = (p[index] <= ERROR_RATE) & ((estimate.low > 0) | (estimate.high < 0))
        found += [
            GroupDifference.around(
                estimate.at(place),
                group=group,
                against=against,
                measure=measure.name,
                layer=layer,
                unit=measure.unit,
                passages=int(compared.passages[index, place]),
                p=float(p[index, place]),
                clear=bool(clear[place]),
            )
            for place, (measure, layer) in enumerate(about)
            if np.isfinite(estimate.mean[place])
        ]
    return GroupDifferences(paired, found)


def _matrix(
    measures: Sequence[Measure], names: Mapping[str, str]
) -> tuple[Array, Array, Array, list[tuple[Measure, int | None]]]:
    """The ids, their values [question, measure], their clusters, and what each measure is."""
    clusters = {
        id: cluster
        for each in measures
        for id, cluster in zip(
            *(each.columns[k][each.where].tolist() for k in ("id", "cluster")), strict=True
        )
        if id in names
    }
    rows, columns, about = {id: row for row, id in enumerate(clusters)}, [], []
    for each in measures:
        places = np.array([rows.get(id, -1) for id in each.columns["id"].tolist()], int)
        used = each.where & (places >= 0)
        for layer, values in enumerate(each.values.reshape(len(used), -1).T):
            known = values[used & np.isfinite(values)]
            if known.size and np.ptp(known) >= _LEAST_RANGE:
                columns.append(np.full(len(rows), np.nan))
                columns[-1][places[used]] = values[used]
                about.append((each, layer if each.values.ndim > 1 else None))
    return np.array(list(rows), object), np.array(columns).T, np.array([*clusters.values()]), about


def _intervals(compared: Comparisons, resamples: int, seed: int) -> list[Estimate]:
    if compared.keys.any():
        clusters = np.zeros(compared.keys.max() + 1, int)
        clusters[compared.keys] = compared.clusters
        bootstrap = Bootstrap(clusters, resamples, seed)
        return [bootstrap.estimate(each) for each in compared.by_key(compared.groups)]
    bootstrap = Bootstrap(compared.clusters, resamples, seed)
    means = [
        bootstrap.mean(compared.values, compared.groups == g) for g in np.unique(compared.groups)
    ]
    return [interval(means[second] - means[first]) for first, second in compared.pairs]


def _numbered(names: Sequence[str] | Array) -> Array:
    return np.unique(names, return_inverse=True)[1]
