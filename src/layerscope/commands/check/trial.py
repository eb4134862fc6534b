"""The four checks of one measured question."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from layerscope.analysis.importance import importances, ranking
from layerscope.methods.integrated_gradients import Target, attribute_states, blanked
from layerscope.methods.measuring import Measurer, Question, for_improbable_span
from layerscope.methods.replacement import probabilities
from layerscope.model.engine import Engine, taking_gradients
from layerscope.model.randomisation import reinitialised
from layerscope.qa.sampling import stable_hash
from layerscope.records import TOKEN_CATEGORIES, Array, Measurement, Window
from layerscope.settings import BASELINES, GRADIENT_X_INPUT, Check, Recipe
from layerscope.store.checks import PERCENTS, RANKINGS, STAGES, Checked


@dataclass(frozen=True)
class Checker:
    engine: Engine
    # The transformers model, whose layers are the pattern for re-initialised ones.
    model: Any
    recipe: Recipe
    seed: int

    def run(self, check: Check, measured: Measurement) -> Checked:
        return Checked(measured.rank, check, getattr(self, f"_{check}")(measured))

    def _convergence(self, measured: Measurement) -> dict[str, Array]:
        twice = math.ceil(2 * measured.attribution.nodes.mean())
        denser = replace(
            self.recipe,
            method="integrated-gradients",
            rule="adaptive",
            tolerance=self.recipe.tenth_of("tolerance"),
            min_nodes=twice,
            max_nodes=max(2 * twice, 2 * Recipe().max_nodes),
        )
        [(found, _)] = self.engine.attribute([_target(measured)], denser)
        return {"norms": found.norms, "gap": found.gap, "nodes": found.nodes}

    def _baseline(self, measured: Measurement) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        for baseline in BASELINES:
            if baseline != self.recipe.baseline:
                recipe = replace(self.recipe, baseline=baseline)
                [(found, _)] = self.engine.attribute([_target(measured)], recipe)
                arrays[baseline] = found.norms
        question = Question(measured.rank, measured.example, window=measured.window.index)
        measurer = Measurer(self.engine, self.recipe, english=False, seed=self.seed)
        [wrong] = measurer.measure([question], wrong_span=True)
        if isinstance(wrong, Measurement):
            arrays |= {"wrong_span": wrong.attribution.norms, "wrong_focus": np.array(wrong.focus)}
        return arrays

    def _faithfulness(self, measured: Measurement) -> dict[str, Array]:
        target, engine = _target(measured), self.engine
        [(single, hidden)] = engine.attribute([target], replace(self.recipe, **GRADIENT_X_INPUT))
        rng = np.random.default_rng(stable_hash(self.seed, measured.example.id))
        scores = {
            "importance": importances(measured, self.recipe.scope)[0],
            "gradient_x_input": single.norms,
            "state_norm": np.linalg.norm(hidden, axis=-1),
            "random": rng.random(single.norms.shape),
        }
        answer = measured.token_categories == TOKEN_CATEGORIES.index("answer")
        answer[list(measured.positions)] = True
        masks = replacement_masks(np.stack([scores[name] for name in RANKINGS], axis=1), answer)
        states, baselines = self._path_ends(measured.window, hidden)
        found = [
            [
                probabilities(engine, target, layer, each, filler, masks[layer])
                for filler in (
                    each.mean(dim=0),
                    torch.zeros_like(each[0]) if baselines is None else baselines[layer],
                )
            ]
            for layer, each in enumerate(states)
        ]
        untouched = np.zeros((1, len(answer)), bool)
        return {
            "probability": np.array(found).swapaxes(1, 2),
            "whole": probabilities(
                engine, target, len(states) - 1, states[-1], states[-1], untouched
            ),
        }

    def _randomisation(self, measured: Measurement) -> dict[str, Array]:
        encoder, target = self.engine.encoder, _target(measured)
        counts = [round(encoder.depth * thirds / 3) for thirds in range(4)]
        norms = np.empty((len(STAGES), *measured.attribution.norms.shape), np.float32)
        [(intact, hidden)] = self.engine.attribute([target], self.recipe)
        norms[0] = intact.norms
        # A layer with only new blocks above it has nothing more to lose at the next stage.
        reached = [encoder.depth + 1, *(encoder.depth - count for count in counts)]
        seed = stable_hash(self.seed, measured.example.id) % 2**63
        with taking_gradients():
            states, baselines = self._path_ends(measured.window, hidden)
            for stage, changed in enumerate(reinitialised(encoder, self.model, counts, seed), 1):
                norms[stage] = norms[stage - 1]
                if layers := reached[stage - 1]:
                    norms[stage, :layers] = attribute_states(
                        changed,
                        self.engine.batcher,
                        target,
                        for_improbable_span(self.recipe),
                        states[:layers],
                        baselines,
                    ).norms
        return {"norms": norms}

    def _path_ends(self, window: Window, hidden: Array) -> tuple[Tensor, Tensor | None]:
        """The window's states on the device, and the recipe's baseline unless that is zero."""
        device, filler = self.engine.encoder.device, self.engine.filler(self.recipe)
        states = torch.tensor(hidden, device=device)
        if filler is None:
            return states, None
        return states, torch.tensor(
            self.engine.hidden_states(blanked(window, filler)), device=device
        )


def _target(measured: Measurement) -> Target:
    return Target(measured.window, *measured.positions)


def replacement_masks(scores: Array, answer: Array) -> Array:
    """[layer, ranking, token] to [layer, mode, protection, ranking, percent, token].

    A protected answer is never replaced, and the top positions are chosen among the others.
    """
    counts = np.ceil(np.array(PERCENTS) * len(answer) / 100)[:, None]
    top, top_of_others = (
        ranking(each)[:, :, None] < counts for each in (scores, np.where(answer, -np.inf, scores))
    )
    masks = [[top, top_of_others & ~answer], [~top, ~top_of_others & ~answer]]
    return np.moveaxis(np.array(masks), 2, 0)
