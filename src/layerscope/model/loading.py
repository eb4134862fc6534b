"""A transformers model and its tokenizer, from a name, a folder or the caller."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub.utils
import torch
import transformers
from transformers import AutoConfig, AutoModelForQuestionAnswering, AutoTokenizer

from layerscope.errors import LayerscopeError, first_line
from layerscope.model.fast.architectures import architecture_of
from layerscope.model.fingerprints import Fingerprints, fingerprints

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    name: str
    model: Any
    tokenizer: Any

    def fingerprints(self, *, with_head: bool = True) -> Fingerprints:
        return fingerprints(self.model, self.tokenizer, with_head=with_head)


def load_checkpoint(model: Any, tokenizer: Any = None, *, new_head: bool = False) -> Checkpoint:
    """`new_head` accepts an encoder whose span head has yet to be trained."""
    if isinstance(model, (str, os.PathLike)):
        name = os.fspath(model)
        model = _load_model(name, new_head)
    elif isinstance(model, transformers.PreTrainedModel):
        name = model.name_or_path
        _check_loaded(model)
    else:
        raise LayerscopeError(
            f"Give a name, a folder or a transformers model, not a {type(model).__name__}."
        )
    if tokenizer is None and not name:
        raise LayerscopeError("This model was not loaded by name, so pass its tokenizer= too.")
    if tokenizer is None or isinstance(tokenizer, (str, os.PathLike)):
        source = os.fspath(tokenizer or name)
        with _loading(source):
            tokenizer = AutoTokenizer.from_pretrained(source)
    name = name or type(model).__name__
    _check_tokenizer(name, tokenizer, model)
    if not new_head and not model.qa_outputs.bias.any():
        log.warning("%s: the span head's bias is exactly zero. Was it ever trained?", name)
    return Checkpoint(name, model, tokenizer)


def _load_model(name: str, new_head: bool) -> Any:
    path = Path(name)
    if path.is_dir() and not (path / "config.json").is_file():
        raise LayerscopeError(f"{name}: not a model's folder, since it has no config.json.")
    if not path.is_dir() and (path.exists() or path.is_absolute() or name.startswith(".")):
        raise LayerscopeError(f"{name}: no such model folder.")
    with _loading(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        architecture_of(config)
        model, info = AutoModelForQuestionAnswering.from_pretrained(
            name, config=config, dtype=torch.float32, output_loading_info=True
        )
    missing = sorted(info["missing_keys"])
    if in_encoder := [key for key in missing if not key.startswith("qa_outputs")]:
        raise LayerscopeError(f"{name} lacks {len(in_encoder)} weights, such as {in_encoder[0]}.")
    if missing and not new_head:
        raise _untrained(name)
    return model


def _check_loaded(model: Any) -> None:
    architecture_of(model.config)
    if not hasattr(model, "qa_outputs"):
        raise LayerscopeError(
            f"{type(model).__name__} has no span head. Load it with AutoModelForQuestionAnswering."
        )
    saved_as = model.config.architectures or ["QuestionAnswering"]
    # transformers starts a head that the checkpoint lacks with a zero bias.
    if not any("QuestionAnswering" in c for c in saved_as) and not model.qa_outputs.bias.any():
        raise _untrained(model.name_or_path)


def _untrained(name: str) -> LayerscopeError:
    return LayerscopeError(
        f"{name} has no trained span head, so its answers would be noise. "
        "Choose a question-answering checkpoint, or fine-tune this one first."
    )


def _check_tokenizer(name: str, tokenizer: Any, model: Any) -> None:
    if not getattr(tokenizer, "is_fast", False):
        raise LayerscopeError(f"{name}: the tokenizer gives no character offsets; use a fast one.")
    # Without vocabulary files transformers builds a tokenizer of special tokens alone.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise LayerscopeError(f"{name}: the tokenizer's files are missing.")
    if len(tokenizer) > model.config.vocab_size:
        raise LayerscopeError(
            f"{name}: the tokenizer has {len(tokenizer):,} tokens, "
            f"and the model only {model.config.vocab_size:,}."
        )


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Its load reports and bars repeat what we check and say ourselves."""
    settings = transformers.utils.logging
    verbosity, bars = settings.get_verbosity(), settings.is_progress_bar_enabled()
    settings.set_verbosity_error()
    settings.disable_progress_bar()
    # That also hides the hub's download bars, which a first-time user needs.
    if bars and sys.stderr.isatty():
        huggingface_hub.utils.enable_progress_bars()
    try:
        yield
    finally:
        settings.set_verbosity(verbosity)
        if bars:
            settings.enable_progress_bar()


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        with quiet_transformers():
            yield
    except LayerscopeError as error:
        raise LayerscopeError(f"{name}: {error}") from None
    # The hub client, safetensors and tokenizers each raise errors of their own.
    except Exception as error:
        hint = "" if Path(name).is_dir() else " Check its name and the network, or give a folder."
        raise LayerscopeError(
            f"Could not load the model {name!r}: {first_line(error).rstrip('.')}.{hint}"
        ) from error


def pack_checkpoint(checkpoint: Checkpoint) -> dict[str, bytes]:
    """The files of a model's folder, for workers that share no disk with us."""
    with tempfile.TemporaryDirectory() as folder:
        save_checkpoint(checkpoint, Path(folder))
        return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def unpack_checkpoint(files: dict[str, bytes]) -> Checkpoint:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        # The sender has checked the head.
        return load_checkpoint(folder, new_head=True)


def save_checkpoint(checkpoint: Checkpoint, folder: Path) -> None:
    with quiet_transformers():
        checkpoint.model.save_pretrained(folder)
        checkpoint.tokenizer.save_pretrained(folder)
