import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from captum.attr import InputXGradient
from scipy.stats import spearmanr

import layerscope
import mechanism
import tiny
from layerscope.checks.baseline import Baseline
from layerscope.checks.faithfulness import (
    PERCENTS,
    RANKINGS,
    Faithfulness,
)
from layerscope.checks.randomisation import rank_correlation
from layerscope.checks.registry import CHECKS
from layerscope.methods import attribution
from layerscope.methods.paths import Scores
from layerscope.runs.folder import RunFolder
from references import (
    importance_of,
    own_hidden_states,
    own_logits,
    total_variation,
)

QUICK = {"figures": False, "projection": "none", "progress": False}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """The checks of the true importances, and of a copy with each layer's shuffled."""
    root, rng = tmp_path_factory.mktemp("planted"), np.random.default_rng(0)
    model = mechanism.save(root / "model")
    run = layerscope.study(mechanism.records(60), model, out=root / "true", **QUICK)
    folder = RunFolder(shutil.copytree(run.path, root / "shuffled"))

    def shuffled(measured):
        held = measured.attribution
        noise = {k: rng.permuted(getattr(held, k), axis=1) for k in ("norms", "signed")}
        return replace(measured, attribution=replace(held, **noise))

    measurements = list(map(shuffled, folder.measurements(pytest.fail)))
    for path in folder.path.glob("shards/*.main.*"):
        path.unlink()
    folder.write("main", measurements)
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
    assert true.summary["trusted_layers"][2] != "trusted"
    assert shuffled.summary["trusted_layers"][:2] == ["doubtful"] * 2
    assert "It failed a check at layers 0" in re.sub(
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

    monkeypatch.setitem(attribution._METHODS, "integrated-gradients", from_the_states_alone)
    run = study(mechanism.records(10), model=mechanism.save(tmp_path / "m"))
    assert layerscope.check(run, only="randomisation").verdicts["randomisation"] == ["failed"] * 3


def test_a_wrong_span_is_measured_and_a_denser_integration_is_denser(planted):
    checks = planted[1]["true"]
    assert list(checks["baseline"]["variants"]) == ["mask", "pad", "wrong_span"]
    nodes, denser = (np.array(checks["convergence"][k]["mean"]) for k in ("nodes", "denser_nodes"))
    assert (denser >= 2 * nodes.mean()).all()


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
    assert f"{damaged.name} is damaged" in second.err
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
    measured = next(RunFolder(run.path).measurements(pytest.fail))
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


def test_a_check_that_fails_costs_none_of_the_others(study, monkeypatch, caplog):
    run = study(n=1)
    monkeypatch.setattr(Baseline, "measure", lambda trial: 1 / 0)
    found = layerscope.check(run, only=["convergence", "baseline", "randomisation"])
    assert list(found.verdicts) == ["convergence", "randomisation"]
    assert re.findall(r"among the (\w+) checks", caplog.text) == ["baseline"]
