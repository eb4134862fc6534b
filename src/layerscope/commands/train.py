"""Fine-tuning an encoder into an ordinary Hugging Face folder."""

import shutil
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import set_seed

from layerscope.commands.predict import answer_and_score
from layerscope.commands.preflight import answering_for, assumed_of_older_folders, labelled_sample
from layerscope.commands.progress import track
from layerscope.errors import LayerscopeError, first_line
from layerscope.model.engine import Engine, make_windower
from layerscope.model.fast.architectures import keep_blocks
from layerscope.model.kernels import choose_kernel, find_device
from layerscope.model.loading import load_checkpoint, save_checkpoint
from layerscope.qa.labels import labelled_windows
from layerscope.reading.dataset import Dataset
from layerscope.settings import Answering, Execution, Reading, Training
from layerscope.store.files import (
    locked,
    read_json,
    refuse_changes,
    refuse_foreign_folder,
    write_json,
)
from layerscope.store.manifest import library_versions
from layerscope.training.fine_tuning import Folders, fine_tune, is_first_process, process_count

RECORD_NAME = "training.json"


@dataclass(frozen=True)
class TrainingJob:
    model: str
    # Already cut down to the questions to train on.
    dataset: Dataset
    training: Training
    answering: Answering
    execution: Execution
    seed: int
    keep_layers: int | None = None


def train_and_score(
    data: str,
    model: str,
    out: Path,
    *,
    dev: str | None,
    n: int | None,
    dev_n: int | None,
    seed: int,
    keep_layers: int | None,
    options: dict[str, Any],
) -> dict[str, Any] | None:
    """The folder's record; None in all but the first process of a distributed run."""
    reading, answering = Reading.pick(options), Answering.pick(options)
    training, execution = Training.pick(options), Execution.pick(options)
    refuse_foreign_folder(out, RECORD_NAME)
    windower = make_windower(load_checkpoint(model, new_head=True), answering)
    dataset = labelled_sample(data, replace(reading, split=reading.split or "train"), windower, n)
    # Read now, so that a faulty file cannot cost the training.
    held_out = labelled_sample(dev, replace(reading, split="dev"), windower, dev_n) if dev else None
    train(TrainingJob(model, dataset, training, answering, execution, seed, keep_layers), out)
    if not is_first_process():
        return None
    record = read_json(out / RECORD_NAME)
    if held_out:
        engine = Engine(load_checkpoint(out), answering_for(held_out, answering), execution)
        record["dev"] = {"data": held_out.name, **answer_and_score(engine, held_out)[1]}
        write_json(out / RECORD_NAME, record)
    return record


def train(job: TrainingJob, out: Path) -> None:
    """Carries on where an earlier call stopped, and does nothing if that one finished."""
    # Before loading, since a new span head is drawn at random.
    set_seed(job.seed % 2**32)
    checkpoint = load_checkpoint(job.model, new_head=True)
    if job.keep_layers is not None:
        keep_blocks(checkpoint.model, job.keep_layers)
    config, windower = checkpoint.model.config, make_windower(checkpoint, job.answering)
    path, first = out / RECORD_NAME, is_first_process()
    with locked(out) if first else nullcontext():
        earlier = read_json(path) if path.exists() else {}
        precision = job.execution.precision
        if precision == "auto" and earlier:
            precision = earlier["settings"]["precision"]
        kernel = choose_kernel(find_device(job.execution.device), precision, config.hidden_size)
        settings = asdict(job.training) | {
            **checkpoint.fingerprints().as_settings(),
            "data fingerprint": job.dataset.fingerprint(),
            "questions": len(job.dataset.examples),
            "blocks": config.num_hidden_layers,
            "window": windower.length,
            "overlap": windower.overlap,
            "seed": job.seed,
            "precision": kernel.precision,
            "processes": process_count(),
        }
        del settings["save_steps"]
        if earlier and first:
            refuse_changes(out, earlier["settings"], settings, assumed_of_older_folders(settings))
        if earlier.get("finished"):
            return
        windows = labelled_windows(job.dataset.examples, windower)
        record = {
            "model": checkpoint.name,
            "data": job.dataset.name,
            "windows": len(windows),
            "settings": settings,
            "versions": library_versions(),
            "finished": False,
        }
        if first:
            write_json(path, record)
        folders = Folders(resume=out / "resume", snapshots=out / "snapshots")
        try:
            losses = fine_tune(
                checkpoint,
                windows,
                job.training,
                kernel,
                job.seed,
                folders,
                lambda total, done: track("Training", total, first, done),
            )
            if first:
                save_checkpoint(checkpoint, out)
        # torch and safetensors report a full disk with errors of their own.
        except (OSError, RuntimeError, SafetensorError) as error:
            raise LayerscopeError(
                f"Training stopped: {first_line(error)}. Check the free disk space and memory; "
                "the same command resumes."
            ) from error
        if first:
            write_json(path, record | {"finished": True, "losses": losses})
            shutil.rmtree(folders.resume, ignore_errors=True)
