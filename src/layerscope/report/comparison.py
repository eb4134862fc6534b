"""Several runs side by side, on relative depth."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from layerscope.analysis.comparison import Paired, paired_differences, relative_depths
from layerscope.analysis.papers.claims import Claims
from layerscope.analysis.papers.distances import Distances
from layerscope.analysis.papers.divergence import Divergence
from layerscope.analysis.papers.geometry import DISTANCES
from layerscope.analysis.papers.words import Words
from layerscope.analysis.results.blocks import Block, Caution, Findings, Heading, Note, Unfolded
from layerscope.analysis.results.charts import Chart, Curves, Heatmaps, Series
from layerscope.analysis.results.estimate import Estimate
from layerscope.analysis.results.tables import Table
from layerscope.analysis.results.wording import effect, label
from layerscope.analysis.sections.coverage import Coverage
from layerscope.analysis.sections.layer_map import LayerMap
from layerscope.analysis.sections.scores import Scores
from layerscope.analysis.word_classes import SEMANTIC
from layerscope.config.analysis import Analysis
from layerscope.errors import LayerscopeError
from layerscope.report.build import PAGE_NAME
from layerscope.report.contents import Report, analyse
from layerscope.report.differences import quantities, settings_table, what_differs
from layerscope.report.output import Output
from layerscope.report.page import render_page
from layerscope.runs.files import locked, refuse_foreign_folder, write_file, write_json
from layerscope.runs.folder import RunFolder
from layerscope.runs.manifest import read_manifest

INDEX_NAME = "comparison.json"


@dataclass(frozen=True)
class SideBySide:
    runs: dict[str, Report]
    # Each later run's differences from the first.
    paired: dict[str, Paired]

    @property
    def _attributed(self) -> dict[str, Report]:
        return {name: run for name, run in self.runs.items() if Claims in run}

    def sentences(self) -> list[str]:
        return list(what_differs(self.runs, self.paired))

    def tables(self) -> dict[str, Table]:
        tables = [settings_table(self.runs), self._runs(), self._layer_maps(), self._claims()]
        tables += [self._semantic(), self._differences()]
        return {table.name: table for table in tables if table.rows}

    def charts(self) -> list[Chart]:
        return [*self._trace_charts(), *self._maps(), *self._attribution_charts()]

    def page(self) -> list[Block]:
        tables = self.tables()

        def unfolded(*names: str) -> list[Block]:
            return [Unfolded(tables[name]) for name in names if name in tables]

        depth = Note(
            "Relative depth is 0 at the embeddings and 1 at the top. Bands are 95% intervals."
        )
        blocks: list[Block] = [Heading("What differs"), Findings(self.sentences())]
        blocks += [
            Note(
                "A difference is called clear if its interval leaves out 0. Among many, one in "
                "twenty does so by chance."
            )
        ]
        blocks += [
            Caution(f"{k}: {note}") for k, run in self.runs.items() for note in run.cautions()
        ]
        blocks += unfolded("settings", "paired")
        if traces := self._trace_charts():
            blocks += [Heading("Layer maps"), depth, *traces, tables["layer_maps"]]
        blocks += [*unfolded("runs", "claims"), *self._maps()]
        if curves := self._attribution_charts():
            blocks += [Heading("By relative depth"), depth, *curves, tables["semantic"]]
        return blocks

    def _maps(self) -> list[Chart]:
        maps = {
            name: run[Divergence].maps["top2_retained"].at()
            for name, run in self._attributed.items()
            if run[Divergence].questions
        }
        return [Heatmaps("divergence_top2", "Top-2 retained divergence", maps)] if maps else []

    def _trace_charts(self) -> list[Chart]:
        traced = {name: run[LayerMap] for name, run in self.runs.items() if run[LayerMap].blocks}
        titles = {"question": "The question's share", "answers": "The two answers' share"}
        charts: list[Chart] = [
            self._across_runs(
                f"trace_{group}",
                title,
                "share of the choice",
                {name: each.trace.shares[group] for name, each in traced.items()},
            )
            for group, title in titles.items()
            if traced
        ]
        return charts + [
            replace(each.charts()[0], name=f"layer_map_{place}", title=name)
            for place, (name, each) in enumerate(traced.items(), 1)
        ]

    def _across_runs(
        self, name: str, title: str, unit: str, estimates: Mapping[str, Estimate]
    ) -> Curves:
        series = [
            Series(run_name, index, _depths(run), estimates[run_name])
            for index, (run_name, run) in enumerate(self.runs.items())
            if run_name in estimates
        ]
        return Curves(name, title, unit, series, "relative depth")

    def _layer_maps(self) -> Table:
        rows = [
            [
                name,
                each.block,
                _depths(run)[each.block],
                " and ".join(each.roles) or "none",
                each.reading,
                each.picking,
            ]
            for name, run in self.runs.items()
            for each in run[LayerMap].blocks
        ]
        columns = [
            "run",
            "block",
            "depth",
            "role",
            "question's share lost",
            "answers' share gained",
        ]
        return Table("layer_maps", "Each block's role", columns, rows, 2)

    def _runs(self) -> Table:
        rows = [
            [
                name,
                manifest.model.name,
                manifest.data.name,
                manifest.recipe_name,
                manifest.model.blocks,
                run[Coverage].counts.general,
                run[Scores].intervals.get("f1") if Scores in run else None,
            ]
            for name, run in self.runs.items()
            for manifest in [run[Coverage].manifest]
        ]
        columns = ["run", "model", "data", "recipe", "blocks", "questions", "F1"]
        return Table("runs", "The runs", columns, rows)

    def _claims(self) -> Table:
        rows = [
            [f"{same[0].claim}. {same[0].statement}"]
            + [f"{claim.verdict}: {effect(claim, claim.unit)}" for claim in same]
            for same in zip(*(run[Claims].claims for run in self._attributed.values()), strict=True)
        ]
        names = [name + run[Claims].by_method for name, run in self._attributed.items()]
        return Table("claims", "Verdicts and effects", ["claim", *names], rows)

    def _semantic(self) -> Table:
        rows = [
            [
                name,
                layer,
                depth,
                *(each.at(layer) for each in run[Words].shares["semantic"].values()),
            ]
            for name, run in self._attributed.items()
            for layer, depth in enumerate(_depths(run))
        ]
        return Table(
            "semantic", "% of the top words", ["run", "layer", "depth", *SEMANTIC], rows, 2
        )

    def _differences(self) -> Table:
        rows = [
            [name, quantity, difference.questions, difference.at(), unit, about]
            for name, each in self.paired.items()
            for quantity, about, unit, difference in quantities(each)
        ]
        title = f"Paired differences from {next(iter(self.runs))}, on shared questions"
        columns = ["run", "quantity", "questions", "difference", "unit", "of"]
        return Table("paired", title, columns, rows, 3)

    def _attribution_charts(self) -> list[Chart]:
        return [chart for chart in self._curves() if chart.has_data]

    def _curves(self) -> Iterator[Curves]:
        runs = self._attributed.items()
        last = {name: run[Divergence].maps["full"].at(-1) for name, run in runs}
        yield self._across_runs("from_last_layer", "Divergence from the last layer", "bits", last)
        for kind in SEMANTIC:
            shares = {name: run[Words].shares["semantic"][kind] for name, run in runs}
            yield self._across_runs(
                kind, f"{kind.capitalize()} words", "% of the top words", shares
            )
            series = [
                Series(name, index, each.depths.tolist(), each.semantic[kind])
                for index, (name, each) in enumerate(self.paired.items(), 1)
                if each.semantic
            ]
            title = f"{kind.capitalize()} words: paired difference from the first run"
            yield Curves(
                f"{kind}_paired", title, "points", series, "relative depth", from_zero=False
            )
        for kind in DISTANCES:
            distances = {name: run[Distances].distances[kind] for name, run in runs}
            yield self._across_runs(
                kind, f"Distance: {label(kind)}", "relative to random pairs", distances
            )


def _depths(run: Report) -> list[float]:
    return relative_depths(run[Coverage].manifest.model.blocks).tolist()


def build_comparison(paths: Sequence[Path], out: Path, analysis: Analysis) -> SideBySide:
    """Every run is analysed afresh, under the same settings. Differences are from the first."""
    if len(paths) < 2 or len({path.resolve() for path in paths}) < len(paths):
        raise LayerscopeError("Give two or more different runs to compare.")
    refuse_foreign_folder(out, INDEX_NAME, ["runs", "paired"], "--out")
    manifests = [read_manifest(path) for path in paths]
    names = [path.resolve().name for path in paths]
    if len(set(names)) < len(names):
        names = [str(path) for path in paths]
    if analysis.unit is None and len({manifest.recipe.scope for manifest in manifests}) > 1:
        analysis = replace(analysis, unit="words")
    runs, paired, first = {}, {}, None
    for name, path, manifest in zip(names, paths, manifests, strict=True):
        sample, runs[name] = analyse(RunFolder(path), manifest, analysis)
        if first is None:
            first = sample
        else:
            paired[name] = paired_differences(first, sample)
    comparison = SideBySide(runs, paired)
    with locked(out):
        index = {"runs": {name: run.entries() for name, run in runs.items()}, "paired": paired}
        if not (out / INDEX_NAME).exists():
            # This comes first, so that the folder is known as ours even if we are stopped.
            write_json(out / INDEX_NAME, index)
        output = Output(out / INDEX_NAME)
        output.write_tables(comparison.tables().values())
        if analysis.figures:
            output.write_figures(comparison.charts())
        write_json(out / INDEX_NAME, index | {"files": output.finish()})
        write_file(out / PAGE_NAME, render_page("comparison", comparison=comparison))
    return comparison
