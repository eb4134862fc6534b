"""`format-N/` and `release-N/` hold runs as they were stored. They are never made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import layerscope
import relay
from layerscope.runs.container import read_container

FIXTURE = Path(__file__).with_name("format-1")
SECOND_RELEASE = FIXTURE.with_name("release-0.2.0")
# These rest on NumPy's random streams, which a release of NumPy may change.
RANDOM = {"low", "high", "shuffled", "beyond_shuffled", "role", "files"}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return layerscope.open_run("run")


def assert_holds(new, old, where="summary"):
    """All of `old` is in `new`, which may have more keys."""
    if isinstance(old, dict):
        for key in old.keys() - RANDOM:
            assert_holds(new[key], old[key], f"{where}.{key}")
    elif isinstance(old, list):
        for index, pair in enumerate(zip(new, old, strict=True)):
            assert_holds(*pair, f"{where}[{index}]")
    else:
        assert new == (pytest.approx(old, abs=1e-4) if isinstance(old, float) else old), where


def test_its_explanations_are_those_of_the_first_release(stored):
    expected = json.loads(Path("explanations.json").read_text())
    assert_holds([each.to_dict() for each in stored], expected)
    assert len(expected) == 3
    assert expected[0]["id"] in stored
    assert "another" not in stored


def test_its_whole_summary_is_rebuilt_from_what_was_measured(stored):
    old = stored.summary
    assert {"checks", "pruning", "quantifier"} <= old.keys()
    assert all(old["counts"][name] for name in ("controls", "skipped", "added_quantifier"))
    Path("run/summary.json").unlink()
    page = stored.report(**old["analysis"])
    assert_holds(stored.summary, old)
    assert '"projection":' in page.read_text()


def test_it_can_be_carried_on(stored):
    before = stored[0].importance
    quick = {"figures": False, "projection": "none", "progress": False}
    longer = layerscope.study(
        "data.jsonl", "model", n=5, faults="skip", language="english", **quick
    )
    assert len(longer) > 3
    np.testing.assert_array_equal(longer[0].importance, before)
    # No key is added, so the first release can still open it.
    assert keys(json.loads(Path("run/manifest.json").read_text())) == keys(
        json.loads((FIXTURE / "run" / "manifest.json").read_text())
    )
    assert longer.manifest["format_version"] == 1


def keys(value):
    return {key: keys(item) for key, item in value.items()} if isinstance(value, dict) else None


def test_its_checks_are_measured_again_to_the_same_numbers(stored, cli):
    before = {path.name: read_container(path)[1] for path in Path("run/checks").iterdir()}
    shutil.rmtree("run/checks")
    assert cli("check", "run", "-n", 2).code == 0
    assert len(before) == 8
    for name, arrays in before.items():
        again = read_container(Path("run/checks", name))[1]
        assert again.keys() - arrays.keys() <= {"by_evidence"}
        for key, values in arrays.items():
            np.testing.assert_allclose(again[key], values, rtol=2e-3, atol=1e-5, err_msg=name)


def test_keys_that_a_later_release_adds_are_ignored(stored):
    path = Path("run/manifest.json")
    manifest = json.loads(path.read_text())
    manifest["remark"] = manifest["model"]["licence"] = manifest["sampling"]["traces"] = 1
    path.write_text(json.dumps(manifest))
    assert len(layerscope.open_run("run")) == 3


def test_its_prunings_are_carried_on_and_measured_again_to_the_same_numbers(stored):
    old = stored.summary["pruning"]
    given = {"run": stored, "faults": "skip", "language": "english"}
    for path in Path("run/pruning").glob("*/*.safetensors"):
        path.unlink()
    for kind in old:
        layerscope.prune("data.jsonl", kind=kind, **given)
    assert_holds(stored.summary["pruning"], old)


def test_a_run_of_format_2_opens_whole_and_is_carried_on(stored):
    shutil.rmtree("run")
    run = layerscope.open_run(shutil.copytree(FIXTURE.with_name("format-2"), "run"))
    old = run.summary
    run.report(**old["analysis"])
    assert_holds(run.summary, old)
    assert (len(run), run[0].settings["max_answer_tokens"]) == (2, 4)
    made = {"faults": "skip", "language": "english", "max_answer_tokens": 4, "tokenizer": "model"}
    assert len(layerscope.study("data.jsonl", "model", n=5, **made, **old["analysis"])) > 2


@pytest.fixture
def second(tmp_path, monkeypatch):
    shutil.copytree(SECOND_RELEASE, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return layerscope.open_run("run")


def test_a_run_of_the_second_release_opens_whole_without_its_model_or_data(second):
    old = second.summary
    assert [each["roles"] for each in old["layer_map"]] == relay.ROLES
    assert old["groups"]["half"].keys() == {"first", "second"}
    assert len(old["checks"]) == 4
    shutil.rmtree("model")
    for name in ("data.jsonl", "run/summary.json"):
        Path(name).unlink()
    second.report(**old["analysis"])
    assert_holds(second.summary, old)
    expected = json.loads(Path("explanations.json").read_text())
    assert_holds([each.to_dict() for each in second], expected)
    assert set(second.to_frame("examples")["colour"]) == {"red", "blue"}


def test_a_run_of_the_second_release_is_carried_on_to_the_same_numbers(second):
    lost = [next(Path("run").glob(each)) for each in ("traces/*.pair.*", "shards/*.twin-1.*")]
    before = [read_container(path)[1] for path in lost]
    for path in lost:
        path.unlink()
    made = {"precision": "fp32", "language": "english", "progress": False}
    assert len(layerscope.study("data.jsonl", "model", n=5, traces=11, **made)) == 5
    layerscope.check("run", n=2, progress=False)
    for path, arrays in zip(lost, before, strict=True):
        again = read_container(path)[1]
        for key, values in arrays.items():
            np.testing.assert_allclose(again[key], values, rtol=2e-3, atol=1e-4, err_msg=key)


@pytest.mark.parametrize(
    "run",
    [FIXTURE / "run", FIXTURE.with_name("format-2"), SECOND_RELEASE / "run"],
    ids=["format 1", "format 2", "0.2.0"],
)
def test_the_manual_names_every_stored_field(run):
    manual = (Path(__file__).parents[2] / "docs" / "run-format.md").read_text()
    names = set(json.loads((run / "summary.json").read_text()))
    names |= set(json.loads((run / "manifest.json").read_text()))
    for path in run.rglob("*.safetensors"):
        record, arrays = read_container(path)
        names |= {*record, *arrays}
    assert sorted(name for name in names if f"`{name}`" not in manual) == []
