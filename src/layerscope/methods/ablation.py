"""Knocking out words and attention heads, and reading what that does to a span's log-odds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from layerscope.data.records import Array, Span
from layerscope.readers.backbone import Backbone
from layerscope.readers.engine import Engine, running
from layerscope.readers.records import Window
from layerscope.readers.span.objective import Target, log_odds


@dataclass(frozen=True)
class KnockOut:
    """Characters whose tokens get one layer's mean state, and heads that give their mean output."""

    passage: Sequence[Span] = ()
    question: Sequence[Span] = ()
    layer: int = 0
    # Block and head, both counted from 1.
    heads: Sequence[tuple[int, int]] = ()

    def tokens(self, window: Window) -> Array:
        """Which of the window's tokens hold any of those characters."""
        chosen = np.zeros(len(window.token_ids), bool)
        for spans, part in ((self.passage, window.passage), (self.question, window.question)):
            starts, ends = window.offsets[part].T
            for span in spans:
                chosen[part] |= (starts < span.end) & (ends > span.start) & (ends > starts)
        return chosen


def logits_after(engine: Engine, windows: Sequence[Window], knock_out: KnockOut) -> list[Array]:
    """[token, 2] for each window. Each has a mean state of its own, and so a batch of its own."""
    found = engine.batcher.map(
        lambda batch: _logits_after(engine.backbone, batch[0], knock_out),
        windows,
        lambda _: (engine.batcher.max_tokens, 1),
    )
    return [logits for _, logits in found]


@running(gradients=False)
def _logits_after(backbone: Backbone, window: Window, knock_out: KnockOut) -> Array:
    """Heads below the words' layer are muted before its mean state is taken."""
    if knock_out.heads:
        muted = torch.zeros(1, backbone.depth, backbone.count_heads(), dtype=torch.bool)
        for block, head in knock_out.heads:
            muted[0, block - 1, head - 1] = True
        backbone = backbone.with_heads_muted(muted)
    layers, logits = backbone.layers([window], backbone.embed([window]))
    if (replaced := knock_out.tokens(window)).any():
        [states], mask = layers[knock_out.layer], torch.tensor(replaced, device=backbone.device)
        changed = torch.where(mask[:, None], states.mean(dim=0), states)
        logits = backbone.resume([window], {knock_out.layer: changed[None]})
    return logits[0].cpu().numpy()


def log_odds_of(target: Target, logits: Array) -> float:
    return float(log_odds(torch.tensor(logits[None]).double(), [target]))


@running(gradients=False)
def head_falls(engine: Engine, target: Target) -> Array:
    """[block, head]: the fall in the span's log-odds when that head alone is muted."""
    backbone, window = engine.backbone, target.window
    heads = backbone.count_heads()
    layers, whole = backbone.layers([window], backbone.embed([window]))

    def after(block: int, batch: Sequence[int]) -> Tensor:
        muted = torch.zeros(len(batch), backbone.depth, heads, dtype=torch.bool)
        muted[range(len(batch)), block, list(batch)] = True
        # The blocks below are untouched, so each pass starts at the head's own block.
        entering = {block: layers[block].expand(len(batch), -1, -1)}
        logits = backbone.with_heads_muted(muted).resume([window] * len(batch), entering)
        return log_odds(logits, [target] * len(batch))

    size = len(window.token_ids), backbone.activation_bytes(1)
    found = [
        values
        for block in range(backbone.depth)
        for _, values in engine.batcher.map(partial(after, block), range(heads), lambda _: size)
    ]
    return (log_odds(whole, [target]) - torch.cat(found)).view(-1, heads).cpu().numpy()
