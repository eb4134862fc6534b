"""The plateau: the top layers that hardly differ from one another."""

from dataclasses import dataclass

import numpy as np

from layerscope.analysis.papers.jensen_shannon import as_matrix, variant_names
from layerscope.analysis.sample import Sample
from layerscope.data.records import Array


@dataclass(frozen=True)
class Plateau:
    """Its lowest layer, with a 95% interval. None means that there is no data."""

    first_layer: int | None
    low: int | None
    high: int | None


def plateau_of(sample: Sample) -> Plateau:
    if not (columns := sample.attributed):
        return Plateau(None, None, None)
    retained = variant_names(sample.analysis.top_k).index("top2_retained")
    maps = as_matrix(columns.bootstrap.mean(columns["divergence"][:, retained], columns.general))
    starts = plateau_start(maps, sample.analysis.plateau_share)
    known = np.isfinite(maps.sum(axis=(1, 2)))
    low = high = None
    if known[1:].any():
        low, high = np.quantile(starts[1:][known[1:]], [0.025, 0.975], method="nearest").tolist()
    return Plateau(int(starts[0]) if known[0] else None, low, high)


def plateau_start(retained: Array, share: float) -> Array:
    """The plateau's lowest layer, for each [..., layer, layer] map of top-2 retained divergence.

    The plateau is the longest run of top layers whose divergences among themselves are all at most
    `share` of the map's largest cell. The last layer alone is always such a run.
    """
    limit = share * retained.max(axis=(-2, -1))
    last = retained.shape[-1] - 1
    fits = [retained[..., first:, first:].max(axis=(-2, -1)) <= limit for first in range(last)]
    return np.argmax([*fits, np.ones_like(limit, bool)], axis=0)
