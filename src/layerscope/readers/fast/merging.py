"""Running one token in place of many that hold the same state.

Where positions enter only through the embeddings, such tokens behave alike in every block, and one
of them with an attention bias of log(count) stands for them all exactly. With relative or rotary
positions that is wrong, so only the fast backbone does it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from layerscope.readers.devices import uploaded
from layerscope.readers.span.objective import Target


class Merged(NamedTuple):
    # [row, merged token, unit]
    states: Tensor
    # [row, merged token]: how many of the window's tokens each one stands for.
    counts: Tensor
    # [row, token]: which merged token stands for each of the window's.
    places: Tensor

    def spread(self, values: Tensor) -> Tensor:
        """From [row, merged token, value] to [row, token, value]."""
        return values.gather(1, self.places[..., None].expand(-1, -1, values.shape[-1]))


def merged_zeros(
    targets: Sequence[Target], tokens: int, width: int, device: torch.device
) -> Merged:
    """A window of zeros as a few tokens: those that the target singles out, and all the others."""
    size = 1 + max(len(target.singled_out) for target in targets)
    places, counts = np.full((len(targets), tokens), size - 1), np.zeros((len(targets), size))
    for row, target in enumerate(targets):
        for place, token in enumerate(dict.fromkeys(target.singled_out)):
            places[row, token] = place
        counts[row] = np.bincount(places[row, : len(target.window.token_ids)], minlength=size)
    zeros = torch.zeros(len(targets), size, width, device=device)
    return Merged(zeros, uploaded(counts, device), uploaded(places, device))


class Replacements(NamedTuple):
    """Rows of unequal lengths, end to end: each one's kept tokens, and then one for the filler."""

    # [merged token]: which of the window's tokens it is. The filler comes after the last.
    sources: Tensor
    # For each run of rows of one length, the attention bias [row, merged token].
    biases: list[Tensor]
    # [row, token]: which merged token stands for each of the window's.
    places: Tensor


def merged_replacements(replaced: Tensor) -> Replacements:
    """`replaced` is [row, token]."""
    kept = torch.cat([~replaced, replaced.new_ones(len(replaced), 1)], dim=1)
    numbers = kept.flatten().cumsum(dim=0).view_as(kept) - 1
    counts = torch.ones_like(kept, dtype=torch.float32)
    counts[:, -1] = replaced.sum(dim=1)
    lengths, rows = kept.sum(dim=1).unique_consecutive(return_counts=True)
    runs = counts[kept].log().split((lengths * rows).tolist())
    return Replacements(
        kept.nonzero()[:, 1],
        [run.view(count, -1) for run, count in zip(runs, rows.tolist(), strict=True)],
        torch.where(replaced, numbers[:, -1:], numbers[:, :-1]),
    )
