"""All that a method may ask of a model, whatever its architecture."""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from layerscope.readers.kernels import Kernel, choose_kernel
from layerscope.readers.records import Window
from layerscope.readers.span.objective import Objective, Target

# Gives a copy of a module with new random weights.
Redraw = Callable[[nn.Module], nn.Module]


class Row(NamedTuple):
    """The layer at which a batch's row enters the model, and the span that is read at the top."""

    layer: int
    target: Target


class Backbone(ABC):
    """A frozen span reader that can be entered at any layer. It never changes the model.

    Layer 0 is the embeddings' output, and layer l is the output of block l, before any final norm.
    Hidden states are [row, token, unit]. Logits are [row, token, 2], for the start and the end,
    and are minus infinity at padding.
    """

    kernel: Kernel
    depth: int
    width: int
    # Whether windows of different lengths may share a call.
    pads: bool
    # Whether several threads may call it at the same time.
    thread_safe = False

    @property
    def device(self) -> torch.device:
        return self.kernel.device

    @abstractmethod
    def embed(self, windows: Sequence[Window]) -> Tensor:
        """The hidden states of layer 0."""

    @abstractmethod
    def layers(self, windows: Sequence[Window], embedded: Tensor) -> tuple[list[Tensor], Tensor]:
        """The states of every layer, and the logits, which can be differentiated by each."""

    @abstractmethod
    def resume(self, windows: Sequence[Window], entering: Mapping[int, Tensor]) -> Tensor:
        """The logits, when the model runs on from given states.

        `entering` holds the states by layer, lowest first. Their rows, in order, are the windows'.
        """

    @abstractmethod
    def head_inputs(self, windows: Sequence[Window], states: Tensor) -> Tensor:
        """What the span head's last linear layer reads, if `states` were the top layer's."""

    @abstractmethod
    def count_heads(self) -> int:
        """The attention heads in a block. It refuses if their outputs cannot be found."""

    @abstractmethod
    def with_heads_muted(self, muted: Tensor) -> Self:
        """A copy in which some heads give every token their own mean output over the window.

        `muted` is [row, block, head]. It serves calls with as many rows, all of one window's
        length, which enter at one layer.
        """

    @abstractmethod
    def with_new_head(self, redraw: Redraw) -> Self: ...

    @abstractmethod
    def with_new_block(self, index: int, redraw: Redraw) -> Self: ...

    @abstractmethod
    def _with_kernel(self, kernel: Kernel) -> Self: ...

    @abstractmethod
    def activation_bytes(self, blocks: int) -> int:
        """What one token holds while its gradient through so many blocks is taken."""

    @cached_property
    def in_float32(self) -> Self:
        """It is built when it is first needed, and then kept."""
        return self._with_kernel(choose_kernel(self.device, "fp32", self.width))

    def _copy(self) -> Self:
        """A copy to change. What was built from this backbone does not go with it."""
        changed = copy.copy(self)
        vars(changed).pop("in_float32", None)
        return changed

    def logits(self, windows: Sequence[Window]) -> Tensor:
        return self.resume(windows, {0: self.embed(windows)})

    def gradients(
        self, rows: Sequence[Row], states: Tensor, objective: Objective
    ) -> tuple[Tensor, Tensor]:
        """The objective and its gradient at each row's states. Rows come in order of layer."""
        states, targets = states.detach().requires_grad_(), [row.target for row in rows]
        logits = self.resume([each.window for each in targets], by_layer(rows, states))
        return differentiated(objective(logits, targets), states)

    # The last three run everything, which is right for every model. A backbone may know better.

    def resume_copies(
        self, copies: Sequence[Self], windows: Sequence[Window], entering: Mapping[int, Tensor]
    ) -> Iterator[Tensor]:
        """As `resume`, for this backbone or its copies with a new head and new blocks."""
        return (each.resume(windows, entering) for each in copies)

    def gradients_at_zero(
        self, rows: Sequence[Row], tokens: int, objective: Objective
    ) -> tuple[Tensor, Tensor]:
        """As `gradients`, where all states are zero."""
        zeros = torch.zeros(len(rows), tokens, self.width, device=self.device)
        return self.gradients(rows, zeros, objective)

    def resume_filled(
        self, window: Window, layer: int, states: Tensor, filler: Tensor, replaced: Tensor
    ) -> Tensor:
        """The logits when `filler` takes the place of some of one window's states.

        `filler` is one state for all tokens, or one for each. The rows of `replaced` are masks
        over the tokens. Neighbouring rows that replace equally many may run faster.
        """
        changed = torch.where(replaced[..., None], filler, states)
        return self.resume([window] * len(changed), {layer: changed})


def averaged_heads(outputs: Tensor, muted: Tensor, tokens: int) -> Tensor:
    """`outputs` holds the heads side by side, [row, token, unit]. `muted` is [row, head].

    Only the first `tokens` are the window's own.
    """
    by_head = outputs.unflatten(-1, (muted.shape[1], -1))
    means = by_head[:, :tokens].mean(dim=1, keepdim=True)
    return torch.where(muted[:, None, :, None], means, by_head).flatten(-2)


def by_layer(rows: Sequence[Row], states: Tensor) -> dict[int, Tensor]:
    counts = Counter(row.layer for row in rows)
    return dict(zip(counts, states.split(list(counts.values())), strict=True))


def differentiated(values: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
    return values.detach(), torch.autograd.grad(values.sum(), states)[0]
