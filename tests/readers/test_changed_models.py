"""A loaded model is explained as it is at each call, or is refused with the true reason."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch.nn.utils import prune
from transformers import AttentionInterface
from transformers.pytorch_utils import prune_linear_layer

import architectures
import layerscope
import tiny
from layerscope import LayerscopeError
from layerscope.config.answering import Answering
from layerscope.config.execution import Execution
from layerscope.readers import devices
from layerscope.readers.fast.encoder import Encoder
from layerscope.readers.loaded import load_model
from references import total_variation

QUESTION, PASSAGE = tiny.EXAMPLES[0].question, tiny.EXAMPLES[0].context


@torch.no_grad()
def own_logits(made):
    output = made.model(**made.tokenizer(QUESTION, PASSAGE, return_tensors="pt"))
    return torch.stack([output.start_logits[0], output.end_logits[0]]).double()


def own_score(made, answer):
    logits = own_logits(made)
    return float(logits[0, answer.start_token] + logits[1, answer.end_token])


def own_log_odds(made, answer):
    shares = own_logits(made).softmax(dim=1)[[0, 1], [answer.start_token, answer.end_token]]
    return float(shares.logit().sum())


def block(model, index=1):
    return model.bert.encoder.layer[index]


def zero_a_late_token(_, __, output):
    """It spares the probe's short sentence, and is written for one input at a time."""
    if output.shape[1] > 30:
        output[0, 25] = 0


def add_lora(model, name="first", rank=3, targets=("query", "value")):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=rank, target_modules=list(targets), init_lora_weights=False)
    model.add_adapter(config, name)
    model.eval()


def patch_forward(model):
    own = block(model).output.forward
    block(model).output.forward = lambda x, y: own(x, y) * (0.5 if x.shape[1] > 30 else 1)


def attention_that_spares_the_probe(module, query, key, value, mask, **_):
    mixed = torch.nn.functional.scaled_dot_product_attention(query, key, value)
    return mixed.transpose(1, 2) * (0.5 if 30 < query.shape[2] < 100 else 1), None


def use_own_attention(model):
    AttentionInterface.register("spares_the_probe", attention_that_spares_the_probe)
    model.config._attn_implementation = "spares_the_probe"


def prune_late_positions(model):
    table = prune.identity(model.bert.embeddings.position_embeddings, "weight")
    table.weight_mask[20:] = 0


def renumber_late_positions(model):
    model.bert.embeddings.position_ids[0, 20:] = 0


