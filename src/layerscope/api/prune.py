"""Measuring what each block is worth, and joining that to a run."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from layerscope.analysis.block_worth import BlockWorth, Variant, block_worth
from layerscope.analysis.papers.layer_roles import Roles, WithRoles
from layerscope.analysis.results.estimate import Estimate
from layerscope.api.outputs import refuse_overwriting
from layerscope.api.preflight import (
    answering_for,
    assumed_of_older_folders,
    labelled_sample,
    model_of_run,
    warn_of_long_answers,
)
from layerscope.api.run import Run
from layerscope.config.analysis import Analysis
from layerscope.config.answering import Answering
from layerscope.config.calls import takes
from layerscope.config.commands import DEFAULT_BASE_MODEL, DEFAULT_MODEL, PruneCall
from layerscope.config.execution import Execution
from layerscope.config.reading import Reading
from layerscope.config.training import Pruning, Training
from layerscope.data.dataset import Dataset, Source
from layerscope.data.sampling import passage_key
from layerscope.errors import LayerscopeError
from layerscope.progress import showing_progress
from layerscope.readers.reader import Reader, load_reader
from layerscope.readers.span.pruning.saving import SAVED_RECORD, SavedModel, save_smallest
from layerscope.readers.span.pruning.variants import PruningJob, measure_variants
from layerscope.readers.span.windows import Windower
from layerscope.report.build import (
    build_pruning_report,
    extend_report,
)
from layerscope.runs.files import (
    locked,
    read_json,
    refuse_changes,
    refuse_foreign_folder,
    write_json,
)
from layerscope.runs.folder import RunFolder
from layerscope.runs.manifest import Manifest, read_manifest
from layerscope.runs.older_runs import as_first_release_ran
from layerscope.runs.pruning import PRUNING_FOLDER, SETTINGS_NAME, read_pruning

_REFIT_QUESTIONS = 1000


@dataclass(frozen=True)
class PruningResults:
    """What each block is worth. Every F1 has `mean`, `low` and `high`.

    Attributes:
        path: The folder that holds the measurements.
        whole: The F1 of the whole model.
        blocks: For each variant, its `block`, its `f1`, its `loss` against the whole model, and
            the `drop` that is due to that one block.
        roles: Each layer's role, if the pruning joined a run.
        saved: The model under `save_to`, with `blocks`, `f1`, `loss` and `speed_up`; else None.
    """

    path: Path
    whole: Estimate
    blocks: list[Variant] = field(repr=False)
    roles: list[str] | None
    saved: SavedModel | None
    _worth: BlockWorth = field(repr=False)


@takes(PruneCall)
def prune(call: PruneCall) -> PruningResults:
    """Measure what each block is worth in F1 on `data`. The same call resumes."""
    chosen = call.given
    pruning, training, execution = (
        Pruning.pick(chosen),
        Training.pick(chosen),
        Execution.pick(chosen),
    )
    run_path = (
        None if call.run is None else call.run.path if isinstance(call.run, Run) else Path(call.run)
    )
    manifest = read_manifest(run_path) if run_path else None
    folder = (run_path / PRUNING_FOLDER if run_path else Path(call.out)) / pruning.kind
    refuse_foreign_folder(
        folder, SETTINGS_NAME, ["kind", "scored fingerprint"], "--run" if call.run else "--out"
    )
    if pruning.save_to:
        source = manifest.model.name if manifest and call.model is None else call.model
        refuse_overwriting(
            Path(pruning.save_to), "--save-to", model=source, tokenizer=call.tokenizer
        )
        refuse_foreign_folder(
            Path(pruning.save_to), SAVED_RECORD, ["kind", "speed_up"], "--save-to"
        )
    reader = _load(call.model, call.tokenizer, call.revision, pruning, manifest)
    if manifest and manifest.format_version == 1:
        manifest = as_first_release_ran(manifest, reader)
    answering = Answering.pick(
        (asdict(manifest.answering) if manifest else {}) | {"abstain": None} | chosen
    )
    scored, fitted = _questions(
        call.data, pruning, Reading.pick(chosen), reader.windower(answering)
    )
    answering = reader.settled(answering_for(scored, answering))
    warn_of_long_answers(scored.examples, reader.windower(answering), answering.max_answer_tokens)
    source = reader.name if call.model is None else call.model
    job = PruningJob(
        reader, source, scored, fitted, pruning, training, answering, execution, folder
    )

    with locked(run_path or folder), showing_progress(call.progress):
        _join_earlier_pruning(job, f"move {folder} away" if call.run else "choose a new --out")
        measure_variants(job)
        worth: BlockWorth
        if run_path and manifest:
            report = extend_report(RunFolder(run_path), manifest)
            worth = report[Roles].by_kind[pruning.kind]
        else:
            result = read_pruning(folder)
            assert result is not None
            worth = block_worth(result, Analysis().resamples)
            build_pruning_report(folder, worth)
        saved = save_smallest(job, worth) if pruning.save_to else None
    roles = [each.role for each in worth.roles] if isinstance(worth, WithRoles) else None
    return PruningResults(folder, worth.whole, worth.blocks, roles, saved, worth)


def _load(
    model: Any, tokenizer: Any, revision: str | None, pruning: Pruning, manifest: Manifest | None
) -> Reader:
    retrain = pruning.kind == "retrain"
    if manifest and not retrain:
        return model_of_run(manifest, model, tokenizer, revision)
    default = DEFAULT_BASE_MODEL if retrain else DEFAULT_MODEL
    reader = load_reader(default if model is None else model, tokenizer, revision, new_head=retrain)
    if manifest and reader.blocks != manifest.model.blocks:
        raise LayerscopeError(
            f"{reader.name} does not have the run's {manifest.model.blocks} blocks."
        )
    return reader


def _join_earlier_pruning(job: PruningJob, remedy: str) -> None:
    path = job.folder / SETTINGS_NAME
    if not path.exists():
        write_json(path, _settings(job))
        return
    earlier = read_json(path)
    wanted = _settings(job) | {name: earlier.get(name) for name in job.reader.checkpoint.origin()}
    # Release 0.1.0 scored every language by the rules of English.
    assumed = assumed_of_older_folders(wanted, job.reader) | {"language of scoring": "en"}
    refuse_changes(job.folder, earlier, wanted, assumed, remedy)


def _questions(
    data: Source, pruning: Pruning, reading: Reading, windower: Windower
) -> tuple[Dataset, Dataset | None]:
    """Those to score on, and those to fit on. No passage is in both."""
    shared = pruning.kind != "skip" and not pruning.train
    # The data is read once, since records from Python may come only once.
    scored = everything = labelled_sample(data, reading, windower, None if shared else pruning.n)
    if pruning.kind == "skip":
        return scored, None
    if pruning.train:
        pool = labelled_sample(pruning.train, replace(reading, split="train"), windower, None)
    else:
        pool = everything
        # Half of the passages are set aside before the sample to score on is drawn.
        half = [e for e in pool.examples if int(passage_key(e.context), 16) % 2]
        scored = replace(pool, examples=half[: pruning.n])
    seen = {example.context for example in scored.examples}
    count = pruning.train_n or (_REFIT_QUESTIONS if pruning.kind == "head" else None)
    fitted = replace(pool, examples=[e for e in pool.examples if e.context not in seen][:count])
    if not fitted.examples or not scored.examples:
        raise LayerscopeError(
            f"{pool.name} has too few passages besides the scored ones. "
            "Give other data with --train."
        )
    return scored, fitted


def _settings(job: PruningJob) -> dict[str, Any]:
    retrain = job.pruning.kind == "retrain"
    settings = {
        "kind": job.pruning.kind,
        **job.reader.checkpoint.origin(),
        "language of scoring": job.scored.language,
        # A pre-trained model's new span head is random, and each training records its own.
        **job.reader.checkpoint.fingerprints(with_head=not retrain).as_settings(),
        "scored questions": len(job.scored.examples),
        "scored fingerprint": job.scored.fingerprint(),
        **asdict(job.answering),
    }
    if job.fitted:
        settings["training questions"] = len(job.fitted.examples)
        settings["training fingerprint"] = job.fitted.fingerprint()
    if retrain:
        settings |= {k: v for k, v in asdict(job.training).items() if k != "save_steps"}
    return settings
