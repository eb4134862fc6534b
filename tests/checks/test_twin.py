"""Learned, or built in? The untrained twin."""

import numpy as np
import pytest
import torch

import layerscope
import relay
import tiny
from layerscope.data.dataset import BUNDLED_SAMPLE
from layerscope.methods.randomisation import redrawn
from layerscope.runs.folder import RunFolder
from layerscope.runs.records import TWIN_KINDS


def claims_of(run):
    return {each["claim"]: each for each in run.summary["claims"]}


def test_every_weight_is_drawn_as_torch_starts_its_layer():
    model = tiny.checkpoint(hidden_size=64).model
    twin = redrawn(model, torch.Generator().manual_seed(0))
    for (name, ours), theirs in zip(twin.named_parameters(), model.parameters(), strict=True):
        assert not torch.isclose(ours, theirs).all(), name
    fresh = {
        twin.bert.embeddings.word_embeddings: torch.nn.Embedding(500, 64),
        twin.bert.encoder.layer[0].attention.self.key: torch.nn.Linear(64, 64),
    }
    for ours, torchs in fresh.items():
        assert ours.weight.std().item() == pytest.approx(torchs.weight.std().item(), rel=0.05)


def test_an_untrained_models_large_effects_do_not_come_out_as_learned(study):
    made = tiny.checkpoint(hidden_size=32)
    untrained = {"model": redrawn(made.model, torch.Generator()), "tokenizer": made.tokenizer}
    run = study(BUNDLED_SAMPLE, n=72, traces=0, recipe="preview", **untrained)
    assert {each["learned"] for each in claims_of(run).values()} == {"untested"}
    learned = layerscope.check(run, only="twin", n=40, progress=False, **untrained).learned
    for name in ("3", "4a"):
        claim = claims_of(run)[name]
        assert claim["verdict"] == "supported" and claim["twin"]["passages"] >= 10
        assert claim["learned"] == learned[name] in ("no", "undecided")
        assert claim["twin"]["built_in_share"] > 0.5
        assert claim["qualified_verdict"].endswith("an untrained model shows it too")
    assert learned["4a"] == "no" and len(set(claim["twin"]["by_draw"])) == 3
    assert "Most of the effect is there without training" in (run.path / "report.html").read_text()


def test_a_planted_effect_is_learned_and_the_twin_gets_the_right_questions(study, cli, tmp_path):
    """The planted model is sure of its answer only if the question names a colour."""
    data = relay.records(30, ["how many red", "what"])
    run = study(data, model=relay.save(tmp_path / "model"), traces=0, recipe="preview")
    assert layerscope.check(run, only="twin", n=4, progress=False).learned["7"] == "undecided"
    done = cli("check", run.path, "--only", "twin", "-n", 28)
    claim = claims_of(run)["7"]
    assert (claim["verdict"], claim["learned"]) == ("supported", "yes")
    assert abs(claim["twin"]["built_in_share"]) < 0.05 and "untrained twin" in done.out
    assert all(
        (e["learned"] == "untested") == (e["verdict"] != "supported")
        for e in claims_of(run).values()
    )
    draws = [list(RunFolder(run.path).shards(pytest.fail, kind)) for kind in TWIN_KINDS]
    counted = [each.id for each in run if each.question.startswith("how many")]
    expected = {*(each.id for each in run[:28]), *counted[:28]}
    assert sorted(each.example.id for draw in draws for each in draw) == sorted(expected)
    passages = [{each.example.context for each in draw} for draw in draws]
    assert (
        sum(map(len, passages)) == len(set().union(*passages))
        and np.ptp([*map(len, passages)]) <= 2
    )
    assert all(e.focus == (e.answer.start, e.answer.end) for draw in draws for e in draw)
