"""What the checks may ask of the model about one attributed question. See `checks.check.Trial`."""

import itertools
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from layerscope.analysis.importance import normalised, total_variation
from layerscope.checks.check import Integrand
from layerscope.config.recipe import Recipe
from layerscope.data.records import Array, Span
from layerscope.data.sampling import stable_hash
from layerscope.methods.attribution import attribute_lowest, attribute_states
from layerscope.methods.choosing import Choice, NothingToExplain, wrong_span
from layerscope.methods.paths import Nodes, Paths, Slopes, WholePass
from layerscope.methods.quadrature import first_nodes
from layerscope.methods.randomisation import ReinitialisedSlopes, reinitialised
from layerscope.methods.replacement import probabilities
from layerscope.methods.shared_nodes import Readout, shared_nodes
from layerscope.readers.backbone import Backbone, Row
from layerscope.readers.engine import Engine, running
from layerscope.readers.span.objective import OBJECTIVES, Target
from layerscope.runs.records import Attribution, Measurement

# More importance than this does not move by rounding alone.
_SAME_WITHIN = 0.005
# Later stages of re-initialising keep too few of the model's blocks to gain by sharing them.
_STAGES_THAT_SHARE = 2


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
        # For each stage of re-initialising, how many of the top blocks are new.
        self.new_blocks = [round(engine.backbone.depth * thirds / 3) for thirds in range(4)]
        rival = measured.contrast.rival_tokens if measured.contrast else None
        self._target = Target(measured.window, *measured.positions, rival)
        # These take seconds, for which a `cached_property` of Python 3.11 would stop other threads.
        self._first_nodes: dict[Readout, Nodes] = {}

    def share_first_nodes(self, integrands: Collection[Integrand]) -> None:
        """Take at once the nodes at which the adaptive rule will start for all these integrands.

        That changes the time, and not the results.
        """
        recipe, tokens = self.recipe, len(self.measured.window.token_ids)
        alphas = first_nodes(recipe, short=tokens <= recipe.short_window)
        if (recipe.method, recipe.rule) != ("integrated-gradients", "adaptive") or not alphas:
            return
        if len(readouts := list(self._readouts(integrands))) < 2:
            return
        hidden, baselines = self._path_ends
        if len(readouts) * len(alphas) * hidden.nbytes > self._engine.batcher.budget:
            return
        paths = Paths([Row(layer, self._target) for layer in range(len(hidden))], hidden, baselines)
        self._first_nodes = shared_nodes(self._slopes(recipe), paths, readouts, alphas)

    @property
    def hidden_states(self) -> Array:
        return self._own_pass.states[:, 0].cpu().numpy()

    def attribute(self, recipe: Recipe) -> Attribution:
        return self._attribute(self._slopes(recipe), self._target, recipe)

    def attribute_intact(self) -> Attribution:
        held, top = self.measured.attribution, self._engine.backbone.depth
        # The top layer runs no block, so testing that one is free. Flow's layers are one piece.
        if not self.recipe.is_flow:
            slopes = self._slopes(self.recipe)
            again = attribute_states(slopes, self._target, self.recipe, *self._path_ends, [top])
            apart = total_variation(normalised(again.norms[0]), normalised(held.norms[top]))
            if apart <= _SAME_WITHIN:
                return held
        return self.attribute(self.recipe)

    def attribute_wrong_span(self) -> tuple[Attribution, Span] | None:
        if (wrong := self._wrong_span) is None:
            return None
        if held := self._held(wrong):
            return held, wrong.focus
        recipe = self.recipe.for_improbable_span()
        return self._attribute(self._slopes(recipe), wrong.target, recipe), wrong.focus

    def attribute_reinitialised(self) -> Iterator[Attribution | None]:
        backbone, recipe = self._engine.backbone, self.recipe.for_improbable_span()
        # A layer with only new blocks above it has nothing more to lose at the next stage.
        reached = [backbone.depth + 1, *(backbone.depth - count for count in self.new_blocks[:-1])]
        stages = self._reinitialised()
        for changed, count, layers in zip(stages, self.new_blocks, reached, strict=True):
            slopes = ReinitialisedSlopes(
                changed,
                self._engine.batcher,
                OBJECTIVES[recipe.target],
                intact=backbone,
                above_new_blocks=range(backbone.depth - count + 1, layers),
            )
            yield self._attribute(slopes, self._target, recipe, layers) if layers else None

    def confidence(
        self, layer: int, replaced: Array, filler: Literal["mean_state", "baseline"]
    ) -> Array:
        hidden, baselines = self._path_ends
        states = hidden[layer].mean(dim=0)
        if filler == "baseline":
            states = torch.zeros_like(states) if baselines is None else baselines[layer]
        return probabilities(self._engine, self._target, layer, hidden[layer], states, replaced)

    def _slopes(self, recipe: Recipe) -> Slopes:
        return Slopes(self._engine.backbone, self._engine.batcher, OBJECTIVES[recipe.target])

    def _attribute(
        self, slopes: Slopes, target: Target, recipe: Recipe, layers: int | None = None
    ) -> Attribution:
        readout, known, own = Readout(slopes.backbone, target), None, None
        if recipe.target == self.recipe.target:
            if recipe.baseline == self.recipe.baseline:
                known = self._first_nodes.pop(readout, None)
            if readout == Readout(self._engine.backbone, self._target):
                own = self._own_pass
        layers = layers or slopes.backbone.depth + 1
        return attribute_lowest(self._engine, slopes, [target], recipe, layers, known, own)[0][0]

    @cached_property
    @running(gradients=True)
    def _own_pass(self) -> WholePass:
        embedded = self._engine.backbone.embed([self.measured.window])
        return self._slopes(self.recipe).through_layers([self._target], embedded)

    @cached_property
    def _wrong_span(self) -> Choice | None:
        right = Choice(self._target, self.measured.focus, self.measured.contrast)
        try:
            return wrong_span(right, self.measured.example, self._run_seed)
        except NothingToExplain:
            return None

    def _held(self, wrong: Choice) -> Attribution | None:
        held = self._control
        if held and (held.window.index, held.focus) == (wrong.target.window.index, wrong.focus):
            return held.attribution
        return None

    @cached_property
    def _stages(self) -> Iterator[Backbone]:
        return reinitialised(self._engine.backbone, self.new_blocks, self.seed % 2**63)

    def _reinitialised(self) -> Iterator[Backbone]:
        """From the first stage on. Each is drawn once, and only when it is needed."""
        self._stages, stages = itertools.tee(self._stages)
        return stages

    def _readouts(self, integrands: Collection[Integrand]) -> Iterator[Readout]:
        backbone = self._engine.backbone
        if "own span" in integrands:
            yield Readout(backbone, self._target)
        if "wrong span" in integrands and (wrong := self._wrong_span) and not self._held(wrong):
            yield Readout(backbone, wrong.target)
        if "reinitialised" in integrands:
            for each in itertools.islice(self._reinitialised(), _STAGES_THAT_SHARE):
                yield Readout(each, self._target)

    @cached_property
    @running(gradients=False)
    def _path_ends(self) -> tuple[Tensor, Tensor | None]:
        """The window's states on the device, and the recipe's baseline unless that is zero."""
        engine, baseline = self._engine, self.recipe.baseline
        hidden = self._own_pass.states[:, 0]
        if baseline == "zero":
            return hidden, None
        blank = engine.hidden_states(engine.blanked(self.measured.window, baseline))
        return hidden, torch.tensor(blank, device=engine.backbone.device)
