"""The main job: from a model and a data set to a stored run and its report."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from layerscope.analysis.projection import chosen_methods
from layerscope.commands.preflight import answering_for, unfit_examples
from layerscope.commands.progress import announce, showing_progress
from layerscope.commands.study.collecting import collect
from layerscope.commands.study.plan import Stored, grown, make_plan, scan
from layerscope.commands.study.work import StudyJob
from layerscope.keywords import StudyKeywords, shows_keywords
from layerscope.model.reader import Reader, load_reader
from layerscope.reading.dataset import Dataset, Source, read_dataset
from layerscope.report.build import build_report
from layerscope.run import Run
from layerscope.settings import (
    DEFAULT_MODEL,
    DEFAULT_RUN,
    METHODS,
    Analysis,
    Answering,
    Execution,
    Reading,
    Recipe,
    Sampling,
    Spreading,
    named_recipe,
)
from layerscope.store.files import locked, refuse_changes, refuse_foreign_folder, write_json
from layerscope.store.folder import RunFolder
from layerscope.store.manifest import (
    MANIFEST_NAME,
    DataInfo,
    Manifest,
    ModelInfo,
    library_versions,
    read_manifest,
)
from layerscope.text.tagging import tag_words
from layerscope.workers.dispatch import capacity_of
from layerscope.workers.local import start_workers


@shows_keywords
def study(
    data: Source | None = None,
    model: Any = DEFAULT_MODEL,
    *,
    out: str | os.PathLike[str] = DEFAULT_RUN,
    tokenizer: Any = None,
    recipe: str = "default",
    progress: bool = True,
    **options: Unpack[StudyKeywords],
) -> Run:
    """Attribute a seeded sample at every layer, store the run in `out` and write its report.

    The same call carries on a run that was stopped, and a larger `n` extends one.

    Args:
        data: A file, "squad", "squad_v2", "duorc", or any iterable of records such as a data
            frame. None takes the small bundled sample.
        model: A name on the hub, a folder, or a loaded model, which is left unchanged.
        tokenizer: Needed only if it cannot be loaded from where the model came.
        recipe: default, preview, report, draft or gold-logit.
        progress: Show progress on standard error.
        options: The other flags of `layerscope study`, such as `n=50, seed=1, precision="fp32"`.
    """
    reading, analysis = Reading.pick(options), Analysis.pick(options)
    sampling, spreading = Sampling.pick(options), Spreading.pick(options)
    execution, answering = Execution.pick(options), Answering.pick(options)
    # The recipe, and what the report will need, are checked now and not after hours of work.
    named_recipe(recipe, options)
    chosen_methods(analysis.projection)
    tag_words(["ready"], analysis.tagger)
    folder = RunFolder(Path(out))
    refuse_foreign_folder(folder.path, MANIFEST_NAME)

    dataset = read_dataset(data, reading)
    reader = load_reader(model, tokenizer)
    answering, chosen = (
        reader.settled(answering_for(dataset, answering)),
        reader.recipe(recipe, options),
    )
    manifest = Manifest(
        *_identify(reader, dataset),
        recipe_name=_recipe_name(recipe, chosen, reader),
        recipe=chosen,
        answering=answering,
        precision=execution.precision,
        sampling=sampling,
        planned=0,
        versions=library_versions(),
    )

    with locked(folder.path), showing_progress(progress):
        manifest, stored = _join_earlier_run(folder, manifest, reading)
        dataset = replace(dataset, english=manifest.data.english)
        plan = make_plan(dataset, manifest.sampling, stored)
        manifest, todo = replace(manifest, planned=len(plan.main)), plan.without(stored)
        examples = [question.example for question in todo.main + todo.predictions]
        unfit = unfit_examples(dataset.name, examples, reader.windower(answering), reading)
        job = StudyJob(
            execution, answering, chosen, dataset.english, sampling.seed, spreading.batch_questions
        ).with_execution(precision=manifest.precision)
        if todo.is_empty():
            write_json(folder.path / MANIFEST_NAME, manifest.to_json())
        else:
            with start_workers(reader, job, spreading) as workers:
                manifest = replace(manifest, precision=capacity_of(workers[0]).precision)
                write_json(folder.path / MANIFEST_NAME, manifest.to_json())
                collect(folder, workers, plan, todo, unfit)
        announce("Writing the report")
        report = build_report(folder, manifest, analysis)
    return Run(folder.path, report)


def _recipe_name(name: str, chosen: Recipe, reader: Reader) -> str:
    if chosen.method != Recipe().method:
        return f"{name}, by {METHODS[chosen.method].label}"
    return name if chosen == reader.recipe(name, {}, quietly=True) else f"{name}, modified"


def _identify(reader: Reader, dataset: Dataset) -> tuple[ModelInfo, DataInfo]:
    first, second = reader.fingerprints
    architecture = reader.checkpoint.model.config.model_type
    model = ModelInfo(reader.name, first, architecture, reader.blocks, second)
    return model, DataInfo(
        # Reports get passed on, and the folders above the file are nobody else's business.
        Path(dataset.name).name,
        dataset.fingerprint(),
        dataset.layout,
        len(dataset.examples),
        dataset.english,
        dataset.has_unanswerable,
    )


def _join_earlier_run(
    folder: RunFolder, manifest: Manifest, reading: Reading
) -> tuple[Manifest, Stored]:
    size = manifest.data.questions
    if not (folder.path / MANIFEST_NAME).exists():
        return replace(manifest, sampling=grown(manifest.sampling, None, Stored(), size)), Stored()
    earlier = read_manifest(folder.path)
    manifest = replace(manifest, format_version=earlier.format_version)
    # What was left to us to choose stays as it was chosen, whatever we would choose today.
    if reading.language == "auto":
        manifest = replace(manifest, data=replace(manifest.data, english=earlier.data.english))
    if manifest.precision == "auto":
        manifest = replace(manifest, precision=earlier.precision)
    refuse_changes(folder.path, earlier.defining(), manifest.defining())
    stored = scan(folder)
    return replace(
        earlier, sampling=grown(manifest.sampling, earlier.sampling, stored, size)
    ), stored
