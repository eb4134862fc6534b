"""The backbone for any span reader. It runs the model's own `forward`, and knows no block.

To enter at a layer, the blocks below it hand their input on unchanged, and the given states take
the place of what arrives there. The model does the rest: masks, positions, final norm and head.
"""

import copy
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from layerscope.config.answering import WINDOW
from layerscope.errors import LayerscopeError
from layerscope.readers.anatomy import (
    frozen_copy,
    head_parts,
    own_logits,
    restore_attention,
    span_layer,
)
from layerscope.readers.attention_heads import output_projection
from layerscope.readers.backbone import Backbone, Redraw, averaged_heads
from layerscope.readers.interception import Wiring, intercept, own_forward, visiting
from layerscope.readers.kernels import Kernel, multiplying_by, on_chosen_kernel
from layerscope.readers.records import Window

_FLOAT_BYTES = 4


class GenericBackbone(Backbone):
    # In some models padding leaks into the other tokens, so none is ever added.
    pads = False

    def __init__(self, model: Any, kernel: Kernel, probe: Window) -> None:
        self.kernel = kernel
        self.depth, self.width = model.config.num_hidden_layers, model.config.hidden_size
        self._model = frozen_copy(model, kernel.device)
        self._model.config.use_cache = False
        self._wiring = intercept(self._model, probe, kernel.device)
        for block in self._wiring.blocks:
            on_chosen_kernel(block)
        matrices = (weight for weight in self._wiring.blocks[0].parameters() if weight.ndim > 1)
        self._inner = max(max(weight.shape) for weight in matrices)
        self._probe = probe
        self._muted: Tensor | None = None

    def embed(self, windows: Sequence[Window]) -> Tensor:
        return self._run(windows, range(0), None)[0][0]

    def layers(self, windows: Sequence[Window], embedded: Tensor) -> tuple[list[Tensor], Tensor]:
        return self._run(windows, range(self.depth), embedded)

    def resume(self, windows: Sequence[Window], entering: Mapping[int, Tensor]) -> Tensor:
        # The model's masks have a fixed number of rows, so each layer's rows run on their own.
        logits, first = [], 0
        for layer, states in entering.items():
            own = windows[first : first + len(states)]
            logits.append(self._run(own, range(layer, self.depth), states)[1])
            first += len(states)
        return torch.cat(logits)

    def head_inputs(self, windows: Sequence[Window], states: Tensor) -> Tensor:
        layer, inputs = span_layer(self._model), []
        if layer is not None:
            with layer.register_forward_pre_hook(lambda _, given: inputs.append(given[0])):
                self.resume(windows, {self.depth: states})
        if not inputs or inputs[0].shape[:2] != states.shape[:2]:
            raise LayerscopeError(
                f"The span head of a {self._model.config.model_type} model does not end in one "
                "linear layer, so it cannot be refitted. Use --kind skip or --kind retrain."
            )
        return inputs[0]

    def count_heads(self) -> int:
        if None in self._output_projections:
            raise LayerscopeError(
                f"In a {self._model.config.model_type} model no linear layer reads the attention "
                "heads' outputs side by side, so single heads cannot be knocked out. Words can."
            )
        return self._model.config.num_attention_heads

    def with_heads_muted(self, muted: Tensor) -> Self:
        self.count_heads()
        changed = self._copy()
        changed._muted = muted.to(self.device)
        return changed

    def with_new_head(self, redraw: Redraw) -> Self:
        changed = self._copy()
        changed._model = copy.copy(self._model)
        new = {name: redraw(part).to(self.device) for name, part in head_parts(self._model).items()}
        changed._model._modules = self._model._modules | new
        return changed

    def with_new_block(self, index: int, redraw: Redraw) -> Self:
        changed, blocks = self._copy(), list(self._wiring.blocks)
        blocks[index] = redraw(blocks[index]).to(self.device)
        changed._wiring = replace(self._wiring, blocks=blocks)
        return changed

    def _with_kernel(self, kernel: Kernel) -> Self:
        changed = self._copy()
        changed.kernel = kernel
        return changed

    def activation_bytes(self, blocks: int) -> int:
        # An estimate from above: a model's own attention may keep its weights for every pair.
        attention = getattr(self._model.config, "num_attention_heads", 1) * WINDOW
        each = 8 * self.width + 2 * self._inner + attention
        return _FLOAT_BYTES * (blocks + 1) * each

    def _run(
        self, windows: Sequence[Window], running: range, given: Tensor | None
    ) -> tuple[list[Tensor], Tensor]:
        one_pass = _Pass(self._wiring, len(windows[0].token_ids), running, given)
        if self._muted is not None:
            one_pass.muted = {
                index: (name, self._muted[:, index])
                for index, name in enumerate(self._output_projections)
                if name and self._muted[:, index].any()
            }
        restore_attention(self._model, one_pass.tokens)
        with visiting(one_pass), multiplying_by(self.kernel):
            logits = own_logits(self._model, windows, self.device)
        return one_pass.layers, logits

    @cached_property
    @torch.enable_grad()
    def _output_projections(self) -> list[str | None]:
        """For each block, the name of its part that reads the heads."""
        heads, windows = getattr(self._model.config, "num_attention_heads", 0), [self._probe]
        exact = self._with_kernel(Kernel(self.device, "fp32"))
        states = exact.embed(windows).detach().requires_grad_()

        def run(index: int) -> Tensor:
            return exact._run(windows, range(index, index + 1), states)[0][0]

        # Blocks that are built alike are searched once.
        builds = [tuple(dict(block.named_modules())) for block in self._wiring.blocks]
        found = {
            build: output_projection(self._wiring.blocks[index], heads, partial(run, index))
            for build, index in {build: builds.index(build) for build in builds}.items()
        }
        return [found[build] for build in builds]


@dataclass
class _Pass:
    wiring: Wiring
    tokens: int
    # The blocks that run, counted from 0. The given states enter at the first of them.
    running: range
    given: Tensor | None
    layers: list[Tensor] = field(default_factory=list)
    next_block: int = 0
    # By block: the name of its output projection, and which heads are muted, as [row, head].
    muted: dict[int, tuple[str, Tensor]] = field(default_factory=dict)

    def embedded(self, states: Tensor) -> Tensor:
        return self._at_layer(0, states)

    def block(self, module: nn.Module, states: Tensor, *rest: Any, **keywords: Any) -> Any:
        wiring, index = self.wiring, self.next_block
        self.next_block += 1
        if index or not wiring.meets_embeddings:
            states = self._at_layer(index, states)
        output = wiring.as_output(states)
        if index in self.running:
            with self._muting(index):
                output = own_forward(wiring.blocks[index])(states, *rest, **keywords)
        if self.next_block < len(wiring.blocks):
            return output
        top = self._at_layer(self.next_block, wiring.states_of(output))
        return wiring.as_output(top)

    def _muting(self, index: int) -> Any:
        if index not in self.muted:
            return nullcontext()
        name, muted = self.muted[index]
        projection = self.wiring.blocks[index].get_submodule(name)
        return projection.register_forward_pre_hook(
            lambda _, inputs: (averaged_heads(inputs[0], muted, self.tokens), *inputs[1:])
        )

    def _at_layer(self, layer: int, theirs: Tensor) -> Tensor:
        if layer < self.running.start:
            return theirs
        entering = self.given if layer == self.running.start else None
        self.layers.append(self.wiring.read(theirs, self.tokens) if entering is None else entering)
        return self.wiring.write(self.layers[-1], theirs)
