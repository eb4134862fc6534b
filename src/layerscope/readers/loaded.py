"""A model that is loaded and probed once, and then gives a reader for any settings."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from layerscope.config.answering import Answering
from layerscope.config.execution import Execution
from layerscope.config.recipe import METHODS, Recipe, named_recipe, warn_of_idle_settings
from layerscope.data.records import Array
from layerscope.errors import LayerscopeError
from layerscope.readers.anatomy import longest_input, same_logits
from layerscope.readers.backbone import running
from layerscope.readers.batching import Batcher
from layerscope.readers.changes import foreign_code
from layerscope.readers.devices import find_device
from layerscope.readers.fetching import quiet_transformers
from layerscope.readers.fingerprints import Fingerprints
from layerscope.readers.kernels import Kernel, choose_kernel
from layerscope.readers.loading import Checkpoint, load_checkpoint, save_checkpoint
from layerscope.readers.probe import LONGEST_PROBE, Parts, probe
from layerscope.readers.span.reader import SpanReader
from layerscope.readers.span.segments import record_input_format, with_model_defaults
from layerscope.readers.span.windows import Windower
from layerscope.readers.wrappers import refuse_hooks

log = logging.getLogger(__name__)


class LoadedModel:
    def __init__(self, checkpoint: Checkpoint, *, held_by_caller: bool = False) -> None:
        refuse_hooks(checkpoint.wrappers)
        self._as_loaded, self.held_by_caller = checkpoint, held_by_caller
        self.hooked_parts = foreign_code(checkpoint.model, besides=["peft"])
        self.checkpoint, self.name = _with_doubt_of(self.hooked_parts, checkpoint), checkpoint.name
        limit = longest_input(checkpoint.model)
        for_probing = Answering(window=min(limit, LONGEST_PROBE), overlap=0)
        self._usual = with_model_defaults(checkpoint, for_probing)
        self._windower = Windower(checkpoint.tokenizer, self._usual, limit)
        # Only the latest kernel's parts are kept, since each may hold a copy of the weights.
        self._parts: dict[Kernel, Parts] = {}
        self._warned_of_baseline = False
        self._probed = probe(checkpoint, self._windower, may_be_changed=held_by_caller)

    @property
    def blocks(self) -> int:
        return int(self.checkpoint.model.config.num_hidden_layers)

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """The fingerprints cover which parts have hooks, though not what those hooks do."""
        found = self.checkpoint.fingerprints()
        if not self.hooked_parts:
            return found
        with_hooks = repr([found.version_2, self.hooked_parts]).encode()
        return found._replace(version_2=hashlib.sha256(with_hooks).hexdigest())

    def current(self) -> "LoadedModel":
        """Returns the model as it is now. One that the caller holds is probed afresh."""
        if not self.held_by_caller:
            return self
        fresh = LoadedModel(self._as_loaded, held_by_caller=True)
        fresh._warned_of_baseline = self._warned_of_baseline
        return fresh

    def windower(self, answering: Answering) -> Windower:
        return self._windower.with_settings(self.settled(answering))

    def settled(self, answering: Answering) -> Answering:
        """Returns the settings with the defaults that depend on the model filled in."""
        sized = self._windower.with_settings(answering)
        answering = replace(answering, window=sized.length, overlap=sized.overlap)
        return with_model_defaults(self.checkpoint, answering)

    def reader(self, answering: Answering, execution: Execution) -> SpanReader:
        device, width = find_device(execution.device), self.checkpoint.model.config.hidden_size
        kernel = choose_kernel(device, execution.precision, width)
        if kernel not in self._parts:
            with running(gradients=False), quiet_transformers():
                self._parts = {kernel: self._probed.parts_on(kernel)}
        backbone, head = self._parts[kernel]
        batcher, answering = Batcher(device, execution.batch_memory), self.settled(answering)
        return SpanReader(backbone, head, self.windower(answering), batcher, answering)

    def baselines(self, recipe: Recipe) -> list[str]:
        """Returns the baselines from which the recipe can integrate, the usual one first."""
        ids = self._windower.filler_ids
        tokens = [name for name in ("mask", "pad") if ids[name] is not None]
        if not (recipe.is_flow or self._probed.singular_at_zero):
            return ["zero", *tokens]
        return tokens or ["zero" if ids["unknown"] is None else "unknown"]

    def recipe(self, name: str, options: Mapping[str, Any], *, quietly: bool = False) -> Recipe:
        """Returns a named recipe. An adaptive one gets a baseline that converges for this model."""
        recipe = named_recipe(name, options)
        warn_of_idle_settings(recipe, options)
        if options.get("baseline") is not None:
            return recipe
        if recipe.is_flow:
            if (baseline := self.baselines(recipe)[0]) == "zero":
                raise LayerscopeError(
                    f"Flow starts from a text of mask, pad or unknown tokens, and the tokenizer of "
                    f"{self.name} has none of them. Use the default recipe."
                )
            return replace(recipe, baseline=baseline)
        if not self._probed.singular_at_zero:
            return recipe
        if recipe.rule == "adaptive":
            recipe = Recipe.pick(vars(recipe) | {"baseline": self.baselines(recipe)[0]})
        if recipe.integrates and not (quietly or self._warned_of_baseline):
            self._warned_of_baseline = True
            log.warning(
                "The output of %s jumps as its hidden states leave zero, so an integral from the "
                "zero baseline cannot converge. %s --baseline chooses another.",
                self.name,
                "This recipe starts there all the same, and its layers will be flagged."
                if recipe.baseline == "zero"
                else f"The {recipe.baseline} baseline is used.",
            )
        return recipe

    def recipe_name(self, name: str, chosen: Recipe) -> str:
        if chosen.method != named_recipe(name, {}).method:
            return f"{name}, by {METHODS[chosen.method].label}"
        # Asking for a contrast does not count as modifying the recipe.
        asked = {"target": "contrast"} if chosen.target == "contrast" else {}
        return name if chosen == self.recipe(name, asked, quietly=True) else f"{name}, modified"

    def packed(self) -> "PackedModel":
        if foreign_code(self.checkpoint.model):
            raise _cannot_go_to_workers(self.name)
        with tempfile.TemporaryDirectory() as folder:
            save_checkpoint(self.checkpoint, Path(folder))
            files = {
                path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()
            }
        return PackedModel(self.name, files, self._usual, self.held_by_caller, self._probed.logits)


def _with_doubt_of(hooked: list[str], checkpoint: Checkpoint) -> Checkpoint:
    if not hooked:
        return checkpoint
    named = ", ".join(hooked[:3]) + " and more" * (len(hooked) > 3)
    doubt = (
        f"The model ran with hooks or code of the caller's, on {named}. The results include them."
    )
    return replace(checkpoint, doubts=(*checkpoint.doubts, doubt))


def _cannot_go_to_workers(name: str) -> LayerscopeError:
    return LayerscopeError(
        f"{name} would compute something else once it is saved and loaded again, so it cannot go "
        "to workers. A model with hooks, adapters or changed code needs a single process."
    )


@dataclass(frozen=True)
class PackedModel:
    """The files of a model's folder, for workers that share no disk with us."""

    name: str
    files: dict[str, bytes]
    usual: Answering
    # A model that the caller holds is probed on more tokens, and its copy must be too.
    held_by_caller: bool
    probe_logits: Array

    def unpack(self) -> LoadedModel:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            for name, content in self.files.items():
                Path(folder, name).write_bytes(content)
            # The process that packed the model has already checked that its head is trained.
            checkpoint = replace(load_checkpoint(folder, new_head=True), name=self.name)
        record_input_format(checkpoint, self.usual)
        loaded = LoadedModel(checkpoint, held_by_caller=self.held_by_caller)
        if not same_logits(loaded._probed.logits, self.probe_logits):
            raise _cannot_go_to_workers(self.name)
        return loaded


def load_model(
    model: Any, tokenizer: Any = None, revision: str | None = None, *, new_head: bool = False
) -> LoadedModel:
    """Loads a name, a folder or a transformers model. A `LoadedModel` is handed back as it is."""
    if isinstance(model, LoadedModel):
        return model
    checkpoint = load_checkpoint(model, tokenizer, revision, new_head=new_head)
    return LoadedModel(checkpoint, held_by_caller=not isinstance(model, (str, os.PathLike)))
