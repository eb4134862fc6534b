"""The fast backbone: our own blocks around the weights of a plain post-norm encoder."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from layerscope.model.backbone import (
    Backbone,
    Redraw,
    Row,
    averaged_heads,
    by_layer,
    differentiated,
)
from layerscope.model.fast import architectures
from layerscope.model.fast.merging import Merged, merged_replacements, merged_zeros
from layerscope.model.kernels import FrozenLinear, Kernel, choose_kernel
from layerscope.model.objective import Objective
from layerscope.records import Window

_FLOAT_BYTES = 4


def _frozen(weight: Tensor, device: torch.device) -> Tensor:
    return weight.detach().to(device, torch.float32)


def _norm(module: nn.LayerNorm, device: torch.device) -> Callable[[Tensor], Tensor]:
    return partial(
        functional.layer_norm,
        normalized_shape=module.normalized_shape,
        weight=_frozen(module.weight, device),
        bias=_frozen(module.bias, device),
        eps=module.eps,
    )


def _linear(kernel: Kernel, *modules: Any) -> FrozenLinear:
    weights = [module.weight.detach() for module in modules]
    bias = torch.cat([module.bias.detach() for module in modules])
    return FrozenLinear(torch.cat(weights) if len(weights) > 1 else weights[0], bias, kernel)


class Block:
    def __init__(self, parts: architectures.BlockParts, heads: int, kernel: Kernel) -> None:
        self.parts, self.heads = parts, heads
        # [row, head]: the heads that give only their mean output.
        self.muted: Tensor | None = None
        self.project = _linear(kernel, parts.query, parts.key, parts.value)
        self.attention_out = _linear(kernel, parts.attention_out)
        self.attention_norm = _norm(parts.attention_norm, kernel.device)
        self.expand = _linear(kernel, parts.expand)
        self.activation = parts.activation
        self.contract = _linear(kernel, parts.contract)
        self.output_norm = _norm(parts.output_norm, kernel.device)

    def __call__(self, states: Tensor, bias: Tensor | None) -> Tensor:
        """`states` is [row, token, unit]; `bias` is [row, token], added to attention scores."""
        rows, tokens, width = states.shape
        query, key, value = (
            part.transpose(1, 2)
            for part in self.project(states).view(rows, tokens, 3, self.heads, -1).unbind(2)
        )
        mask = None if bias is None else bias[:, None, None, :]
        mixed = functional.scaled_dot_product_attention(query, key, value, attn_mask=mask)
        mixed = mixed.transpose(1, 2).reshape(rows, tokens, width)
        if self.muted is not None:
            mixed = averaged_heads(mixed, self.muted, tokens)
        states = self.attention_norm(self.attention_out(mixed) + states)
        return self.output_norm(self.contract(self.activation(self.expand(states))) + states)


def _blocks(parts: Sequence[architectures.BlockParts], heads: int, kernel: Kernel) -> list[Block]:
    """Layers that share their weights share one block."""
    distinct = {each: Block(each, heads, kernel) for each in dict.fromkeys(parts)}
    return [distinct[each] for each in parts]


class Encoder(Backbone):
    pads = True

    def __init__(self, model: Any, kernel: Kernel) -> None:
        self.kernel = kernel
        device = kernel.device
        self.width = model.config.hidden_size
        embeddings = model.base_model.embeddings
        self._words = _frozen(embeddings.word_embeddings.weight, device)
        self._positions = _frozen(embeddings.position_embeddings.weight, device)
        # RoBERTa has one, and numbers its positions from after it.
        self._padding_id: int | None = embeddings.position_embeddings.padding_idx
        types = getattr(embeddings, "token_type_embeddings", None)
        self._types = None if types is None else _frozen(types.weight, device)
        self._embedding_norm = _norm(embeddings.LayerNorm, device)
        exact = Kernel(device, "fp32")
        projection = architectures.embedding_projection(model)
        self._projection = None if projection is None else _linear(exact, projection)
        self._span_layer = model.qa_outputs
        self._head = _linear(exact, model.qa_outputs)
        parts = architectures.block_parts(model)
        self.blocks = _blocks(parts, model.config.num_attention_heads, kernel)
        self.depth = len(self.blocks)

    def embed(self, windows: Sequence[Window]) -> Tensor:
        ids = pad_sequence([torch.tensor(w.token_ids) for w in windows], batch_first=True)
        ids = ids.to(self.device).long()
        positions = torch.arange(ids.shape[1], device=self.device)
        if self._padding_id is not None:
            # A pad token takes the padding id as its position, and is not counted.
            counted = ids != self._padding_id
            positions = counted.cumsum(dim=1) * counted + self._padding_id
        states = self._words[ids] + self._positions[positions]
        if self._types is not None:
            types = pad_sequence([torch.tensor(w.type_ids) for w in windows], batch_first=True)
            states += self._types[types.to(self.device).long()]
        states = self._embedding_norm(states)
        return states if self._projection is None else self._projection(states)

    def layers(self, windows: Sequence[Window], embedded: Tensor) -> tuple[list[Tensor], Tensor]:
        bias, states = self._padding_bias(windows, embedded.shape[1]), [embedded]
        for block in self.blocks:
            states.append(block(states[-1], bias))
        return states, _hiding_padding(self._head(states[-1]), bias)

    def resume(self, windows: Sequence[Window], entering: Mapping[int, Tensor]) -> Tensor:
        bias = self._padding_bias(windows, entering[min(entering)].shape[1])
        return _hiding_padding(self._run(entering, bias), bias)

    def head_inputs(self, windows: Sequence[Window], states: Tensor) -> Tensor:
        return states

    def gradients_at_zero(
        self, rows: Sequence[Row], tokens: int, objective: Objective
    ) -> tuple[Tensor, list[Tensor]]:
        targets = [row.target for row in rows]
        merged = merged_zeros(targets, tokens, self.width, self.device)
        entering = by_layer(rows, list(merged.states))
        logits = self._run_merged(entering, merged)
        bias = self._padding_bias([each.window for each in targets], tokens)
        values, gradients = differentiated(
            objective(_hiding_padding(logits, bias), targets), entering
        )
        shared = merged.spread(torch.stack(gradients) / merged.counts.clamp(min=1)[..., None])
        return values, list(shared if bias is None else shared * (bias == 0)[..., None])

    def resume_filled(
        self, window: Window, layer: int, states: Tensor, filler: Tensor, replaced: Tensor
    ) -> Tensor:
        if filler.ndim > 1:
            return super().resume_filled(window, layer, states, filler, replaced)
        merged = merged_replacements(states, filler, replaced)
        return self._run_merged({layer: merged.states}, merged)

    def count_heads(self) -> int:
        return self.blocks[0].heads

    def with_heads_muted(self, muted: Tensor) -> Self:
        changed = copy.copy(self)
        changed.blocks = [copy.copy(block) for block in self.blocks]
        for index in muted.any(dim=2).any(dim=0).nonzero()[:, 0].tolist():
            changed.blocks[index].muted = muted[:, index].to(self.device)
        return changed

    def with_new_head(self, redraw: Redraw) -> Self:
        changed = copy.copy(self)
        changed._head = _linear(Kernel(self.device, "fp32"), redraw(self._span_layer))
        return changed

    def with_new_block(self, index: int, redraw: Redraw) -> Self:
        changed, old = copy.copy(self), self.blocks[index]
        parts: Any = [redraw(part) if isinstance(part, nn.Module) else part for part in old.parts]
        changed.blocks = list(self.blocks)
        changed.blocks[index] = Block(architectures.BlockParts(*parts), old.heads, self.kernel)
        return changed

    def in_float32(self) -> Self:
        exact = copy.copy(self)
        exact.kernel = choose_kernel(self.device, "fp32", self.width)
        parts = [block.parts for block in self.blocks]
        exact.blocks = _blocks(parts, self.blocks[0].heads, exact.kernel)
        return exact

    def activation_bytes(self, blocks: int) -> int:
        inner = self.blocks[0].expand.width
        return _FLOAT_BYTES * (blocks * (6 * self.width + inner) + 4 * self.width + 2 * inner)

    def _run(self, entering: Mapping[int, Tensor], bias: Tensor | None) -> Tensor:
        """Each row joins the batch when that reaches the row's layer."""
        batch = entering[min(entering)]
        for layer in range(min(entering), self.depth):
            batch = self.blocks[layer](batch, None if bias is None else bias[: len(batch)])
            if layer + 1 in entering:
                batch = torch.cat([batch, entering[layer + 1]])
        return self._head(batch)

    def _run_merged(self, entering: Mapping[int, Tensor], merged: Merged) -> Tensor:
        return merged.spread(self._run(entering, merged.counts.log()))

    def _padding_bias(self, windows: Sequence[Window], tokens: int) -> Tensor | None:
        """[row, token]: minus infinity at padding and unseen positions, or None without any."""
        lengths = torch.tensor([len(window.token_ids) for window in windows])
        padding = torch.arange(tokens) >= lengths[:, None]
        for row, window in enumerate(windows):
            if window.unseen:
                padding[row, window.unseen] = True
        return torch.where(padding, -torch.inf, 0.0).to(self.device) if padding.any() else None


def _hiding_padding(logits: Tensor, bias: Tensor | None) -> Tensor:
    return logits if bias is None else logits + bias[..., None]
