"""The answer at each layer: the model's own head reads that layer, and is decoded as usual."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from layerscope.data.records import Array, Example
from layerscope.readers.backbone import Backbone
from layerscope.readers.engine import Engine
from layerscope.readers.records import Alternatives, Answer, LayerAnswer, Window
from layerscope.readers.span.candidates import ScoredWindows
from layerscope.readers.span.decoding import decode


@dataclass(frozen=True)
class LayeredReading:
    """One question, read once, with the head applied to every layer."""

    example: Example
    answer: Answer
    # The model's own logits, which are the last layer's.
    scored: ScoredWindows
    # For each window: [token, layer, 2].
    logits: list[Array]

    @cached_property
    def alternatives(self) -> Alternatives:
        scored = self.scored
        return Alternatives(
            tuple(map(scored.candidate, scored.ranked)),
            tuple(self._by_layer()),
            tuple(scored.by_window()) if len(scored.windows) > 1 else (),
        )

    def _by_layer(self) -> list[LayerAnswer]:
        spans, final, found = dict.fromkeys(self.example.gold_spans), self.scored.best, []
        gold = [placed for span in spans for placed in self.scored.placements(span)]
        for layer in range(self.logits[0].shape[1]):
            scored = replace(self.scored, logits=[each[:, layer] for each in self.logits])
            found.append(
                LayerAnswer(
                    **vars(scored.candidate(scored.best)),
                    answer_probability=scored.candidate(final).probability,
                    gold_probability=max(
                        (scored.candidate(each).probability for each in gold), default=None
                    ),
                )
            )
        return found


# One question is often explained, contrasted and ablated in turn, and a long one is slow to read.
_last_read: WeakKeyDictionary[Backbone, tuple[Any, list[LayeredReading]]] = WeakKeyDictionary()


def read_by_layer(engine: Engine, examples: Sequence[Example]) -> list[LayeredReading]:
    asked = engine.answering, tuple(examples)
    if _last_read.get(engine.backbone, (None,))[0] != asked:
        _last_read[engine.backbone] = asked, _read(engine, examples)
    return _last_read[engine.backbone][1]


def _read(engine: Engine, examples: Sequence[Example]) -> list[LayeredReading]:
    readings = []
    found = engine.windows_and_logits(examples, partial(_logits_by_layer, engine.backbone))
    for example, (windows, logits) in zip(examples, found, strict=True):
        own = [each[:, -1] for each in logits]
        answer = decode(example.context, windows, own, engine.answering)
        scored = ScoredWindows(example.context, windows, own, engine.answering.longest_answer)
        readings.append(LayeredReading(example, answer, scored, logits))
    return readings


def _logits_by_layer(backbone: Backbone, windows: Sequence[Window]) -> Tensor:
    """[row, token, layer, 2]"""
    layers, own = backbone.layers(windows, backbone.embed(windows))
    below = torch.cat(layers[:-1])
    lower = backbone.resume([*windows] * backbone.depth, {backbone.depth: below})
    return torch.stack([*lower.split(len(windows)), own], dim=2)
