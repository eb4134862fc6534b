"""The answer's probability when some of a layer's positions are replaced."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from layerscope.model.allocator import reusing_freed_memory
from layerscope.model.attribution import Target
from layerscope.model.engine import Engine
from layerscope.records import Array


@torch.no_grad()
@reusing_freed_memory()
def probabilities(
    engine: Engine, target: Target, layer: int, states: Tensor, filler: Tensor, replaced: Array
) -> Array:
    """P(start) x P(end) for each mask of `replaced`, which is [..., token].

    `states` are the layer's, and `filler` is what takes their place. Equal masks are run once.
    """
    encoder, tokens = engine.encoder, len(states)
    distinct, index = np.unique(replaced.reshape(-1, tokens), axis=0, return_inverse=True)
    masks = torch.tensor(distinct, device=encoder.device)

    def work(batch: Sequence[int]) -> Tensor:
        changed = torch.where(masks[batch[0] : batch[-1] + 1, :, None], filler, states)
        shares = encoder.logits(changed, None, layer).softmax(dim=1)
        return shares[:, target.start, 0] * shares[:, target.end, 1]

    size = tokens, encoder.activation_bytes(1)
    found = [each for _, each in engine.batcher.map(work, range(len(masks)), lambda _: size)]
    return torch.cat(found).cpu().numpy()[index].reshape(replaced.shape[:-1])
