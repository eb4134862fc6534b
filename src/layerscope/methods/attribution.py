"""Attributing spans at every layer, by whichever method the recipe names."""

import pkgutil
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from layerscope.config.recipe import METHODS, Recipe
from layerscope.data.records import Array
from layerscope.errors import RecordError
from layerscope.methods.paths import End, Method, Nodes, Paths, Slopes, WholePass
from layerscope.readers.backbone import Row
from layerscope.readers.engine import Engine, running
from layerscope.readers.records import Window
from layerscope.readers.span.objective import OBJECTIVES, Target
from layerscope.runs.records import Attribution


@running(gradients=True)
def attribute(
    engine: Engine, targets: Sequence[Target], recipe: Recipe
) -> list[tuple[Attribution, Array]]:
    """Each target's attribution, and its hidden states [layer, token, unit]."""
    slopes = Slopes(engine.backbone, engine.batcher, OBJECTIVES[recipe.target])
    found: dict[int, tuple[Attribution, Array]] = {}
    for group in engine.sharing_batches([target.window for target in targets]):
        together = [targets[index] for index in group]
        results = attribute_lowest(engine, slopes, together, recipe, engine.backbone.depth + 1)
        found |= dict(zip(group, results, strict=True))
    return [found[index] for index in range(len(targets))]


@running(gradients=True)
def attribute_states(
    slopes: Slopes,
    target: Target,
    recipe: Recipe,
    hidden: Tensor,
    baselines: Tensor | None,
    layers: Sequence[int],
) -> Attribution:
    """Of some layers, from given states [layer, token, unit], whichever model made them."""
    rows = [Row(layer, target) for layer in range(len(hidden))]
    paths = Paths(rows, hidden, baselines).only(list(layers))
    slopes.measure_ends(paths)
    return _attributions(paths, slopes, recipe)[0]


@running(gradients=True)
def attribute_lowest(
    engine: Engine,
    slopes: Slopes,
    targets: Sequence[Target],
    recipe: Recipe,
    layers: int,
    known: Nodes | None = None,
    own: WholePass | None = None,
) -> list[tuple[Attribution, Array]]:
    """As `attribute`, for so many layers from the bottom, and for targets that share batches.

    `known` nodes, and the `own` pass over the targets' windows, are not measured again.
    """

    def whole_pass(windows: Sequence[Window]) -> WholePass:
        found = slopes.through_layers(targets, engine.backbone.embed(windows))
        return WholePass(*(each[:layers] for each in found))

    windows = [target.window for target in targets]
    # At an end of its path every layer holds the model's own states, so one pass serves them all.
    own, blank = own or whole_pass(windows), None
    if recipe.baseline != "zero":
        blank = whole_pass([engine.blanked(window, recipe.baseline) for window in windows])
    rows = [Row(layer, target) for layer in range(layers) for target in targets]
    paths = Paths(rows, own.states.flatten(0, 1), blank.states.flatten(0, 1) if blank else None)
    paths.at_hidden = own.as_end
    paths.at_baseline = blank.as_end if blank else slopes.at_baseline(paths)
    paths.known = {
        alpha: End(*(each[: len(rows)] for each in end)) for alpha, end in (known or {}).items()
    }
    attributions, states = _attributions(paths, slopes, recipe), own.states.cpu().numpy()
    return [
        (attributions[index], states[:, index, : len(window.token_ids)])
        for index, window in enumerate(windows)
    ]


def _attributions(paths: Paths, slopes: Slopes, recipe: Recipe) -> list[Attribution]:
    """One for each target."""
    method: Method = pkgutil.resolve_name(
        f"{__package__}.{METHODS[recipe.method].module}:attribute"
    )
    products, nodes = method(paths, slopes, recipe)
    signed, norms = torch.stack([products.sum(dim=-1), products.norm(dim=-1)]).cpu().numpy()
    first, last = np.array(torch.stack([paths.at_baseline.values, paths.at_hidden.values]).tolist())
    rise = last - first
    gap = (signed.sum(axis=1, dtype=np.float64) - rise) / np.maximum(abs(rise), recipe.gap_floor)
    if not np.isfinite(gap).all():
        raise RecordError("the model's gradient is not finite")
    targets, found = [row.target for row in paths.rows if row.layer == paths.rows[0].layer], []
    for index, target in enumerate(targets):
        layers, tokens = slice(index, None, len(targets)), slice(len(target.window.token_ids))
        parts = signed[layers, tokens], norms[layers, tokens], gap[layers], nodes[layers]
        found.append(Attribution(*map(np.array, (*parts, rise[layers]))))
    return found
