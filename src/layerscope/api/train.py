"""Fine-tuning an encoder into an ordinary Hugging Face folder."""

import shutil
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import set_seed

from layerscope.api.outputs import refuse_overwriting
from layerscope.api.predict import answer_and_score
from layerscope.api.preflight import answering_for, assumed_of_older_folders, labelled_sample
from layerscope.config.answering import Answering
from layerscope.config.calls import takes
from layerscope.config.commands import TrainCall
from layerscope.config.execution import Execution
from layerscope.config.reading import Reading
from layerscope.config.training import Training
from layerscope.data.dataset import Dataset
from layerscope.errors import LayerscopeError, first_line
from layerscope.progress import announce_device, showing_progress, track
from layerscope.readers.anatomy import keep_blocks
from layerscope.readers.devices import find_device
from layerscope.readers.kernels import choose_kernel
from layerscope.readers.loading import Checkpoint, load_checkpoint, load_to_change, save_checkpoint
from layerscope.readers.reader import Reader, load_reader
from layerscope.readers.span.fine_tuning import (
    AFTER_DIVERGING,
    Folders,
    fine_tune,
    is_first_process,
    process_count,
)
from layerscope.readers.span.labels import follows_blank, labelled_windows
from layerscope.readers.span.segments import record_segment_ids
from layerscope.runs.files import (
    locked,
    read_json,
    refuse_changes,
    refuse_foreign_folder,
    write_json,
)
from layerscope.runs.manifest import library_versions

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


@takes(TrainCall)
def train(call: TrainCall) -> TrainedModel | None:
    """Fine-tune a model for question answering into the folder `out`. The same call resumes.

    Under a launcher of several processes, all but the first return None.
    """
    reading, answering = Reading.pick(call.given), Answering.pick(call.given)
    training, execution, folder = (
        Training.pick(call.given),
        Execution.pick(call.given),
        Path(call.out),
    )
    refuse_overwriting(folder, "--out", model=call.model, tokenizer=call.tokenizer)
    refuse_foreign_folder(folder, RECORD_NAME, ["settings", "windows", "finished"], "--out")
    reader = starting_point(call.model, call.tokenizer, call.revision, call.seed, call.keep_layers)
    windower = reader.windower(answering)
    dataset = labelled_sample(
        call.data, replace(reading, split=reading.split or "train"), windower, call.n
    )
    # It is read now, so that a faulty file cannot cost the training.
    held_out = (
        None
        if call.dev is None
        else labelled_sample(call.dev, replace(reading, split="dev"), windower, call.dev_n)
    )
    with showing_progress(call.progress and is_first_process()):
        train_into(folder, reader, TrainingJob(dataset, training, answering, execution, call.seed))
        if not is_first_process():
            return None
        record, scores = read_json(folder / RECORD_NAME), None
        if held_out:
            engine = load_reader(folder).engine(answering_for(held_out, answering), execution)
            _, scores = answer_and_score(engine, held_out)
            write_json(folder / RECORD_NAME, record | {"dev": {"data": held_out.name, **scores}})
    losses = {each["step"]: each["loss"] for each in record["losses"]}
    return TrainedModel(folder, len(dataset.examples), record["windows"], losses, scores)


def starting_point(
    model: Any, tokenizer: Any, revision: str | None, seed: int, keep_layers: int | None
) -> Reader:
    # The seed comes first, since a new span head is drawn at random while the model loads.
    set_seed(int(seed) % 2**32)
    checkpoint = load_to_change(model, tokenizer, revision)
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
    config, answering = checkpoint.model.config, reader.settled(job.answering)
    record_segment_ids(checkpoint, answering.segment_ids)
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
            "segment_ids": answering.segment_ids,
            "control_tokens": answering.control_tokens,
            "seed": job.seed,
            "precision": kernel.precision,
            "processes": process_count(),
        }
        del settings["save_steps"]
        if earlier and first:
            refuse_changes(
                out, earlier["settings"], settings, assumed_of_older_folders(settings, reader)
            )
        if earlier.get("finished"):
            _require_weights(out)
            return
        windows = labelled_windows(job.dataset.examples, windower)
        if (
            earlier
            and "segment_ids" not in earlier["settings"]
            and any(map(follows_blank, windows))
        ):
            raise LayerscopeError(
                f"{out} was begun by release 0.1.0, which put some labels on a blank token. "
                "That has been corrected, so train again into a new --out."
            )
        announce_device(str(kernel.device), kernel.precision)
        record = {
            **checkpoint.origin(),
            "device": str(kernel.device),
            "max_answer_tokens": answering.max_answer_tokens,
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
            _refuse_diverged(checkpoint)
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


def _require_weights(out: Path) -> None:
    try:
        load_checkpoint(out, new_head=True)
    except LayerscopeError as error:
        raise LayerscopeError(
            f"{out} was trained to the end, but no longer loads. Delete the folder, or choose a "
            f"new --out, to train again. {error}"
        ) from None


def _refuse_diverged(checkpoint: Checkpoint) -> None:
    """The loss is seen before each step, so it cannot tell what the last steps did."""
    try:
        if all(weight.isfinite().all() for weight in checkpoint.model.parameters()):
            Reader(checkpoint)
            return
    except LayerscopeError as error:
        raise LayerscopeError(f"{error} {AFTER_DIVERGING}") from None
    raise LayerscopeError(f"The training diverged: its weights are not finite. {AFTER_DIVERGING}")
