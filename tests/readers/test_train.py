import json
import logging
import os
import random
import subprocess
import sys

import accelerate.state
import huggingface_hub.utils
import numpy as np
import pytest
import torch
import transformers

import layerscope
import tiny
from layerscope.config.answering import Answering
from layerscope.config.reading import Reading
from layerscope.data.dataset import read_dataset
from layerscope.data.records import Example, Span
from layerscope.readers.fast.architectures import ARCHITECTURES
from layerscope.readers.span import fine_tuning as training
from layerscope.readers.span.labels import labelled_windows
from layerscope.readers.span.windows import Windower, characters


@pytest.fixture
def data(tmp_path):
    return tiny.write_records(tmp_path / "data.jsonl", tiny.records(12))


@pytest.fixture
def encoder(tmp_path):
    return tiny.save_encoder(tmp_path / "encoder")


def weights(folder):
    return transformers.AutoModelForQuestionAnswering.from_pretrained(folder).state_dict()


def assert_labels_are_right(examples, windower):
    for example in examples:
        (first, last), holding = example.gold_spans[0], 0
        for window, start, end in labelled_windows([example], windower):
            held = characters(window, window.passage[0], window.passage[-1])
            if held.start <= first and last <= held.end:
                span, holding = characters(window, start, end), holding + 1
                assert span.start <= first < window.offsets[start, 1], example.id
                assert window.offsets[end, 0] < last <= span.end, example.id
            else:
                assert (start, end) == (0, 0), example.id
        assert holding, example.id


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_labels_cover_the_answer_or_point_at_the_classifier_token(family):
    context = "the sea " * 40
    examples = [
        Example(str(i), "Who?", context, ("",), (Span(i, i + 7),)) for i in range(0, 310, 4)
    ]
    assert_labels_are_right(
        examples, Windower(tiny.tokenizer(family), Answering(window=30, overlap=6), 512)
    )


def test_labels_on_the_real_training_file(real_data):
    examples = read_dataset(real_data("squad-train-v1.1-part.json.gz"), Reading()).examples
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
    assert len(examples) == 11_877
    assert_labels_are_right(examples, Windower(tokenizer, Answering(), 512))


def test_training_learns_and_leaves_an_ordinary_folder_with_its_record(
    cli, data, encoder, tmp_path
):
    flags = ["train", data, "--model", encoder, "--out", "tuned", "--dev", data, "--snapshots", 2]
    done = cli(*flags, "--epochs", 60, "--learning-rate", 0.01)
    assert done.code == 0, done.err
    record = json.loads((tmp_path / "tuned" / "training.json").read_text())
    assert (record["model"], record["data"]) == (encoder.name, data.name)
    assert record["dev"]["f1"] > 90
    assert f"f1: {record['dev']['f1']:.2f}" in done.out
    assert record["losses"][-1]["loss"] < record["losses"][0]["loss"] / 5
    assert not (tmp_path / "tuned" / "resume").exists()
    early, halfway = sorted((tmp_path / "tuned" / "snapshots").iterdir())
    assert (early.name, halfway.name) == ("step-000000", "step-000060")
    assert json.loads(cli("predict", data, "--model", early, "--json").out)["f1"] < 50
    assert "epochs: 60.0 there, 3.0 now" in cli(*flags, "--epochs", 3, "--learning-rate", 0.01).err


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_every_architecture_trains_with_its_top_blocks_dropped(cli, data, tmp_path, kind):
    encoder = tiny.save_encoder(tmp_path / "encoder", kind)
    done = cli(
        "train", data, "--model", encoder, "--out", "cut", "--keep-layers", 2, "--epochs", 0.5
    )
    assert done.code == 0, done.err
    explained = cli(
        "explain", "--question", "Who?", "--context", "Ada.", "--model", "cut", "--json"
    )
    assert len(json.loads(explained.out)["gap"]) == 3


def test_mixed_precision_trains_and_saves_float32(cli, data, encoder, tmp_path):
    flags = ["train", data, "--model", encoder, "--learning-rate", 0.01]
    for precision in ("fp32", "bf16"):
        assert cli(*flags, "--out", precision, "--precision", precision).code == 0
    exact, mixed = (weights(tmp_path / each)["qa_outputs.weight"] for each in ("fp32", "bf16"))
    assert 0 < (exact - mixed).abs().mean() < 0.01


