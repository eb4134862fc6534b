"""Two-dimensional pictures of a window's hidden states."""

import importlib.util
import warnings
from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from layerscope.data.records import Array
from layerscope.errors import LayerscopeError

METHOD_NAMES = {"tsne": "t-SNE", "pca": "PCA", "umap": "UMAP"}
_TSNE_ITERATIONS = 1000


def chosen_methods(requested: Sequence[str]) -> list[str]:
    if "none" in requested:
        return []
    if "umap" in requested and importlib.util.find_spec("umap") is None:
        raise LayerscopeError("UMAP is an extra. Install it with: pip install umap-learn")
    return list(requested)


def project(states: Array, method: str, seed: int) -> Array:
    """[layer, token, unit] to [layer, token, 2]. Each layer is fitted on its own."""
    # A few hundred points gain nothing from threads, and one thread repeats exactly.
    with threadpool_limits(1):
        return np.stack([_fit(layer, method, seed % 2**32) for layer in states])


def _fit(points: Array, method: str, seed: int) -> Array:
    if method == "pca":
        from sklearn.decomposition import PCA

        return PCA(2, svd_solver="full").fit_transform(points)
    if method == "tsne":
        from sklearn.manifold import TSNE

        perplexity = min(30, (len(points) - 1) / 3)
        tsne = TSNE(perplexity=perplexity, init="pca", max_iter=_TSNE_ITERATIONS, random_state=seed)
        return tsne.fit_transform(points)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ImportWarning)
        # It announces new defaults for its layout; either serves.
        warnings.simplefilter("ignore", FutureWarning)
        from umap import UMAP

        neighbours = min(15, len(points) - 1)
        return UMAP(n_neighbors=neighbours, random_state=seed, n_jobs=1).fit_transform(points)
