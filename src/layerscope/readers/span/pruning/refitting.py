"""Models with blocks left out: refitted span heads, and skipped blocks."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import IO

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from layerscope.data.records import Array
from layerscope.readers.anatomy import keep_blocks, span_layer
from layerscope.readers.backbone import running
from layerscope.readers.loading import Checkpoint
from layerscope.readers.records import Input
from layerscope.readers.span.labels import Labelled
from layerscope.readers.span.reader import Forward, SpanReader

# These weight penalties apply to standardised states, strongest first. A held-out fifth of the
# windows picks one.
_PENALTIES = (1.0, 0.1, 0.01)
_ITERATIONS = 30


def skipping_each_block(reader: SpanReader) -> Forward:
    """Logits [row, token, variant, 2]: the whole model, then without block 1, 2 and so on."""

    def forward(windows: Sequence[Input]) -> Tensor:
        backbone = reader.backbone
        *below, top = backbone.layers(windows, backbone.embed(windows))
        skipped = [backbone.resume(windows, {i + 1: each}) for i, each in enumerate(below)]
        return torch.stack([reader.head(windows, each) for each in (top, *skipped)], dim=2)

    return forward


def cut_at_each_depth(reader: SpanReader, heads: Array) -> Forward:
    """Logits [row, token, variant, 2]: the whole model, then a head on layer 0, 1 and so on."""
    weights = torch.tensor(heads, device=reader.backbone.device)

    def forward(windows: Sequence[Input]) -> Tensor:
        inputs, whole = _head_inputs_by_layer(reader, windows)
        cut = [each @ weight.T for each, weight in zip(inputs, weights, strict=True)]
        return torch.stack([whole, *cut], dim=2)

    return forward


@running(gradients=False)
def _head_inputs_by_layer(
    reader: SpanReader, windows: Sequence[Input]
) -> tuple[list[Tensor], Tensor]:
    """What the span head would read of a model cut at each layer, and the whole model's logits."""
    layers = reader.backbone.layers(windows, reader.backbone.embed(windows))
    inputs = [reader.head.linear_inputs(windows, states) for states in layers]
    return inputs, reader.head(windows, layers[-1])


def refit_heads(
    reader: SpanReader, windows: Sequence[Labelled], advance: Callable[[int], None]
) -> Array:
    """Returns a span head for each layer, as [layer, 2, unit], from one pass over the windows.

    They have no bias, since a shift of all logits changes no answer. The states wait on disk, so
    that only one layer's are in memory. `advance` is called for each window, then for each layer.
    """
    with ExitStack() as stack:
        files = [
            stack.enter_context(tempfile.TemporaryFile()) for _ in range(reader.backbone.depth + 1)
        ]
        for each in windows:
            inputs = torch.cat(_head_inputs_by_layer(reader, [each.window])[0])
            for file, states in zip(files, inputs.cpu().numpy(), strict=True):
                file.write(states.clip(-6e4, 6e4).astype(np.float16).tobytes())
            advance(1)
        heads = []
        for file in files:
            heads.append(fit_head(_read_states(file, inputs.shape[-1]), windows).numpy())
            advance(1)
    return np.stack(heads)


def _read_states(file: IO[bytes], width: int) -> Tensor:
    file.seek(0)
    return torch.tensor(np.frombuffer(file.read(), np.float16).reshape(-1, width)).float()


@running(gradients=True)
def fit_head(states: Tensor, windows: Sequence[Labelled]) -> Tensor:
    """Minimise the usual span loss, which is convex in the head. `states` is [all tokens, unit]."""
    spread = states.std(dim=0).clamp(min=1e-6)
    standard = (states - states.mean(dim=0)).div_(spread)
    lengths = torch.tensor([len(each.window.token_ids) for each in windows])
    present = torch.arange(int(lengths.max())) < lengths[:, None]
    labels = torch.tensor([(each.start, each.end) for each in windows])
    weight = states.new_zeros(2, states.shape[1], requires_grad=True)

    def loss(rows: Tensor) -> Tensor:
        logits = states.new_full((*present.shape, 2), -torch.inf)
        logits[present] = standard @ weight.T
        return functional.cross_entropy(logits[rows], labels[rows])

    def minimise(rows: Tensor, penalty: float) -> None:
        optimiser = torch.optim.LBFGS([weight], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

        def objective() -> Tensor:
            optimiser.zero_grad()
            value = loss(rows) + penalty * weight.square().sum() / 2
            value.backward()
            return value.detach()

        optimiser.step(objective)

    held_out = torch.arange(len(windows)) % 5 == 4
    losses = dict.fromkeys(_PENALTIES, 0.0)
    for penalty in _PENALTIES if held_out.any() else ():
        minimise(~held_out, penalty)
        losses[penalty] = loss(held_out).item()
    minimise(torch.ones_like(held_out), min(losses, key=losses.__getitem__))
    return weight.detach() / spread


@torch.no_grad()
def cut_and_replace_head(checkpoint: Checkpoint, blocks: int, head: Array) -> None:
    keep_blocks(checkpoint.model, blocks)
    layer = span_layer(checkpoint.model)
    assert layer is not None
    layer.weight.copy_(torch.tensor(head))
