"""Fine-tuning on transformers' Trainer."""

import math
import os
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.state import AcceleratorState, PartialState
from torch.nn.utils.rnn import pad_sequence
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments, set_seed
from transformers.trainer_pt_utils import get_length_grouped_indices

from layerscope.config.training import Training
from layerscope.data.sampling import stable_hash
from layerscope.errors import LayerscopeError
from layerscope.progress import track
from layerscope.readers.anatomy import takes_segment_ids
from layerscope.readers.fast.architectures import is_plain_encoder
from layerscope.readers.fetching import quiet_transformers
from layerscope.readers.kernels import Kernel
from layerscope.readers.loading import Checkpoint, save_checkpoint
from layerscope.readers.span.labels import Labelled

_ADAM_EPSILON = 1e-6
_LEAST_RESUME_POINTS = 10
# A file of this name is written last, so a resume point without it was cut short.
_WHOLE = "whole"
AFTER_DIVERGING = "Train again with a lower --learning-rate, into a new --out."


@dataclass(frozen=True)
class Folders:
    resume: Path
    snapshots: Path


def is_first_process() -> bool:
    return int(os.environ.get("RANK", "0")) == 0


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, which transformers draws from, and then put the caller's back."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    # Asking a GPU for its state would claim memory on it, so only this process's own is kept.
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices=gpus):
            set_seed(seed % 2**32)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def _keeping_accelerates_state() -> Iterator[None]:
    """accelerate keeps one device and precision for the process, which Trainer overwrites."""
    shared = [AcceleratorState._shared_state, PartialState._shared_state]
    before = [dict(each) for each in shared]
    try:
        yield
    finally:
        for state, values in zip(shared, before, strict=True):
            state.clear()
            state.update(values)


@_keeping_accelerates_state()
def fine_tune(
    checkpoint: Checkpoint,
    windows: Sequence[Labelled],
    training: Training,
    kernel: Kernel,
    seed: int,
    folders: Folders,
) -> list[dict[str, float]]:
    """Train the model in place, from the last resume point if there is one. Returns the losses."""
    if kernel.device.index is not None:
        raise LayerscopeError("To train on certain GPUs, set CUDA_VISIBLE_DEVICES, not --device.")
    steps_an_epoch = math.ceil(math.ceil(len(windows) / training.batch_size) / process_count())
    steps = math.ceil(training.epochs * steps_an_epoch)
    on_cpu, callers_group = kernel.device.type == "cpu", _in_process_group()
    arguments = TrainingArguments(
        output_dir=str(folders.resume),
        max_steps=steps,
        per_device_train_batch_size=training.batch_size,
        learning_rate=training.learning_rate,
        lr_scheduler_type="linear",
        warmup_steps=round(training.warmup * steps),
        weight_decay=training.weight_decay,
        adam_epsilon=_ADAM_EPSILON,
        max_grad_norm=1.0,
        bf16=kernel.precision == "bf16",
        use_cpu=on_cpu,
        seed=seed % 2**32,
        save_steps=min(training.save_steps, math.ceil(steps / _LEAST_RESUME_POINTS)),
        save_total_limit=2,
        logging_steps=math.ceil(steps / 50),
        logging_nan_inf_filter=False,
        ddp_backend="gloo" if on_cpu and process_count() > 1 else None,
        # Some models hold weights that a span reader never uses, such as LUKE's for entities.
        ddp_find_unused_parameters=not is_plain_encoder(checkpoint.model.config),
        dataloader_pin_memory=kernel.device.type == "cuda",
        remove_unused_columns=False,
        disable_tqdm=True,
        report_to="none",
    )
    # In float32, Trainer would otherwise take its precision from the launcher's environment.
    arguments.mixed_precision = "bf16" if kernel.precision == "bf16" else "no"
    if arguments.n_gpu > 1:
        # Trainer would copy the model to each GPU in one process, and multiply the batch size.
        arguments._n_gpu = 1
    snapshot_steps = {round(i * steps / training.snapshots) for i in range(training.snapshots)}
    with seeded(seed), quiet_transformers(), ExitStack() as stack:
        trainer = Trainer(
            checkpoint.model,
            arguments,
            partial(collate, checkpoint=checkpoint),
            windows,
            callbacks=[_Supervisor(checkpoint, folders, snapshot_steps, stack)],
        )
        trainer.remove_callback(PrinterCallback)
        order = _LengthSampler(
            windows, training.batch_size, seed, lambda: trainer.state.global_step // steps_an_epoch
        )
        trainer._get_train_sampler = lambda *_: order
        _wait_for_all()
        points = [path.parent for path in folders.resume.glob(f"checkpoint-*/{_WHOLE}")]
        last = max(points, key=lambda path: int(path.name.split("-")[1]), default=None)
        _refuse_disagreement(last.name if last else None, folders.resume)
        if last:
            # Early releases of Trainer 5 silently leave the layer norms out when they resume.
            checkpoint.model.load_state_dict(
                type(checkpoint.model).from_pretrained(last).state_dict()
            )
        trainer.train(resume_from_checkpoint=str(last) if last else None)
    _wait_for_all()
    if _in_process_group() and not callers_group:
        torch.distributed.destroy_process_group()
    trainer.accelerator.unwrap_model(checkpoint.model, keep_fp32_wrapper=False)
    # Under mixed precision, unwrapping leaves a `forward` that is bound to the model twice.
    vars(checkpoint.model).pop("forward", None)
    return [
        {"step": e["step"], "loss": e["loss"]} for e in trainer.state.log_history if "loss" in e
    ]


