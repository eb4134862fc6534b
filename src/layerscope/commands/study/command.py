"""The main job: from a model and a data set to a stored run and its report."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from layerscope.analysis.projection import chosen_methods
from layerscope.commands.preflight import answering_for, unfit_examples
from layerscope.commands.study.collecting import collect
from layerscope.commands.study.plan import Stored, grown, make_plan, scan
from layerscope.model.engine import make_windower
from layerscope.model.loading import Checkpoint, load_checkpoint
from layerscope.options import reject_unknown
from layerscope.reading.dataset import Dataset, Source, read_dataset
from layerscope.report.build import build_report
from layerscope.run import Run
from layerscope.settings import (
    DEFAULT_MODEL,
    DEFAULT_RUN,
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
from layerscope.workers.tasks import WorkerSettings

log = logging.getLogger(__name__)


def study(
    data: Source | None = None,
    model: Any = DEFAULT_MODEL,
    *,
    out: str | os.PathLike[str] = DEFAULT_RUN,
    tokenizer: Any = None,
    recipe: str = "default",
    progress: bool = True,
    **options: Any,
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
    reject_unknown(options, Reading, Answering, Recipe, Sampling, Execution, Spreading, Analysis)
    reading, analysis = Reading.pick(options), Analysis.pick(options)
    sampling, spreading = Sampling.pick(options), Spreading.pick(options)
    execution, chosen = Execution.pick(options), named_recipe(recipe, options)
    # What the report will need is checked now, not after hours of work.
    chosen_methods(analysis.projection)
    tag_words(["ready"], analysis.tagger)
    folder = RunFolder(Path(out))
    refuse_foreign_folder(folder.path, MANIFEST_NAME)

    dataset = read_dataset(data, reading)
    checkpoint = load_checkpoint(model, tokenizer)
    answering = answering_for(dataset, Answering.pick(options))
    windower = make_windower(checkpoint, answering)
    answering = replace(answering, window=windower.length, overlap=windower.overlap)
    manifest = Manifest(
        *_identify(checkpoint, dataset),
        recipe_name=_recipe_name(recipe, chosen),
        recipe=chosen,
        answering=answering,
        precision=execution.precision,
        sampling=sampling,
        planned=0,
        versions=library_versions(),
    )

    with locked(folder.path):
        manifest, stored = _join_earlier_run(folder, manifest, len(dataset.examples))
        plan = make_plan(dataset, manifest.sampling, stored)
        manifest, todo = replace(manifest, planned=len(plan.main)), plan.without(stored)
        examples = [question.example for question in todo.main + todo.predictions]
        unfit = unfit_examples(dataset.name, examples, windower, reading)
        settings = WorkerSettings(
            answering, chosen, execution, dataset.english, sampling.seed, spreading.batch_questions
        )
        settings = settings.with_execution(precision=manifest.precision)
        if todo.is_empty():
            write_json(folder.path / MANIFEST_NAME, manifest.to_json())
        else:
            with start_workers(checkpoint, settings, spreading) as workers:
                manifest = replace(manifest, precision=capacity_of(workers[0]).precision)
                write_json(folder.path / MANIFEST_NAME, manifest.to_json())
                collect(folder, workers, plan, todo, unfit, progress)
        if progress:
            log.info("Writing the report")
        build_report(folder, manifest, analysis)
    return Run(folder.path)


def _recipe_name(name: str, chosen: Recipe) -> str:
    if chosen.method == "gradient-x-input":
        return f"{name}, by gradient × input"
    return name if chosen == named_recipe(name, {}) else f"{name}, modified"


def _identify(checkpoint: Checkpoint, dataset: Dataset) -> tuple[ModelInfo, DataInfo]:
    config = checkpoint.model.config
    first, second = checkpoint.fingerprints()
    model = ModelInfo(checkpoint.name, first, config.model_type, config.num_hidden_layers, second)
    return model, DataInfo(
        # Reports get passed on, and the folders above the file are nobody else's business.
        Path(dataset.name).name,
        dataset.fingerprint(),
        dataset.layout,
        len(dataset.examples),
        dataset.english,
        dataset.has_unanswerable,
    )


def _join_earlier_run(folder: RunFolder, manifest: Manifest, size: int) -> tuple[Manifest, Stored]:
    if not (folder.path / MANIFEST_NAME).exists():
        return replace(manifest, sampling=grown(manifest.sampling, None, Stored(), size)), Stored()
    earlier = read_manifest(folder.path)
    manifest = replace(manifest, format_version=earlier.format_version)
    if manifest.precision == "auto":
        manifest = replace(manifest, precision=earlier.precision)
    refuse_changes(folder.path, earlier.defining(), manifest.defining())
    stored = scan(folder)
    return replace(
        earlier, sampling=grown(manifest.sampling, earlier.sampling, stored, size)
    ), stored
