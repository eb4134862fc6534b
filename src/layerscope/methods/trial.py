"""What the checks may ask of the model about one attributed question. See `checks.check.Trial`."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from layerscope.analysis.importance import normalised, total_variation
from layerscope.methods.attribution import attribute, attribute_lowest, attribute_states
from layerscope.methods.choosing import Choice, NothingToExplain, wrong_span
from layerscope.methods.paths import Slopes
from layerscope.methods.randomisation import ReinitialisedSlopes, reinitialised
from layerscope.methods.replacement import probabilities
from layerscope.model.engine import Engine, running
from layerscope.model.objective import OBJECTIVES, Target
from layerscope.qa.sampling import stable_hash
from layerscope.records import Array, Attribution, Measurement, Span
from layerscope.settings import Recipe

# More importance than this does not move by rounding alone.
_SAME_WITHIN = 0.005


class ModelTrial:
    def __init__(
        self,
        engine: Engine,
        measured: Measurement,
        recipe: Recipe,
        seed: int,
        baselines: list[str],
        control: Measurement | None = None,
    ) -> None:
        """`control` is the run's own explanation of a wrong span, if it has one."""
        self._control = control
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

    def attribute_intact(self) -> Attribution:
        held, top = self.measured.attribution, self._engine.backbone.depth
        # The top layer runs no block, so testing that one is free. Flow's layers are one piece.
        if not self.recipe.is_flow:
            hidden, baselines = self._path_ends
            slopes = Slopes(
                self._engine.backbone, self._engine.batcher, OBJECTIVES[self.recipe.target]
            )
            again = attribute_states(slopes, self._target, self.recipe, hidden, baselines, [top])
            apart = total_variation(normalised(again.norms[0]), normalised(held.norms[top]))
            if apart <= _SAME_WITHIN:
                return held
        return self.attribute(self.recipe)

    def attribute_wrong_span(self) -> tuple[Attribution, Span] | None:
        right = Choice(self._target, self.measured.focus, self.measured.contrast)
        try:
            wrong = wrong_span(right, self.measured.example, self._run_seed)
        except NothingToExplain:
            return None
        held = self._control
        if held and (held.window.index, held.focus) == (wrong.target.window.index, wrong.focus):
            return held.attribution, wrong.focus
        [(found, _)] = attribute(self._engine, [wrong.target], self.recipe.for_improbable_span())
        return found, wrong.focus

    def attribute_reinitialised(self, counts: Sequence[int]) -> Iterator[Attribution | None]:
        backbone, recipe = self._engine.backbone, self.recipe.for_improbable_span()
        # A layer with only new blocks above it has nothing more to lose at the next stage.
        reached = [backbone.depth + 1, *(backbone.depth - count for count in counts[:-1])]
        stages = reinitialised(backbone, counts, self.seed % 2**63)
        for changed, count, layers in zip(stages, counts, reached, strict=True):
            slopes = ReinitialisedSlopes(
                changed,
                self._engine.batcher,
                OBJECTIVES[recipe.target],
                intact=backbone,
                above_new_blocks=range(backbone.depth - count + 1, layers),
            )
            yield (
                attribute_lowest(self._engine, slopes, [self._target], recipe, layers)[0][0]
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
