import numpy as np
import pytest

import planted
from layerscope.analysis.papers.claim_statistics import CLAIMS
from layerscope.analysis.papers.claims import Claims, failed_controls, qualified_verdict
from layerscope.analysis.papers.jensen_shannon import pair_divergences, shuffled_layers
from layerscope.analysis.papers.learning import AgainstTwin
from layerscope.analysis.results.estimate import Estimate
from layerscope.analysis.statistics import Clusters
from layerscope.analysis.thirds import Thirds

WORDS = ["filler"] * 90
WORDS[5], WORDS[10], WORDS[45], WORDS[70], WORDS[80] = "farmer", "sell", "12", "30", "45"
QUERY, ANSWER, CONTEXTUAL, NUMBERS = [5, 10], [45], [43, 46], [70, 80]
LAYERS = 7


def examples(direction, count=60, seed=0, layers=slice(5, None)):
    """Noise with every claim's effect added (+1), reversed (-1) or absent (0)."""
    rng, made = np.random.default_rng(seed), []
    for rank in range(count):
        quantifier = rank % 2
        weights = rng.exponential(size=(LAYERS, len(WORDS) + 1))
        distances = rng.normal(1, 0.05, size=(LAYERS, 4))
        if direction:
            early, late = (slice(1, 3), layers)[::direction]
            weights[early, QUERY] += 20
            weights[late, ANSWER + CONTEXTUAL + NUMBERS] += 20
            distances[3:5, 0] -= 0.2 * direction
            distances[:, 2:] -= 0.2 * direction
        made.append(
            planted.measurement(
                rank,
                "How many did the farmer sell ?" if quantifier else "What did the farmer sell ?",
                " ".join(WORDS) + " x" + "y" * rank,
                "12",
                weights,
                elsewhere=rng.exponential(size=(LAYERS, len(WORDS) + 10 + quantifier)),
                distances=distances,
                confidence=rng.uniform(0.4, 0.6) + 0.2 * direction * quantifier,
            )
        )
    return made


def claims_of(path, *groups):
    return {claim["claim"]: claim for claim in planted.summary_of(path, *groups)["claims"]}


def verdicts(claims):
    return {name: claim["verdict"] for name, claim in claims.items()}


def test_planted_effects_are_supported_at_their_size(tmp_path):
    claims = claims_of(tmp_path, examples(+1))
    assert verdicts(claims) == dict.fromkeys(CLAIMS, "supported")
    sizes = {
        "2a": 20,
        "2b": 33,
        "2c": 40,
        "3": 100,
        "4a": 0.2,
        "4b": 0.2,
        "4c": 0.2,
        "6": 64,
        "7": 0.2,
    }
    assert {name: claims[name]["mean"] for name in sizes} == pytest.approx(sizes, rel=0.12)


def test_reversed_effects_are_contradicted(tmp_path):
    found = verdicts(claims_of(tmp_path, examples(-1)))
    assert found == dict.fromkeys(CLAIMS, "contradicted") | {"1": "supported"}


def test_on_noise_only_claim_1_holds_and_its_control_shows_why(tmp_path):
    # A 95% interval lies above zero once in forty tries, so one seed alone would prove little.
    runs = [claims_of(tmp_path / str(seed), examples(0, seed=seed)) for seed in range(8)]
    for name in set(CLAIMS) - {"1"}:
        assert sum(claims[name]["verdict"] == "supported" for claims in runs) <= 1, name
    for claims in runs:
        assert claims["1"]["verdict"] == "supported"
        assert claims["1"]["mean"] > 0.6
        assert claims["1"]["controls"]["shuffled"]["mean"] == pytest.approx(
            claims["1"]["mean"], abs=0.02
        )


def test_few_passages_give_no_verdict(tmp_path):
    claims = claims_of(tmp_path, examples(+1, count=19))
    assert set(verdicts(claims).values()) == {"inconclusive"}
    assert claims["2a"]["low"] > 0


def test_the_controls_expose_a_trend_that_belongs_to_the_method(tmp_path):
    last_only = examples(+1, layers=slice(6, None))
    summary = planted.summary_of(tmp_path, last_only, last_only)
    claim = summary["claims"][1]
    assert (claim["claim"], claim["verdict"]) == ("2a", "supported")
    assert verdicts(claim["controls"]) == {
        "without_last_layer": "inconclusive",
        "wrong_span": "supported",
    }
    section = planted.report_of(tmp_path, last_only, last_only)[Claims]
    assert "belongs to the method" in " ".join(section.caveats(section.claims[1]))
    assert claim["failed_controls"] == ["without_last_layer", "wrong_span"]


