"""Every analysis for each group of a column, and what differs between the groups."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from layerscope.analysis.annotations import group_names
from layerscope.analysis.group_differences import (
    GroupDifference,
    GroupDifferences,
    group_differences,
)
from layerscope.analysis.permutation import MIN_GROUP_PASSAGES
from layerscope.analysis.results.blocks import Block, Caution, Findings, Heading, Note, Unfolded
from layerscope.analysis.results.charts import PALETTE, Chart, Curves, Series
from layerscope.analysis.results.tables import Table, stacked
from layerscope.analysis.results.wording import (
    count,
    layer_list,
    listed,
    one_line,
    quoted,
    with_interval,
)
from layerscope.analysis.sample import Sample
from layerscope.analysis.section import Measure, Section

_MOST_SENTENCES = 8
# Right answers have a higher F1 by definition.
_DEFINED_BY_SCORE = ("correct", "error")


@dataclass(frozen=True)
class Group:
    questions: int
    passages: int
    sections: list[Section]


@dataclass(frozen=True)
class Grouping:
    column: str
    # The start of its files' names.
    stem: str
    groups: dict[str, Group]
    without_value: int
    compared: GroupDifferences
    curves: list[Curves]

    @property
    def large(self) -> dict[str, Group]:
        return {k: v for k, v in self.groups.items() if v.passages >= MIN_GROUP_PASSAGES}

    def sentences(self) -> list[str]:
        opening, tested = f"By {one_line(self.column, 60)}", self._tested
        if not tested:
            return [
                f"{opening}, nothing can be compared: that takes two groups of "
                f"{MIN_GROUP_PASSAGES} passages."
            ]
        clear: dict[tuple[str, str, str, bool], list[GroupDifference]] = {}
        for each in sorted(
            tested, key=lambda each: (each.p, -abs(each.mean) / (each.high - each.low or 1))
        ):
            if each.clear:
                clear.setdefault(
                    (each.group, each.against, each.measure, each.mean > 0), []
                ).append(each)
        if not clear:
            return [
                f"{opening}, none of {count(len(tested), 'comparison')} shows a clear difference."
            ]
        said = [f"{opening}, {_sentence(same)}" for same in clear.values()][:_MOST_SENTENCES]
        if more := len(clear) - len(said):
            said.append(f"{opening}, the table of differences has {more:,} more that are clear.")
        return said

    def cautions(self) -> list[str]:
        small = [
            f"{quoted(k, 30)} ({v.passages})" for k, v in self.groups.items() if k not in self.large
        ]
        notes = []
        if small:
            named = listed(small[:_MOST_SENTENCES] + ["others"] * (len(small) > _MOST_SENTENCES))
            notes.append(
                f"By {one_line(self.column, 60)}, these groups are too small to compare, with "
                f"fewer than {MIN_GROUP_PASSAGES} passages: {named}."
            )
        if self.without_value:
            notes.append(
                f"{one_line(self.column, 60)} has no value for "
                f"{count(self.without_value, 'question')}, and those belong to no group."
            )
        return notes

    def sizes(self) -> Table:
        rows = [
            [name, each.questions, each.passages, "" if name in self.large else "too small"]
            for name, each in self.groups.items()
        ]
        columns = ["group", "questions", "passages", "note"]
        return Table(f"{self.stem}_groups", "The groups", columns, rows)

    def differences(self, *, only_clear: bool = False) -> Table:
        rows = [
            [
                e.group,
                e.against,
                e.measure,
                e.layer,
                e.at(),
                e.unit,
                e.passages,
                e.p,
                "clear" * e.clear,
            ]
            for e in self.compared.differences
            if e.clear or not only_clear
        ]
        columns = [
            "group",
            "against",
            "measure",
            "layer",
            "difference",
            "unit",
            "passages",
            "p",
            "verdict",
        ]
        title = f"{'The clear' if only_clear else 'All'} differences, with 95% intervals"
        return Table(f"{self.stem}_{'clear_' * only_clear}differences", title, columns, rows, 3)

    def analyses(self) -> list[Table]:
        """Each analysis's table, with the groups under one another."""
        by_name: dict[str, dict[str, Table]] = {}
        for name, group in self.groups.items():
            for table in (table for each in group.sections for table in each.tables()):
                by_name.setdefault(table.name, {})[name] = table
        return [stacked(f"{self.stem}_{name}", "group", tables) for name, tables in by_name.items()]

    def charts(self) -> list[Chart]:
        maps = [
            replace(chart, name=f"{self.stem}_layer_map_{place}", title=f"{self.column}: {name}")
            for place, (name, group) in enumerate(list(self.large.items())[: len(PALETTE)], 1)
            for section in group.sections
            if section.leads
            for chart in section.charts()
        ]
        return [*self.curves, *maps]

    def page(self) -> list[Block]:
        paired = "within each key of `--pair-by`, " * self.compared.paired
        note = Note(
            f"Differences are taken {paired}over {count(len(self._tested), 'comparison')}. One is "
            "called clear only if shuffling the labels seldom gives so large a one anywhere among "
            "them: with labels that mean nothing, about one report in twenty would show any. "
            f"Every analysis of each group is in summary.json, and in `tables/{self.stem}_*`."
        )
        blocks: list[Block] = [Heading(f"By {self.column}"), Findings(self.sentences())]
        blocks += [*map(Caution, self.cautions()), Unfolded(self.sizes()), note, *self.charts()]
        blocks += [t for t in (self.differences(only_clear=True), self.differences()) if t.rows]
        shown = [
            f"{self.stem}_{name}"
            for name in ("claims", "errors", "class_importance", "class_evidence", "layer_map")
        ]
        return blocks + [table for table in self.analyses() if table.name in shown]

    @property
    def _tested(self) -> list[GroupDifference]:
        return [each for each in self.compared.differences if np.isfinite(each.p)]


