"""Gradient times input: one gradient, at the hidden states themselves."""

from layerscope.config.recipe import Recipe
from layerscope.methods.paths import Paths, Scores, Slopes


def attribute(paths: Paths, slopes: Slopes, recipe: Recipe) -> Scores:
    return Scores(paths.hidden * paths.at_hidden.gradients, nodes=[1] * len(paths))
