"""Fine-tuning an encoder into an ordinary Hugging Face folder."""

import os
import shutil
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from safetensors import SafetensorError
from transformers import set_seed

from layerscope.commands.predict import answer_and_score
from layerscope.commands.preflight import answering_for, assumed_of_older_folders, labelled_sample
from layerscope.commands.progress import showing_progress, track
from layerscope.errors import LayerscopeError, first_line
from layerscope.keywords import TrainKeywords, shows_keywords
from layerscope.model.anatomy import keep_blocks
from layerscope.model.devices import find_device
from layerscope.model.kernels import choose_kernel
from layerscope.model.loading import load_to_change, save_checkpoint
from layerscope.model.reader import Reader, load_reader
from layerscope.options import check_counts
from layerscope.qa.labels import labelled_windows
from layerscope.reading.dataset import Dataset, Source
from layerscope.settings import DEFAULT_BASE_MODEL, Answering, Execution, Reading, Training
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
class TrainedModel:
    """A fine-tuned model.

    Attributes:
        path: Its folder, which any command takes as its model.
        questions, windows: How many it was trained on.
        losses: The training loss, by step.
        scores: On the `dev` data, by the names that `layerscope predict` prints; else None.
    """

    path: Path
    questions: int
    windows: int
    losses: dict[int, float] = field(repr=False)
    scores: dict[str, Any] | None


@shows_keywords
def train(
    data: Source,
    model: Any = DEFAULT_BASE_MODEL,
    *,
    out: str | os.PathLike[str],
    tokenizer: Any = None,
    dev: Source | None = None,
    n: int | None = None,
    dev_n: int | None = None,
    seed: int = 0,
    keep_layers: int | None = None,
    progress: bool = True,
    **options: Unpack[TrainKeywords],
) -> TrainedModel | None:
    """Fine-tune a model for question answering into the folder `out`. The same call resumes.

    Under a launcher of several processes, all but the first return None.

    Args:
        data, model, tokenizer, progress: As for `study`. The model needs no span head yet.
        dev: Data to score the result on.
        n, dev_n: Train on, and score on, only a sample of so many questions.
        seed: The seed of the new head, the order and dropout.
        keep_layers: First drop all blocks above these.
        options: The other flags of `layerscope train`.
    """
    check_counts(1, n=n, dev_n=dev_n, keep_layers=keep_layers)
    check_counts(0, seed=seed)
    reading, answering = Reading.pick(options), Answering.pick(options)
    training, execution, folder = Training.pick(options), Execution.pick(options), Path(out)
    refuse_foreign_folder(folder, RECORD_NAME)
    reader = starting_point(model, tokenizer, seed, keep_layers)
    windower = reader.windower(answering)
    dataset = labelled_sample(data, replace(reading, split=reading.split or "train"), windower, n)
    # It is read now, so that a faulty file cannot cost the training.
    held_out = (
        None
        if dev is None
        else labelled_sample(dev, replace(reading, split="dev"), windower, dev_n)
    )
    with showing_progress(progress and is_first_process()):
        train_into(folder, reader, TrainingJob(dataset, training, answering, execution, seed))
        if not is_first_process():
            return None
        record, scores = read_json(folder / RECORD_NAME), None
        if held_out:
            engine = load_reader(folder).engine(answering_for(held_out, answering), execution)
            _, scores = answer_and_score(engine, held_out)
            write_json(folder / RECORD_NAME, record | {"dev": {"data": held_out.name, **scores}})
    losses = {each["step"]: each["loss"] for each in record["losses"]}
    return TrainedModel(folder, len(dataset.examples), record["windows"], losses, scores)


def starting_point(model: Any, tokenizer: Any, seed: int, keep_layers: int | None) -> Reader:
    # The seed comes first, since a new span head is drawn at random while the model loads.
    set_seed(int(seed) % 2**32)
    checkpoint = load_to_change(model, tokenizer)
    if keep_layers is not None:
        keep_blocks(checkpoint.model, int(keep_layers))
    return Reader(checkpoint)


@dataclass(frozen=True)
class TrainingJob:
    # It holds only the questions to train on.
    dataset: Dataset
    training: Training
    answering: Answering
    execution: Execution
    seed: int


def train_into(out: Path, reader: Reader, job: TrainingJob) -> None:
    """Carries on where an earlier call stopped, and does nothing if that one finished."""
    checkpoint, windower = reader.checkpoint, reader.windower(job.answering)
    config = checkpoint.model.config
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
                partial(track, "Training"),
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
