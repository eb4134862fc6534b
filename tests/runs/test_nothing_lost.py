"""No command costs the user a file, and a run outlives its derived ones."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import layerscope
import tiny
from layerscope import LayerscopeError
from layerscope.readers.span import fine_tuning
from studies import content, shard_times

ASK = ["explain", "--question", "Who?", "--context-file", "passage.txt", "--model", "model"]


@pytest.fixture
def inputs(model, tmp_path):
    shutil.copytree(model, tmp_path / "model")
    (tmp_path / "passage.txt").write_text("The old man.")
    tiny.write_records(tmp_path / "data.jsonl", tiny.records(8))
    (tmp_path / "link").symlink_to("passage.txt")
    (tmp_path / "twin").hardlink_to(tmp_path / "data.jsonl")


@pytest.mark.parametrize(
    "arguments",
    [
        [*ASK, "--html", "passage.txt"],
        [*ASK, "--html", "link"],
        [*ASK, "--html", "missing/../passage.txt"],
        [*ASK, "--html", "model/config.json"],
        ["predict", "data.jsonl", "--model", "model", "--out", "twin"],
        ["predict", "data.jsonl", "--model", "model", "--out", "model/tokenizer.json"],
        ["convert", "data.jsonl", "--out", "new/../data.jsonl"],
        ["train", "data.jsonl", "--model", "model", "--out", "./model/"],
        ["prune", "data.jsonl", "--model", "model", "--save-to", "model"],
    ],
    ids=lambda arguments: f"{arguments[0]} {arguments[-1]}",
)
def test_no_command_overwrites_an_input(cli, inputs, tmp_path, arguments):
    before, done = content(tmp_path), cli(*arguments)
    assert done.err.startswith(f"Error: {arguments[-2]} ") and "Choose another name" in done.err
    assert content(tmp_path) == before


def test_no_output_overwrites_a_run_or_what_it_was_made_from(cli, inputs, study, tmp_path):
    (tmp_path / "labels.csv").write_text("id,kind\nsample-01,a\n")
    (tmp_path / "alias.jsonl").symlink_to("data.jsonl")
    study("alias.jsonl", model="model", labels="labels.csv", method="gradient-x-input", traces=0)
    shutil.copy("labels.csv", "renamed.csv")
    (tmp_path / "labels.csv").write_text("id,kind\nsample-01,edited since\n")
    before = content(tmp_path)
    sources = ("data.jsonl", "alias.jsonl", "labels.csv", "renamed.csv", "run/tables/claims.csv")
    for arguments in (
        *(["export", "run", "--out", name] for name in sources),
        ["convert", "data.jsonl", "--out", "run/manifest.json"],
        ["predict", "data.jsonl", "--model", "model", "--out", "run/summary.json"],
        [*ASK, "--html", "run/report.html"],
    ):
        assert "Choose another name" in cli(*arguments).err, arguments
    assert content(tmp_path) == before
    assert [cli("export", "run", "--out", "run/mine.csv").code or 0 for _ in range(2)] == [0, 0]


def test_a_named_output_file_is_still_replaced(cli, inputs, tmp_path):
    (tmp_path / "model" / "answers.json").write_text("old")
    assert cli("predict", "data.jsonl", "--model", "model", "--out", "model/answers.json").code == 0
    assert len(json.loads((tmp_path / "model" / "answers.json").read_text())) == 8


@pytest.mark.parametrize(
    ("marker", "arguments"),
    [
        ("comparison.json", ["compare", "a", "b", "--out"]),
        ("manifest.json", ["study", "--model", "model", "--out"]),
        ("training.json", ["train", "data.jsonl", "--model", "model", "--out"]),
        ("head/settings.json", ["prune", "data.jsonl", "--model", "model", "--out"]),
        ("pruning.json", ["prune", "data.jsonl", "--model", "model", "--save-to"]),
    ],
)
def test_the_users_file_of_our_name_does_not_make_a_folder_ours(
    cli, inputs, tmp_path, marker, arguments
):
    for name in (marker, "resume/notes.txt"):
        (tmp_path / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "mine" / name).write_text("{}")
    before = content(tmp_path)
    assert f"Choose a new {arguments[-1]}." in cli(*arguments, "mine").err
    assert content(tmp_path) == before


def test_the_users_table_in_a_run_is_left_and_removals_are_announced(study, caplog):
    run = study(n=1)
    mine = run.path / "tables" / "divergence_top3_removed.csv"
    mine.write_text("mine")
    for top_k in (3, 4):
        run.report(top_k=top_k, figures=False, projection="none")
    assert mine.read_text() == "mine"
    assert f"{mine} is not the report's own" in caplog.text
    assert "Removed 4 tables of the earlier report" in caplog.text


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("")])
def test_a_run_recovers_from_a_lost_manifest(study, damage):
    run = study(n=2, seed=4)
    before, manifest = shard_times(run.path), run.manifest
    damage(run.path / "manifest.json")
    assert len(layerscope.open_run(run.path)) == 2
    with pytest.raises(LayerscopeError, match="seed: 4 there, 0 now"):
        study(n=2)
    study(n=2, seed=4)
    assert json.loads((run.path / "manifest.json").read_text()) == manifest
    assert shard_times(run.path) == before


@pytest.mark.parametrize("text", ['{"analysis": {"top', "[]", "{}"])
def test_a_damaged_summary_is_rebuilt(study, text):
    run = study(n=1, project=0)
    for use in (lambda: layerscope.check(run, only="convergence"), lambda: run.summary):
        (run.path / "summary.json").write_text(text)
        use()
        assert "checks" in json.loads((run.path / "summary.json").read_text())


def test_training_does_not_report_success_without_a_model(cli, inputs, tmp_path, monkeypatch):
    flags = ["train", "data.jsonl", "--model", "model", "--out"]
    assert cli(*flags, "done").code == 0
    (tmp_path / "done" / "model.safetensors").unlink()
    assert "no longer loads. Delete the folder" in cli(*flags, "done").err

    def spoil_the_last_step(self, args, state, control, **_):
        if state.global_step == state.max_steps:
            self.checkpoint.model.qa_outputs.weight.data.fill_(torch.nan)

    monkeypatch.setattr(fine_tuning._Supervisor, "on_step_end", spoil_the_last_step)
    assert "diverged: its weights are not finite. Train again" in cli(*flags, "diverged").err
    assert not (tmp_path / "diverged" / "model.safetensors").exists()
