"""Several runs side by side, on relative depth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from layerscope.analysis.comparison import Paired, paired_differences, relative_depths
from layerscope.analysis.sections.claims import Claims
from layerscope.analysis.sections.coverage import Coverage
from layerscope.analysis.sections.distances import Distances
from layerscope.analysis.sections.divergence import Divergence
from layerscope.analysis.sections.scores import Scores
from layerscope.analysis.sections.words import Words
from layerscope.analysis.word_classes import SEMANTIC
from layerscope.errors import LayerscopeError
from layerscope.records import DISTANCES
from layerscope.report.build import PAGE_NAME
from layerscope.report.contents import Report, analyse
from layerscope.report.output import Output
from layerscope.report.page import render_page
from layerscope.results.blocks import Block, Caution, Heading, Note, Unfolded
from layerscope.results.charts import Chart, Curves, Heatmaps, Series
from layerscope.results.estimate import Estimate
from layerscope.results.tables import Table
from layerscope.results.wording import effect, label
from layerscope.settings import Analysis
from layerscope.store.files import locked, refuse_foreign_folder, write_file, write_json
from layerscope.store.folder import RunFolder
from layerscope.store.manifest import read_manifest

INDEX_NAME = "comparison.json"
NOTHING_SHARED = "No run shares a question with the first, so there are no paired differences."


@dataclass(frozen=True)
class SideBySide:
    runs: dict[str, Report]
    # Each later run's differences from the first.
    paired: dict[str, Paired]

    def tables(self) -> dict[str, Table]:
        tables = [self._runs(), self._claims(), self._semantic(), self._differences()]
        return {table.name: table for table in tables if table.rows}

    def charts(self) -> list[Chart]:
        maps = {
            name: run[Divergence].maps["top2_retained"].at()
            for name, run in self.runs.items()
            if run[Divergence].questions
        }
        charts = [Heatmaps("divergence_top2", "Top-2 retained divergence", maps), *self._curves()]
        return [chart for chart in charts if chart.has_data]

    def page(self) -> list[Block]:
        tables, charts = self.tables(), self.charts()
        return [
            *(
                Caution(f"{name}: {note}")
                for name, run in self.runs.items()
                for note in run.cautions()
            ),
            Unfolded(tables["runs"]),
            Unfolded(tables["claims"]),
            Unfolded(tables["paired"]) if "paired" in tables else Caution(NOTHING_SHARED),
            *(chart for chart in charts if isinstance(chart, Heatmaps)),
            Heading("By relative depth"),
            Note("0 is the embeddings and 1 the last block. Bands are 95% intervals."),
            *(chart for chart in charts if isinstance(chart, Curves)),
            tables["semantic"],
        ]

    def _runs(self) -> Table:
        rows = [
            [
                name,
                manifest.model.name,
                manifest.data.name,
                manifest.recipe_name,
                manifest.model.blocks,
                run[Coverage].counts.general,
                run[Scores].intervals.get("f1"),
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
            for same in zip(*(run[Claims].claims for run in self.runs.values()), strict=True)
        ]
        return Table("claims", "Verdicts and effects", ["claim", *self.runs], rows)

    def _semantic(self) -> Table:
        rows = [
            [
                name,
                layer,
                depth,
                *(each.at(layer) for each in run[Words].shares["semantic"].values()),
            ]
            for name, run in self.runs.items()
            for layer, depth in enumerate(_depths(run))
        ]
        return Table(
            "semantic", "% of the top words", ["run", "layer", "depth", *SEMANTIC], rows, 2
        )

    def _differences(self) -> Table:
        rows = [
            [name, quantity, difference.questions, difference.at()]
            for name, each in self.paired.items()
            for quantity, difference in [
                *each.scores.items(),
                *((f"claim {claim}", difference) for claim, difference in each.claims.items()),
            ]
            if difference.questions
        ]
        title = f"Paired differences from {next(iter(self.runs))}, on shared questions"
        return Table("paired", title, ["run", "quantity", "questions", "difference"], rows, 3)

    def _curves(self) -> Iterator[Curves]:
        def across_runs(name: str, title: str, unit: str, estimates: Sequence[Estimate]) -> Curves:
            series = [
                Series(run_name, index, _depths(run), estimates[index])
                for index, (run_name, run) in enumerate(self.runs.items())
            ]
            return Curves(name, title, unit, series, "relative depth")

        runs = self.runs.values()
        last = [run[Divergence].maps["full"].at(-1) for run in runs]
        yield across_runs("from_last_layer", "Divergence from the last layer", "bits", last)
        for kind in SEMANTIC:
            shares = [run[Words].shares["semantic"][kind] for run in runs]
            yield across_runs(kind, f"{kind.capitalize()} words", "% of the top words", shares)
            series = [
                Series(name, index, each.depths.tolist(), each.semantic[kind])
                for index, (name, each) in enumerate(self.paired.items(), 1)
            ]
            title = f"{kind.capitalize()} words: paired difference from the first run"
            yield Curves(
                f"{kind}_paired", title, "points", series, "relative depth", from_zero=False
            )
        for kind in DISTANCES:
            distances = [run[Distances].distances[kind] for run in runs]
            yield across_runs(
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
