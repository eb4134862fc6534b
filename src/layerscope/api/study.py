"""The main job: from a model and a data set to a stored run and its report."""

import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from layerscope.analysis.annotations import ALWAYS_THERE, Annotations, group_names
from layerscope.analysis.projection import chosen_methods
from layerscope.api.preflight import answering_for, unfit_examples, warn_of_long_answers
from layerscope.api.run import Run
from layerscope.config.analysis import Analysis
from layerscope.config.answering import Answering
from layerscope.config.calls import takes
from layerscope.config.commands import StudyCall
from layerscope.config.execution import Execution, Spreading
from layerscope.config.reading import Reading
from layerscope.config.recipe import Recipe, named_recipe, with_rival
from layerscope.config.sampling import BUNDLED_PAIRS, BUNDLED_QUESTIONS, Sampling
from layerscope.data.dataset import Dataset, read_dataset
from layerscope.data.text.tagging import tag_words
from layerscope.errors import LayerscopeError
from layerscope.progress import announce, showing_progress
from layerscope.readers.reader import load_reader
from layerscope.readers.span.labels import require_gold
from layerscope.report.build import build_report
from layerscope.report.gallery import refuse_unknown_pins
from layerscope.report.inputs import asked_of_report
from layerscope.runs.files import locked
from layerscope.runs.folder import RunFolder
from layerscope.runs.manifest import Manifest, library_versions, read_manifest, write_manifest
from layerscope.runs.records import ReportInputs
from layerscope.runs.study.collecting import collect
from layerscope.runs.study.forecast import Work, forecast
from layerscope.runs.study.opening import identify, keep_columns, own_folder, working
from layerscope.runs.study.plan import Plan, make_plan
from layerscope.runs.study.resuming import join_earlier_run
from layerscope.runs.study.selection import Selection
from layerscope.runs.study.tracing import Tracing, default_pairs, partnered


@takes(StudyCall)
def study(call: StudyCall) -> Run | Any:
    """Attribute a sample at every layer, trace pairs, store the run in `out` and write its report.

    The same call carries on a run that was stopped, and a larger `n` extends one.
    """
    started, reading = time.perf_counter(), Reading.pick(call.given)
    analysis, inputs = asked_of_report(call.given)
    sampling, spreading = Sampling.pick(call.given), Spreading.pick(call.given)
    execution, answering = Execution.pick(call.given), Answering.pick(call.given)
    # The recipe, and what the report will need, are checked now and not after hours of work.
    asked, versus = with_rival(call.given, call.versus)
    _refuse_bad_rival(versus, named_recipe(call.recipe, asked))
    chosen_methods(analysis.projection)
    tag_words(["ready"], analysis.tagger)
    folder = own_folder(Path(call.out))

    dataset = read_dataset(call.data, reading)
    if call.data is None and call.given.get("n") is None and _has_pairs(dataset):
        pairs = BUNDLED_PAIRS if sampling.traces is None else sampling.traces
        sampling = replace(sampling, n=BUNDLED_QUESTIONS, traces=pairs)
    if versus == "gold":
        require_gold(dataset.name, dataset.examples)
    selection = Selection(dataset, sampling)
    reader = load_reader(call.model, call.tokenizer, call.revision)
    answering, chosen = (
        reader.settled(answering_for(dataset, answering)),
        reader.recipe(call.recipe, asked),
    )
    manifest = Manifest(
        *identify(reader, dataset),
        recipe_name=reader.recipe_name(call.recipe, chosen),
        recipe=chosen,
        answering=answering,
        precision=execution.precision,
        sampling=sampling,
        planned=0,
        versions=library_versions(),
        versus=versus,
        order_fingerprint=selection.fingerprint,
    )

    with nullcontext() if call.estimate else locked(folder.path), showing_progress(call.progress):
        manifest, stored = join_earlier_run(folder, manifest, reader, selection, call.given)
        plan = make_plan(selection, manifest, stored)
        manifest, todo = replace(manifest, planned=len(plan.main)), plan.without(stored)
        tracing = _tracing(folder, manifest, selection)
        ids = {each.example.id for each in plan.main + plan.predictions} | tracing.ids
        _refuse_bad_report(analysis, inputs, selection, ids, plan)
        examples = [question.example for question in todo.main + todo.predictions]
        windower = reader.windower(manifest.answering)
        unfit = unfit_examples(dataset.name, examples, windower, reading)
        warn_of_long_answers(examples, windower, manifest.answering.max_answer_tokens)
        if call.estimate:
            work = Work(todo, tracing.outstanding(), len(plan.main), unfit)
            return forecast(work, manifest, reader, execution, spreading, analysis, started)
        if todo.is_empty() and not tracing.outstanding():
            write_manifest(folder.path, manifest)
            tracing.begin()
        else:
            with working(folder, manifest, reader, execution, spreading) as workers:
                # A run that is stopped from here on can then be reported with its columns.
                keep_columns(folder, selection, ids)
                tracing.begin()
                collect(folder, workers, plan, todo, unfit)
                tracing.run(workers)
        keep_columns(folder, selection, ids | tracing.ids)
        announce("Writing the report")
        report = build_report(folder, read_manifest(folder.path), analysis, inputs)
    return Run(folder.path, report)


def _has_pairs(dataset: Dataset) -> bool:
    return len({each.context for each in dataset.examples}) < len(dataset.examples)


def _refuse_bad_report(
    analysis: Analysis, inputs: ReportInputs, selection: Selection, ids: set[str], plan: Plan
) -> None:
    """What the report would refuse is refused now, and not after hours of work."""
    refuse_unknown_pins(analysis.pin, {each.example.id for each in plan.main})
    if not (analysis.by or analysis.classes or analysis.labels):
        return
    annotations = Annotations.of(selection.columns(ids), inputs, analysis)
    annotations.refuse_unknown_labels(analysis.labels or "", ids, len(selection.dataset.examples))
    values = {e.id: annotations.values(e.id, e.title) for e in selection.order if e.id in ids}
    for column in annotations.grouping_columns(analysis.by):
        if column not in ALWAYS_THERE:
            group_names(column, {id: each.get(column) for id, each in values.items()})
        elif column != "question_type":
            require_gold(selection.dataset.name, [each.example for each in plan.main[:1]])


def _refuse_bad_rival(versus: Any, recipe: Recipe) -> None:
    if versus == "gold" and recipe.positions == "gold":
        raise LayerscopeError(
            "This recipe explains the gold answer, so it cannot be the rival too."
        )


def _tracing(folder: RunFolder, manifest: Manifest, selection: Selection) -> Tracing:
    """Pairs come from the sampled passages, and from others too if their number was asked for."""
    sampling = manifest.sampling
    if sampling.traces is not None:
        return Tracing(
            folder, partnered(selection, None) if sampling.traces else [], sampling.traces
        )
    sampled = {example.context for example in selection.order[: sampling.n]}
    wanted = default_pairs(sampling.n) if manifest.format_version > 1 else 0
    return Tracing(folder, partnered(selection, sampled), wanted)
