"""A model made ready to answer questions and explain its answers."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch

from layerscope.errors import LayerscopeError
from layerscope.methods.integral import KEPT_GRADIENTS
from layerscope.methods.integrated_gradients import Target, attribute
from layerscope.model.allocator import reusing_freed_memory
from layerscope.model.batching import Batcher
from layerscope.model.fast.architectures import longest_input
from layerscope.model.fast.encoder import Encoder, verify_against_model
from layerscope.model.kernels import choose_kernel, find_device
from layerscope.model.loading import Checkpoint
from layerscope.qa.decoding import decode
from layerscope.qa.windows import Windower
from layerscope.records import Answer, Array, Attribution, Example, Window
from layerscope.settings import Answering, Execution, Recipe

# From layer 0 and the padding bias to logits, in place of the model's own way.
Forward = Callable[[torch.Tensor, torch.Tensor | None], torch.Tensor]

_PROBE = Example("probe", "Who came?", "Ada came at 9.")
_MOST_QUESTIONS = 64


def make_windower(checkpoint: Checkpoint, answering: Answering) -> Windower:
    return Windower(checkpoint.tokenizer, answering, longest_input(checkpoint.model.config))


class Engine:
    def __init__(self, checkpoint: Checkpoint, answering: Answering, execution: Execution) -> None:
        self.windower = make_windower(checkpoint, answering)
        self.answering = replace(
            answering, window=self.windower.length, overlap=self.windower.overlap
        )
        model, device = checkpoint.model, find_device(execution.device)
        kernel = choose_kernel(device, execution.precision, model.config.hidden_size)
        self.precision = kernel.precision
        with torch.inference_mode(False):
            self.encoder = Encoder(model, kernel)
        self.batcher = Batcher(device, execution.batch_memory)
        probe = make_windower(checkpoint, Answering(overlap=0)).windows(_PROBE)[0]
        verify_against_model(self.encoder, model, probe)

    @torch.no_grad()
    @reusing_freed_memory()
    def logits(self, windows: Sequence[Window], forward: Forward | None = None) -> list[Array]:
        """[token, 2] for each window. Windows of like length share a batch."""

        def work(batch: Sequence[Window]) -> Array:
            return (forward or self.encoder.logits)(*self.encoder.embed(batch)).cpu().numpy()

        by_length = sorted(windows, key=lambda window: -len(window.token_ids))
        token_bytes = self.encoder.activation_bytes(1)
        found = {
            window: logits[: len(window.token_ids)]
            for batch, rows in self.batcher.map(
                work, by_length, lambda w: (len(w.token_ids), token_bytes)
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

    @torch.no_grad()
    def hidden_states(self, window: Window) -> Array:
        """[layer, token, unit]"""
        return torch.cat(list(self.encoder.layers(*self.encoder.embed([window])))).cpu().numpy()

    def questions_at_once(self) -> int:
        """How many questions to attribute together. One fills a CPU, and needs no padding."""
        if self.encoder.device.type != "cuda":
            return 1
        states = 4 * (self.encoder.depth + 1) * self.windower.length * self.encoder.width
        return max(1, min(_MOST_QUESTIONS, self.batcher.budget // (2 * KEPT_GRADIENTS * states)))

    def attribute(
        self, targets: Sequence[Target], recipe: Recipe
    ) -> list[tuple[Attribution, Array]]:
        """Each target's attribution, and its hidden states [layer, token, unit]."""
        with taking_gradients():
            return attribute(self.encoder, self.batcher, targets, recipe, self.filler(recipe))

    def filler(self, recipe: Recipe) -> int | None:
        """The token of the recipe's baseline, or None for zeros."""
        if recipe.baseline == "zero":
            return None
        token = self.windower.filler_ids[recipe.baseline]
        if token is None:
            raise LayerscopeError(f"The tokenizer has no {recipe.baseline} token for a baseline.")
        return token


@contextmanager
def taking_gradients() -> Iterator[None]:
    # The caller may have switched gradients off.
    with torch.inference_mode(False), torch.enable_grad(), reusing_freed_memory():
        yield
