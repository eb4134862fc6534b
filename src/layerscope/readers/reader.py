"""A span reader that is loaded and probed once, and then serves any settings."""

import logging
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from layerscope.config.answering import Answering
from layerscope.config.execution import Execution
from layerscope.config.recipe import METHODS, Recipe, named_recipe, warn_of_idle_settings
from layerscope.data.records import Array
from layerscope.errors import LayerscopeError
from layerscope.readers.anatomy import has_segments, longest_input, same_logits
from layerscope.readers.backbone import Backbone
from layerscope.readers.batching import Batcher
from layerscope.readers.devices import find_device
from layerscope.readers.engine import Engine
from layerscope.readers.fetching import quiet_transformers
from layerscope.readers.fingerprints import Fingerprints
from layerscope.readers.kernels import Kernel, choose_kernel
from layerscope.readers.loading import Checkpoint, load_checkpoint, save_checkpoint
from layerscope.readers.probe import probe
from layerscope.readers.span.segments import record_segment_ids, segment_ids_by_default
from layerscope.readers.span.windows import Windower

log = logging.getLogger(__name__)


class Reader:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.name = checkpoint, checkpoint.name
        limit = longest_input(checkpoint.model)
        self._segment_ids = segment_ids_by_default(checkpoint)
        usual = Answering(overlap=0, segment_ids=self._segment_ids)
        self._windower = Windower(checkpoint.tokenizer, usual, limit)
        self._backbones: dict[Kernel, Backbone] = {}
        self._said_baseline = False
        self._probed = probe(checkpoint, self._windower)
        self._weights_when_probed = self._weight_versions()

    @property
    def blocks(self) -> int:
        return int(self.checkpoint.model.config.num_hidden_layers)

    @cached_property
    def fingerprints(self) -> Fingerprints:
        return self.checkpoint.fingerprints()

    def current(self) -> "Reader":
        """This reader, or a new one if the caller has changed the model's weights since."""
        unchanged = self._weight_versions() == self._weights_when_probed
        return self if unchanged else Reader(self.checkpoint)

    def windower(self, answering: Answering) -> Windower:
        return self._windower.with_settings(self.settled(answering))

    def settled(self, answering: Answering) -> Answering:
        """The settings, with the defaults that depend on the model filled in."""
        if answering.segment_ids and has_segments(self.checkpoint.model) is False:
            raise LayerscopeError(f"{self.name} has only one segment, so no --segment-ids.")
        sized = self._windower.with_settings(answering)
        segment_ids = self._segment_ids if answering.segment_ids is None else answering.segment_ids
        return replace(
            answering, window=sized.length, overlap=sized.overlap, segment_ids=segment_ids
        )

    def engine(self, answering: Answering, execution: Execution) -> Engine:
        device = find_device(execution.device)
        kernel = choose_kernel(
            device, execution.precision, self.checkpoint.model.config.hidden_size
        )
        if kernel not in self._backbones:
            with torch.inference_mode(False), quiet_transformers():
                self._backbones = {kernel: self._probed.backbone_on(kernel)}
        batcher = Batcher(device, execution.batch_memory)
        windower = self.windower(answering)
        return Engine(self._backbones[kernel], windower, batcher, self.settled(answering))

    def baselines(self, recipe: Recipe) -> list[str]:
        """The baselines from which the recipe can integrate this model, the usual one first."""
        ids = self._windower.filler_ids
        tokens = [name for name in ("mask", "pad") if ids[name] is not None]
        if not (recipe.is_flow or self._probed.singular_at_zero):
            return ["zero", *tokens]
        return tokens or ["zero" if ids["unknown"] is None else "unknown"]

    def recipe(self, name: str, options: Mapping[str, Any], *, quietly: bool = False) -> Recipe:
        """A named recipe. An adaptive one starts from a baseline that converges for this model."""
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
        if recipe.integrates and not (quietly or self._said_baseline):
            self._said_baseline = True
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
        # A contrast is a question put to a recipe, not a change of it.
        asked = {"target": "contrast"} if chosen.target == "contrast" else {}
        return name if chosen == self.recipe(name, asked, quietly=True) else f"{name}, modified"

    def packed(self) -> "PackedReader":
        with tempfile.TemporaryDirectory() as folder:
            save_checkpoint(self.checkpoint, Path(folder))
            files = {
                path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()
            }
        return PackedReader(self.name, files, self._segment_ids, self._probed.logits)

    def _weight_versions(self) -> list[tuple[int, int]]:
        weights = self.checkpoint.model.parameters()
        return [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in weights]


@dataclass(frozen=True)
class PackedReader:
    """The files of a model's folder, for workers that share no disk with us."""

    name: str
    files: dict[str, bytes]
    segment_ids: bool
    probe_logits: Array

    def unpack(self) -> Reader:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            for name, content in self.files.items():
                Path(folder, name).write_bytes(content)
            # The sender has checked the head.
            checkpoint = replace(load_checkpoint(folder, new_head=True), name=self.name)
        record_segment_ids(checkpoint, self.segment_ids)
        reader = Reader(checkpoint)
        if not same_logits(reader._probed.logits, self.probe_logits):
            raise LayerscopeError(
                f"{self.name} computes something else once it is saved and loaded again, so it "
                "cannot go to workers. A model with hooks or changed code needs a single process."
            )
        return reader


def load_reader(
    model: Any, tokenizer: Any = None, revision: str | None = None, *, new_head: bool = False
) -> Reader:
    """From a name, a folder or a transformers model. A reader is handed back as it is."""
    if isinstance(model, Reader):
        return model
    return Reader(load_checkpoint(model, tokenizer, revision, new_head=new_head))