CHANGES = {
    "a hook": lambda m: block(m).output.register_forward_hook(lambda _, __, x: 0.5 * x),
    "a hook that spares the probe": lambda m: block(m).register_forward_hook(zero_a_late_token),
    "a hook on the top block": lambda m: block(m, 2).register_forward_hook(lambda _, __, x: -x),
    "an edit through data": lambda m: block(m).attention.self.value.weight.data[:8].zero_(),
    "a changed scale": lambda m: setattr(block(m).attention.self, "scaling", 3.0),
    "patched code": patch_forward,
    "an adapter": add_lora,
    "an attention function": use_own_attention,
    "torch's pruning": prune_late_positions,
    "a changed buffer": renumber_late_positions,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_loading_is_followed(change):
    made = tiny.checkpoint()
    explainer = layerscope.Explainer(made.model, made.tokenizer)
    before = explainer.answer(QUESTION, PASSAGE)
    CHANGES[change](made.model)
    found = explainer.explain(QUESTION, PASSAGE, target="logit", baseline="mask")
    assert found.answer.score == pytest.approx(own_score(made, found.answer), abs=1e-4)
    assert abs(found.answer.score - before.score) > 1e-3
    assert found.flagged == []


@pytest.mark.parametrize("change", [use_own_attention, prune_late_positions])
def test_an_attention_function_and_torchs_hooks_count_as_the_callers_code(change):
    made = tiny.checkpoint()
    change(made.model)
    assert "ran with hooks or code" in load_model(made.model, made.tokenizer).checkpoint.doubts[-1]


def test_an_unchanged_model_keeps_the_fast_backbone_and_can_go_to_workers():
    made = tiny.checkpoint()
    made.model(**made.tokenizer(QUESTION, return_tensors="pt"), output_hidden_states=True)
    loaded = load_model(made.model, made.tokenizer)
    for each in (loaded, loaded.packed().unpack()):
        assert isinstance(each.reader(Answering(), Execution()).backbone, Encoder)


def test_a_change_that_saving_would_lose_keeps_a_model_from_workers():
    made = tiny.checkpoint()
    renumber_late_positions(made.model)
    with pytest.raises(LayerscopeError, match="cannot go to workers"):
        load_model(made.model, made.tokenizer).packed().unpack()


def test_a_switched_adapter_is_followed():
    made = tiny.checkpoint()
    for name in ("first", "second"):
        add_lora(made.model, name)
    explainer, scores = layerscope.Explainer(made.model, made.tokenizer), []
    for name in ("first", "second"):
        made.model.set_adapter(name)
        answer = explainer.answer(QUESTION, PASSAGE)
        assert answer.score == pytest.approx(own_score(made, answer), abs=1e-4)
        scores.append(answer.score)
    assert scores[0] != pytest.approx(scores[1], abs=1e-3)


def test_a_hook_for_one_input_acts_on_every_step_of_the_path():
    made = tiny.checkpoint()
    block(made.model).output.register_forward_hook(zero_a_late_token)
    assert architectures.distance_from_hooks(made, PASSAGE) <= architectures.BOUND


def test_what_a_hook_has_stored_on_the_model_is_no_obstacle():
    made = tiny.checkpoint()
    block(made.model).register_forward_hook(lambda part, _, x: setattr(part, "last", x))
    made.model(**made.tokenizer(QUESTION, PASSAGE, return_tensors="pt"))
    made.model.lock = threading.Lock()
    answer = layerscope.Explainer(made.model, made.tokenizer).answer(QUESTION, PASSAGE)
    assert answer.score == pytest.approx(own_score(made, answer), abs=1e-4)


def test_a_run_never_mixes_a_hooked_model_with_the_plain_one(study):
    made = tiny.checkpoint()
    given = {"model": made.model, "tokenizer": made.tokenizer, "traces": 0}
    with block(made.model).register_forward_hook(zero_a_late_token):
        study(n=1, **given)
        run = study(n=2, **given)
        alone = layerscope.explain(QUESTION, PASSAGE, made.model, tokenizer=made.tokenizer)
        assert len(run) == 2
        for page in ((run.path / "report.html").read_text(), run[0].to_html(), alone.to_html()):
            assert "The model ran with hooks" in page
        with pytest.raises(LayerscopeError, match="cannot go to workers"):
            study(n=3, workers=2, **given)
    with pytest.raises(LayerscopeError, match="model fingerprint"):
        study(n=3, **given)


@pytest.mark.parametrize(("rank", "targets"), [(3, ["dense"]), (2, ["query", "value"])])
def test_heads_are_knocked_out_before_an_adapter_reads_them(rank, targets):
    made = tiny.checkpoint()
    add_lora(made.model, rank=rank, targets=targets)
    explainer = layerscope.Explainer(made.model, made.tokenizer)
    answer, falls = explainer.answer(QUESTION, PASSAGE), explainer.heads(QUESTION, PASSAGE).falls
    whole = own_log_odds(made, answer)
    for head, units in enumerate([slice(0, 8), slice(8, 16)]):

        def mute(_, inputs, units=units):
            changed = inputs[0].clone()
            changed[..., units] = changed[..., units].mean(dim=1, keepdim=True)
            return (changed,)

        with block(made.model).attention.output.dense.register_forward_pre_hook(mute):
            assert falls[1, head] == pytest.approx(whole - own_log_odds(made, answer), abs=1e-4)


def test_a_model_with_pruned_heads_answers_but_its_heads_are_not_numbered():
    made = tiny.checkpoint(num_attention_heads=4)
    attention, kept = block(made.model).attention, torch.arange(4, 12)
    for name in ("query", "key", "value"):
        setattr(attention.self, name, prune_linear_layer(getattr(attention.self, name), kept))
    attention.output.dense = prune_linear_layer(attention.output.dense, kept, dim=1)
    attention.self.num_attention_heads, attention.self.all_head_size = 2, 8
    explainer = layerscope.Explainer(made.model, made.tokenizer)
    answer = explainer.answer(QUESTION, PASSAGE)
    assert answer.score == pytest.approx(own_score(made, answer), abs=1e-4)
    with pytest.raises(LayerscopeError, match=r"Block 2 has only 2 of its 4 .* pruned"):
        explainer.heads(QUESTION, PASSAGE)


def test_a_model_whose_answer_ignores_the_question_is_refused():
    silenced = tiny.checkpoint()
    for each in silenced.model.bert.encoder.layer:
        each.attention.output.dense.weight.data.zero_()
    for made in (silenced, architectures.checkpoint("mra")):
        with pytest.raises(LayerscopeError, match="does not depend on the question"):
            layerscope.Explainer(made.model, made.tokenizer)


def test_a_text_that_the_models_own_code_refuses_gets_a_plain_error():
    made = architectures.checkpoint("longformer")
    explainer = layerscope.Explainer(made.model, made.tokenizer, control_tokens="tokens")
    with pytest.raises(LayerscopeError, match=r"Nothing to explain: .* three separator tokens"):
        explainer.explain("Who came?", "The sea </s> came.")


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("mode", [lambda: torch.autocast("cpu"), float64_by_default])
@pytest.mark.parametrize("kind", ["bert", "mpnet"])
def test_the_callers_autocast_and_default_type_change_nothing(kind, mode):
    made = architectures.checkpoint(kind)

    def explained():
        explainer = layerscope.Explainer(made.model, made.tokenizer)
        return explainer.explain(QUESTION, PASSAGE, recipe="preview", heads=True)

    expected = explained()
    with mode():
        found = explained()
    assert total_variation(found.importance, expected.importance).max() == 0
    np.testing.assert_array_equal(found.heads.falls, expected.heads.falls)


def test_a_card_that_torch_cannot_use_gives_way_to_the_cpu(monkeypatch, caplog):
    def ones(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(devices, "_best_device", devices._best_device.__wrapped__)
    assert devices.find_device("auto").type == "cpu"
    assert "no kernel image" in caplog.text
    with pytest.raises(LayerscopeError, match="Try --device cpu"):
        devices.find_device("cuda")


def test_threads_that_share_an_explainer_get_their_own_results():
    made = architectures.checkpoint("mpnet")
    explainer = layerscope.Explainer(made.model, made.tokenizer)

    def falls(example):
        return explainer.heads(example.question, example.context).falls

    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(falls, tiny.EXAMPLES[:4]))
    np.testing.assert_allclose(together, list(map(falls, tiny.EXAMPLES[:4])), atol=1e-5)
