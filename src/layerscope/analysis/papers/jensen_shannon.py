"""Jensen-Shannon divergence between the layers of one example."""

from collections.abc import Sequence

import numpy as np

from layerscope.analysis.importance import normalised, top_mask
from layerscope.data.records import Array


def variant_names(top_k: Sequence[int]) -> list[str]:
    return ["full", *(f"top{k}_{kind}" for k in top_k for kind in ("retained", "removed"))]


def pair_divergences(importance: Array, top_k: Sequence[int]) -> Array:
    """[variant, pair of layers] in bits; NaN where a variant leaves a layer with nothing."""
    variants = [importance]
    for k in top_k:
        top = top_mask(importance, k)
        variants += [importance * top, importance * ~top]
    return np.stack([_pairs(variant) for variant in variants])


def shuffled_layers(importance: Array, rng: np.random.Generator) -> Array:
    """Each layer's values at random positions: what layers that share nothing would look like."""
    return rng.permuted(importance, axis=1)


def as_matrix(pairs: Array) -> Array:
    """[..., pair] to a symmetric [..., layer, layer] with a zero diagonal."""
    layers = round((1 + (1 + 8 * pairs.shape[-1]) ** 0.5) / 2)
    first, second = np.triu_indices(layers, 1)
    matrix = np.zeros((*pairs.shape[:-1], layers, layers))
    matrix[..., first, second] = matrix[..., second, first] = pairs
    return matrix


def _pairs(weights: Array) -> Array:
    distributions = normalised(weights[:, weights.any(axis=0)])
    first, second = np.triu_indices(len(distributions), 1)
    own = np.where(weights.any(axis=1), _entropy(distributions), np.nan)
    mixed = _entropy((distributions[first] + distributions[second]) / 2)
    return np.clip(mixed - (own[first] + own[second]) / 2, 0, 1)


def _entropy(distributions: Array) -> Array:
    return -(distributions * np.log2(np.maximum(distributions, 1e-300))).sum(axis=-1)
