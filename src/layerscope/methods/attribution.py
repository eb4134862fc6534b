"""Attributing spans at every layer, by whichever method the recipe names."""

import pkgutil
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from layerscope.errors import RecordError
from layerscope.methods.paths import End, Method, Path, Scores, Slopes
from layerscope.model.backbone import Backbone, Row
from layerscope.model.engine import Engine, running
from layerscope.model.objective import OBJECTIVES, Target
from layerscope.records import Array, Attribution, Window
from layerscope.settings import METHODS, Recipe


@running(gradients=True)
def attribute(
    engine: Engine, targets: Sequence[Target], recipe: Recipe
) -> list[tuple[Attribution, Array]]:
    """Each target's attribution, and its hidden states [layer, token, unit]."""
    found: dict[int, tuple[Attribution, Array]] = {}
    for group in engine.sharing_batches([target.window for target in targets]):
        results = _attribute_together(engine, [targets[index] for index in group], recipe)
        found |= dict(zip(group, results, strict=True))
    return [found[index] for index in range(len(targets))]


@running(gradients=True)
def attribute_states(
    engine: Engine,
    backbone: Backbone,
    target: Target,
    recipe: Recipe,
    hidden: Tensor,
    baselines: Tensor | None,
) -> Attribution:
    """From given states [layer, token, unit] of the lowest layers, whichever model made them."""
    slopes = Slopes(backbone, engine.batcher, OBJECTIVES[recipe.target])
    paths = [
        Path(Row(layer, target), states, None if baselines is None else baselines[layer])
        for layer, states in enumerate(hidden)
    ]
    slopes.measure_ends(paths)
    return _attribution(paths, _method(recipe)(paths, slopes, recipe), recipe)


def _method(recipe: Recipe) -> Method:
    return pkgutil.resolve_name(f"{__package__}.{METHODS[recipe.method].module}:attribute")


def _attribute_together(
    engine: Engine, targets: Sequence[Target], recipe: Recipe
) -> list[tuple[Attribution, Array]]:
    slopes = Slopes(engine.backbone, engine.batcher, OBJECTIVES[recipe.target])
    windows = [target.window for target in targets]
    values, hidden, gradients = _whole_pass(slopes, windows, targets)
    baselines = None
    if recipe.baseline != "zero":
        blanks = [engine.blanked(window, recipe.baseline) for window in windows]
        first_values, baselines, first_gradients = _whole_pass(slopes, blanks, targets)
    paths = []
    for layer, index in np.ndindex(engine.backbone.depth + 1, len(targets)):
        baseline = None if baselines is None else baselines[index, layer]
        paths.append(path := Path(Row(layer, targets[index]), hidden[index, layer], baseline))
        path.at_hidden = End(values[index], gradients[index, layer])
        if baseline is not None:
            path.at_baseline = End(first_values[index], first_gradients[index, layer])
    if baselines is None:
        slopes.measure_zero_baselines(paths)
    scores, states = _method(recipe)(paths, slopes, recipe), hidden.cpu().numpy()
    return [
        (
            _attribution(paths[index :: len(targets)], scores[index :: len(targets)], recipe),
            states[index, :, : len(window.token_ids)],
        )
        for index, window in enumerate(windows)
    ]


def _whole_pass(
    slopes: Slopes, windows: list[Window], targets: Sequence[Target]
) -> tuple[Tensor, Tensor, Tensor]:
    """The objective, and the hidden states and its gradients as [target, layer, token, unit].

    At an end of its path every layer holds the model's own states, so one pass serves them all.
    """
    backbone = slopes.backbone
    embedded = backbone.embed(windows)

    def work(batch: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        chosen = slice(batch[0], batch[-1] + 1)
        layers, logits = backbone.layers(
            windows[chosen], embedded[chosen].detach().requires_grad_()
        )
        values = slopes.objective(logits, targets[chosen])
        gradients = torch.autograd.grad(values.sum(), layers)
        return values.detach(), torch.stack(layers, dim=1).detach(), torch.stack(gradients, dim=1)

    size = embedded.shape[1], backbone.activation_bytes(backbone.depth)
    results = [
        result for _, result in slopes.batcher.map(work, range(len(windows)), lambda _: size)
    ]
    values, hidden, gradients = (torch.cat(parts) for parts in zip(*results, strict=True))
    return values, hidden, gradients


def _attribution(paths: Sequence[Path], scores: Sequence[Scores], recipe: Recipe) -> Attribution:
    """Of one target, from its layers' scores."""
    products = torch.stack([each.products[: paths[0].tokens] for each in scores])
    signed, norms = torch.stack([products.sum(dim=-1), products.norm(dim=-1)]).cpu().numpy()
    ends = torch.stack([end.value for p in paths for end in (p.at_baseline, p.at_hidden)])
    rise = np.diff(np.reshape(ends.tolist(), (-1, 2)))[:, 0]
    gap = (signed.sum(axis=1, dtype=np.float64) - rise) / np.maximum(abs(rise), recipe.gap_floor)
    if not np.isfinite(gap).all():
        raise RecordError("the model's gradient is not finite")
    return Attribution(signed, norms, gap, np.array([each.nodes for each in scores]), rise)
