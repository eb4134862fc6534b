"""Checkpoints and tokenizers as people really have them."""

import io
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import sentencepiece
import torch
import transformers

import layerscope
import tiny
from architectures import BOUND
from layerscope import LayerscopeError
from layerscope.data.records import Example, Span
from layerscope.readers.batching import Batcher
from layerscope.readers.loading import Checkpoint, save_checkpoint
from layerscope.readers.span.labels import labelled_windows
from references import hooked_importances, total_variation

ASKED = ("Who came?", "The old man came.")


def plain_bert_tokenizer():
    """It does not name segment ids among the model's inputs, as ALBERT's does not."""
    backend = tiny.tokenizer("wordpiece").backend_tokenizer
    names = {f"{name}_token": f"[{name.upper()}]" for name in ("cls", "sep", "pad", "unk", "mask")}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **names)


def segments(model, **options):
    return set(layerscope.explain(*ASKED, model, **options)._view.measurement.window.type_ids)


def test_segment_ids_follow_the_model_and_not_the_tokenizers_list(tmp_path):
    made = Checkpoint("m", tiny.checkpoint().model, plain_bert_tokenizer())
    save_checkpoint(made, tmp_path)
    found = layerscope.explain(*ASKED, tmp_path).answer
    inputs = made.tokenizer(*ASKED, return_token_type_ids=True, return_tensors="pt")
    output = made.model(**inputs)
    expected = output.start_logits[0, found.start_token] + output.end_logits[0, found.end_token]
    assert inputs["token_type_ids"].any()
    assert found.score == pytest.approx(expected.item(), abs=1e-4)
    assert segments(tmp_path, segment_ids=False) == {0}
    one_segment = tiny.checkpoint("roberta", type_vocab_size=1).model
    assert segments(one_segment, tokenizer=tiny.tokenizer("wordpiece")) == {0}


def test_a_trained_folder_keeps_the_segment_ids_that_it_was_trained_on(tmp_path):
    model, given = tiny.checkpoint().model, {"tokenizer": plain_bert_tokenizer(), "snapshots": 1}
    for name, chosen, expected in (("with", None, {0, 1}), ("without", False, {0})):
        layerscope.train(tiny.records(2), model, out=tmp_path / name, segment_ids=chosen, **given)
        assert segments(tmp_path / name) == expected
    # Release 0.1.0 trained such a model without them, and did not say so in its configuration.
    for folder in (tmp_path / "with", tmp_path / "with" / "snapshots" / "step-000000"):
        config = json.loads((folder / "config.json").read_text())
        del config["layerscope_segment_ids"]
        (folder / "config.json").write_text(json.dumps(config))
        assert segments(folder) == {0}


def test_robertas_pad_baseline_has_the_models_own_positions():
    made = tiny.checkpoint("roberta")
    options = {"tokenizer": made.tokenizer, "baseline": "pad", "rule": "riemann", "nodes": 4}
    found = layerscope.explain(*ASKED, made.model, **options)
    measured = found._view.measurement
    expected = hooked_importances(made.model, measured.window, measured.positions, 4, filler=1)
    assert total_variation(found.importance, expected).max() <= BOUND


def test_a_label_starts_on_the_answer_and_not_on_the_blank_before_it():
    windower = tiny.engine(tiny.checkpoint("albert")).windower
    [(window, start, end)] = labelled_windows(
        [Example("1", "Who?", "At 9", ("9",), (Span(3, 4),))], windower
    )
    assert (windower.tokens(window)[start - 1 : end + 1], start) == (("▁", "9"), end)


def test_added_tokens_stay_whole_and_control_tokens_have_a_switch():
    tokenizer = plain_bert_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["[CELL]"]})
    explainer = layerscope.Explainer(tiny.checkpoint(vocab_size=len(tokenizer)).model, tokenizer)
    as_text, as_tokens = (
        explainer.explain("Who?", "[CELL] man [SEP] sea", control_tokens=each).tokens
        for each in ("text", "tokens")
    )
    assert (as_text.count("[CELL]"), as_text.count("[SEP]")) == (1, 2)
    assert as_tokens == tokenizer.convert_ids_to_tokens(
        tokenizer("Who?", "[CELL] man [SEP] sea").input_ids
    )


@pytest.fixture
def bare(model, tmp_path):
    """A model's folder with no tokenizer."""
    return shutil.copytree(model, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))


def test_a_cased_vocabulary_is_fed_its_capitals(bare, caplog):
    (bare / "vocab.txt").write_text(
        "\n".join("[PAD] [UNK] [CLS] [SEP] [MASK] The the old man".split())
    )
    assert "The" in layerscope.explain(*ASKED, bare).tokens
    (bare / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    assert "the" in layerscope.explain(*ASKED, bare).tokens
    assert "lower-case all text, though its vocabulary has capitals" in caplog.text


def test_a_tokenizer_can_be_named_and_is_recorded_for_later_commands(cli, study, bare, model):
    assert "--tokenizer" in cli("study", "--model", bare).err
    run = study(n=1, model=bare, tokenizer=model)
    assert run.manifest["model"]["tokenizer"] == str(model)
    assert cli("check", run.path, "--only", "convergence").code == 0
    data = tiny.write_records(bare.parent / "data.jsonl", tiny.records(2))
    for command in (["predict"], ["prune", "--kind", "skip"], ["train", "--out", "tuned"]):
        assert cli(*command, data, "--model", bare, "--tokenizer", model).code == 0


def test_a_folder_with_only_a_sentencepiece_model_loads(tmp_path):
    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(e.context.lower() for e in tiny.EXAMPLES),
        model_writer=pieces,
        vocab_size=120,
        pad_id=0,
        unk_id=1,
        bos_id=-1,
        eos_id=-1,
        control_symbols=["[CLS]", "[SEP]", "[MASK]"],
        minloglevel=2,
    )
    tiny.checkpoint("albert").model.save_pretrained(tmp_path)
    (tmp_path / "spiece.model").write_bytes(pieces.getvalue())
    own = sentencepiece.SentencePieceProcessor(model_proto=pieces.getvalue())
    expected = own.encode(ASKED[1].lower(), out_type=str)
    assert layerscope.explain(*ASKED, tmp_path).tokens[-len(expected) - 1 : -1] == expected


