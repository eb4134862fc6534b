"""Several runs side by side, on relative depth."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from layerscope.analysis.comparison import paired_differences, relative_depths
from layerscope.analysis.sample import read_sample
from layerscope.analysis.summary import Summary, summarise
from layerscope.analysis.word_classes import SEMANTIC
from layerscope.errors import LayerscopeError
from layerscope.records import DISTANCES
from layerscope.report import drawing
from layerscope.report.build import PAGE_NAME
from layerscope.report.curves import Chart, has_data, measured
from layerscope.report.findings import cautions
from layerscope.report.output import remove_outdated, write_figures, write_tables
from layerscope.report.page import render_page
from layerscope.report.table_formats import Table, at
from layerscope.report.wording import effect, label
from layerscope.settings import Analysis
from layerscope.store.files import jsonable, locked, refuse_foreign_folder, write_file, write_json
from layerscope.store.folder import RunFolder
from layerscope.store.manifest import read_manifest

INDEX_NAME = "comparison.json"
Runs = dict[str, Summary]


def build_comparison(paths: Sequence[Path], out: Path, analysis: Analysis) -> dict[str, Table]:
    """Every run is analysed afresh, under the same settings. Differences are from the first."""
    if len(paths) < 2 or len({path.resolve() for path in paths}) < len(paths):
        raise LayerscopeError("Give two or more different runs to compare.")
    refuse_foreign_folder(out, INDEX_NAME)
    manifests = [read_manifest(path) for path in paths]
    names = [path.resolve().name for path in paths]
    if len(set(names)) < len(names):
        names = [str(path) for path in paths]
    if analysis.unit is None and len({manifest.recipe.scope for manifest in manifests}) > 1:
        analysis = replace(analysis, unit="words")
    runs, paired, first = {}, {}, None
    for name, path, manifest in zip(names, paths, manifests, strict=True):
        sample = read_sample(RunFolder(path), manifest, analysis)
        runs[name] = jsonable(summarise(sample))
        if first is None:
            first = sample
        else:
            paired[name] = jsonable(paired_differences(first, sample))
    tables = {table.name: table for table in _tables(runs, paired)}
    charts = [chart for chart in _charts(runs, paired) if has_data(chart)]
    with locked(out):
        result = {"runs": runs, "paired": paired}
        if not (out / INDEX_NAME).exists():
            # First, so that the folder is known as ours even if we are stopped.
            write_json(out / INDEX_NAME, result)
        files = write_tables(out, tables.values())
        if analysis.figures:
            files += write_figures(out, _figures(runs, charts))
        remove_outdated(out / INDEX_NAME, files)
        write_json(out / INDEX_NAME, result | {"files": files})
        write_file(out / PAGE_NAME, _page(runs, tables, charts))
    return tables


def _depths(summary: Summary) -> list[float]:
    return relative_depths(summary["layers"] - 1).tolist()


def _tables(runs: Runs, paired: dict[str, Any]) -> Iterator[Table]:
    rows = [
        [
            name,
            each["run"]["model"]["name"],
            each["run"]["data"]["name"],
            each["run"]["recipe_name"],
            each["layers"] - 1,
            each["counts"]["general"],
            each["scores"].get("intervals", {}).get("f1"),
        ]
        for name, each in runs.items()
    ]
    yield Table(
        "runs", "The runs", ["run", "model", "data", "recipe", "blocks", "questions", "F1"], rows
    )
    rows = [
        [f"{same[0]['claim']}. {same[0]['statement']}"]
        + [f"{claim['verdict']}: {effect(claim, claim['unit'])}" for claim in same]
        for same in zip(*(each["claims"] for each in runs.values()), strict=True)
    ]
    yield Table("claims", "Verdicts and effects", ["claim", *runs], rows)
    rows = [
        [name, layer, depth, *(at(each["semantic"][kind], layer) for kind in SEMANTIC)]
        for name, each in runs.items()
        for layer, depth in enumerate(_depths(each))
    ]
    yield Table("semantic", "% of the top words", ["run", "layer", "depth", *SEMANTIC], rows, 2)
    rows = [
        [name, quantity, difference["questions"], at(difference)]
        for name, each in paired.items()
        for quantity, difference in [
            *each["scores"].items(),
            *((f"claim {claim}", difference) for claim, difference in each["claims"].items()),
        ]
        if difference["questions"]
    ]
    if rows:
        title = f"Paired differences from {next(iter(runs))}, on shared questions"
        yield Table("paired", title, ["run", "quantity", "questions", "difference"], rows, 3)


def _charts(runs: Runs, paired: dict[str, Any]) -> Iterator[Chart]:
    def across_runs(name: str, title: str, y_label: str, estimates: list[Any]) -> Chart:
        series = [
            measured(run, index, _depths(runs[run]), estimates[index])
            for index, run in enumerate(runs)
        ]
        return Chart(name, title, y_label, series, "relative depth")

    last = [at(each["divergence"]["full"], -1) for each in runs.values()]
    yield across_runs("from_last_layer", "Divergence from the last layer", "bits", last)
    for kind in SEMANTIC:
        shares = [each["semantic"][kind] for each in runs.values()]
        yield across_runs(kind, f"{kind.capitalize()} words", "% of the top words", shares)
        series = [
            measured(run, index, each["depths"], each["semantic"][kind])
            for index, (run, each) in enumerate(paired.items(), 1)
        ]
        title = f"{kind.capitalize()} words: paired difference from the first run"
        yield Chart(f"{kind}_paired", title, "points", series, "relative depth", from_zero=False)
    for kind in DISTANCES:
        distances = [each["distances"][kind] for each in runs.values()]
        yield across_runs(kind, f"Distance: {label(kind)}", "relative to random pairs", distances)


def _maps(runs: Runs) -> dict[str, Any]:
    return {
        name: each["divergence"]["top2_retained"]
        for name, each in runs.items()
        if each["counts"]["averaged"]
    }


def _figures(runs: Runs, charts: list[Chart]) -> Iterator[tuple[str, Figure]]:
    if means := {name: each["mean"] for name, each in _maps(runs).items()}:
        yield "divergence_top2", drawing.heatmaps(means, "Top-2 retained divergence")
    for chart in charts:
        yield chart.name, drawing.curves(chart)


def _page(runs: Runs, tables: dict[str, Table], charts: list[Chart]) -> str:
    data = {
        "charts": {chart.name: asdict(chart) for chart in charts},
        "maps": list(_maps(runs).items()),
    }
    notes = [f"{name}: {note}" for name, each in runs.items() for note in cautions(each)]
    return render_page(
        "comparison", names=list(runs), tables=tables, cautions=notes, data=jsonable(data, 5)
    )
