"""Gradient times input: one gradient, at the hidden states themselves."""

from collections.abc import Sequence

from layerscope.methods.paths import Path, Scores, Slopes
from layerscope.settings import Recipe


def attribute(paths: Sequence[Path], slopes: Slopes, recipe: Recipe) -> list[Scores]:
    return [Scores(path.hidden * path.at_hidden.gradient, nodes=1) for path in paths]
