"""What the checks may ask of the model about one attributed question. See `checks.check.Trial`."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from layerscope.methods.attribution import attribute, attribute_states
from layerscope.methods.choosing import Choice, NothingToExplain, wrong_span
from layerscope.methods.randomisation import reinitialised
from layerscope.methods.replacement import probabilities
from layerscope.model.engine import Engine, running
from layerscope.model.objective import Target
from layerscope.qa.sampling import stable_hash
from layerscope.records import Array, Attribution, Measurement, Span
from layerscope.settings import Recipe


class ModelTrial:
    def __init__(
        self, engine: Engine, measured: Measurement, recipe: Recipe, seed: int, baselines: list[str]
    ) -> None:
        self.measured, self.recipe, self.baselines = measured, recipe, baselines
        self.seed = stable_hash(seed, measured.example.id)
        self._engine, self._run_seed = engine, seed
        rival = measured.contrast.rival_tokens if measured.contrast else None
        self._target = Target(measured.window, *measured.positions, rival)

    @cached_property
    def hidden_states(self) -> Array:
        return self._engine.hidden_states(self.measured.window)

    def attribute(self, recipe: Recipe) -> Attribution:
        return attribute(self._engine, [self._target], recipe)[0][0]

    def attribute_wrong_span(self) -> tuple[Attribution, Span] | None:
        right = Choice(self._target, self.measured.focus, self.measured.contrast)
        try:
            wrong = wrong_span(right, self.measured.example, self._run_seed)
        except NothingToExplain:
            return None
        [(found, _)] = attribute(self._engine, [wrong.target], self.recipe.for_improbable_span())
        return found, wrong.focus

    def attribute_reinitialised(self, counts: Sequence[int]) -> Iterator[Attribution | None]:
        backbone, recipe = self._engine.backbone, self.recipe.for_improbable_span()
        hidden, baselines = self._path_ends
        # A layer with only new blocks above it has nothing more to lose at the next stage.
        reached = [backbone.depth + 1, *(backbone.depth - count for count in counts[:-1])]
        stages = reinitialised(backbone, counts, self.seed % 2**63)
        for changed, layers in zip(stages, reached, strict=True):
            yield (
                attribute_states(
                    self._engine, changed, self._target, recipe, hidden[:layers], baselines
                )
                if layers
                else None
            )

    def confidence(
        self, layer: int, replaced: Array, filler: Literal["mean_state", "baseline"]
    ) -> Array:
        hidden, baselines = self._path_ends
        states = hidden[layer].mean(dim=0)
        if filler == "baseline":
            states = torch.zeros_like(states) if baselines is None else baselines[layer]
        return probabilities(self._engine, self._target, layer, hidden[layer], states, replaced)

    @cached_property
    @running(gradients=False)
    def _path_ends(self) -> tuple[Tensor, Tensor | None]:
        """The window's states on the device, and the recipe's baseline unless that is zero."""
        engine, baseline = self._engine, self.recipe.baseline
        hidden = torch.tensor(self.hidden_states, device=engine.backbone.device)
        if baseline == "zero":
            return hidden, None
        blank = engine.hidden_states(engine.blanked(self.measured.window, baseline))
        return hidden, torch.tensor(blank, device=engine.backbone.device)