def test_a_stopped_training_resumes_to_the_same_weights(cli, data, encoder, tmp_path, monkeypatch):
    flags = [
        "train",
        data,
        "--model",
        encoder,
        "--epochs",
        5,
        "--batch-size",
        2,
        "--learning-rate",
        0.01,
    ]
    assert cli(*flags, "--out", "whole").code == 0
    on_save = training._Supervisor.on_save

    def stopped_while_saving(self, args, state, control, **_):
        if state.global_step == 12:
            (self.folders.resume / "checkpoint-12" / "optimizer.pt").write_bytes(b"cut")
            raise KeyboardInterrupt
        on_save(self, args, state, control)

    with monkeypatch.context() as patch:
        patch.setattr(training._Supervisor, "on_save", stopped_while_saving)
        assert cli(*flags, "--out", "parts").code != 0
    assert "Training: 9/30" in cli(*flags, "--out", "parts").err
    torch.testing.assert_close(weights(tmp_path / "parts"), weights(tmp_path / "whole"))


def state_of_the_process():
    return dict(os.environ) | {
        "generators": (random.getstate(), np.random.get_state()[1].tolist()),
        "torch's generator": torch.get_rng_state().tolist(),
        "threads": torch.get_num_threads(),
        "log level": logging.getLogger("transformers").level,
        "bars": transformers.logging.is_progress_bar_enabled(),
        "the hub's bars": huggingface_hub.utils.are_progress_bars_disabled(),
    }


def test_training_depends_on_its_seed_alone_and_leaves_the_process_as_it_was(
    data, encoder, tmp_path, monkeypatch
):
    # Libraries set variables of their own when they are imported, which these names bring about.
    train, prune = layerscope.train, layerscope.prune
    quick = {"epochs": 1, "precision": "fp32", "progress": False}
    train(data, encoder, out=tmp_path / "first", **quick)
    transformers.set_seed(7)
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    with huggingface_hub.utils.disable_progress_bars():
        before = state_of_the_process()
        train(data, encoder, out=tmp_path / "second", **quick)
        prune(data, encoder, out=tmp_path, kind="retrain", most_cut=1, **quick)
        assert state_of_the_process() == before
    assert not accelerate.state.is_initialized()
    first, second = (weights(tmp_path / name) for name in ("first", "second"))
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_a_model_that_its_folder_could_not_hold_is_refused_before_the_work(data, tmp_path):
    made = tiny.checkpoint()
    made.model.bert.encoder.layer[1].output.register_forward_hook(lambda *call: -call[2])
    given = {"tokenizer": made.tokenizer, "out": tmp_path / "out"}
    with pytest.raises(layerscope.LayerscopeError, match="a folder keeps no hooks"):
        layerscope.train(data, made.model, **given)
    with pytest.raises(layerscope.LayerscopeError, match="a folder keeps no hooks"):
        layerscope.prune(data, made.model, save_to=tmp_path / "small", **given)
    assert not (tmp_path / "out").exists()
    assert made.model.config.architectures is None


def test_two_processes_train_one_model(data, encoder, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launch += ["--master-addr", "127.0.0.1", "--master-port", str(tiny.free_port()), "-m", "--"]
    flags = ["--model", encoder, "--out", tmp_path / "out", "--dev", data, "--device", "cpu"]
    flags += ["--epochs", "60", "--batch-size", "3", "--learning-rate", "0.01"]
    done = subprocess.run(
        [*launch, "layerscope", "train", data, *flags], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    record = json.loads((tmp_path / "out" / "training.json").read_text())
    assert (record["settings"]["processes"], record["losses"][-1]["step"]) == (2, 120)
    assert record["dev"]["f1"] > 90
    assert done.stdout.count("Trained on") == 1


def test_training_needs_gold_answers(cli, encoder, tmp_path):
    data = tiny.write_records(tmp_path / "bare.jsonl", [{"question": "Who?", "context": "Ada."}])
    assert "no gold answer" in cli("train", data, "--model", encoder, "--out", "x").err
