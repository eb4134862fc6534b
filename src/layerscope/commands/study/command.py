"""The main job: from a model and a data set to a stored run and its report."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack, get_args

from layerscope.analysis.projection import chosen_methods
from layerscope.commands.preflight import answering_for, unfit_examples, warn_of_long_answers
from layerscope.commands.progress import announce, showing_progress
from layerscope.commands.study.collecting import collect
from layerscope.commands.study.opening import data_for, identify, own_folder, working
from layerscope.commands.study.plan import make_plan
from layerscope.commands.study.resuming import join_earlier_run
from layerscope.commands.study.tracing import Tracing, default_pairs, partnered
from layerscope.errors import LayerscopeError
from layerscope.keywords import StudyKeywords, shows_keywords
from layerscope.model.reader import load_reader
from layerscope.qa.labels import require_gold
from layerscope.qa.sampling import shuffled
from layerscope.reading.dataset import Dataset, Source
from layerscope.report.build import build_report
from layerscope.run import Run
from layerscope.settings import (
    BUNDLED_QUESTIONS,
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
from layerscope.store.files import locked
from layerscope.store.folder import RunFolder
from layerscope.store.manifest import (
    Manifest,
    library_versions,
    read_manifest,
    write_manifest,
)
from layerscope.text.tagging import tag_words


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
    """Attribute a sample at every layer, trace pairs, store the run in `out` and write its report.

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
    folder = own_folder(Path(out))

    dataset = data_for(folder, data, reading)
    if data is None and options.get("n") is None:
        # Tracing is cheap, so all of the bundled sample is traced, and only a part attributed.
        pairs = len(dataset.examples) // 2 if sampling.traces is None else sampling.traces
        whole = len(dataset.examples) <= BUNDLED_QUESTIONS
        sampling = sampling if whole else replace(sampling, n=BUNDLED_QUESTIONS, traces=pairs)
    if versus == "gold":
        require_gold(dataset.name, dataset.examples)
    reader = load_reader(model, tokenizer, revision)
    answering, chosen = (
        reader.settled(answering_for(dataset, answering)),
        reader.recipe(recipe, asked),
    )
    manifest = Manifest(
        *identify(reader, dataset),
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
        windower = reader.windower(manifest.answering)
        unfit = unfit_examples(dataset.name, examples, windower, reading)
        warn_of_long_answers(examples, windower, manifest.answering.max_answer_tokens)
        tracing = _tracing(folder, manifest, dataset)
        if todo.is_empty() and not tracing.outstanding():
            write_manifest(folder.path, manifest)
            tracing.begin()
        else:
            with working(folder, manifest, reader, execution, spreading) as workers:
                tracing.begin()
                collect(folder, workers, plan, todo, unfit)
                tracing.run(workers)
        announce("Writing the report")
        report = build_report(folder, read_manifest(folder.path), analysis)
    return Run(folder.path, report)


def _refuse_bad_rival(versus: Any, recipe: Recipe) -> None:
    if versus not in (None, *get_args(Versus)):
        raise LayerscopeError(f"A study's --versus must be gold or runner-up, not {versus!r}.")
    if versus == "gold" and recipe.positions == "gold":
        raise LayerscopeError(
            "This recipe explains the gold answer, so it cannot be the rival too."
        )


def _tracing(folder: RunFolder, manifest: Manifest, dataset: Dataset) -> Tracing:
    """Pairs come from the sampled passages, and from others too if their number was asked for."""
    sampling = manifest.sampling
    order = shuffled(dataset.examples, sampling.seed)
    if sampling.traces is not None:
        return Tracing(folder, partnered(order, None) if sampling.traces else [], sampling.traces)
    sampled = {example.context for example in order[: sampling.n]}
    wanted = default_pairs(sampling.n) if manifest.format_version > 1 else 0
    return Tracing(folder, partnered(order, sampled), wanted)
