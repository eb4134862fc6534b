"""A backbone with its windows and batches: all that it takes to answer questions."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch

from layerscope.config.answering import Answering
from layerscope.data.records import Array, Example
from layerscope.errors import LayerscopeError
from layerscope.readers.allocator import reusing_freed_memory
from layerscope.readers.backbone import Backbone
from layerscope.readers.batching import Batcher
from layerscope.readers.records import Answer, Miss, Window
from layerscope.readers.span.decoding import decode
from layerscope.readers.span.misses import miss_of
from layerscope.readers.span.windows import Windower

# From a batch of windows to logits, in place of the model's own way.
Forward = Callable[[Sequence[Window]], torch.Tensor]

_MOST_QUESTIONS = 64
# About how many copies of a question's hidden states a method holds at once.
_COPIES_OF_STATES = 48
# A narrower model spends its time in Python, and a wider one needs gigabytes for each question.
_WIDTHS_FOR_THREADS = 256, 768


@contextmanager
def running(*, gradients: bool) -> Iterator[None]:
    """Sets torch's modes, since the caller may have switched gradients off."""
    with torch.inference_mode(False), torch.set_grad_enabled(gradients), reusing_freed_memory():
        yield


@dataclass(frozen=True)
class Engine:
    backbone: Backbone
    windower: Windower
    batcher: Batcher
    answering: Answering

    @property
    def precision(self) -> str:
        return self.backbone.kernel.precision

    @property
    def device(self) -> str:
        return str(self.backbone.device)

    def sharing_batches(self, windows: Sequence[Window]) -> list[list[int]]:
        """The windows' indices, in groups that the backbone can run together."""
        groups: dict[int, list[int]] = {}
        for index, window in enumerate(windows):
            groups.setdefault(0 if self.backbone.pads else len(window.token_ids), []).append(index)
        return list(groups.values())

    @running(gradients=False)
    def logits(self, windows: Sequence[Window], forward: Forward | None = None) -> list[Array]:
        """[token, 2] for each window. Windows of like length share a batch."""

        def work(batch: Sequence[Window]) -> Array:
            return (forward or self.backbone.logits)(batch).cpu().numpy()

        by_length = sorted(windows, key=lambda window: -len(window.token_ids))
        token_bytes = self.backbone.activation_bytes(1)
        found = {
            window: logits[: len(window.token_ids)]
            for group in self.sharing_batches(by_length)
            for batch, rows in self.batcher.map(
                work, [by_length[i] for i in group], lambda w: (len(w.token_ids), token_bytes)
            )
            for window, logits in zip(batch, rows, strict=True)
        }
        return [found[window] for window in windows]

    def windows_and_logits(
        self, examples: Sequence[Example], forward: Forward | None = None
    ) -> list[tuple[list[Window], list[Array]]]:
        windows = [self.windower.windows(example) for example in examples]
        flat = iter(self.logits(list(itertools.chain.from_iterable(windows)), forward))
        return [(own, [next(flat) for _ in own]) for own in windows]

    def read(self, examples: Sequence[Example]) -> list[tuple[list[Window], list[Array], Answer]]:
        """Each example's windows, their logits, and the answer."""
        return [
            (windows, logits, decode(example.context, windows, logits, self.answering))
            for example, (windows, logits) in zip(
                examples, self.windows_and_logits(examples), strict=True
            )
        ]

    def miss(self, example: Example, answer: Answer, windows: Sequence[Window]) -> Miss | None:
        too_long = self.windower.answer_tokens(example) > self.answering.longest_answer
        return miss_of(example, answer, windows[answer.window], too_long)

    @running(gradients=False)
    def hidden_states(self, window: Window) -> Array:
        """[layer, token, unit]"""
        layers, _ = self.backbone.layers([window], self.backbone.embed([window]))
        return torch.cat(layers).cpu().numpy()

    def questions_at_once(self) -> int:
        """How many questions to attribute together. One fills a CPU, and needs no padding."""
        if self.backbone.device.type != "cuda":
            return 1
        states = 4 * (self.backbone.depth + 1) * self.windower.length * self.backbone.width
        return max(1, min(_MOST_QUESTIONS, self.batcher.budget // (_COPIES_OF_STATES * states)))

    def tasks_at_once(self) -> int:
        """How many threads should share this engine, each with questions of its own."""
        backbone, (narrowest, widest) = self.backbone, _WIDTHS_FOR_THREADS
        suits = backbone.device.type == "cpu" and narrowest <= backbone.width <= widest
        return 2 if suits and backbone.thread_safe else 1

    def blanked(self, window: Window, baseline: str) -> Window:
        """The window with the baseline's token in place of every ordinary one."""
        filler = self.windower.filler_ids[baseline]
        if filler is None:
            raise LayerscopeError(f"The tokenizer has no {baseline} token for a baseline.")
        ids = window.token_ids.copy()
        ids[window.question] = ids[window.passage] = filler
        return replace(window, token_ids=ids)
