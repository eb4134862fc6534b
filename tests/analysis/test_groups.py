"""Groups, and which of their differences are called clear."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import layerscope
import planted
import relay
import tiny
from layerscope import LayerscopeError
from layerscope.analysis.permutation import Comparisons

HOSTILE = "=1+1</b><img src=x>\x1b[31m"


def clustered(rng, passages=40, measures=12):
    """Questions whose values are alike within a passage, and alike between measures."""
    clusters = np.repeat(np.arange(passages), rng.integers(1, 5, passages))
    shared = 2 * rng.normal(size=(passages, measures))[clusters]
    values = (shared + rng.exponential(size=shared.shape)).cumsum(axis=1)
    values[rng.random(len(values)) < 0.3, :3] = np.nan
    return values, clusters


@pytest.mark.parametrize("labelled", ["passages", "questions", "mostly passages", "within keys"])
def test_shuffled_labels_show_a_difference_in_about_one_run_in_twenty(labelled, monkeypatch):
    monkeypatch.setattr("layerscope.analysis.permutation.PERMUTATIONS", 19)
    rng, found, runs = np.random.default_rng(0), 0, 1500
    for _ in range(runs):
        values, clusters = clustered(rng)
        own, of_passage = rng.integers(2, size=len(values)), rng.integers(2, size=40)[clusters]
        mostly = np.where(rng.random(len(values)) < 0.1, own, of_passage)
        groups = {"passages": of_passage, "mostly passages": mostly}.get(labelled, own)
        keys = clusters * (labelled == "within keys")
        found += (
            Comparisons(values, groups, clusters, keys, [(0, 1)]).adjusted_p(rng) <= 0.05
        ).any()
    # These bounds lie three standard errors from 5%.
    assert 0.033 < found / runs < 0.067


def test_the_adjusted_p_of_a_single_measure_is_scipys():
    rng = np.random.default_rng(0)
    values, groups = rng.normal(size=(40, 1)), np.arange(40) % 2
    values[groups == 1] += 0.1
    ours = Comparisons(values, groups, np.arange(40), 0 * groups, [(0, 1)]).adjusted_p(rng)
    theirs = stats.ttest_ind(values[groups == 0], values[groups == 1]).pvalue
    assert 0.005 < theirs < 0.5 and ours[0, 0] == pytest.approx(theirs[0], abs=0.03)


def test_pairing_finds_a_shift_that_the_spread_between_passages_hides():
    rng, keys, groups = np.random.default_rng(0), np.arange(60) // 2, np.arange(60) % 2
    values = (10 * rng.normal(size=30)[keys] + groups + 0.3 * rng.normal(size=60))[:, None]
    paired = Comparisons(values, groups, keys, keys, [(0, 1)])
    assert paired.differences(groups)[0, 0] == pytest.approx((values[1::2] - values[::2]).mean())
    assert paired.adjusted_p(rng) < 0.01
    assert Comparisons(values, groups, np.arange(60), 0 * keys, [(0, 1)]).adjusted_p(rng) > 0.3


@pytest.fixture
def run(tmp_path):
    """In the questions with an even rank, layer 1 alone puts more importance on "rare"."""
    rng, made = np.random.default_rng(0), []
    for rank in range(45):
        weights = 1 + rng.random((3, 8))
        weights[1, 2] += 4 * (rank % 2 == 0)
        made.append(
            planted.measurement(rank, "Who ?", f"Ada saw rare b c d e {rank}", "Ada", weights)
        )
    planted.store(tmp_path / "run", made)
    return layerscope.open_run(tmp_path / "run")


def labels(**columns):
    return [{"id": f"q{i}"} | {k: f(i) for k, f in columns.items()} for i in range(45)]


def test_a_planted_difference_is_said_and_a_small_group_says_so(run, cli, tmp_path):
    kind = labels(kind=lambda i: "few" if i > 40 else ["even", HOSTILE][i % 2])
    (tmp_path / "labels.json").write_text(json.dumps(kind))
    done = cli("report", "run", "--labels", "labels.json", "--by", "Kind", "--class", "rare=rare")
    said, summary = " ".join(done.out.split()), run.summary
    clear = [each for each in summary["group_differences"]["kind"]["differences"] if each["clear"]]
    on_rare = [each for each in clear if "rare" in each["measure"]]
    assert {each["layer"] for each in clear} == {1} and len(on_rare) == 2
    shares = [
        summary["groups"]["kind"][k]["classes"]["rare"]["importance"]["mean"][1]
        for k in (HOSTILE, "even")
    ]
    assert on_rare[0]["mean"] == pytest.approx(shares[0] - shares[1]) and on_rare[0]["high"] < 0
    assert "importance on the class “rare” is lower for" in said and "\x1b" not in done.out
    assert "too small to compare, with fewer than 10 passages: “few” (4)" in said
    assert summary["groups"]["kind"]["even"].keys() >= summary.keys() - {
        "groups",
        "group_differences",
        "files",
        "top_words",
    }
    assert "<img" not in (run.path / "report.html").read_text()
    assert "\"'=1+1" in (run.path / "tables" / "by_kind_claims.csv").read_text()


def test_a_group_has_the_numbers_of_a_run_of_its_questions_alone(run, tmp_path):
    run.report(labels=labels(kind=lambda i: i % 2), by="kind")
    odd = [replace(each._view.measurement) for each in run[1::2]]
    alone, group = planted.summary_of(tmp_path / "odd", odd), run.summary["groups"]["kind"]["1"]
    assert group["counts"]["general"] == 22
    np.testing.assert_allclose(
        group["divergence"]["full"]["mean"], alone["divergence"]["full"]["mean"], atol=1e-8
    )


def test_whole_reports_on_shuffled_labels_seldom_find_a_difference(run, monkeypatch):
    # Only the summary is read, and twenty pages take long to write.
    monkeypatch.setattr("layerscope.report.build.report_page", lambda *_, **__: "")
    rng, found = np.random.default_rng(0), 0
    for _ in range(20):
        first, second = rng.integers(3, size=45), rng.integers(2, size=45)
        shuffled = labels(a=first.item, b=second.item)
        run.report(labels=shuffled, by=["a", "b"], classes={"rare": "rare"}, resamples=100)
        compared = run.summary["group_differences"].values()
        assert all(len(each["differences"]) > 10 for each in compared)
        found += any(one["clear"] for each in compared for one in each["differences"])
    assert found <= 3


@pytest.mark.drawn
def test_each_group_has_its_layer_map_and_its_figures(study, tmp_path):
    data = [row | {"part": i // 20} for i, row in enumerate(relay.records(20))]
    run = study(data, model=relay.save(tmp_path / "m"), n=6, traces=20, recipe="preview", by="part")
    for group in run.summary["groups"]["part"].values():
        assert [each["roles"] for each in group["layer_map"]] == relay.ROLES
        assert group["trace"]["pairs"] == 10
    assert run.plot("by_part_layer_map_2").get_suptitle() == "part: 1"


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"by": "colour"}, "no column 'colour'. The columns are 'correct', 'error'"),
        ({"by": "title"}, "no question of the run has a value"),
        ({"classes": ["x=("]}, "is no regular expression"),
        ({"classes": ["x"]}, "takes NAME=REGEX"),
        ({"classes": {"a=b": "c"}}, "cannot hold an equals sign"),
        ({"classes": ["x=a", "x=b"]}, "names 'x' twice"),
        ({"classes": {"x": "@drug"}}, "no column 'drug'"),
        (
            {"labels": [{"id": "q1", "x": [0, 999]}], "classes": {"x": "@x"}},
            "id 'q1', 0 to 999 is no span",
        ),
        (
            {"labels": [{"id": "q1", "x": 1}, {"id": "q1", "x": 2}]},
            "record 2: the id 'q1' is repeated from record 1",
        ),
        ({"labels": [{"id": "q1", "x": 1}, {"id": "z", "x": 2}]}, "not in the run's data: 'z'"),
        ({"labels": [{"id": "z", "x": 2}]}, "none of its ids is in the run"),
        ({"labels": [{"name": "q1", "x": 2}]}, "no id column among 'name', 'x'"),
        ({"pin": "z"}, "--pin 'z' is not among"),
        ({"note": "missing.txt"}, "no such file"),
    ],
)
def test_a_bad_request_gets_one_message_and_changes_nothing(run, asked, message):
    with pytest.raises(LayerscopeError, match=message):
        run.report(**asked)
    assert sorted(path.name for path in run.path.iterdir()) in (
        ["manifest.json", "shards"],
        [".lock", "manifest.json", "shards"],
    )


def test_a_column_with_too_many_values_is_refused(run, monkeypatch):
    monkeypatch.setattr("layerscope.analysis.annotations.MOST_GROUPS", 44)
    with pytest.raises(LayerscopeError, match="45 different values, and the limit is 44"):
        run.report(labels=labels(number=int), by="number")


def test_groups_hold_the_questions_that_were_only_answered(study):
    rows = [
        row | {"answer": "", "part": 0} if i % 3 else row for i, row in enumerate(tiny.records())
    ]
    asked = {"n": 8, "quantifier": 4, "predictions": 24, "method": "gradient-x-input"}
    by = ["error", "question_type", "correct", "part"]
    summary = study(rows, by=by, **asked).summary
    answered = {
        name: each["counts"]["answered"] for name, each in summary["groups"]["error"].items()
    }
    assert answered == {
        name: each["count"] for name, each in summary["errors"].items() if each["count"]
    }


def test_a_group_of_abstentions_alone_has_no_averages(tmp_path):
    made = [
        planted.measurement(i, "Who ?", f"Ada {i}", "Ada", np.ones((4, 2)), abstained=i < 12)
        for i in range(24)
    ]
    report = planted.report_of(tmp_path, made, by="error")
    groups = planted.jsonable(report.entries())["groups"]["error"]
    assert (groups["abstained"]["counts"]["averaged"], groups["none"]["counts"]["averaged"]) == (
        0,
        12,
    )
    assert report.sentences() and report.tables() and report.charts()
