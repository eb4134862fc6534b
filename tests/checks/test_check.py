import math
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from captum.attr import InputXGradient
from scipy.stats import spearmanr

import architectures
import layerscope
import mechanism
import tiny
from layerscope.analysis.importance import normalised
from layerscope.checks import trial as trial_module
from layerscope.checks.baseline import Baseline
from layerscope.checks.faithfulness import (
    FILLERS,
    MODES,
    PERCENTS,
    PROTECTIONS,
    RANKINGS,
    Faithfulness,
)
from layerscope.checks.randomisation import rank_correlation
from layerscope.checks.trial import ModelTrial
from layerscope.config.checking import CHECKS
from layerscope.config.recipe import Recipe
from layerscope.data.records import Example
from layerscope.methods import integrated_gradients
from layerscope.methods.attribution import attribute_states
from layerscope.methods.choosing import Question
from layerscope.methods.measuring import Measurer
from layerscope.methods.paths import Scores, Slopes
from layerscope.methods.randomisation import reinitialised
from layerscope.readers.span.objective import Target, probability
from layerscope.runs.folder import RunFolder
from references import (
    captum_attribution,
    importance_of,
    own_hidden_states,
    own_logits,
    total_variation,
)

QUICK = {"figures": False, "projection": "none", "resamples": 200, "progress": False}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """The checks of the true importances, and of a copy with each layer's shuffled."""
    root, rng = tmp_path_factory.mktemp("planted"), np.random.default_rng(0)
    model = mechanism.save(root / "model")
    run = layerscope.study(mechanism.records(60), model, out=root / "true", **QUICK)
    folder = RunFolder(shutil.copytree(run.path, root / "shuffled"))
    for shard in folder.shards(pytest.fail):
        shuffled = {
            k: rng.permuted(getattr(shard.attribution, k), axis=1) for k in ("norms", "signed")
        }
        noise = replace(shard.attribution, **shuffled)
        folder.write_shard(replace(shard, attribution=noise))
    found = {}
    for name in ("true", "shuffled"):
        layerscope.check(root / name, n=10)
        layerscope.check(root / name, n=60, only="faithfulness")
        found[name] = layerscope.open_run(root / name).summary["checks"]
    return run, found


def test_the_planted_words_are_the_top_words(planted):
    for each in planted[0]:
        assert each.answer.text == mechanism.ANSWER
        for importance in each.word_importance[:2]:
            top = sorted(each.words[i] for i in np.argsort(-importance)[:5])
            assert top == [mechanism.KEY] * 4 + [mechanism.ANSWER]


@pytest.mark.parametrize("name", CHECKS)
def test_each_check_passes_the_true_ranking_and_fails_a_shuffled_one(planted, name):
    below_the_mechanism = slice(0, 2)
    assert planted[1]["true"][name]["verdicts"][below_the_mechanism] == ["passed"] * 2
    assert planted[1]["shuffled"][name]["verdicts"][below_the_mechanism] == ["failed"] * 2


def test_the_layers_to_trust_are_named(planted):
    true, shuffled = (
        layerscope.open_run(planted[0].path.with_name(n)) for n in ("true", "shuffled")
    )
    assert true.summary["trusted_layers"][:2] == ["trusted"] * 2
    assert shuffled.summary["trusted_layers"][:2] == ["doubtful"] * 2
    assert "It failed one at layers 0" in re.sub(
        "<.*?>", "", (shuffled.path / "report.html").read_text()
    )


def test_both_rankings_are_trusted_where_they_are_true_and_neither_where_shuffled(planted):
    true, shuffled = (planted[1][name]["faithfulness"]["trust"] for name in ("true", "shuffled"))
    assert true == ["both", "both", "not applicable"]
    assert shuffled == ["neither", "neither", "not applicable"]


def test_evidence_is_judged_by_the_fall_and_importance_also_either_way():
    """Removing the most important positions raises the probability here."""
    probability = np.full((2, 2, 2, 2, len(RANKINGS), len(PERCENTS)), 0.5)
    probability[..., RANKINGS.index("importance"), :] = 0.8
    arrays = {"whole": [0.5], "probability": probability, "by_evidence": np.full((2, 5), 0.1)}
    found = Faithfulness.features(None, arrays)
    leads = [found[name][0] for name in ("statistic", "importance_either_way", "evidence")]
    assert leads == pytest.approx([-0.3, 0.3, 0.4])


