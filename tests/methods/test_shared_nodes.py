from dataclasses import replace

import numpy as np
import pytest
import torch

import architectures
import tiny
from layerscope.checks.section import check_named
from layerscope.checks.trial import ModelTrial
from layerscope.config.checking import CHECKS
from layerscope.config.recipe import Recipe
from layerscope.methods.choosing import Question
from layerscope.methods.measuring import Measurer
from layerscope.methods.paths import Paths, Slopes
from layerscope.methods.randomisation import reinitialised
from layerscope.methods.shared_nodes import Readout, shared_nodes
from layerscope.readers.backbone import Row
from layerscope.readers.batching import Batcher
from layerscope.readers.fast.block import Block
from layerscope.readers.span.objective import Target, probability

TOGETHER = [each for each in map(check_named, CHECKS) if each.integrand]


@pytest.mark.parametrize("kind", ["bert", "albert", "modernbert"])
@pytest.mark.parametrize("rows_at_once", [1, 3, 100])
def test_a_shared_pass_gives_each_readout_what_a_pass_of_its_own_does(kind, rows_at_once):
    engine = tiny.engine(architectures.checkpoint(kind))
    intact, [window, *_] = engine.backbone, engine.windower.windows(tiny.EXAMPLES[0])
    engine.batcher.max_tokens = rows_at_once * len(window.token_ids)
    own, other = Target(window, 20, 22), Target(window, 25, 25)
    readouts = [Readout(each, own) for each in (*reinitialised(intact, [0, 1, 3], 0), intact)]
    readouts.append(Readout(intact, other))
    hidden, slopes = (
        torch.tensor(engine.hidden_states(window)),
        Slopes(intact, engine.batcher, probability),
    )

    def paths(target):
        return Paths([Row(layer, target) for layer in range(len(hidden))], hidden, hidden.flip(1))

    found = shared_nodes(slopes, paths(own), readouts, [0.5, 0.25])
    for each in readouts:
        for alpha in (0.5, 0.25):
            alone = replace(slopes, backbone=each.backbone).across(paths(each.target), alpha)
            torch.testing.assert_close(found[each][alpha], alone, rtol=1e-4, atol=1e-7)


@pytest.fixture
def measure(monkeypatch):
    """The arrays of the checks that go together, and how many rows they took through a block."""
    rows, forward = [], Block.__call__
    monkeypatch.setattr(
        Block, "__call__", lambda b, x, *a: rows.append(len(x)) or forward(b, x, *a)
    )

    def measure(recipe, integrands, megabytes=None):
        engine = tiny.engine(tiny.checkpoint())
        [measured] = Measurer(engine, recipe, "und").measure([Question(0, tiny.EXAMPLES[0])])
        engine = replace(engine, batcher=Batcher(engine.backbone.device, megabytes))
        trial = ModelTrial(engine, measured, recipe, 0, ["zero", "mask"])
        rows.clear()
        trial.share_first_nodes(integrands)
        return [each.measure(trial) for each in TOGETHER], sum(rows)

    return measure


@pytest.mark.parametrize(
    ("recipe", "nodes"),
    [
        (Recipe(), 5),
        (Recipe(baseline="mask", target="logit"), 5),
        (Recipe(short_window=512), 6),
        (Recipe(max_nodes=4), 2),
        (Recipe(max_nodes=2), 0),
        (Recipe(rule="riemann", nodes=3), 0),
    ],
)
def test_checks_together_give_the_same_results_from_fewer_passes(measure, recipe, nodes):
    expected, alone = measure(recipe, [])
    found, together = measure(recipe, [each.integrand for each in TOGETHER])
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.keys() == theirs.keys()
        for name in ours:
            np.testing.assert_allclose(ours[name], theirs[name], 1e-3, 1e-7, err_msg=name)
    # The layers' paths run 3, 2 and 1 blocks. The wrong span and the new head spare them all, and
    # the stage with a new top block spares the 2 and 1 below that.
    assert alone - together == nodes * (6 + 6 + 3)


def test_nodes_that_would_not_fit_in_memory_are_not_shared(measure):
    integrands = [each.integrand for each in TOGETHER]
    assert measure(Recipe(), integrands, megabytes=0)[1] == measure(Recipe(), [], megabytes=0)[1]
