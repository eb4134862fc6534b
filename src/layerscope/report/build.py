"""Rebuilding everything that is derived from a run's measured files."""

import itertools
import logging
from pathlib import Path
from typing import Any

from layerscope.analysis.features import WordView
from layerscope.analysis.projection import chosen_methods, project
from layerscope.analysis.sample import read_sample
from layerscope.analysis.summary import Summary, summarise
from layerscope.errors import DamagedFileError
from layerscope.report.charts import pruning_chart
from layerscope.report.explorer import Entry, explorer_entry, projection_entry
from layerscope.report.output import remove_outdated, write_figures, write_tables
from layerscope.report.page import report_page
from layerscope.report.pruning import Pruning, pruning_table
from layerscope.report.table_formats import Cell
from layerscope.report.tables import summary_tables, top_words_rows, top_words_table
from layerscope.settings import Analysis
from layerscope.store.files import jsonable, read_json, write_file, write_json
from layerscope.store.folder import RunFolder
from layerscope.store.manifest import Manifest

log = logging.getLogger(__name__)

SUMMARY_NAME = "summary.json"
PAGE_NAME = "report.html"
_DIGITS = 10


def build_report(folder: RunFolder, manifest: Manifest, analysis: Analysis) -> Summary:
    examples = _Examples(folder, manifest, analysis)
    sample = read_sample(folder, manifest, analysis, examples.visit)
    summary = jsonable(summarise(sample), _DIGITS)
    summary["top_words"] = examples.top_words_of_featured()
    tables = summary_tables(summary)
    files = write_tables(folder.path, [*tables, top_words_table(examples.top_words, analysis)])
    if analysis.figures:
        # Here, so that opening a run does not wait for matplotlib.
        from layerscope.report.figures import example_figures, summary_figures

        figures = itertools.chain(summary_figures(summary), example_figures(examples.featured))
        files += write_figures(folder.path, figures)
    remove_outdated(folder.path / SUMMARY_NAME, files)
    write_json(folder.path / SUMMARY_NAME, summary | {"files": files})
    write_file(
        folder.path / PAGE_NAME, report_page(summary, tables, examples.entries), durable=False
    )
    return summary


def rebuild_report(folder: RunFolder, manifest: Manifest) -> Summary:
    """Under the settings of the present report, so that adding to a run changes nothing else."""
    path = folder.path / SUMMARY_NAME
    settings = read_json(path).get("analysis", {}) if path.exists() else {}
    return build_report(folder, manifest, Analysis.pick(settings))


def build_pruning_report(folder: Path, pruning: Pruning) -> None:
    """For a pruning that belongs to no run."""
    from layerscope.report.drawing import curves

    write_json(folder / SUMMARY_NAME, pruning)
    write_tables(folder, [pruning_table(pruning)])
    write_figures(folder, ((chart.name, curves(chart)) for chart in [pruning_chart(pruning)]))


class _Examples:
    """Gathers what the report shows of single examples while the shards stream past."""

    def __init__(self, folder: RunFolder, manifest: Manifest, analysis: Analysis) -> None:
        def on_damage(error: DamagedFileError) -> None:
            log.warning("%s, so it has no projection. Running the study again redoes it.", error)

        self.methods = chosen_methods(analysis.projection)
        self.seed = manifest.sampling.seed
        self.states = dict(folder.states(on_damage))
        self.entries: list[Entry] = []
        # The examples that get figures: the first, and those with hidden states.
        self.featured: list[tuple[int, Entry]] = []
        self.top_words: list[list[Cell]] = []

    def visit(self, view: WordView) -> None:
        rank = view.measurement.rank
        featured = rank in self.states or not self.top_words
        self.top_words += top_words_rows(view)
        limit = view.analysis.explorer_examples
        if not featured and len(self.entries) >= limit:
            return
        entry = explorer_entry(view)
        if rank in self.states and self.methods:
            points = {name: project(self.states[rank], name, self.seed) for name in self.methods}
            entry["projection"] = projection_entry(view.measurement, points)
        if featured:
            self.featured.append((rank, entry))
        if len(self.entries) < limit or (limit and "projection" in entry):
            self.entries.append(entry)

    def top_words_of_featured(self) -> dict[str, Any]:
        return {
            entry["id"]: [[entry["passage"][2 * word + 1] for word in top] for top in entry["top"]]
            for _, entry in self.featured
        }
