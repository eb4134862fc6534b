"""F and its gradient for a batch of hidden states."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from layerscope.model.fast.encoder import Encoder


class Row(NamedTuple):
    """Where a batch's row enters the model, and what is read at the top."""

    layer: int
    start: int
    end: int
    # The logarithm of how many tokens each position stands for: minus infinity for padding.
    bias: Tensor | None


def through_upper_layers(
    encoder: Encoder, states: Sequence[Tensor], rows: Sequence[Row], target: str
) -> tuple[Tensor, list[Tensor]]:
    """Rows come in order of their layer, and each joins the batch when it gets there."""
    bias = _stacked_bias(rows)
    entering = {
        layer: torch.stack([state for _, state in group]).requires_grad_()
        for layer, group in itertools.groupby(zip(rows, states, strict=True), lambda p: p[0].layer)
    }
    batch = entering[rows[0].layer]
    for layer in range(rows[0].layer, encoder.depth):
        batch = encoder.blocks[layer](batch, None if bias is None else bias[: len(batch)])
        if layer + 1 in entering:
            batch = torch.cat([batch, entering[layer + 1]])
    values = _target(encoder.head(batch), rows, bias, target)
    gradients = torch.autograd.grad(values.sum(), list(entering.values()))
    return values.detach(), [gradient for group in gradients for gradient in group]


def through_all_layers(
    encoder: Encoder, embedded: Tensor, rows: Sequence[Row], target: str
) -> tuple[Tensor, Tensor, Tensor]:
    """F, and the hidden states and gradients [row, layer, token, unit] of one whole pass."""
    bias = _stacked_bias(rows)
    hidden = list(encoder.layers(embedded.detach().requires_grad_(), bias))
    values = _target(encoder.head(hidden[-1]), rows, bias, target)
    gradients = torch.autograd.grad(values.sum(), hidden)
    return values.detach(), torch.stack(hidden, dim=1).detach(), torch.stack(gradients, dim=1)


def zero_rows(
    encoder: Encoder, rows: Sequence[Row], lengths: Sequence[int], padded: int, target: str
) -> tuple[Tensor, list[Tensor]]:
    """F and its gradient at all-zero states, from three tokens in place of a whole window.

    Zero states carry no position, so all tokens but the start and the end behave alike, and one
    token with a bias of log(count) stands for them exactly.
    """
    kinds = torch.full((len(rows), padded), 2)
    counts = torch.zeros(len(rows), 3)
    for index, (row, length) in enumerate(zip(rows, lengths, strict=True)):
        kinds[index, row.end] = 1
        kinds[index, row.start] = 0
        counts[index] = kinds[index, :length].bincount(minlength=3)
    kinds, counts = kinds.to(encoder.device), counts.to(encoder.device)
    small = [
        Row(row.layer, 0, int(row.start != row.end), bias)
        for row, bias in zip(rows, counts.log(), strict=True)
    ]
    zeros = [counts.new_zeros(3, encoder.width)] * len(rows)
    values, gradients = through_upper_layers(encoder, zeros, small, target)
    spread = [
        (gradient / count.clamp(min=1)[:, None])[kind]
        for gradient, count, kind in zip(gradients, counts, kinds, strict=True)
    ]
    for gradient, length in zip(spread, lengths, strict=True):
        gradient[length:] = 0
    return values, spread


def _stacked_bias(rows: Sequence[Row]) -> Tensor | None:
    biases = [row.bias for row in rows if row.bias is not None]
    return torch.stack(biases) if biases else None


def _target(logits: Tensor, rows: Sequence[Row], bias: Tensor | None, target: str) -> Tensor:
    if target == "probability":
        logits = (logits if bias is None else logits + bias[..., None]).softmax(dim=1)
    positions = torch.tensor([[[row.start, row.end]] for row in rows], device=logits.device)
    return logits.gather(1, positions).sum(dim=(1, 2))
