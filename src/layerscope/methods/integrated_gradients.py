"""Integrated Gradients.

The integrals of all paths advance together: each round gathers the nodes that their rules ask for,
and takes the gradients in shared batches.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from layerscope.methods.integral import Integral
from layerscope.methods.paths import Path, Point, Scores, Slopes
from layerscope.settings import Recipe

# Where the objective rises little, bfloat16's noise in it exceeds the tolerance, and no nodes close
# the gap. A layer that wants this many more than the recipe's least is taken to be chasing noise.
_MOST_ROUNDED_NODES = 32

Integrals = dict[Path, Integral]


def attribute(paths: Sequence[Path], slopes: Slopes, recipe: Recipe) -> list[Scores]:
    """Layers that do not settle in a rounded precision start again in float32."""
    rounded = slopes.backbone.kernel.precision != "fp32"
    most_nodes = recipe.min_nodes + _MOST_ROUNDED_NODES if rounded else math.inf
    integrals = _integrate(paths, slopes, recipe, most_nodes)
    if unsettled := [path for path in paths if integrals[path].unsettled_after(most_nodes)]:
        exact = slopes.in_float32()
        exact.measure_ends(unsettled)
        integrals |= _integrate(unsettled, exact, recipe, math.inf)
    return [Scores(each.attribution(), len(each.rule.weights())) for each in integrals.values()]


def _integrate(
    paths: Sequence[Path], slopes: Slopes, recipe: Recipe, most_nodes: float
) -> Integrals:
    integrals = {path: Integral(recipe, path.difference[: path.tokens]) for path in paths}
    for alpha in (1.0, 0.0):
        ends = [path.at_hidden if alpha else path.at_baseline for path in paths]
        values, gradients = zip(*ends, strict=True)
        _record(integrals, [(path, alpha) for path in paths], torch.stack(values), gradients)
    while True:
        if owing := [integrals[path] for path in paths if integrals[path].owes_leads()]:
            for integral, leads in zip(
                owing, _fetched([each.leads() for each in owing]), strict=True
            ):
                integral.rule.leads = leads
        if owing := [integrals[path] for path in paths if integrals[path].owes_doubts()]:
            for integral, doubts in zip(
                owing, _fetched([each.doubts() for each in owing]), strict=True
            ):
                integral.rule.doubts = doubts
        paths = [path for path in paths if not integrals[path].unsettled_after(most_nodes)]
        points = [(path, alpha) for path in paths for alpha in integrals[path].wanted()]
        if not points:
            return integrals
        for batch in slopes.at(points):
            _record(integrals, *batch)


def _fetched(rows: list[Tensor]) -> list[list[float]]:
    """One wait for the device serves them all."""
    table = pad_sequence(rows, batch_first=True).tolist()
    return [padded[: len(row)] for padded, row in zip(table, rows, strict=True)]


def _record(
    integrals: Integrals, points: Sequence[Point], values: Tensor, gradients: Sequence[Tensor]
) -> None:
    slopes = [integrals[path].take(a, g) for (path, a), g in zip(points, gradients, strict=True)]
    # The device is waited for once a batch, never once a node.
    numbers = torch.stack([values, torch.stack(slopes)], dim=1).tolist()
    for (path, alpha), (value, slope) in zip(points, numbers, strict=True):
        integrals[path].rule.observe(alpha, value, slope)
