"""A frozen copy of a model's computation that can be entered at any layer."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from layerscope.errors import LayerscopeError
from layerscope.model.fast import architectures
from layerscope.model.kernels import FrozenLinear, Kernel, choose_kernel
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


def _linear(kernel: Kernel, *modules: nn.Linear) -> FrozenLinear:
    weights = [module.weight.detach() for module in modules]
    bias = torch.cat([module.bias.detach() for module in modules])
    return FrozenLinear(torch.cat(weights) if len(weights) > 1 else weights[0], bias, kernel)


class Block:
    def __init__(self, parts: architectures.BlockParts, heads: int, kernel: Kernel) -> None:
        self.parts, self.heads = parts, heads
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
        states = self.attention_norm(self.attention_out(mixed) + states)
        return self.output_norm(self.contract(self.activation(self.expand(states))) + states)


def _blocks(parts: Sequence[architectures.BlockParts], heads: int, kernel: Kernel) -> list[Block]:
    """Layers that share their weights share one block."""
    distinct = {each: Block(each, heads, kernel) for each in dict.fromkeys(parts)}
    return [distinct[each] for each in parts]


class Encoder:
    """Reads the model's weights and never changes the model."""

    def __init__(self, model: Any, kernel: Kernel) -> None:
        self.kernel = kernel
        self.device = device = kernel.device
        self.width: int = model.config.hidden_size
        embeddings = model.base_model.embeddings
        self._words = _frozen(embeddings.word_embeddings.weight, device)
        positions = _frozen(embeddings.position_embeddings.weight, device)
        self._positions = positions[architectures.first_position(model.config) :]
        types = getattr(embeddings, "token_type_embeddings", None)
        self._types = None if types is None else _frozen(types.weight, device)
        self._embedding_norm = _norm(embeddings.LayerNorm, device)
        exact = Kernel(device, "fp32")
        projection = architectures.embedding_projection(model)
        self._projection = None if projection is None else _linear(exact, projection)
        self._head = _linear(exact, model.qa_outputs)
        parts = architectures.block_parts(model)
        self.blocks = _blocks(parts, model.config.num_attention_heads, kernel)
        self.depth = len(self.blocks)

    def with_head(self, head: nn.Linear) -> "Encoder":
        changed = copy.copy(self)
        changed._head = _linear(Kernel(self.device, "fp32"), head)
        return changed

    def with_block(self, index: int, parts: architectures.BlockParts) -> "Encoder":
        changed = copy.copy(self)
        changed.blocks = list(self.blocks)
        changed.blocks[index] = Block(parts, self.blocks[index].heads, self.kernel)
        return changed

    def in_float32(self) -> "Encoder":
        exact = copy.copy(self)
        exact.kernel = choose_kernel(self.device, "fp32", self.width)
        parts = [block.parts for block in self.blocks]
        exact.blocks = _blocks(parts, self.blocks[0].heads, exact.kernel)
        return exact

    def embed(self, windows: Sequence[Window]) -> tuple[Tensor, Tensor | None]:
        """Layer 0, padded to the longest window, and the bias that hides any padding."""
        ids = pad_sequence([torch.tensor(w.token_ids) for w in windows], batch_first=True)
        states = self._words[ids.to(self.device).long()] + self._positions[: ids.shape[1]]
        if self._types is not None:
            types = pad_sequence([torch.tensor(w.type_ids) for w in windows], batch_first=True)
            states += self._types[types.to(self.device).long()]
        states = self._embedding_norm(states)
        if self._projection is not None:
            states = self._projection(states)
        lengths = torch.tensor([len(window.token_ids) for window in windows])
        padding = torch.arange(ids.shape[1]) >= lengths[:, None]
        bias = torch.where(padding, -torch.inf, 0.0).to(self.device) if padding.any() else None
        return states, bias

    def layers(self, states: Tensor, bias: Tensor | None, start: int = 0) -> Iterator[Tensor]:
        """The hidden states of layer `start`, which are given, and of each layer above."""
        yield states
        for block in self.blocks[start:]:
            states = block(states, bias)
            yield states

    def head(self, states: Tensor) -> Tensor:
        """[row, token, 2]: start and end logits."""
        return self._head(states)

    def logits(self, states: Tensor, bias: Tensor | None, start: int = 0) -> Tensor:
        for block in self.blocks[start:]:
            states = block(states, bias)
        return self.head(states)

    def activation_bytes(self, blocks: int) -> int:
        """What one token holds while its gradient through so many blocks is taken."""
        inner = self.blocks[0].expand.width
        return _FLOAT_BYTES * (blocks * (6 * self.width + inner) + 4 * self.width + 2 * inner)


def verify_against_model(encoder: Encoder, model: Any, window: Window) -> None:
    """Refuse a model that computes something other than what its architecture says."""
    inputs = {"input_ids": window.token_ids, "token_type_ids": window.type_ids}
    if not window.type_ids.any():
        del inputs["token_type_ids"]
    modes = {module: module.training for module in model.modules()}
    try:
        with torch.no_grad():
            tensors = {
                k: torch.tensor(v[None], device=model.device).long() for k, v in inputs.items()
            }
            output = model.eval()(**tensors, return_dict=True)
            ours = encoder.logits(*encoder.embed([window])).cpu()
    finally:
        for module, training in modes.items():
            module.training = training
    theirs = torch.stack([output.start_logits, output.end_logits], dim=-1).float().cpu()
    if not theirs.isfinite().all():
        raise LayerscopeError("The model's own logits are not finite. Did its training diverge?")
    exact = encoder.kernel.precision == "fp32" and model.dtype == torch.float32
    if not (ours - theirs).abs().max() <= (0.005 if exact else 0.1) * theirs.abs().max():
        raise LayerscopeError(
            f"{type(model).__name__} does not compute what a plain {model.config.model_type} does "
            "(adapters, hooks or changed code?), so its layers cannot be explained."
        )
