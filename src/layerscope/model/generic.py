"""The backbone for any span reader. It runs the model's own `forward`, and knows no block.

To enter at a layer, the blocks below it hand their input on unchanged, and the given states take
the place of what arrives there. The model does the rest: masks, positions, final norm and head.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from layerscope.errors import LayerscopeError
from layerscope.model.anatomy import (
    frozen_copy,
    head_parts,
    own_logits,
    restore_attention,
    span_layer,
)
from layerscope.model.backbone import Backbone, Redraw
from layerscope.model.interception import Wiring, intercept, own_forward, visiting
from layerscope.model.kernels import Kernel, choose_kernel, multiplying_by, on_chosen_kernel
from layerscope.records import Window
from layerscope.settings import WINDOW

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

    def with_new_head(self, redraw: Redraw) -> Self:
        changed = copy.copy(self)
        changed._model = copy.copy(self._model)
        new = {name: redraw(part).to(self.device) for name, part in head_parts(self._model).items()}
        changed._model._modules = self._model._modules | new
        return changed

    def with_new_block(self, index: int, redraw: Redraw) -> Self:
        changed, blocks = copy.copy(self), list(self._wiring.blocks)
        blocks[index] = redraw(blocks[index]).to(self.device)
        changed._wiring = replace(self._wiring, blocks=blocks)
        return changed

    def in_float32(self) -> Self:
        exact = copy.copy(self)
        exact.kernel = choose_kernel(self.device, "fp32", self.width)
        return exact

    def activation_bytes(self, blocks: int) -> int:
        # An estimate from above: a model's own attention may keep its weights for every pair.
        attention = getattr(self._model.config, "num_attention_heads", 1) * WINDOW
        each = 8 * self.width + 2 * self._inner + attention
        return _FLOAT_BYTES * (blocks + 1) * each

    def _run(
        self, windows: Sequence[Window], running: range, given: Tensor | None
    ) -> tuple[list[Tensor], Tensor]:
        one_pass = _Pass(self._wiring, len(windows[0].token_ids), running, given)
        restore_attention(self._model, one_pass.tokens)
        with visiting(one_pass), multiplying_by(self.kernel):
            logits = own_logits(self._model, windows, self.device)
        return one_pass.layers, logits


@dataclass
class _Pass:
    wiring: Wiring
    tokens: int
    # The blocks that run, counted from 0. The given states enter at the first of them.
    running: range
    given: Tensor | None
    layers: list[Tensor] = field(default_factory=list)
    next_block: int = 0

    def embedded(self, states: Tensor) -> Tensor:
        return self._at_layer(0, states)

    def block(self, module: nn.Module, states: Tensor, *rest: Any, **keywords: Any) -> Any:
        wiring, index = self.wiring, self.next_block
        self.next_block += 1
        if index or not wiring.meets_embeddings:
            states = self._at_layer(index, states)
        output = wiring.as_output(states)
        if index in self.running:
            output = own_forward(wiring.blocks[index])(states, *rest, **keywords)
        if self.next_block < len(wiring.blocks):
            return output
        top = self._at_layer(self.next_block, wiring.states_of(output))
        return wiring.as_output(top)

    def _at_layer(self, layer: int, theirs: Tensor) -> Tensor:
        if layer < self.running.start:
            return theirs
        entering = self.given if layer == self.running.start else None
        self.layers.append(self.wiring.read(theirs, self.tokens) if entering is None else entering)
        return self.wiring.write(self.layers[-1], theirs)
