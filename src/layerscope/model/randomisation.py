"""Copies of a model that are re-initialised from the top down."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn

from layerscope.model.fast.architectures import BlockParts, block_parts
from layerscope.model.fast.encoder import Encoder


def reinitialised(
    encoder: Encoder, model: Any, counts: Sequence[int], seed: int
) -> Iterator[Encoder]:
    """With a new span head and so many new top blocks, for each of the rising `counts`."""
    generator, parts = torch.Generator().manual_seed(seed), block_parts(model)
    encoder, done = encoder.with_head(_fresh(model.qa_outputs, generator)), 0
    for count in counts:
        for index in range(encoder.depth - count, encoder.depth - done):
            fresh = BlockParts(*(_fresh(part, generator) for part in parts[index]))
            encoder = encoder.with_block(index, fresh)
        done = count
        yield encoder


@torch.no_grad()
def _fresh(part: Any, generator: torch.Generator) -> Any:
    """As torch starts a layer. transformers' zero biases would make the path singular at zero."""
    if not isinstance(part, (nn.Linear, nn.LayerNorm)):
        return part
    part = copy.deepcopy(part).to("cpu", torch.float32)
    if isinstance(part, nn.LayerNorm):
        part.reset_parameters()
    else:
        for weight in part.parameters():
            weight.uniform_(-1, 1, generator=generator).div_(part.in_features**0.5)
    return part
