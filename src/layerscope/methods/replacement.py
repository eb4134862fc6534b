"""The answer's probability when some of a layer's positions are replaced."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from layerscope.data.records import Array
from layerscope.readers.engine import Engine, running
from layerscope.readers.span.objective import Target, confidence


@running(gradients=False)
def probabilities(
    engine: Engine, target: Target, layer: int, states: Tensor, filler: Tensor, replaced: Array
) -> Array:
    """P(start) x P(end) for each mask of `replaced`, which is [..., token].

    `states` are the layer's. `filler` takes their place: one state for all, or one for each token.
    Equal masks are run once.
    """
    backbone, tokens = engine.backbone, len(states)
    distinct, index = np.unique(replaced.reshape(-1, tokens), axis=0, return_inverse=True)

    def work(batch: Sequence[int]) -> Tensor:
        masks = torch.tensor(distinct[list(batch)], device=backbone.device)
        logits = backbone.resume_filled(target.window, layer, states, filler, masks)
        return confidence(logits, [target] * len(batch))

    found, order = np.empty(len(distinct), np.float32), distinct.sum(axis=1).argsort().tolist()
    size = tokens, backbone.activation_bytes(1)
    for batch, values in engine.batcher.map(work, order, lambda _: size):
        found[list(batch)] = values.cpu().numpy()
    return found[index].reshape(replaced.shape[:-1])