@pytest.mark.parametrize(
    ("added", "removed", "message"),
    [
        ("adapter_config.json", None, r"holds an adapter, which is not applied.*merge_and_unload"),
        ("adapter_config.json", "config.json", "merge_and_unload"),
        ("language_model_config.json", "config.json", r"FARM's format.*convert_to_transformers"),
    ],
)
def test_adapters_and_farm_folders_are_refused_with_the_remedy(bare, added, removed, message):
    (bare / added).write_text("{}")
    if removed:
        (bare / removed).unlink()
    with pytest.raises(LayerscopeError, match=message):
        layerscope.explain(*ASKED, bare)


def test_a_tokenizer_without_offsets_is_refused_by_name():
    with pytest.raises(
        LayerscopeError, match=r"its ByT5Tokenizer gives no character offsets.*--tokenizer"
    ):
        layerscope.explain(*ASKED, tiny.checkpoint().model, tokenizer=transformers.ByT5Tokenizer())


def test_check_skips_a_baseline_whose_token_is_missing(study, caplog):
    tokenizer, model = plain_bert_tokenizer(), tiny.checkpoint().model
    tokenizer.mask_token = None
    run = study(n=1, model=model, tokenizer=tokenizer)
    assert len(layerscope.check(run, model, tokenizer=tokenizer).verdicts) == 4
    assert list(run.summary["checks"]["baseline"]["variants"]) == ["pad", "wrong_span"]
    assert "leaves out the mask baseline, since there is no such token" in caplog.text


def test_windows_wording_for_no_memory_halves_the_batch():
    def work(batch):
        if len(batch) > 1:
            raise RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate")

    batches = Batcher(torch.device("cpu"), None).map(work, [1, 2], lambda _: (8, 8))
    assert [batch for batch, _ in batches] == [[1], [2]]


STUDY_FROM_THE_HUB = """
import layerscope
quick = dict(n=1, figures=False, projection="none")
for name, revision in [("gated", None), ("busy", None), ("model", "v3"), ("model", "v2")]:
    try:
        run = layerscope.study(model=f"some/{name}", revision=revision, **quick)
    except layerscope.LayerscopeError as error:
        print(error)
print(run.manifest["model"]["revision"], len(layerscope.check(run, only="convergence").verdicts))

import os, pathlib, urllib.request
def load():
    urllib.request.urlopen(os.environ["HF_ENDPOINT"] + "/next/load").close()
    layerscope.Explainer("some/model", revision="v2")
load()
next(pathlib.Path().glob("models--some--model/snapshots/*/tokenizer_config.json")).unlink()
load()
"""


def test_the_hubs_answers_and_revisions_on_a_stand_in(model, tmp_path):
    """Only the revision v2 exists, and its weights are in torch's old format."""
    files = {path.name: path.read_bytes() for path in model.glob("*.json")}
    torch.save(tiny.checkpoint().model.state_dict(), weights := io.BytesIO())
    files["pytorch_model.bin"], asked, commit = weights.getvalue(), [], "c" * 40

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            *_, revision, name = self.path.split("?")[0].split("/")
            status, code, body = 404, "EntryNotFound", b""
            if "gated" in self.path:
                status, code = 403, "GatedRepo"
            elif "busy" in self.path:
                status, code = 429, ""
            elif "/v3" in self.path or "/main/" in self.path:
                code = "RevisionNotFound"
            elif self.path in ("/next/load", "/api/models/some/model/revision/v2"):
                siblings = [{"rfilename": each} for each in ("README.md", *files)]
                described = {"id": "some/model", "sha": commit, "siblings": siblings}
                status, code, body = 200, "", json.dumps(described).encode()
            elif name in files and revision in ("v2", commit):
                status, code, body = 200, "", files[name]
            self.send_response(status)
            headers = {"X-Error-Code": code, "X-Repo-Commit": commit, "ETag": f'"{len(body)}"'}
            for header in (headers | {"Content-Length": len(body), "Retry-After": 0}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(tmp_path),
        }
        # The client waits between its attempts, which a test need not.
        program = "import time; time.sleep = lambda _: None" + STUDY_FROM_THE_HUB
        done = subprocess.run(
            [sys.executable, "-c", program],
            cwd=tmp_path,
            env=os.environ | hub,
            capture_output=True,
            text=True,
        )
        server.shutdown()
    assert done.returncode == 0, done.stderr
    gated, busy, missing, found = done.stdout.splitlines()
    assert "it is gated" in gated and "too many requests" in busy and "--revision" in missing
    assert found == "v2 1"
    assert not [path for path in asked if "discussions" in path or "commits" in path]
    # The hub is not asked for cached settings or absent ones, but a lost file is fetched again.
    _, cached, incomplete = " ".join(asked).split("/next/load")
    besides_weights = [path for path in cached.split() if "model.safetensors" not in path]
    assert besides_weights == ["/api/models/some/model/revision/v2"]
    assert "/tokenizer_config.json" in incomplete
