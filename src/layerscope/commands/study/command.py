"""The main job: from a model and a data set to a stored run and its report."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack, get_args

from layerscope.analysis.projection import chosen_methods
from layerscope.commands.older_runs import refuse_mixing
from layerscope.commands.preflight import answering_for, unfit_examples, warn_of_long_answers
from layerscope.commands.progress import announce, announce_device, showing_progress
from layerscope.commands.study.collecting import collect
from layerscope.commands.study.plan import make_plan
from layerscope.commands.study.resuming import has_shards, join_earlier_run
from layerscope.commands.study.work import StudyJob
from layerscope.errors import LayerscopeError
from layerscope.keywords import StudyKeywords, shows_keywords
from layerscope.model.reader import Reader, load_reader
from layerscope.qa.labels import require_gold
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
    Versus,
    named_recipe,
    with_rival,
)
from layerscope.store.files import locked, refuse_foreign_folder
from layerscope.store.folder import RunFolder
from layerscope.store.manifest import (
    MANIFEST_NAME,
    DataInfo,
    Manifest,
    ModelInfo,
    has_manifest,
    library_versions,
    write_manifest,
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
    revision: str | None = None,
    recipe: str = "default",
    versus: Versus | None = None,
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
        revision: The model's branch, tag or commit on the hub.
        recipe: default, preview, report, draft or gold-logit.
        versus: Explain each answer against a rival. "gold" sets a wrong answer against the right
            one, and a right answer against the runner-up; "runner-up" does the latter for all.
        progress: Show progress on standard error.
        options: The other flags of `layerscope study`, such as `n=50, seed=1, precision="fp32"`.
    """
    reading, analysis = Reading.pick(options), Analysis.pick(options)
    sampling, spreading = Sampling.pick(options), Spreading.pick(options)
    execution, answering = Execution.pick(options), Answering.pick(options)
    # The recipe, and what the report will need, are checked now and not after hours of work.
    asked, versus = with_rival(options, versus)
    _refuse_bad_rival(versus, named_recipe(recipe, asked))
    chosen_methods(analysis.projection)
    tag_words(["ready"], analysis.tagger)
    folder = RunFolder(Path(out))
    if not has_manifest(folder.path) and not has_shards(folder):
        refuse_foreign_folder(folder.path, MANIFEST_NAME, ["format_version"], "--out")

    dataset = read_dataset(data, reading)
    if versus == "gold":
        require_gold(dataset.name, dataset.examples)
    reader = load_reader(model, tokenizer, revision)
    answering, chosen = (
        reader.settled(answering_for(dataset, answering)),
        reader.recipe(recipe, asked),
    )
    manifest = Manifest(
        *_identify(reader, dataset),
        recipe_name=reader.recipe_name(recipe, chosen),
        recipe=chosen,
        answering=answering,
        precision=execution.precision,
        sampling=sampling,
        planned=0,
        versions=library_versions(),
        versus=versus,
    )

    with locked(folder.path), showing_progress(progress):
        manifest, stored = join_earlier_run(folder, manifest, reader, dataset, options)
        plan = make_plan(dataset, manifest, stored)
        manifest, todo = replace(manifest, planned=len(plan.main)), plan.without(stored)
        examples = [question.example for question in todo.main + todo.predictions]
        answering, language = manifest.answering, manifest.data.code
        unfit = unfit_examples(dataset.name, examples, reader.windower(answering), reading)
        warn_of_long_answers(examples, reader.windower(answering), answering.max_answer_tokens)
        job = StudyJob(
            execution,
            answering,
            manifest.recipe,
            language,
            sampling.seed,
            spreading.batch_questions,
        ).with_execution(precision=manifest.precision)
        if todo.is_empty():
            write_manifest(folder.path, manifest)
        else:
            refuse_mixing(folder, manifest, reader)
            with start_workers(reader, job, spreading) as workers:
                first = capacity_of(workers[0])
                announce_device(first.device, first.precision)
                manifest = replace(manifest, precision=first.precision, device=first.device)
                write_manifest(folder.path, manifest)
                collect(folder, workers, plan, todo, unfit)
        announce("Writing the report")
        report = build_report(folder, manifest, analysis)
    return Run(folder.path, report)


def _refuse_bad_rival(versus: Any, recipe: Recipe) -> None:
    if versus not in (None, *get_args(Versus)):
        raise LayerscopeError(f"A study's --versus must be gold or runner-up, not {versus!r}.")
    if versus == "gold" and recipe.positions == "gold":
        raise LayerscopeError(
            "This recipe explains the gold answer, so it cannot be the rival too."
        )


def _identify(reader: Reader, dataset: Dataset) -> tuple[ModelInfo, DataInfo]:
    first, second = reader.fingerprints
    architecture = reader.checkpoint.model.config.model_type
    model = ModelInfo(
        reader.name,
        first,
        architecture,
        reader.blocks,
        second,
        reader.checkpoint.tokenizer_name,
        reader.checkpoint.revision,
    )
    return model, DataInfo(
        # Reports get passed on, and the folders above the file are nobody else's business.
        Path(dataset.name).name,
        dataset.fingerprint(),
        dataset.layout,
        len(dataset.examples),
        dataset.english,
        dataset.has_unanswerable,
        dataset.language,
    )
