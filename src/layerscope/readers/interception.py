"""Stepping into a model's own `forward` between its blocks."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from layerscope.readers.anatomy import Unfit, block_list, restore_attention, run_model
from layerscope.readers.kernels import FrozenLinear, Kernel
from layerscope.readers.records import Input

# Rows, tokens and units lie on these axes. XLNet puts tokens first, and SqueezeBERT last.
_AXES = ((0, 1, 2), (1, 0, 2), (0, 2, 1))
_OWN_FORWARD = "forward_before_interception"


class Visitor(Protocol):
    """A visitor decides what happens at the embeddings and at each block, during one pass."""

    kernel: Kernel

    def block(self, module: nn.Module, states: Tensor, *rest: Any, **keywords: Any) -> Any:
        """Stands in for a block's `forward`."""

    def embedded(self, states: Tensor) -> Tensor:
        """May replace layer 0."""

    def after_block(self, output: Any) -> Any:
        """May replace what the last block returns, once any hooks of the caller's have run."""


_visitor: ContextVar[Visitor] = ContextVar("visitor")


@contextmanager
def visiting(visitor: Visitor) -> Iterator[None]:
    token = _visitor.set(visitor)
    try:
        yield
    finally:
        _visitor.reset(token)


@dataclass(frozen=True)
class Wiring:
    """How a model passes its hidden states from block to block."""

    # The blocks stand in the order in which they run, so a shared block stands here several times.
    blocks: list[nn.Module]
    axes: tuple[int, int, int]
    # This is the form of what a block returns. None means the states alone. Otherwise it is a tuple
    # or a dictionary whose first value is the states.
    output: tuple[None, ...] | dict[str, None] | None
    # If this is true, layer 0 is met where it is made, before it enters the first block.
    meets_embeddings: bool
    # SqueezeBERT calls each block's `forward` directly, so that no hook on a block runs.
    runs_hooks: bool

    def read(self, theirs: Tensor, tokens: int) -> Tensor:
        """Returns the model's states as [row, token, unit], without the padding that it added."""
        return theirs.permute(self.axes)[:, :tokens]

    def write(self, ours: Tensor, theirs: Tensor) -> Tensor:
        padding = theirs.permute(self.axes)[:, ours.shape[1] :]
        whole = torch.cat([ours, padding], dim=1) if padding.numel() else ours
        # The model gets a copy, since a hook may change the states in place.
        return whole.permute(self.axes).clone(memory_format=torch.contiguous_format)

    def as_output(self, states: Tensor) -> Any:
        if isinstance(self.output, dict):
            return self.output | {next(iter(self.output)): states}
        return states if self.output is None else (states, *self.output[1:])

    def states_of(self, output: Any) -> Tensor:
        if isinstance(self.output, dict):
            return next(iter(output.values()))
        return output if self.output is None else output[0]


def own_forward(block: nn.Module) -> Callable[..., Any]:
    """Returns the `forward` that a block, or a copy of one, had before it was intercepted."""
    return vars(block).get(_OWN_FORWARD) or partial(type(block).forward, block)


def intercept(model: Any, probe: Input, device: torch.device) -> Wiring:
    """Make the blocks of our copy of a model report to the visitor, and see how they are wired.

    `probe` must not have as many tokens as the model has units, or its axes would look alike.
    """
    for block in dict.fromkeys(block_list(model)):
        vars(block)[_OWN_FORWARD] = vars(block).get("forward")
        # A hook would not do, since it cannot keep a block from running.
        block.forward = _entrance(block)
    survey = _Survey(Kernel(device, "fp32"))
    restore_attention(model, len(probe.token_ids))
    with ExitStack() as hooks, visiting(survey), torch.no_grad():
        for module in model.base_model.modules():
            hooks.enter_context(module.register_forward_hook(survey.note_output))
        run_model(model, [probe, probe], device)
    if len(survey.blocks) != model.config.num_hidden_layers:
        raise Unfit("its layers are not one list of blocks that run in turn")
    if len({states.shape for states in survey.inputs}) > 1:
        raise Unfit("its blocks change the number of tokens")
    first = survey.inputs[0]
    # DeBERTa v2 also feeds the embeddings to a convolution beside its first block.
    sources = [
        module for module, made in survey.made if made is first and survey.calls[module] == 1
    ]
    if sources:
        sources[-1].register_forward_hook(lambda _, __, made: _visitor.get().embedded(made))
    survey.blocks[-1].register_forward_hook(lambda _, __, made: _visitor.get().after_block(made))
    axes = _axes(first, len(probe.token_ids), model.config.hidden_size)
    return Wiring(
        survey.blocks, axes, survey.output, bool(sources), survey.calls[survey.blocks[-1]] > 0
    )


def use_visitors_kernel(block: nn.Module) -> None:
    """Make the plain linear layers of a frozen block multiply as the visitor says."""
    for part in block.modules():
        if type(part) is nn.Linear:
            part.__class__ = _LinearOnVisitorsKernel


# Frozen layers are kept outside their modules, so a copy with new weights does not inherit them.
_frozen_layers: WeakKeyDictionary[nn.Module, dict[Kernel, FrozenLinear]] = WeakKeyDictionary()


class _LinearOnVisitorsKernel(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        kernel = _visitor.get().kernel
        if kernel.precision == "fp32" and not kernel.packed:
            return super().forward(x)
        by_kernel = _frozen_layers.setdefault(self, {})
        if kernel not in by_kernel:
            by_kernel[kernel] = FrozenLinear([self.weight], self.bias, kernel)
        return by_kernel[kernel](x).float()


def _entrance(block: nn.Module) -> Callable[..., Any]:
    def forward(*arguments: Any, **keywords: Any) -> Any:
        arguments = arguments or (keywords.pop("hidden_states"),)
        return _visitor.get().block(block, *arguments, **keywords)

    return forward


def _axes(states: Tensor, tokens: int, width: int) -> tuple[int, int, int]:
    for axes in _AXES if states.ndim == 3 else ():
        rows, length, units = (states.shape[axis] for axis in axes)
        if rows == 2 and length >= tokens and units == width:
            return axes
    raise Unfit("its blocks do not hold one state for each token")


class _Survey:
    """A visitor that lets one pass run unchanged, and notes how the blocks are called."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.blocks: list[nn.Module] = []
        self.inputs: list[Tensor] = []
        self.output: Any = None
        self.made: list[tuple[nn.Module, Any]] = []
        self.calls = Counter[nn.Module]()

    def block(self, module: nn.Module, states: Tensor, *rest: Any, **keywords: Any) -> Any:
        self.blocks.append(module)
        self.inputs.append(states)
        output = own_forward(module)(states, *rest, **keywords)
        if not isinstance(output, Tensor):
            self.output = (
                dict.fromkeys(output) if isinstance(output, dict) else (None,) * len(output)
            )
        return output

    def embedded(self, states: Tensor) -> Tensor:
        return states

    def after_block(self, output: Any) -> Any:
        return output

    def note_output(self, module: nn.Module, _: Any, output: Any) -> None:
        self.calls[module] += 1
        if not self.blocks:
            self.made.append((module, output))
