"""Models that read the passage before the question, as XLNet does."""

import itertools
import json
from contextlib import suppress

import numpy as np
import pytest
import torch
import transformers

import architectures
import layerscope
import tiny
from layerscope.config.answering import Answering
from layerscope.data.records import Example, Span
from layerscope.readers.loading import Checkpoint, load_checkpoint, save_checkpoint
from layerscope.readers.span.labels import labelled_windows
from layerscope.readers.span.segments import with_model_defaults
from layerscope.readers.span.windows import Windower, characters
from references import hooked_importances, total_variation

QUESTION, PASSAGE = "Who is old?", "The old man came by the sea at nine."
QUICK = {"precision": "fp32", "progress": False}


@pytest.fixture(scope="module")
def tokenizer():
    """transformers' own class for XLNet, which pads on the left and ends a pair in <cls>."""
    pieces = [piece for piece in tiny.tokenizer("sentencepiece").get_vocab() if "<" not in piece]
    special = ["<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>"]
    return transformers.XLNetTokenizer([(piece, -1.0) for piece in special + sorted(pieces)])


@pytest.fixture(scope="module")
def made(tokenizer):
    model = architectures.checkpoint("xlnet", vocab_size=len(tokenizer)).model
    with torch.no_grad():
        # The question then moves the answer far enough to be traced.
        model.qa_outputs.weight *= 10
        for block in model.transformer.layer:
            block.rel_attn.o *= 3
    return Checkpoint("xlnet", model, tokenizer)


@pytest.fixture(scope="module")
def folder(made, tmp_path_factory):
    save_checkpoint(made, path := tmp_path_factory.mktemp("xlnet"))
    return path


def own_score(made, texts, answer):
    output = made.model(**made.tokenizer(*texts, return_token_type_ids=True, return_tensors="pt"))
    score = output.start_logits[0, answer.start_token] + output.end_logits[0, answer.end_token]
    null = output.start_logits[0, -1] + output.end_logits[0, -1]
    return pytest.approx([score.item(), null.item()], abs=1e-3)


def test_xlnet_reads_its_tokenizers_pair_with_the_passage_first_unless_told(made, folder):
    explainer = layerscope.Explainer(folder, precision="fp32")
    for texts, options in (
        ((PASSAGE, QUESTION), {}),
        ((QUESTION, PASSAGE), {"passage_first": False}),
    ):
        answer = explainer.answer(QUESTION, PASSAGE, **options)
        assert [answer.score, answer.null_min] == own_score(made, texts, answer)
        assert answer.text == PASSAGE[answer.start : answer.end]


@pytest.mark.parametrize(
    ("kind", "side", "expected"),
    [("bert", "right", False), ("bert", "left", True), ("llama", "left", False)],
)
def test_the_order_follows_the_padding_unless_the_model_is_a_decoder(
    kind, side, expected, monkeypatch
):
    made = architectures.checkpoint(kind)
    monkeypatch.setattr(made.tokenizer, "padding_side", side)
    assert with_model_defaults(made, Answering()).passage_first is expected


def test_a_decoder_is_refused_the_passage_first():
    with pytest.raises(layerscope.LayerscopeError, match=r"is a decoder.*--passage-first"):
        with_model_defaults(architectures.checkpoint("llama"), Answering(passage_first=True))


def test_an_explanation_puts_each_tokens_importance_on_its_own_word(made, folder):
    options = {"rule": "riemann", "nodes": 4, "baseline": "zero", "precision": "fp32"}
    found = layerscope.explain(QUESTION, PASSAGE, folder, **options)
    assert (found.settings["passage_first"], found.settings["segment_ids"]) == (True, True)
    measured = found._view.measurement
    expected = hooked_importances(made.model, measured.window, measured.positions, 4)
    assert total_variation(found.importance, expected).max() <= architectures.BOUND
    words = found.to_frame("words").query("layer == 1")
    assert " ".join(words.query("part == 'question'").word) == "Who is old ?"
    # "old" is one token, which stands first in the passage and then in the question.
    in_passage, in_question = np.flatnonzero(np.array(found.tokens) == "▁old")
    old = words.query("word == 'old'").set_index("part").importance
    ratio = expected[1, in_passage] / expected[1, in_question]
    assert old["passage"] / old["question"] == pytest.approx(ratio, rel=0.01)


def test_a_study_records_the_order_and_mixes_in_no_other(folder, study):
    run = study(tiny.records(2), model=folder, recipe="preview", n=1)
    assert run.manifest["answering"]["passage_first"] is True
    [stored] = layerscope.open_run(run.path)
    alone = layerscope.explain(
        stored.question, stored.context, folder, recipe="preview", precision="fp32"
    )
    np.testing.assert_allclose(stored.importance, alone.importance, atol=1e-4)
    assert stored.words == alone.words
    with pytest.raises(layerscope.LayerscopeError, match="passage_first: True there, False now"):
        study(tiny.records(2), model=folder, recipe="preview", n=2, passage_first=False)


def test_the_trace_lines_up_questions_of_different_lengths(folder):
    explainer, traces = layerscope.Explainer(folder, precision="fp32", max_answer_tokens=1), []
    short, long = ("Who?", "When?", "What?"), ("Who came by the sea?", "How old is the man?")
    for pair in itertools.product(short, long):
        # A random model gives many pairs the same answer.
        with suppress(layerscope.LayerscopeError):
            traces.append(explainer.trace(*pair, PASSAGE).shares)
    assert traces
    for shares in traces:
        groups = [shares[name] for name in ("question", "answers", "passage", "special")]
        np.testing.assert_allclose(np.array(groups)[:, 0], [1, 0, 0, 0], atol=1e-3)
        np.testing.assert_allclose(np.array(groups)[:, -1], [0, 1, 0, 0], atol=1e-3)


def test_labels_cover_the_answer_or_point_at_the_last_token(tokenizer):
    context = "the sea " * 20 + "old man" + " the sea" * 20
    example = Example("x", QUESTION, context, ("old man",), (Span(160, 167),))
    windower = Windower(tokenizer, Answering(window=30, overlap=6, passage_first=True), 512)
    found = set()
    for window, start, end in labelled_windows([example], windower):
        assert window.passage.start == 0 < window.question.start
        if start in window.passage:
            found.add(context[slice(*characters(window, start, end))])
        else:
            found.add((start == end, windower.tokens(window)[start]))
    assert found == {"old man", (True, "<cls>")}


def test_training_learns_in_either_order_and_the_model_keeps_it(folder, tmp_path):
    rng, words = np.random.default_rng(0), ["the", "of", "in", "and", "by", "sea"]
    data = [
        {"question": "What?", "context": " ".join(rng.permutation(words)), "answer": "sea"}
        for _ in range(24)
    ]
    short = {"epochs": 5, "learning_rate": 0.01, "dev": data, **QUICK}
    for chosen, expected in ((None, True), (False, False)):
        out = tmp_path / str(chosen)
        trained = layerscope.train(data, folder, out=out, passage_first=chosen, **short)
        assert trained.scores["f1"] > 90
        assert with_model_defaults(load_checkpoint(out), Answering()).passage_first is expected
    # Release 0.2.0 trained with the question first, and recorded only the segment ids.
    config = json.loads((out / "config.json").read_text())
    del config["layerscope_passage_first"]
    (out / "config.json").write_text(json.dumps(config))
    assert with_model_defaults(load_checkpoint(out), Answering()).passage_first is False