def collate(batch: Sequence[Labelled], checkpoint: Checkpoint) -> dict[str, torch.Tensor]:
    """The model's inputs and labels, padded on the right to the batch's longest window."""

    def padded(rows: list[Any], value: int = 0) -> torch.Tensor:
        return pad_sequence([torch.tensor(row).long() for row in rows], True, value)

    padding_id = checkpoint.tokenizer.pad_token_id or 0
    inputs = {
        "input_ids": padded([each.window.token_ids for each in batch], padding_id),
        "attention_mask": padded([[1] * len(each.window.token_ids) for each in batch]),
        "start_positions": torch.tensor([each.start for each in batch]),
        "end_positions": torch.tensor([each.end for each in batch]),
    }
    types = padded([each.window.type_ids for each in batch])
    typed = types.any() and takes_segment_ids(checkpoint.model)
    return inputs | {"token_type_ids": types} if typed else inputs


class _LengthSampler(torch.utils.data.Sampler[int]):
    """Orders windows into batches of like length. Unlike Trainer's, the order survives resuming."""

    def __init__(
        self, windows: Sequence[Labelled], batch_size: int, seed: int, epoch: Callable[[], int]
    ) -> None:
        self.lengths = [len(each.window.token_ids) for each in windows]
        self.batch_size, self.seed, self.epoch = batch_size, seed, epoch

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[int]:
        generator = torch.Generator().manual_seed(stable_hash(self.seed, self.epoch()))
        return iter(get_length_grouped_indices(self.lengths, self.batch_size, generator=generator))


class _Supervisor(TrainerCallback):
    """Shows progress, marks whole resume points, keeps snapshots and stops a diverged run."""

    def __init__(
        self, checkpoint: Checkpoint, folders: Folders, steps: set[int], stack: ExitStack
    ) -> None:
        self.checkpoint, self.folders, self.snapshot_steps = checkpoint, folders, steps
        self.stack = stack

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        progress = track("Training", state.max_steps, state.global_step)
        self.advance = self.stack.enter_context(progress)
        self._snapshot(state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.advance(1)
        self._snapshot(state.global_step)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if not math.isfinite(logs.get("loss", 0)):
            raise LayerscopeError(
                f"The loss is not finite at step {state.global_step}. {AFTER_DIVERGING}"
            )

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        _wait_for_all()
        if is_first_process():
            (self.folders.resume / f"checkpoint-{state.global_step}" / _WHOLE).touch()

    def _snapshot(self, step: int) -> None:
        if step in self.snapshot_steps and is_first_process():
            save_checkpoint(self.checkpoint, self.folders.snapshots / f"step-{step:06d}")


def _refuse_disagreement(resume_point: str | None, folder: Path) -> None:
    """Only the first process writes resume points, so on another disk the others find none."""
    if not _in_process_group():
        return
    found: list[str | None] = [None] * process_count()
    torch.distributed.all_gather_object(found, resume_point)
    if len(set(found)) > 1:
        raise LayerscopeError(
            f"The processes find different resume points in {folder}: {found}. "
            "To resume on several machines, --out must be on a disk that they all share."
        )


def _in_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _wait_for_all() -> None:
    if _in_process_group():
        torch.distributed.barrier()
