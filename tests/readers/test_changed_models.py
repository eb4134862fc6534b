"""A loaded model is explained as it is at each call, or is refused with the true reason."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import FunctionType

import numpy as np
import pytest
import torch
from transformers.pytorch_utils import prune_linear_layer

import architectures
import layerscope
import tiny
from layerscope import LayerscopeError
from layerscope.readers import devices
from layerscope.readers.changes import foreign_code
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


CHANGES = {
    "a hook": lambda m: block(m).output.register_forward_hook(lambda _, __, x: 0.5 * x),
    "a hook that spares the probe": lambda m: block(m).register_forward_hook(zero_a_late_token),
    "a hook on the top block": lambda m: block(m, 2).register_forward_hook(lambda _, __, x: -x),
    "an edit through data": lambda m: block(m).attention.self.value.weight.data[:8].zero_(),
    "a changed scale": lambda m: setattr(block(m).attention.self, "scaling", 3.0),
    "patched code": patch_forward,
    "an adapter": add_lora,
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


@pytest.mark.parametrize("kind", ["bert", "mpnet"])
def test_the_callers_autocast_changes_nothing(kind):
    made = architectures.checkpoint(kind)

    def explained():
        explainer = layerscope.Explainer(made.model, made.tokenizer)
        return explainer.explain(QUESTION, PASSAGE, recipe="preview", heads=True)

    expected = explained()
    with torch.autocast("cpu"):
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


def scale_output(_, __, output, factor):
    return factor * output


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, _, __, output):
        return self.factor * output


def steering_by(amount):
    direction = torch.full((4,), amount)
    return lambda _, __, output: output + direction


def reading_a_global(factor):
    return FunctionType((lambda _, __, x: QUESTION * x).__code__, {"QUESTION": factor})


@pytest.mark.parametrize(
    "hook_for",
    [
        lambda amount: partial(scale_output, factor=amount),
        lambda amount: lambda _, __, x, *, factor=amount: factor * x,
        lambda amount: (lambda _, __, x: x.relu()) if amount == 2 else (lambda _, __, x: x.tanh()),
        Scale,
        lambda amount: Scale(amount).__call__,
        steering_by,
        reading_a_global,
    ],
)
def test_hooks_that_differ_only_in_a_value_or_a_name_are_told_apart(hook_for):
    def digests(amount):
        layer = torch.nn.Linear(4, 4)
        layer.register_forward_hook(hook_for(amount))
        return foreign_code(layer)

    assert digests(2.0) == digests(2.0) != digests(3.0)


def test_a_hook_may_close_over_a_variable_that_has_no_value_yet():
    layer = torch.nn.Linear(4, 4)
    layer.register_forward_hook(lambda _, __, x: factor * x)
    assert list(foreign_code(layer)) == ["Linear"]
    factor = 2


def test_a_hook_that_records_stays_the_same_hook():
    layer, seen = torch.nn.Linear(4, 4), []
    layer.register_forward_hook(lambda _, __, x: seen.append(x.norm().item()))
    before = foreign_code(layer)
    layer(torch.ones(4))
    assert seen and foreign_code(layer) == before
