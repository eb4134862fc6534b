"""A post-norm block on frozen weights."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from layerscope.readers.backbone import averaged_heads
from layerscope.readers.fast import attention
from layerscope.readers.fast.architectures import BlockParts
from layerscope.readers.kernels import FrozenLinear, Kernel


def frozen_norm(
    module: nn.LayerNorm, device: torch.device, dtype: torch.dtype
) -> Callable[[Tensor], Tensor]:
    return partial(
        functional.layer_norm,
        normalized_shape=module.normalized_shape,
        weight=module.weight.detach().to(device, dtype),
        bias=module.bias.detach().to(device, dtype),
        eps=module.eps,
    )


def frozen_linear(kernel: Kernel, *modules: Any) -> FrozenLinear:
    weights = [module.weight.detach() for module in modules]
    bias = torch.cat([module.bias.detach() for module in modules])
    return FrozenLinear(weights, bias, kernel)


class Block:
    def __init__(self, parts: BlockParts, heads: int, kernel: Kernel) -> None:
        self.parts, self.heads = parts, heads
        # A CPU loses more to rounded states, whose noise asks for more nodes, than to the casts.
        self.dtype = torch.float32 if kernel.is_cpu_bfloat16 else kernel.dtype
        # [row, head]: the heads that give only their mean output.
        self.muted: Tensor | None = None
        self.project = frozen_linear(kernel, parts.query, parts.key, parts.value)
        self._attend = attention.written_out if kernel.is_cpu_bfloat16 else attention.fused
        self._attend_any_length = attention.fused if kernel.compiles_slowly else self._attend
        self.attention_out = frozen_linear(kernel, parts.attention_out)
        self.attention_norm = frozen_norm(parts.attention_norm, kernel.device, self.dtype)
        self.expand = frozen_linear(kernel, parts.expand)
        self.activation = parts.activation
        self.contract = frozen_linear(kernel, parts.contract)
        self.output_norm = frozen_norm(parts.output_norm, kernel.device, self.dtype)

    def __call__(self, states: Tensor, bias: Tensor | None) -> Tensor:
        """`states` is [row, token, unit]; `bias` is [row, token], added to attention scores."""
        states = states.to(self.dtype)
        return self._after_attention(states, self._mixed(self._attend, self.project(states), bias))

    def end_to_end(self, states: Tensor, projected: Tensor, biases: Sequence[Tensor]) -> Tensor:
        """For rows of unequal lengths. `states` is [token, unit], and `project` made `projected`.

        Each bias is [row, token], for the next run of equally long rows.
        """
        runs = projected.split([bias.numel() for bias in biases])
        mixed = [
            self._mixed(self._attend_any_length, run.unflatten(0, bias.shape), bias).flatten(0, 1)
            for run, bias in zip(runs, biases, strict=True)
        ]
        return self._after_attention(states.to(self.dtype), torch.cat(mixed))

    def _mixed(self, attend: attention.Attend, projected: Tensor, bias: Tensor | None) -> Tensor:
        rows, tokens, _ = projected.shape
        mixed = attend(projected.view(rows, tokens, 3, self.heads, -1), bias)
        mixed = mixed.transpose(1, 2).reshape(rows, tokens, -1)
        return mixed if self.muted is None else averaged_heads(mixed, self.muted, tokens)

    def _after_attention(self, states: Tensor, mixed: Tensor) -> Tensor:
        states = self.attention_norm(self.attention_out(mixed) + states)
        return self.output_norm(
            self.contract(self.activation(self.expand(states))) + states
        ).float()


def blocks_of(parts: Sequence[BlockParts], heads: int, kernel: Kernel) -> list[Block]:
    """Layers that share their weights share one block."""
    distinct = {each: Block(each, heads, kernel) for each in dict.fromkeys(parts)}
    return [distinct[each] for each in parts]
