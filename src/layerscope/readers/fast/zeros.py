"""At the zero baseline, running one token in place of the many that hold the same state.

Where positions enter only through the embeddings, such tokens behave alike in every block, and one
of them with an attention bias of log(count) stands for them all exactly. With relative or rotary
positions that is wrong, so only the fast backbone does it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from layerscope.readers.backbone import Target
from layerscope.readers.devices import uploaded


class Merged(NamedTuple):
    # [row, merged token, unit]
    states: Tensor
    # [row, merged token]: how many of the input's tokens each one stands for.
    counts: Tensor
    # [row, token]: which merged token stands for each of the input's.
    places: Tensor

    def spread(self, values: Tensor) -> Tensor:
        """From [row, merged token, value] to [row, token, value]."""
        return values.gather(1, self.places[..., None].expand(-1, -1, values.shape[-1]))


def merged_zeros(
    targets: Sequence[Target], tokens: int, width: int, device: torch.device
) -> Merged:
    """Merges an input of zeros into the tokens that its target singles out, and one other."""
    size = 1 + max(len(target.singled_out) for target in targets)
    places, counts = np.full((len(targets), tokens), size - 1), np.zeros((len(targets), size))
    for row, target in enumerate(targets):
        for place, token in enumerate(dict.fromkeys(target.singled_out)):
            places[row, token] = place
        counts[row] = np.bincount(places[row, : len(target.input.token_ids)], minlength=size)
    zeros = torch.zeros(len(targets), size, width, dtype=torch.float32, device=device)
    return Merged(zeros, uploaded(counts, device), uploaded(places, device))
