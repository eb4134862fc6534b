"""A transformers model and its tokenizer, from a name, a folder or the caller."""

import copy
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub.utils
import torch
import transformers
from transformers import (
    MODEL_FOR_QUESTION_ANSWERING_MAPPING,
    AutoConfig,
    AutoModelForQuestionAnswering,
    AutoTokenizer,
)

from layerscope.errors import LayerscopeError, first_line
from layerscope.model.anatomy import head_parts, span_layer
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
        _check_loaded(model, new_head)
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
    if not new_head and _has_zero_bias(model):
        log.warning("%s: the span head's bias is exactly zero. Was it ever trained?", name)
    return Checkpoint(name, model, tokenizer)


def load_to_change(model: Any, tokenizer: Any = None) -> Checkpoint:
    """A checkpoint that may be trained or cut. A caller's own model is copied first."""
    own = copy.deepcopy(model).float() if isinstance(model, transformers.PreTrainedModel) else model
    return load_checkpoint(own, tokenizer, new_head=True)


def _load_model(name: str, new_head: bool) -> Any:
    path = Path(name)
    if path.is_dir() and not (path / "config.json").is_file():
        raise LayerscopeError(f"{name}: not a model's folder, since it has no config.json.")
    if not path.is_dir() and (path.exists() or path.is_absolute() or name.startswith(".")):
        raise LayerscopeError(f"{name}: no such model folder.")
    with _loading(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if type(config) not in MODEL_FOR_QUESTION_ANSWERING_MAPPING:
            raise _unsupported(config, "transformers has no span reader for it")
        _check_configuration(config)
        model, info = AutoModelForQuestionAnswering.from_pretrained(
            name, config=config, dtype=torch.float32, output_loading_info=True
        )
    # A pooler has no part in the answer.
    missing = sorted(key for key in info["missing_keys"] if ".pooler." not in key)
    head = tuple(f"{part}." for part in head_parts(model))
    if in_encoder := [key for key in missing if not key.startswith(head)]:
        raise LayerscopeError(f"{name} lacks {len(in_encoder)} weights, such as {in_encoder[0]}.")
    if missing and not new_head:
        raise _untrained(name)
    return model


def _check_configuration(config: Any) -> None:
    """What can be refused before any weights are fetched."""
    reasons = {
        "it is an encoder-decoder, whose answer does not come through one stack of blocks": (
            getattr(config, "is_encoder_decoder", False)
        ),
        "transformers 5 silently ignores its relative positions": (
            getattr(config, "position_embedding_type", None)
            in ("relative_key", "relative_key_query")
        ),
    }
    for reason, applies in reasons.items():
        if applies:
            raise _unsupported(config, reason)


def _unsupported(config: Any, reason: str) -> LayerscopeError:
    return LayerscopeError(f"This {config.model_type} model is not supported: {reason}.")


def _check_loaded(model: Any, new_head: bool) -> None:
    _check_configuration(model.config)
    names = " ".join(each.__name__ for each in type(model).__mro__)
    if "QuestionAnswering" not in names and not hasattr(model, "qa_outputs"):
        raise LayerscopeError(
            f"{type(model).__name__} has no span head. Load it with AutoModelForQuestionAnswering."
        )
    saved_as = model.config.architectures or ["QuestionAnswering"]
    was_a_reader = any("QuestionAnswering" in name for name in saved_as)
    if not new_head and not was_a_reader and _has_zero_bias(model):
        raise _untrained(model.name_or_path)


def _has_zero_bias(model: Any) -> bool:
    """transformers starts a head that the checkpoint lacks with a zero bias."""
    bias = getattr(span_layer(model), "bias", None)
    return bias is not None and not bias.any()


def _untrained(name: str) -> LayerscopeError:
    return LayerscopeError(
        f"{name} has no trained span head, so its answers would be noise. "
        "Choose a question-answering checkpoint, or fine-tune this one with `layerscope train`."
    )


def _check_tokenizer(name: str, tokenizer: Any, model: Any) -> None:
    if not getattr(tokenizer, "is_fast", False):
        raise LayerscopeError(f"{name}: the tokenizer gives no character offsets; use a fast one.")
    # Without vocabulary files transformers builds a tokenizer of special tokens alone.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise LayerscopeError(f"{name}: the tokenizer's files are missing.")
    if len(tokenizer) > getattr(model.config, "vocab_size", len(tokenizer)):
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


def save_checkpoint(checkpoint: Checkpoint, folder: Path) -> None:
    with quiet_transformers():
        checkpoint.model.save_pretrained(folder)
        checkpoint.tokenizer.save_pretrained(folder)
