"""Finding, in a block of any architecture, the part that reads the attention heads' outputs."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_NAMES_OF_HEAD_COUNTS = ("num_attention_heads", "n_heads", "num_heads")


def heads_left(block: nn.Module, heads: int) -> int:
    """Counts a block's heads by its modules, since pruning leaves the configuration unchanged."""
    counts = (vars(part).get(name) for part in block.modules() for name in _NAMES_OF_HEAD_COUNTS)
    return max((each for each in counts if isinstance(each, int)), default=heads)


def output_projection(block: nn.Module, heads: int, run: Callable[[], Tensor]) -> str | None:
    """Returns the name of the outermost part whose input holds the heads side by side, if any.

    `run` passes one short input through this block alone, with gradients, and returns its states.
    Names differ between architectures, so the input is told by behaviour: the units of one head
    depend on the same queries, and those of two heads do not. The outermost part is taken because
    an adapter reads that input beside the linear layer that it wraps.
    """
    first_inputs: list[tuple[str, Any]] = []
    linear_calls: list[tuple[Tensor, Tensor]] = []

    def note_input(name: str, _: nn.Module, inputs: tuple[Any, ...]) -> None:
        first_inputs.extend((name, each) for each in inputs[:1])

    def note_call(_: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if inputs and isinstance(output, Tensor) and output.requires_grad:
            linear_calls.append((inputs[0], output))

    with ExitStack() as hooks:
        for name, part in block.named_modules():
            hooks.enter_context(part.register_forward_pre_hook(partial(note_input, name)))
        for part in _linear_layers(block):
            hooks.enter_context(part.register_forward_hook(note_call))
        tokens = run().shape[1]
    for index, (read, _) in enumerate(linear_calls):
        fits = read.ndim == 3 and len(read) == 1 and read.shape[1] >= tokens
        if index and 1 < heads < read.shape[-1] and fits and read.shape[2] % heads == 0:
            earlier = [output for _, output in linear_calls[:index]]
            if _comes_in_heads(read[0, :tokens].sum(dim=0).view(heads, -1), earlier):
                return next((name for name, each in first_inputs if each is read), None)
    return None


def _linear_layers(module: nn.Module) -> list[nn.Module]:
    """A layer that is wrapped by an adapter counts as one, with the adapter."""
    if getattr(getattr(module, "weight", None), "ndim", 0) == 2:
        return [module]
    return [layer for child in module.children() for layer in _linear_layers(child)]


def _comes_in_heads(units: Tensor, earlier: list[Tensor]) -> bool:
    """`units` is [head, unit of the head]; `earlier` holds the outputs of earlier linear layers."""

    def sources(unit: Tensor) -> Tensor:
        gradients = torch.autograd.grad(unit, earlier, retain_graph=True, materialize_grads=True)
        return torch.cat([each.flatten(0, -2).ne(0).any(dim=0) for each in gradients])

    first, last = (torch.stack([sources(unit) for unit in units[:, end]]) for end in (0, -1))
    within, across = (first & last).sum(dim=1), (last[:-1] & first[1:]).sum(dim=1)
    return bool((within[:-1] > across).all() and (within[1:] > across).all())