def test_the_ranking_by_evidence_equals_replacing_positions_one_by_one():
    model, measured, trial = measured_and_trial(Recipe())
    (start, end), found = measured.positions, Faithfulness.measure(trial)["by_evidence"]
    hidden = own_hidden_states(model, measured.window)[1][0]
    order = [t for t in np.argsort(-measured.attribution.signed[1]) if not start <= t <= end]
    for percent, ours in zip(PERCENTS, found[1], strict=True):
        states = hidden.clone()
        states[order[: math.ceil(percent * len(hidden) / 100)]] = hidden.mean(dim=0)
        shares = own_logits(model, 1, states[None])[0].softmax(dim=0)
        assert ours == pytest.approx((shares[start, 0] * shares[end, 1]).item(), rel=1e-3)


def test_convergence_fails_too_few_nodes(study, tmp_path):
    run = study(
        mechanism.records(10), model=mechanism.save(tmp_path / "m"), rule="riemann", nodes=1
    )
    assert layerscope.check(run, only="convergence").verdicts["convergence"][:2] == ["failed"] * 2


def test_baseline_fails_a_ranking_that_hangs_on_the_baseline(study, tmp_path):
    """Where the mask and pad tokens look like the key word, it gets no credit from them."""
    model = mechanism.save(tmp_path / "m", like_the_key=["[MASK]", "[PAD]"])
    run = study(mechanism.records(10), model=model)
    assert layerscope.check(run, only="baseline").verdicts["baseline"][:2] == ["failed"] * 2


def test_randomisation_fails_a_ranking_that_ignores_the_weights(study, tmp_path, monkeypatch):
    def from_the_states_alone(paths, *_):
        return Scores(paths.hidden[..., 10:14], [1] * len(paths))

    monkeypatch.setattr(integrated_gradients, "attribute", from_the_states_alone)
    run = study(mechanism.records(10), model=mechanism.save(tmp_path / "m"))
    assert layerscope.check(run, only="randomisation").verdicts["randomisation"] == ["failed"] * 3


def test_a_wrong_span_is_measured_and_a_denser_integration_is_denser(planted):
    checks = planted[1]["true"]
    assert list(checks["baseline"]["variants"]) == ["mask", "pad", "wrong_span"]
    nodes, denser = (np.array(checks["convergence"][k]["mean"]) for k in ("nodes", "denser_nodes"))
    assert (denser >= 2 * nodes.mean()).all()


def measured_and_trial(recipe):
    made = tiny.checkpoint()
    engine = tiny.engine(made)
    example = Example("short", "Who came?", "The old man came by the sea at nine.")
    [measured] = Measurer(engine, recipe, "und").measure([Question(0, example)])
    return made.model, measured, ModelTrial(engine, measured, recipe, 0, [])


@pytest.mark.parametrize(("ranking", "baseline"), [("importance", "zero"), ("state_norm", "mask")])
def test_faithfulness_equals_replacing_positions_one_by_one(ranking, baseline):
    model, measured, trial = measured_and_trial(Recipe(baseline=baseline))
    found, layer = Faithfulness.measure(trial), 1
    hidden = own_hidden_states(model, measured.window)[layer][0]
    blank = torch.zeros_like(hidden)
    if baseline == "mask":
        masked = tiny.engine(tiny.checkpoint()).blanked(measured.window, "mask")
        blank = own_hidden_states(model, masked)[layer][0]
    start, end = measured.positions
    scores = measured.attribution.norms[layer] if ranking == "importance" else hidden.norm(dim=-1)
    for index in np.ndindex(2, 2, 2, len(PERCENTS)):
        mode, filler, protection, percent = (
            axis[i] for axis, i in zip((MODES, FILLERS, PROTECTIONS, PERCENTS), index, strict=True)
        )
        safe = range(start, end + 1) if protection == "answer_protected" else ()
        order = sorted((t for t in range(len(hidden)) if t not in safe), key=lambda t: -scores[t])
        count, states = math.ceil(percent * len(hidden) / 100), hidden.clone()
        for token in order[:count] if mode == "removed" else order[count:]:
            states[token] = hidden.mean(dim=0) if filler == "mean_state" else blank[token]
        shares = own_logits(model, layer, states[None])[0].softmax(dim=0)
        ours = found["probability"][layer, *index[:3], RANKINGS.index(ranking), index[3]]
        assert ours == pytest.approx((shares[start, 0] * shares[end, 1]).item(), rel=1e-3)
    assert found["whole"][0] == pytest.approx(measured.answer.confidence, rel=1e-3)


