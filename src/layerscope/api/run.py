"""A stored run as a Python object. Needs no torch."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from layerscope.analysis.annotations import Annotations
from layerscope.analysis.features import WordView
from layerscope.analysis.sample import (
    annotations_of,
    language_of_run,
    view_in_run,
    with_current_strata,
)
from layerscope.api.explanation import Explanation, Explanations
from layerscope.config.analysis import Analysis
from layerscope.config.calls import method_takes
from layerscope.config.commands import ReportCall
from layerscope.errors import DamagedFileError, LayerscopeError
from layerscope.report.build import PAGE_NAME, SUMMARY_NAME, build_report, present_analysis
from layerscope.report.cache import CACHE_NAME, Cache
from layerscope.report.contents import Report, analyse
from layerscope.report.frames import TableName, frame_of
from layerscope.report.gallery import Gallery, TopWordsTable
from layerscope.report.inputs import asked_of_report
from layerscope.report.page import figure_of, notebook_frame
from layerscope.report.table_formats import to_frame
from layerscope.runs.files import holds_keys, jsonable, locked, read_json
from layerscope.runs.folder import RunFolder
from layerscope.runs.manifest import read_manifest
from layerscope.runs.records import Measurement, ReportInputs

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure


class Run:
    """A run's folder, and the sequence of its explanations in the order of the sample.

    It has `len(run)`, `id in run`, `run[id]`, `run[0]` and `run[:3]`. A slice is a list that has
    `to_frame` too. The explanations follow the settings of the last report.

    Attributes:
        path: The folder.
        manifest: The content of manifest.json, which says what was run.
    """

    def __init__(self, path: str | os.PathLike[str], built: Report | None = None) -> None:
        self._built = built
        self._last: tuple[int | None, Analysis, Annotations] | None = None
        self.path = Path(path)
        self._folder = RunFolder(self.path)
        self._manifest = read_manifest(self.path)

    def __iter__(self) -> Iterator[Explanation]:
        return self._explanations(self._measurements())

    def __len__(self) -> int:
        return len(self._ranks)

    def __contains__(self, id: str) -> bool:
        return id in self._ranks

    @overload
    def __getitem__(self, key: str | int) -> Explanation: ...
    @overload
    def __getitem__(self, key: slice) -> Explanations: ...
    def __getitem__(self, key: str | int | slice) -> Explanation | Explanations:
        """By id, by position, or for a slice of positions a list that has `to_frame` too."""
        found = self._ranks[key] if isinstance(key, str) else list(self._ranks.values())[key]
        shards = map(self._folder.read_shard, found if isinstance(found, list) else [found])
        chosen = Explanations(self._explanations(s for s in shards if isinstance(s, Measurement)))
        return chosen if isinstance(key, slice) else chosen[0]

    @property
    def manifest(self) -> dict[str, Any]:
        return jsonable(self._manifest.to_json())

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json, which is rebuilt if it is missing or damaged."""
        if not holds_keys(self.path / SUMMARY_NAME, ["analysis"]):
            self._rebuild(present_analysis(self.path))
        return read_json(self.path / SUMMARY_NAME)

    def tables(self) -> dict[str, "pandas.DataFrame"]:
        """Every table under `tables/` as a data frame, by name.

        A row such as "chance" has no layer, and has its name under `note`.
        """
        analysis = present_analysis(self.path)
        top_words = TopWordsTable(analysis)
        _, report = analyse(self._folder, read_manifest(self.path), analysis, top_words.visit)
        return {table.name: to_frame(table) for table in [*report.tables(), top_words.table()]}

    def to_frame(self, table: TableName = "examples") -> "pandas.DataFrame":
        """A tidy frame, with the last report's classes and labels.

        "examples" has a row for each question, with the user's columns. "words" and "tokens" have
        a row for each question, layer and word or token, with its character offsets.
        """
        return frame_of(lambda: views_of(self), table)

    def plot(self, name: str) -> "Figure":
        """A matplotlib figure to restyle, by the name that it has under `figures/`."""
        analysis, manifest = present_analysis(self.path), read_manifest(self.path)
        report = analyse(self._folder, manifest, analysis)[1]
        charts = {chart.name: chart for chart in report.charts()}
        if name not in charts:
            # Only these need the slow projections.
            cache = Cache(self.path / CACHE_NAME)
            gallery = Gallery(self._folder, analysis, manifest.sampling.seed, cache)
            for view in views_of(self):
                gallery.visit(view)
            charts |= {chart.name: chart for chart in gallery.charts()}
        if name not in charts:
            raise LayerscopeError(f"This run has no figure {name!r}. It has {', '.join(charts)}.")
        return figure_of(charts[name])

    @method_takes(ReportCall)
    def report(self, call: ReportCall) -> Path:
        """Rebuild all that is derived, and return the page. Options as in `layerscope report`."""
        self._rebuild(*asked_of_report(call.given))
        return self.path / PAGE_NAME

    def _repr_html_(self) -> str:
        if not (self.path / PAGE_NAME).exists():
            self._rebuild(present_analysis(self.path))
        return notebook_frame((self.path / PAGE_NAME).read_text(encoding="utf-8"))

    def __repr__(self) -> str:
        return (
            f"<Run {str(self.path)!r}: {self._manifest.model.name} on {self._manifest.data.name}>"
        )

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {each.example.id: each.rank for each in self._measurements()}

    def _measurements(self) -> Iterator[Measurement]:
        shards = with_current_strata(self._folder.shards(_refuse), self._manifest.sampling.n)
        return (shard for shard in shards if isinstance(shard, Measurement))

    def _explanations(self, measurements: Iterable[Measurement]) -> Iterator[Explanation]:
        manifest, model = self._manifest, self._manifest.model
        settings = {
            "model": model.name,
            "tokenizer": model.tokenizer,
            "revision": model.revision,
            "device": manifest.device,
            "precision": manifest.precision,
            "recipe": manifest.recipe_name,
            "versus": manifest.versus,
            **asdict(manifest.answering),
        }
        return (Explanation(view, settings) for view in self._views(measurements))

    def _views(self, measurements: Iterable[Measurement]) -> Iterator[WordView]:
        analysis, annotations = self._last_report()
        for each in measurements:
            yield view_in_run(each, self._manifest, analysis, self._language, annotations)

    def _last_report(self) -> tuple[Analysis, Annotations]:
        """Its settings and columns, which are read again only when it has been rebuilt."""
        summary = self.path / SUMMARY_NAME
        written = summary.stat().st_mtime_ns if summary.exists() else None
        if self._last is None or self._last[0] != written:
            analysis = present_analysis(self.path)
            self._last = written, analysis, annotations_of(self._folder, analysis, None, _refuse)
        return self._last[1:]

    @cached_property
    def _language(self) -> str:
        return language_of_run(self._folder, self._manifest)

    def _rebuild(self, analysis: Analysis, inputs: ReportInputs | None = None) -> None:
        with locked(self.path):
            self._built = build_report(self._folder, read_manifest(self.path), analysis, inputs)
        self._last = None


def _refuse(error: DamagedFileError) -> None:
    raise LayerscopeError(f"{error}. Running the study again redoes only that file.")


def views_of(run: Run) -> Iterator[WordView]:
    """What the frames are made of. Not a method, since it is not public."""
    return run._views(run._measurements())


def report_of(run: Run) -> Report:
    """The report that was just built through this object. Not a method, since it is not public."""
    assert run._built is not None
    return run._built


def open_run(path: str | os.PathLike[str]) -> Run:
    """Open a run's folder, finished or not. This needs no torch."""
    return Run(path)
