"""Finding, in a block of any architecture, the layer that reads the attention heads' outputs."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


def output_projection(block: nn.Module, heads: int, run: Callable[[], Tensor]) -> str | None:
    """The name of the first linear layer whose input holds the heads side by side, if any does.

    `run` passes one short window through this block alone, with gradients, and returns its states.
    Names differ between architectures, so the layer is told by behaviour: the units of one head
    hang on the same queries, and those of two heads do not.
    """
    calls: list[tuple[str, Tensor, Tensor]] = []

    def note(name: str, _: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if inputs and isinstance(output, Tensor) and output.requires_grad:
            calls.append((name, inputs[0], output))

    with ExitStack() as hooks:
        for name, part in block.named_modules():
            if getattr(getattr(part, "weight", None), "ndim", 0) == 2:
                hooks.enter_context(part.register_forward_hook(partial(note, name)))
        tokens = run().shape[1]
    for index, (name, read, _) in enumerate(calls):
        fits = read.ndim == 3 and len(read) == 1 and read.shape[1] >= tokens
        if index and heads > 1 and fits and read.shape[2] % heads == 0:
            earlier = [output for _, _, output in calls[:index]]
            if _comes_in_heads(read[0, :tokens].sum(dim=0).view(heads, -1), earlier):
                return name
    return None


def _comes_in_heads(units: Tensor, earlier: list[Tensor]) -> bool:
    """`units` is [head, unit of the head]; `earlier` holds the outputs of earlier linear layers."""

    def sources(unit: Tensor) -> Tensor:
        slopes = torch.autograd.grad(unit, earlier, retain_graph=True, materialize_grads=True)
        return torch.cat([each.flatten(0, -2).ne(0).any(dim=0) for each in slopes])

    first, last = (torch.stack([sources(unit) for unit in units[:, end]]) for end in (0, -1))
    within, across = (first & last).sum(dim=1), (last[:-1] & first[1:]).sum(dim=1)
    return bool((within[:-1] > across).all() and (within[1:] > across).all())
