"""`format-1/` is a run as the first release stored it, with its model. It is never made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import layerscope
from layerscope.store.container import read_container

FIXTURE = Path(__file__).with_name("format-1")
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
        assert again.keys() == arrays.keys()
        for key, values in arrays.items():
            np.testing.assert_allclose(again[key], values, rtol=2e-3, atol=1e-5, err_msg=name)


def test_keys_that_a_later_release_adds_are_ignored(stored):
    path = Path("run/manifest.json")
    manifest = json.loads(path.read_text())
    manifest["remark"] = manifest["model"]["licence"] = manifest["sampling"]["traces"] = 1
    path.write_text(json.dumps(manifest))
    assert len(layerscope.open_run("run")) == 3


def test_the_manual_names_every_stored_field():
    manual = (Path(__file__).parents[2] / "docs" / "run-format.md").read_text()
    names = set(json.loads((FIXTURE / "run" / "summary.json").read_text()))
    names |= set(json.loads((FIXTURE / "run" / "manifest.json").read_text()))
    for path in (FIXTURE / "run").rglob("*.safetensors"):
        record, arrays = read_container(path)
        names |= {*record, *arrays}
    assert sorted(name for name in names if f"`{name}`" not in manual) == []