def test_one_models_states_under_anothers_blocks_match_captum():
    made, other = tiny.checkpoint(), tiny.checkpoint(seed=1)
    engine = tiny.engine(other)
    [window] = engine.windower.windows(tiny.EXAMPLES[0])
    hidden = own_hidden_states(made.model, window)[:2]
    target, recipe = Target(window, 20, 22), Recipe(rule="riemann", nodes=5)
    slopes = Slopes(engine.backbone, engine.batcher, probability)
    found = attribute_states(slopes, target, recipe, torch.cat(hidden), None, range(2))
    for layer, states in enumerate(hidden):
        expected = importance_of(captum_attribution(other.model, layer, states, (20, 22), 5))
        assert total_variation(normalised(found.norms)[layer], expected) < 1e-3


@pytest.mark.parametrize("kind", ["bert", "albert", "modernbert", "big_bird"])
def test_reinitialising_goes_from_the_top_down_and_leaves_the_model_alone(kind):
    made = architectures.checkpoint(kind)
    engine, before = tiny.engine(made), made.fingerprints()
    intact, windows = engine.backbone, engine.windower.windows(tiny.EXAMPLES[0])
    expected = engine.hidden_states(windows[0])
    stages = list(reinitialised(intact, [0, 1, 3], seed=0))
    passes = [each.layers(windows, intact.embed(windows)) for each in stages]
    same = [
        [np.allclose(*pair) for pair in zip(layers, expected, strict=True)] for layers, _ in passes
    ]
    assert same == [[True] * 4, [True, True, True, False], [True, False, False, False]]
    assert not torch.allclose(passes[0][1], intact.logits(windows), atol=0.01)
    # A stage keeps the head and the blocks that the stage before it drew.
    below_the_top = {2: passes[1][0][2]}
    assert torch.equal(*(each.resume(windows, below_the_top) for each in stages[1:]))
    np.testing.assert_array_equal(engine.hidden_states(windows[0]), expected)
    assert made.fingerprints() == before


@pytest.mark.parametrize("baseline", ["zero", "mask"])
def test_each_stage_of_reinitialising_equals_its_layers_taken_one_by_one(baseline):
    engine, counts = tiny.engine(tiny.checkpoint()), [0, 1, 2, 3]
    recipe = Recipe(baseline=baseline, gap_floor=1e-6)
    [measured] = Measurer(engine, recipe, "und").measure([Question(0, tiny.EXAMPLES[0])])
    trial, window = ModelTrial(engine, measured, recipe, 0, []), measured.window
    target, recipe = Target(window, *measured.positions), recipe.for_improbable_span()
    hidden, blank = (
        torch.tensor(engine.hidden_states(each))
        for each in (window, engine.blanked(window, "mask"))
    )
    blank = blank if baseline == "mask" else None
    stages = reinitialised(engine.backbone, counts, trial.seed % 2**63)
    for found, changed in zip(trial.attribute_reinitialised(), stages, strict=True):
        slopes = Slopes(changed, engine.batcher, probability)
        for layer, norms in enumerate(found.norms):
            alone = attribute_states(slopes, target, recipe, hidden, blank, [layer])
            np.testing.assert_allclose(norms, alone.norms[0], rtol=1e-3, atol=1e-8)
            assert found.rise[layer] == pytest.approx(alone.rise[0], abs=1e-6)


def test_rank_correlation_is_scipys():
    first, second = np.random.default_rng(0).integers(6, size=(2, 3, 20))
    expected = [spearmanr(a, b).statistic for a, b in zip(first, second, strict=True)]
    np.testing.assert_allclose(rank_correlation(first, second), expected)


