"""Rebuilding everything that is derived from a run's measured files."""

import logging
from pathlib import Path

from layerscope.analysis.block_worth import BlockWorth
from layerscope.analysis.papers.published import published_for
from layerscope.config.analysis import Analysis
from layerscope.errors import LayerscopeError
from layerscope.report.cache import CACHE_NAME, Cache
from layerscope.report.contents import Report, analyse
from layerscope.report.gallery import Gallery
from layerscope.report.output import Output
from layerscope.report.page import report_page
from layerscope.report.table_formats import DIGITS
from layerscope.runs.files import jsonable, read_json, write_file, write_json
from layerscope.runs.folder import RunFolder
from layerscope.runs.manifest import Manifest
from layerscope.runs.records import ReportInputs

log = logging.getLogger(__name__)

SUMMARY_NAME = "summary.json"
PAGE_NAME = "report.html"


def build_report(
    folder: RunFolder, manifest: Manifest, analysis: Analysis, inputs: ReportInputs | None = None
) -> Report:
    """All of it afresh. Without `inputs`, the labels and the note are those of the last report."""
    return _build(folder, manifest, analysis, inputs, Cache())


def extend_report(folder: RunFolder, manifest: Manifest) -> Report:
    """The present report with what a command has added. Unchanged pictures are not made again."""
    cache = Cache(folder.path / CACHE_NAME)
    return _build(folder, manifest, present_analysis(folder.path), None, cache)


def _build(
    folder: RunFolder,
    manifest: Manifest,
    analysis: Analysis,
    inputs: ReportInputs | None,
    cache: Cache,
) -> Report:
    gallery = Gallery(folder, analysis, manifest.sampling.seed, cache)
    sample, report = analyse(folder, manifest, analysis, gallery.visit, inputs)
    gallery.refuse_unknown_pins()
    if inputs is not None:
        folder.write_report_inputs(inputs)
    output = Output(folder.path / SUMMARY_NAME)
    output.write_tables([*report.tables(), gallery.top_words.table()])
    if analysis.figures:
        output.write_figures([*report.charts(), *gallery.charts()], cache)
    files = output.finish()
    top_words = {each.id: each.top_words for each in gallery.featured.values()}
    summary = jsonable(report.entries(), DIGITS) | {"top_words": top_words, "files": files}
    write_json(folder.path / SUMMARY_NAME, summary)
    page = report_page(
        report, gallery.examples, published_for(sample), sample.annotations.inputs.note, cache
    )
    cache.save(folder.path / CACHE_NAME)
    write_file(folder.path / PAGE_NAME, page, durable=False)
    return report


def present_analysis(folder: Path) -> Analysis:
    """The settings of a run's present report, so that adding to a run changes nothing else."""
    path = folder / SUMMARY_NAME
    try:
        return Analysis.pick(read_json(path)["analysis"] if path.exists() else {})
    except (LayerscopeError, KeyError, AttributeError):
        log.warning("%s is damaged, so it is rebuilt under the default settings.", path)
        return Analysis()


def build_pruning_report(folder: Path, worth: BlockWorth) -> None:
    """For a pruning that belongs to no run."""
    output = Output(folder / SUMMARY_NAME)
    output.write_tables([worth.table()])
    output.write_figures([worth.chart()])
    write_json(folder / SUMMARY_NAME, jsonable(worth) | {"files": output.finish()})