@dataclass(frozen=True)
class Groups(Section):
    title, menu = "How the groups differ", "Groups"

    groupings: list[Grouping]

    @classmethod
    def of(cls, sample: Sample) -> None:
        """It is made from the other sections, by `across`."""

    @classmethod
    def across(
        cls,
        sample: Sample,
        measures: Sequence[Measure],
        analysed: Callable[[Sample], list[Section]],
    ) -> Self:
        columns, groupings = sample.annotations.grouping_columns(sample.analysis.by), []
        for column, stem in zip(columns, _stems(columns), strict=True):
            names = group_names(
                column, {id: each.get(column) for id, each in sample.values.items()}
            )
            groups = {}
            for name, size in sorted(Counter(names.values()).items(), key=lambda e: (-e[1], e[0])):
                part = sample.of_ids({id for id, own in names.items() if own == name})
                clusters = {*part.answered["cluster"], *part.traced["cluster"]}
                groups[name] = Group(size, len(clusters), analysed(part))
            open_ = [m for m in measures if m.name != "F1" or column not in _DEFINED_BY_SCORE]
            compared = group_differences(sample, names, open_, len(columns))
            curves = list(_curves(column, stem, names, list(groups)[: len(PALETTE)], measures))
            groupings.append(
                Grouping(column, stem, groups, len(sample.values) - len(names), compared, curves)
            )
        return cls(groupings)

    def entries(self) -> dict[str, Any]:
        def of_group(group: Group) -> dict[str, Any]:
            own = {"too_small": group.passages < MIN_GROUP_PASSAGES}
            return own | {k: v for each in group.sections for k, v in each.entries().items()}

        return {
            "groups": {
                g.column: {k: of_group(v) for k, v in g.groups.items()} for g in self.groupings
            },
            "group_differences": {each.column: each.compared for each in self.groupings},
        }

    def sentences(self) -> list[str]:
        return [text for each in self.groupings for text in (*each.sentences(), *each.cautions())]

    def tables(self) -> list[Table]:
        return [t for g in self.groupings for t in (g.sizes(), g.differences(), *g.analyses())]

    def charts(self) -> list[Chart]:
        return [chart for each in self.groupings for chart in each.charts()]

    def page(self) -> list[Block]:
        return [block for each in self.groupings for block in each.page()]


def _sentence(same: list[GroupDifference]) -> str:
    most = max(same, key=lambda each: abs(each.mean))
    size = f"{with_interval(most, 1 if most.unit in ('points', 'layers') else 3, '+')} {most.unit}"
    text = (
        f"{most.measure} is {'higher' if most.mean > 0 else 'lower'} for {quoted(most.group, 40)} "
        f"than for {quoted(most.against, 40)}"
    )
    layers = sorted(each.layer for each in same if each.layer is not None)
    if layers:
        text += f" at {layer_list(layers)}" + f", most at layer {most.layer}" * (len(layers) > 1)
    return f"{text}: {size.strip()}."


def _curves(
    column: str, stem: str, names: dict[str, str], shown: list[str], measures: Sequence[Measure]
) -> Iterator[Curves]:
    by_layer = [each for each in measures if each.values.ndim > 1]
    for each, slug in zip(by_layer, _slugs([m.name for m in by_layer]), strict=True):
        groups = np.array([names.get(id, "") for id in each.columns["id"].tolist()], object)
        series = [
            Series(
                name,
                index,
                range(each.values.shape[1]),
                each.columns.bootstrap.estimate(each.values, where),
            )
            for index, name in enumerate(shown)
            if (where := each.where & (groups == name)).any()
        ]
        title = f"{each.name[0].upper()}{each.name[1:]}, by {column}"
        yield Curves(f"{stem}_{slug}", one_line(title, 66), "%", series)


def _stems(columns: list[str]) -> list[str]:
    return [f"by_{slug}" for slug in _slugs(columns)]


def _slugs(names: list[str]) -> list[str]:
    """Parts of file names, which differ from each other whatever the names hold."""
    slugs = ["_".join(re.findall("[a-z0-9]+", name.lower()))[:50] for name in names]
    return [
        slug if slug and slugs.count(slug) == 1 else f"{slug}{place}"
        for place, slug in enumerate(slugs, 1)
    ]
