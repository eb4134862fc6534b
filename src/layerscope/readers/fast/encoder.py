"""The fast backbone: our own blocks around the weights of a plain post-norm encoder."""

import copy
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from layerscope.data.records import Array
from layerscope.readers.backbone import Backbone, Redraw, Row, by_layer, differentiated
from layerscope.readers.devices import uploaded
from layerscope.readers.fast import architectures
from layerscope.readers.fast.block import Block, blocks_of, frozen_linear, frozen_norm
from layerscope.readers.fast.merging import merged_replacements, merged_zeros
from layerscope.readers.kernels import Kernel
from layerscope.readers.records import Window
from layerscope.readers.span.objective import Objective

_FLOAT_BYTES = 4


def _frozen(weight: Tensor, device: torch.device) -> Tensor:
    return weight.detach().to(device, torch.float32)


class Encoder(Backbone):
    pads = thread_safe = True

    def __init__(self, model: Any, kernel: Kernel) -> None:
        self.kernel = kernel
        device = kernel.device
        self.width = model.config.hidden_size
        embeddings = model.base_model.embeddings
        self._words = _frozen(embeddings.word_embeddings.weight, device)
        self._positions = _frozen(embeddings.position_embeddings.weight, device)
        # RoBERTa has one, and numbers its positions from after it.
        self._padding_id: int | None = embeddings.position_embeddings.padding_idx
        types = getattr(embeddings, "token_type_embeddings", None)
        self._types = None if types is None else _frozen(types.weight, device)
        self._embedding_norm = frozen_norm(embeddings.LayerNorm, device, torch.float32)
        exact = Kernel(device, "fp32")
        projection = architectures.embedding_projection(model)
        self._projection = None if projection is None else frozen_linear(exact, projection)
        self._span_layer = model.qa_outputs
        self._head = frozen_linear(exact, model.qa_outputs)
        parts = architectures.block_parts(model)
        self.blocks = blocks_of(parts, model.config.num_attention_heads, kernel)
        self.depth = len(self.blocks)

    def embed(self, windows: Sequence[Window]) -> Tensor:
        ids = self._padded([window.token_ids for window in windows])
        positions = torch.arange(ids.shape[1], device=self.device)
        if self._padding_id is not None:
            # A pad token takes the padding id as its position, and is not counted.
            counted = ids != self._padding_id
            positions = counted.cumsum(dim=1) * counted + self._padding_id
        states = self._words[ids] + self._positions[positions]
        if self._types is not None:
            states += self._types[self._padded([window.type_ids for window in windows])]
        states = self._embedding_norm(states)
        return states if self._projection is None else self._projection(states)

    def layers(self, windows: Sequence[Window], embedded: Tensor) -> tuple[list[Tensor], Tensor]:
        bias, states = self._padding_bias(windows, embedded.shape[1]), [embedded]
        for block in self.blocks:
            states.append(block(states[-1], bias))
        return states, _hiding_padding(self._head(states[-1]), bias)

    def resume(self, windows: Sequence[Window], entering: Mapping[int, Tensor]) -> Tensor:
        bias = self._padding_bias(windows, entering[min(entering)].shape[1])
        return _hiding_padding(self._run(entering, bias), bias)

    def resume_copies(
        self, copies: Sequence[Self], windows: Sequence[Window], entering: Mapping[int, Tensor]
    ) -> Iterator[Tensor]:
        bias = self._padding_bias(windows, entering[min(entering)].shape[1])
        own = dict(self._climb(entering, bias))
        for each in copies:
            # A copy parts from this backbone's pass only at its first new block.
            new = (n for n in own if n == self.depth or each.blocks[n] is not self.blocks[n])
            parting = next(new)
            later = {layer: states for layer, states in entering.items() if layer > parting}
            yield _hiding_padding(each._run({parting: own[parting], **later}, bias), bias)

    def head_inputs(self, windows: Sequence[Window], states: Tensor) -> Tensor:
        return states

    def gradients_at_zero(
        self, rows: Sequence[Row], tokens: int, objective: Objective
    ) -> tuple[Tensor, Tensor]:
        targets = [row.target for row in rows]
        merged = merged_zeros(targets, tokens, self.width, self.device)
        entering = by_layer(rows, merged.states.requires_grad_())
        logits = merged.spread(self._run(entering, merged.counts.log()))
        bias = self._padding_bias([each.window for each in targets], tokens)
        values, gradients = differentiated(
            objective(_hiding_padding(logits, bias), targets), merged.states
        )
        shared = merged.spread(gradients / merged.counts.clamp(min=1)[..., None])
        return values, shared if bias is None else shared * (bias == 0)[..., None]

    def resume_filled(
        self, window: Window, layer: int, states: Tensor, filler: Tensor, replaced: Tensor
    ) -> Tensor:
        if filler.ndim > 1:
            return super().resume_filled(window, layer, states, filler, replaced)
        sources, biases, places = merged_replacements(replaced)
        distinct = torch.cat([states, filler[None]])
        batch = distinct[sources]
        for index, block in enumerate(self.blocks[layer:]):
            # Until the first attention has mixed them, a token is the same in every row.
            projected = block.project(batch) if index else block.project(distinct)[sources]
            batch = block.end_to_end(batch, projected, biases)
        return self._head(batch)[places]

    def count_heads(self) -> int:
        return self.blocks[0].heads

    def with_heads_muted(self, muted: Tensor) -> Self:
        changed = self._copy()
        changed.blocks = [copy.copy(block) for block in self.blocks]
        for index in muted.any(dim=2).any(dim=0).nonzero()[:, 0].tolist():
            changed.blocks[index].muted = muted[:, index].to(self.device)
        return changed

    def with_new_head(self, redraw: Redraw) -> Self:
        changed = self._copy()
        changed._head = frozen_linear(Kernel(self.device, "fp32"), redraw(self._span_layer))
        return changed

    def with_new_block(self, index: int, redraw: Redraw) -> Self:
        changed, old = self._copy(), self.blocks[index]
        parts: Any = [redraw(part) if isinstance(part, nn.Module) else part for part in old.parts]
        changed.blocks = list(self.blocks)
        changed.blocks[index] = Block(architectures.BlockParts(*parts), old.heads, self.kernel)
        return changed

    def _with_kernel(self, kernel: Kernel) -> Self:
        changed, parts = self._copy(), [block.parts for block in self.blocks]
        changed.kernel, changed.blocks = kernel, blocks_of(parts, self.blocks[0].heads, kernel)
        return changed

    def activation_bytes(self, blocks: int) -> int:
        inner = self.blocks[0].expand.width
        return _FLOAT_BYTES * (blocks * (6 * self.width + inner) + 4 * self.width + 2 * inner)

    def _run(self, entering: Mapping[int, Tensor], bias: Tensor | None) -> Tensor:
        [(_, top)] = deque(self._climb(entering, bias), maxlen=1)
        return self._head(top)

    def _climb(
        self, entering: Mapping[int, Tensor], bias: Tensor | None
    ) -> Iterator[tuple[int, Tensor]]:
        """The batch at each layer. A row joins it when it reaches the row's layer."""
        batch = entering[min(entering)]
        for layer in range(min(entering), self.depth):
            yield layer, batch
            batch = self.blocks[layer](batch, None if bias is None else bias[: len(batch)])
            if layer + 1 in entering:
                batch = torch.cat([batch, entering[layer + 1]])
        yield self.depth, batch

    def _padded(self, rows: Sequence[Array]) -> Tensor:
        table = np.zeros((len(rows), max(map(len, rows))), np.int64)
        for padded, row in zip(table, rows, strict=True):
            padded[: len(row)] = row
        return uploaded(table, self.device)

    def _padding_bias(self, windows: Sequence[Window], tokens: int) -> Tensor | None:
        """[row, token]: minus infinity at padding and unseen positions, or None without any."""
        padding = np.arange(tokens) >= [[len(window.token_ids)] for window in windows]
        for row, window in enumerate(windows):
            if window.unseen:
                padding[row, window.unseen] = True
        return uploaded(np.where(padding, -np.inf, 0), self.device) if padding.any() else None


def _hiding_padding(logits: Tensor, bias: Tensor | None) -> Tensor:
    return logits if bias is None else logits + bias[..., None]