def test_check_resumes_extends_and_keeps_the_reports_settings(cli, study, model, tmp_path):
    run = study(n=3, top_words=3, baseline="mask", scope="passage-words", rule="riemann", nodes=2)
    flags = ["check", run.path, "--only", "baseline", "--only", "randomisation"]
    first = cli(*flags, "-n", 1)
    assert "a verdict needs 10 passages" in first.out, first.err
    damaged, sound = sorted((run.path / "checks").iterdir())
    damaged.write_bytes(b"cut short")
    written = sound.stat().st_mtime_ns
    moved = shutil.copytree(model, tmp_path / "moved")
    second = cli(*flags, "-n", 2, "--model", moved)
    assert "Only that file is redone" in second.err
    assert sound.stat().st_mtime_ns == written
    summary = run.summary
    assert {name: each["examples"] for name, each in summary["checks"].items()} == {
        "baseline": 2,
        "randomisation": 2,
    }
    assert list(summary["checks"]["baseline"]["variants"]) == ["zero", "pad", "wrong_span"]
    assert summary["analysis"]["top_words"] == 3
    assert 'id="check-verdicts"' in (run.path / "report.html").read_text()
    other = tiny.save(tmp_path / "other", seed=1)
    assert "not the run's model" in cli(*flags, "--model", other).err
    assert "is checked in it" in cli(*flags, "--precision", "bf16").err


def test_gradient_times_input_matches_captum(study):
    run, made = study(n=1, method="gradient-x-input"), tiny.checkpoint()
    measured = RunFolder(run.path).read_shard(0)
    start, end = measured.positions

    def target(states, layer):
        shares = own_logits(made.model, layer, states).softmax(dim=1)
        return shares[:, start, 0] + shares[:, end, 1]

    for layer, hidden in enumerate(own_hidden_states(made.model, measured.window)):
        expected = InputXGradient(target).attribute(hidden.requires_grad_(), None, (layer,))
        assert total_variation(run[0].importance[layer], importance_of(expected[0].detach())) < 1e-4
    assert np.abs(run[0].gap).max() > 0.05
    assert run[0].flagged == []
    assert run.summary["convergence"]["flagged"] == 0
    assert "not Integrated Gradients" in (run.path / "report.html").read_text()
    with pytest.raises(layerscope.LayerscopeError, match="no --nodes"):
        study(method="gradient-x-input", nodes=5)


def test_a_run_at_the_least_tolerance_and_floor_can_be_checked(study):
    run = study(
        [{"question": "Who?", "context": "Ada came at 9."}],
        tolerance=1e-6,
        gap_floor=1e-9,
        max_nodes=8,
        controls=1,
    )
    assert run.summary["counts"]["controls"] == 1
    assert layerscope.check(run).verdicts.keys() == set(CHECKS)


def test_what_the_run_holds_is_not_attributed_again(study, monkeypatch):
    fresh, held = (study(n=1, out=f"run{count}", controls=count) for count in (0, 1))
    recipes, attribute = [], trial_module.attribute_lowest

    def noting_the_intact(engine, slopes, targets, recipe, *more):
        recipes.extend([recipe] * (slopes.backbone is engine.backbone))
        return attribute(engine, slopes, targets, recipe, *more)

    monkeypatch.setattr(trial_module, "attribute_lowest", noting_the_intact)
    found = []
    for run in (fresh, held):
        recipes.clear()
        layerscope.check(run, only=["baseline", "randomisation"])
        found.append(run.summary["checks"])
        assert [each.baseline for each in recipes] == ["mask", "pad", "zero"][: 2 + (run is fresh)]
    assert found[0] == found[1]


def test_a_check_that_fails_costs_none_of_those_measured_with_it(study, monkeypatch, caplog):
    run = study(n=1)
    monkeypatch.setattr(Baseline, "measure", lambda trial: 1 / 0)
    found = layerscope.check(run, only=["convergence", "baseline", "randomisation"])
    assert list(found.verdicts) == ["convergence", "randomisation"]
    assert re.findall(r"No (\w+) check of id", caplog.text) == ["baseline"]
