"""The answer's probability when some of a layer's positions are replaced."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from layerscope.methods.integrated_gradients import Target
from layerscope.model.allocator import reusing_freed_memory
from layerscope.model.engine import Engine
from layerscope.records import Array


@torch.no_grad()
@reusing_freed_memory()
def probabilities(
    engine: Engine, target: Target, layer: int, states: Tensor, filler: Tensor, replaced: Array
) -> Array:
    """P(start) x P(end) for each mask of `replaced`, which is [..., token].

    `states` are the layer's. `filler` takes their place: one state for all, or one for each token.
    Equal masks are run once.
    """
    encoder, tokens = engine.encoder, len(states)
    distinct, index = np.unique(replaced.reshape(-1, tokens), axis=0, return_inverse=True)
    merging = filler.ndim == 1
    lengths = tokens + 1 - distinct.sum(axis=1) if merging else np.full(len(distinct), tokens)

    def work(batch: Sequence[int]) -> Tensor:
        masks = torch.tensor(distinct[list(batch)], device=encoder.device)
        if merging:
            changed, bias, places = _merged(states, filler, masks)
            logits = encoder.logits(changed, bias, layer)
            logits = logits.gather(1, places[..., None].expand(-1, -1, 2))
        else:
            logits = encoder.logits(torch.where(masks[..., None], filler, states), None, layer)
        shares = logits.softmax(dim=1)
        return shares[:, target.start, 0] * shares[:, target.end, 1]

    found = np.empty(len(distinct), np.float32)
    for length in np.unique(lengths):
        alike = np.flatnonzero(lengths == length).tolist()
        sizes = dict.fromkeys(alike, (int(length), encoder.activation_bytes(1)))
        for batch, values in engine.batcher.map(work, alike, sizes.__getitem__):
            found[list(batch)] = values.cpu().numpy()
    return found[index].reshape(replaced.shape[:-1])


def _merged(states: Tensor, filler: Tensor, masks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Shorter windows, their attention bias, and each token's place in them.

    Replaced tokens behave alike, so a last one with a bias of log(count) stands for them exactly.
    All masks must replace equally many.
    """
    rows, kept = len(masks), int((~masks[0]).sum())
    left = states[(~masks).nonzero()[:, 1].reshape(rows, kept)]
    bias = states.new_zeros(rows, kept + 1)
    bias[:, kept] = masks.sum(dim=1).log()
    places = torch.where(masks, kept, (~masks).cumsum(dim=1) - 1)
    return torch.cat([left, filler.expand(rows, 1, -1)], dim=1), bias, places