def test_a_failed_control_is_part_of_the_verdict_wherever_that_is_shown_or_counted(tmp_path):
    """The layers share their top word but not their second, so shuffling parts them more."""
    rng, made = np.random.default_rng(0), []
    for rank in range(20):
        weights = 1 + rng.random((4, 30))
        weights[:, 0] = 2.5
        made.append(planted.measurement(rank, "Who ?", "Ada " * 29 + str(rank), "Ada", weights))
    section = planted.report_of(tmp_path, made)[Claims]
    first, failing = section.claims[0], "supported, but fails a control"
    assert (first.verdict, first.qualified_verdict) == ("supported", failing)
    assert section.verdict(first).verdict == section.tables()[0].rows[0][-1] == failing
    assert section.charts()[0].rows[0].name.endswith(failing)
    [said] = section.sentences()
    assert section.claims[0].failed_controls == ["beyond_shuffled"]
    assert "supports none," in said and f"Claim 1 is counted apart: it is {failing}." in said


def test_layers_of_noise_seldom_pass_the_control_of_claim_1():
    rng, clusters = np.random.default_rng(0), Clusters(np.arange(20))

    def beyond_shuffled(noise):
        observed, shuffled = (
            pair_divergences(e, [2]) for e in (noise, shuffled_layers(noise, rng))
        )
        return np.mean((observed[1] - observed[2]) - (shuffled[1] - shuffled[2]))

    values = np.array([beyond_shuffled(e) for e in rng.exponential(size=(20 * 200, 4, 30))])
    lows = clusters.estimate(values.reshape(20, 200)).low
    passing = [not failed_controls("supported", {"beyond_shuffled": low}) for low in lows]
    assert np.mean(passing) <= 0.05


@pytest.mark.parametrize(
    ("model", "twin", "lead", "learned", "like"),
    [
        ((10, 8, 12), (2, 1, 3), (6, 3, 9), "yes", False),
        ((10, 8, 12), (9, 8, 10), (-8, -11, -5), "no", True),
        ((10, 8, 12), (5, 3, 7), (0, -4, 4), "undecided", True),
        # On the checked questions the model lacks the effect, so nothing of it is built in.
        ((-5, -7, -3), (0, -1, 1), (-5, -8, -2), "undecided", False),
        ((-1, -2, 0), (-9, -10, -8), (17, 15, 19), "undecided", False),
    ],
)
def test_an_untrained_models_like_result_is_part_of_the_verdict(model, twin, lead, learned, like):
    found = AgainstTwin(20, Estimate(*model), Estimate(*twin), np.nan, [], Estimate(*lead))
    assert found.learned == learned
    expected = "supported" + ", but an untrained model shows it too" * like
    assert qualified_verdict("supported", [], found) == expected


def test_a_claim_that_the_model_is_too_shallow_for_does_not_ask_for_more_questions(tmp_path):
    made = [planted.measurement(i, "Who ?", f"Ada {i}", "Ada", np.ones((3, 2))) for i in range(20)]
    section = planted.report_of(tmp_path, made)[Claims]
    caveats = {each.claim: section.caveats(each) for each in section.claims}
    assert caveats["4b"] == ["The model has too few blocks for this claim."]
    assert "Raise --quantifier" in caveats["6"][0]


def test_confidence_that_comes_from_short_answers_vanishes_within_one_length(tmp_path):
    made = []
    for rank in range(80):
        short = (rank // 2 % 4 > 0) == bool(rank % 2)
        question = "How many ?" if rank % 2 else "What ?"
        chosen = {"confidence": 0.9 if short else 0.4, "answer_tokens": 1 if short else 3}
        made.append(
            planted.measurement(rank, question, f"12 or {rank}", "12", np.ones((2, 3)), **chosen)
        )
    claim = claims_of(tmp_path, made)["7"]
    assert (claim["verdict"], claim["mean"]) == ("supported", pytest.approx(0.25))
    assert claim["controls"]["same_answer_length"]["mean"] == pytest.approx(0)
    assert claim["controls"]["same_answer_length"]["verdict"] == "inconclusive"
    assert claim["failed_controls"] == ["same_answer_length"]


@pytest.mark.parametrize(
    ("blocks", "early", "late"),
    [(12, [1, 2, 3, 4], [9, 10, 11, 12]), (6, [1, 2], [5, 6]), (2, [1], [2]), (1, [1], [])],
)
def test_thirds(blocks, early, late):
    thirds = Thirds.of(blocks)
    assert (list(thirds.early), list(thirds.late)) == (early, late)
