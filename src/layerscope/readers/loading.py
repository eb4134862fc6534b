"""A transformers model and its tokenizer, from a name, a folder or the caller."""

import copy
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import (
    MODEL_FOR_QUESTION_ANSWERING_MAPPING,
    AutoConfig,
    AutoModelForQuestionAnswering,
)
from transformers.utils.peft_utils import find_adapter_config_file

from layerscope.errors import LayerscopeError
from layerscope.readers.anatomy import head_parts, span_layer
from layerscope.readers.fetching import Pinned, fetching, pinned, quiet_transformers
from layerscope.readers.fingerprints import Fingerprints, fingerprints
from layerscope.readers.tokenizer import check_tokenizer, load_tokenizer

log = logging.getLogger(__name__)

_MERGE_THE_ADAPTER = (
    "Merge it into its model first, with the peft library: AutoPeftModelForQuestionAnswering"
    ".from_pretrained(FOLDER).merge_and_unload().save_pretrained(NEW_FOLDER)"
)


@dataclass(frozen=True)
class Checkpoint:
    name: str
    model: Any
    tokenizer: Any
    # As the user gave them, if they did.
    tokenizer_name: str | None = None
    revision: str | None = None
    # Whole sentences on why the model's answers may be off. They stand on its reports too.
    doubts: tuple[str, ...] = ()

    def fingerprints(self, *, with_head: bool = True) -> Fingerprints:
        return fingerprints(self.model, self.tokenizer, with_head=with_head)

    def origin(self) -> dict[str, str | None]:
        return {"model": self.name, "tokenizer": self.tokenizer_name, "revision": self.revision}


def load_checkpoint(
    model: Any, tokenizer: Any = None, revision: str | None = None, *, new_head: bool = False
) -> Checkpoint:
    """`new_head` accepts an encoder whose span head has yet to be trained."""
    named = isinstance(model, (str, os.PathLike))
    if revision is not None and (not named or Path(model).is_dir()):
        raise LayerscopeError("--revision is for a model that is named on the hub.")
    commit = Pinned()
    if named:
        name = os.fspath(model)
        commit = pinned(name, revision)
        model = _load_model(name, commit, new_head)
    elif isinstance(model, transformers.PreTrainedModel):
        name = model.name_or_path
        _check_loaded(model, new_head)
    else:
        hint = " Its merge_and_unload() gives one." if hasattr(model, "merge_and_unload") else ""
        raise LayerscopeError(
            f"Give a name, a folder or a transformers model, not a {type(model).__name__}.{hint}"
        )
    if tokenizer is None and not name:
        raise LayerscopeError("This model was not loaded by name, so pass its tokenizer= too.")
    tokenizer_name = os.fspath(tokenizer) if isinstance(tokenizer, (str, os.PathLike)) else None
    if tokenizer is None or tokenizer_name is not None:
        source = tokenizer_name or name
        tokenizer = load_tokenizer(source, commit if source == name else Pinned())
    name = name or type(model).__name__
    check_tokenizer(name, tokenizer, model)
    if not new_head and _has_zero_bias(model):
        log.warning("%s: the span head's bias is exactly zero. Was it ever trained?", name)
    return Checkpoint(name, model, tokenizer, tokenizer_name, revision)


def load_to_change(model: Any, tokenizer: Any, revision: str | None) -> Checkpoint:
    """A checkpoint that may be trained or cut. A caller's own model is copied first."""
    own = copy.deepcopy(model).float() if isinstance(model, transformers.PreTrainedModel) else model
    return load_checkpoint(own, tokenizer, revision, new_head=True)


def _load_model(name: str, commit: Pinned, new_head: bool) -> Any:
    _check_folder(name)
    revision = commit.revision
    with fetching("model", name):
        if find_adapter_config_file(name, **commit._asdict()):
            raise LayerscopeError(
                f"it holds an adapter, which is not applied. {_MERGE_THE_ADAPTER}"
            )
        config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
        if type(config) not in MODEL_FOR_QUESTION_ANSWERING_MAPPING:
            raise _unsupported(config, "transformers has no span reader for it")
        _check_configuration(config)
        # DistilBERT would spend a second on a table of sines, which its stored weights replace.
        if sinusoidal := getattr(config, "sinusoidal_pos_embds", False):
            config.sinusoidal_pos_embds = False
        model, info = AutoModelForQuestionAnswering.from_pretrained(
            name, config=config, revision=revision, dtype=torch.float32, output_loading_info=True
        )
        if sinusoidal:
            model.config.sinusoidal_pos_embds = True
    # A pooler has no part in the answer.
    missing = sorted(key for key in info["missing_keys"] if ".pooler." not in key)
    if any(part in key for key in info["unexpected_keys"] for part in (".lora_", ".adapters.")):
        raise LayerscopeError(
            f"{name}: its weights hold an adapter that was never merged. {_MERGE_THE_ADAPTER}"
        )
    head = tuple(f"{part}." for part in head_parts(model))
    if in_encoder := [key for key in missing if not key.startswith(head)]:
        raise LayerscopeError(f"{name} lacks {len(in_encoder)} weights, such as {in_encoder[0]}.")
    if missing and not new_head:
        raise _untrained(name)
    return model


def _check_folder(name: str) -> None:
    path = Path(name)
    if not path.is_dir():
        if path.exists() or path.is_absolute() or name.startswith("."):
            raise LayerscopeError(f"{name}: no such model folder.")
    elif not any((path / each).is_file() for each in ("config.json", "adapter_config.json")):
        if (path / "language_model_config.json").is_file():
            raise LayerscopeError(
                f"{name} is in FARM's format. Convert it with Haystack 1: "
                "FARMReader(FOLDER).inferencer.model.convert_to_transformers()[0]"
                ".save_pretrained(NEW_FOLDER), and copy the tokenizer's files there."
            )
        raise LayerscopeError(f"{name}: not a model's folder, since it has no config.json.")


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


def save_checkpoint(checkpoint: Checkpoint, folder: Path) -> None:
    with quiet_transformers():
        checkpoint.model.save_pretrained(folder)
        checkpoint.tokenizer.save_pretrained(folder)
