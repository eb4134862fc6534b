"""Measuring what each block is worth, and joining that to a run."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from layerscope.analysis.pruning import summarise_pruning
from layerscope.commands.preflight import (
    answering_for,
    assumed_of_older_folders,
    labelled_sample,
    model_of_run,
)
from layerscope.commands.prune.variants import (
    SAVED_RECORD,
    PruningJob,
    measure_variants,
    save_smallest,
)
from layerscope.errors import LayerscopeError
from layerscope.model.engine import make_windower
from layerscope.model.loading import Checkpoint, load_checkpoint
from layerscope.qa.sampling import passage_key
from layerscope.qa.windows import Windower
from layerscope.reading.dataset import Dataset
from layerscope.report.build import build_pruning_report, rebuild_report
from layerscope.settings import (
    DEFAULT_BASE_MODEL,
    DEFAULT_MODEL,
    Analysis,
    Answering,
    Execution,
    Pruning,
    Reading,
    Training,
)
from layerscope.store.files import (
    jsonable,
    locked,
    read_json,
    refuse_changes,
    refuse_foreign_folder,
    write_json,
)
from layerscope.store.folder import RunFolder
from layerscope.store.manifest import Manifest, read_manifest
from layerscope.store.pruning import PRUNING_FOLDER, SETTINGS_NAME, read_pruning

_REFIT_QUESTIONS = 1000


def prune(
    data: str, model: str | None, run: Path | None, out: Path, options: dict[str, Any]
) -> dict[str, Any]:
    """The pruning's summary, with roles if it joins a run."""
    pruning, training = Pruning.pick(options), Training.pick(options)
    manifest = read_manifest(run) if run else None
    folder = (run / PRUNING_FOLDER if run else out) / pruning.kind
    refuse_foreign_folder(folder, SETTINGS_NAME)
    if pruning.save_to:
        refuse_foreign_folder(Path(pruning.save_to), SAVED_RECORD)
    checkpoint = _load(model, pruning, manifest)
    answering = Answering.pick(
        (asdict(manifest.answering) if manifest else {}) | {"abstain": None} | options
    )
    windower = make_windower(checkpoint, answering)
    scored, fitted = _questions(data, pruning, Reading.pick(options), windower)
    answering = replace(
        answering_for(scored, answering), window=windower.length, overlap=windower.overlap
    )
    job = PruningJob(
        checkpoint, scored, fitted, pruning, training, answering, Execution.pick(options), folder
    )

    with locked(run or folder):
        path = folder / SETTINGS_NAME
        if path.exists():
            earlier = read_json(path)
            wanted = _settings(job) | {"model": earlier.get("model")}
            refuse_changes(folder, earlier, wanted, assumed_of_older_folders(wanted))
        else:
            write_json(path, _settings(job))
        measure_variants(job)
        if run and manifest:
            summary = rebuild_report(RunFolder(run), manifest)["pruning"][pruning.kind]
        else:
            result = read_pruning(folder)
            assert result is not None
            summary = jsonable(summarise_pruning(result, Analysis().resamples))
            build_pruning_report(folder, summary)
        if pruning.save_to:
            summary["saved"] = save_smallest(job, summary)
    return summary | {"folder": str(folder)}


def _load(model: str | None, pruning: Pruning, manifest: Manifest | None) -> Checkpoint:
    retrain = pruning.kind == "retrain"
    if manifest and not retrain:
        return model_of_run(manifest, model)
    default = DEFAULT_BASE_MODEL if retrain else DEFAULT_MODEL
    checkpoint = load_checkpoint(model or default, new_head=retrain)
    if manifest and checkpoint.model.config.num_hidden_layers != manifest.model.blocks:
        raise LayerscopeError(
            f"{checkpoint.name} does not have the run's {manifest.model.blocks} blocks."
        )
    return checkpoint


def _questions(
    data: str, pruning: Pruning, reading: Reading, windower: Windower
) -> tuple[Dataset, Dataset | None]:
    """Those to score on, and those to fit on. No passage is in both."""
    scored = labelled_sample(data, reading, windower, pruning.n)
    if pruning.kind == "skip":
        return scored, None
    source = pruning.train or data
    pool = labelled_sample(
        source, replace(reading, split="train") if pruning.train else reading, windower, None
    )
    if not pruning.train:
        # Half of the passages are set aside before the sample to score on is drawn.
        half = [e for e in pool.examples if int(passage_key(e.context), 16) % 2]
        scored = replace(pool, examples=half[: pruning.n])
    seen = {example.context for example in scored.examples}
    count = pruning.train_n or (_REFIT_QUESTIONS if pruning.kind == "head" else None)
    fitted = replace(pool, examples=[e for e in pool.examples if e.context not in seen][:count])
    if not fitted.examples or not scored.examples:
        raise LayerscopeError(
            f"{source} has too few passages besides the scored ones. Give other data with --train."
        )
    return scored, fitted


def _settings(job: PruningJob) -> dict[str, Any]:
    retrain = job.pruning.kind == "retrain"
    settings = {
        "kind": job.pruning.kind,
        "model": job.checkpoint.name,
        # A pre-trained model's new span head is random, and each training records its own.
        **job.checkpoint.fingerprints(with_head=not retrain).as_settings(),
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
