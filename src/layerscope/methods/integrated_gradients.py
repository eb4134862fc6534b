"""Integrated Gradients at every layer.

The integrals of all layers and targets advance together: each round gathers the nodes that their
rules ask for and takes the gradients in shared batches.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from layerscope.methods.gradients import Row, through_all_layers, through_upper_layers, zero_rows
from layerscope.methods.integral import Integral
from layerscope.model.batching import Batcher
from layerscope.model.fast.encoder import Encoder
from layerscope.records import Array, Attribution, Window
from layerscope.settings import Recipe

# Where F rises little, bfloat16's noise in it exceeds the tolerance, and no nodes close the gap.
# A layer that wants this many more than the recipe's least is taken to be chasing that noise.
_MOST_ROUNDED_NODES = 32


@dataclass(frozen=True)
class Target:
    """The start and end tokens whose probabilities or logits make up F."""

    window: Window
    start: int
    end: int


def attribute(
    encoder: Encoder,
    batcher: Batcher,
    targets: Sequence[Target],
    recipe: Recipe,
    filler: int | None,
) -> list[tuple[Attribution, Array]]:
    """`filler` is the token of the baseline, or None for zeros."""
    windows = [target.window for target in targets]
    hidden, ends = _whole_pass(encoder, batcher, windows, targets, recipe)
    bias = encoder.embed(windows)[1]
    baselines = None
    if filler is not None:
        blanks = [blanked(window, filler) for window in windows]
        baselines, starts = _whole_pass(encoder, batcher, blanks, targets, recipe)

    integrals = [
        Integral(
            recipe,
            Row(layer, target.start, target.end, None if bias is None else bias[index]),
            hidden[index, layer],
            None if baselines is None else baselines[index, layer],
        )
        for layer in range(encoder.depth + 1)
        for index, target in enumerate(targets)
    ]
    _record(integrals, [1.0] * len(integrals), *ends)
    if baselines is not None:
        _record(integrals, [0.0] * len(integrals), *starts)
    else:
        _record_zero_ends(encoder, batcher, integrals, windows, recipe)
    del ends

    _complete(encoder, batcher, integrals, recipe)
    states = hidden.cpu().numpy()
    return [
        (_collect(integrals[index :: len(targets)], length), states[index, :, :length])
        for index, length in enumerate(len(window.token_ids) for window in windows)
    ]


def attribute_states(
    encoder: Encoder,
    batcher: Batcher,
    target: Target,
    recipe: Recipe,
    hidden: Tensor,
    baselines: Tensor | None,
) -> Attribution:
    """From given states [layer, token, unit] of the lowest layers, whichever model made them."""
    integrals = [
        Integral(
            recipe,
            Row(layer, target.start, target.end, None),
            states,
            None if baselines is None else baselines[layer],
        )
        for layer, states in enumerate(hidden)
    ]
    _evaluate(encoder, batcher, _both_ends(integrals), recipe)
    _complete(encoder, batcher, integrals, recipe)
    return _collect(integrals, hidden.shape[1])


def _complete(
    encoder: Encoder, batcher: Batcher, integrals: list[Integral], recipe: Recipe
) -> None:
    """Layers that do not settle in a rounded precision start again in float32."""
    rounded = encoder.kernel.precision != "fp32"
    most_nodes = recipe.min_nodes + _MOST_ROUNDED_NODES if rounded else math.inf
    _refine(encoder, batcher, integrals, recipe, most_nodes)
    if unsettled := [each for each in integrals if each.unsettled_after(most_nodes)]:
        exact = encoder.in_float32()
        for integral in unsettled:
            integral.start(recipe)
        _evaluate(exact, batcher, _both_ends(unsettled), recipe)
        _refine(exact, batcher, unsettled, recipe, math.inf)


def _both_ends(integrals: list[Integral]) -> list[tuple[Integral, float]]:
    return [(each, end) for each in integrals for end in (0.0, 1.0)]


def _refine(
    encoder: Encoder, batcher: Batcher, integrals: list[Integral], recipe: Recipe, most_nodes: float
) -> None:
    while True:
        if owing := [each for each in integrals if each.owes_leads()]:
            # One wait for the device serves them all.
            table = pad_sequence([each.leads() for each in owing], batch_first=True).tolist()
            for integral, leads in zip(owing, table, strict=True):
                integral.rule.leads = leads[: len(integral.rule.values)]
        integrals = [each for each in integrals if not each.unsettled_after(most_nodes)]
        requests = [(each, alpha) for each in integrals for alpha in each.wanted()]
        if not requests:
            return
        _evaluate(encoder, batcher, requests, recipe)


def _whole_pass(
    encoder: Encoder,
    batcher: Batcher,
    windows: list[Window],
    targets: Sequence[Target],
    recipe: Recipe,
) -> tuple[Tensor, tuple[Tensor, list[Tensor]]]:
    """Hidden states [target, layer, ...], and F with its gradient in the order of the integrals.

    At an end of its path every layer holds the model's own states, so one pass serves them all.
    """
    embedded, bias = encoder.embed(windows)
    rows = [
        Row(0, target.start, target.end, None if bias is None else bias[index])
        for index, target in enumerate(targets)
    ]

    def work(batch: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        chosen = slice(batch[0], batch[-1] + 1)
        return through_all_layers(encoder, embedded[chosen], rows[chosen], recipe.target)

    size = embedded.shape[1], encoder.activation_bytes(encoder.depth)
    results = [result for _, result in batcher.map(work, range(len(rows)), lambda _: size)]
    values, hidden, gradients = (torch.cat(parts) for parts in zip(*results, strict=True))
    by_layer = [gradient for layer in gradients.unbind(1) for gradient in layer]
    return hidden, (values.repeat(encoder.depth + 1), by_layer)


def _record_zero_ends(
    encoder: Encoder,
    batcher: Batcher,
    integrals: list[Integral],
    windows: list[Window],
    recipe: Recipe,
) -> None:
    lengths = [len(window.token_ids) for window in windows] * (encoder.depth + 1)

    def work(batch: Sequence[int]) -> tuple[Tensor, list[Tensor]]:
        rows = [integrals[index].row for index in batch]
        padded = len(integrals[0].difference)
        return zero_rows(encoder, rows, [lengths[index] for index in batch], padded, recipe.target)

    size = 3, encoder.activation_bytes(encoder.depth)
    for batch, result in batcher.map(work, range(len(integrals)), lambda _: size):
        _record([integrals[index] for index in batch], [0.0] * len(batch), *result)


def _evaluate(
    encoder: Encoder, batcher: Batcher, requests: list[tuple[Integral, float]], recipe: Recipe
) -> None:
    def work(batch: Sequence[tuple[Integral, float]]) -> tuple[Tensor, list[Tensor]]:
        states = [integral.point(alpha) for integral, alpha in batch]
        rows = [integral.row for integral, _ in batch]
        return through_upper_layers(encoder, states, rows, recipe.target)

    def size(request: tuple[Integral, float]) -> tuple[int, int]:
        integral = request[0]
        return len(integral.difference), encoder.activation_bytes(
            encoder.depth - integral.row.layer
        )

    for batch, result in batcher.map(work, requests, size):
        _record([integral for integral, _ in batch], [alpha for _, alpha in batch], *result)


def _record(
    integrals: list[Integral], alphas: list[float], values: Tensor, gradients: list[Tensor]
) -> None:
    slopes = [each.take(a, g) for each, a, g in zip(integrals, alphas, gradients, strict=True)]
    # The device is waited for once a batch, never once a node.
    numbers = torch.stack([values, torch.stack(slopes)], dim=1).tolist()
    for integral, alpha, (value, slope) in zip(integrals, alphas, numbers, strict=True):
        integral.rule.observe(alpha, value, slope)


def blanked(window: Window, filler: int) -> Window:
    ids = window.token_ids.copy()
    ids[window.question] = ids[window.passage] = filler
    return replace(window, token_ids=ids)


def _collect(layers: list[Integral], length: int) -> Attribution:
    products = torch.stack([integral.attribution()[:length] for integral in layers])
    signed, norms = torch.stack([products.sum(dim=-1), products.norm(dim=-1)]).cpu().numpy()
    rules = [integral.rule for integral in layers]
    rise = np.array([rule.rise for rule in rules])
    gap = (signed.sum(axis=1, dtype=np.float64) - rise) / [rule.scale for rule in rules]
    return Attribution(signed, norms, gap, np.array([len(rule.weights()) for rule in rules]), rise)
