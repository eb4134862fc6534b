"""The differences between the groups of a report, on every measure that the analyses offer."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from layerscope.analysis.section import Measure
from layerscope.analysis.statistics import (
    MIN_TEST_PASSAGES,
    JudgedDifference,
    Mean,
    Side,
    difference_within_keys,
    judge_family,
    unpaired_difference,
)
from layerscope.data.records import Array

# With more groups than this, each is compared with the first alone.
_MOST_ALL_PAIRS = 6
# A measure that varies by less is the same for all questions, but for rounding.
_LEAST_RANGE = 1e-3


class Split(NamedTuple):
    """How one column splits the questions, and what is to be compared."""

    # By id, the name of each question's group.
    names: Mapping[str, str]
    # The groups to compare. A difference is a later group's mean minus an earlier one's.
    groups: Sequence[str]
    measures: Sequence[Measure]

    def rows(self, measure: Measure, group: str) -> Array:
        """Which rows of the measure count for the group."""
        ids = measure.columns["id"].tolist()
        return measure.where & np.array([self.names.get(id) == group for id in ids], bool)

    def lacks(self, measure: Measure, group: str) -> bool:
        """Whether a share is 0 at every layer, which means that the group has no such words."""
        values = measure.values[self.rows(measure, group)]
        known = values[np.isfinite(values)]
        return values.ndim > 1 and known.size > 0 and not known.any()


@dataclass(frozen=True)
class GroupDifference(JudgedDifference):
    """The mean of `group` minus that of `against`."""

    group: str
    against: str
    measure: str
    layer: int | None
    unit: str
    # Whether it is taken within the keys of --pair-by.
    paired: bool


class _Untested(NamedTuple):
    """The differences in one measure between two groups, with a cell for each of `layers`."""

    mean: Mean
    group: str
    against: str
    measure: Measure
    layers: Sequence[int | None]
    paired: bool


def group_differences(
    splits: Mapping[str, Split], keys: Mapping[str, str]
) -> dict[str, list[GroupDifference]]:
    """The differences by each column, tested as one family. `keys` holds those of --pair-by."""
    family = [(name, each) for name, split in splits.items() for each in _untested(split, keys)]
    tested = judge_family([each.mean for _, each in family])
    found: dict[str, list[GroupDifference]] = {column: [] for column in splits}
    for (column, each), difference in zip(family, tested, strict=True):
        found[column] += [
            GroupDifference(
                **vars(difference.cell(index)),
                group=each.group,
                against=each.against,
                measure=each.measure.name,
                layer=layer,
                unit=each.measure.unit,
                paired=each.paired,
            )
            for index, layer in enumerate(each.layers)
            if np.isfinite(difference.mean[index])
        ]
    return found


def _untested(split: Split, keys: Mapping[str, str]) -> Iterator[_Untested]:
    pairs = list(itertools.combinations(split.groups, 2))
    if len(split.groups) > _MOST_ALL_PAIRS:
        pairs = pairs[: len(split.groups) - 1]
    for measure in split.measures:
        by_layer = measure.values.ndim > 1
        values = measure.values if by_layer else measure.values[:, None]
        known = np.isfinite(values).any(axis=1)
        rows = {
            group: split.rows(measure, group) & known
            for group in split.groups
            if not split.lacks(measure, group)
        }
        varying = [i for i, each in enumerate(values[measure.where].T) if _varies(each)]
        clusters = measure.columns["cluster"]
        key = np.array([keys.get(id, "") for id in measure.columns["id"].tolist()], str)
        for against, group in pairs:
            if not (varying and against in rows and group in rows):
                continue
            both = [rows[against], rows[group]]
            shared = np.isin(key, np.intersect1d(key[both[0]], key[both[1]])) & (key != "")
            paired = measure.columns.clusters.count(shared) >= MIN_TEST_PASSAGES
            if paired:
                both = [each & shared for each in both]
            first, second = (Side(values[each][:, varying], clusters[each]) for each in both)
            if paired:
                own_keys = key[both[0]], key[both[1]]
                mean = difference_within_keys(first, second, own_keys, measure.scale)
            else:
                mean = unpaired_difference(first, second, measure.scale)
            yield _Untested(mean, group, against, measure, varying if by_layer else [None], paired)


def _varies(values: Array) -> bool:
    known = values[np.isfinite(values)]
    return bool(known.size and np.ptp(known) >= _LEAST_RANGE)
