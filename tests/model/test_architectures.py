import copy
import json
import shutil

import numpy as np
import pytest
import torch
import transformers

import layerscope
import tiny
from layerscope import LayerscopeError
from layerscope.model.fast.architectures import ARCHITECTURES
from layerscope.model.kernels import FrozenLinear, Kernel, time_kernels
from layerscope.model.loading import load_checkpoint
from references import model_inputs, own_hidden_states

ASKED = (tiny.EXAMPLES[0].question, tiny.EXAMPLES[0].context)


@pytest.mark.parametrize("blocks", [1, 4])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_resuming_from_any_layer_gives_the_models_own_logits(kind, blocks, tmp_path):
    made = load_checkpoint(tiny.save(tmp_path, kind, blocks=blocks))
    engine = tiny.engine(made)
    [window] = engine.windower.windows(tiny.EXAMPLES[0])
    output = made.model(**model_inputs(made.model, window))
    expected = torch.stack([output.start_logits, output.end_logits], dim=-1)
    hidden = own_hidden_states(made.model, window)
    assert len(hidden) == blocks + 1
    np.testing.assert_allclose(engine.hidden_states(window), torch.cat(hidden), atol=1e-4)
    for layer, states in enumerate(hidden):
        resumed = engine.encoder.logits(states, None, layer)
        torch.testing.assert_close(resumed, expected, atol=1e-4, rtol=0)


def test_albert_with_several_groups_of_blocks():
    made = tiny.checkpoint("albert", blocks=4, num_hidden_groups=2)
    engine = tiny.engine(made)
    [window] = engine.windower.windows(tiny.EXAMPLES[0])
    expected = torch.cat(own_hidden_states(made.model, window))
    np.testing.assert_allclose(engine.hidden_states(window), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_padding_in_a_batch_changes_no_logit(kind):
    engine = tiny.engine(tiny.checkpoint(kind))
    windows = [engine.windower.windows(example)[0] for example in tiny.EXAMPLES[:5]]
    assert len({len(window.token_ids) for window in windows}) > 1
    for window, together in zip(windows, engine.logits(windows), strict=True):
        np.testing.assert_allclose(together, engine.logits([window])[0], atol=1e-4)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.3)])
def test_every_kernel_multiplies_correctly_forward_and_back(precision, tolerance):
    torch.manual_seed(0)
    x, weight, bias = torch.randn(2, 5, 32), torch.randn(48, 32), torch.randn(48)
    kernels = [
        Kernel(torch.device("cpu"), precision, packed, widened)
        for packed in (False, True)
        for widened in {False, precision == "bf16"}
    ]
    for kernel in time_kernels(kernels, 4, 8):
        product = FrozenLinear(weight, bias, kernel)(x.requires_grad_())
        torch.testing.assert_close(product, x @ weight.T + bias, atol=tolerance, rtol=0)
        from_above = torch.randn_like(product)
        [gradient] = torch.autograd.grad(product, x, from_above)
        torch.testing.assert_close(gradient, from_above @ weight, atol=tolerance, rtol=0)


def test_widened_products_round_as_bfloat16_does():
    torch.manual_seed(0)
    x, weight, bias = torch.randn(40, 32), torch.randn(48, 32), torch.randn(48)
    theirs = torch.nn.functional.linear(x.bfloat16(), weight.bfloat16(), bias.bfloat16()).float()
    kernels = [
        Kernel(torch.device("cpu"), "bf16", packed, widened=True) for packed in (False, True)
    ]
    for kernel in time_kernels(kernels, 4, 8):
        ours = kernel.product(weight, bias)(x)
        # The order of a sum can tip a rare value to the neighbouring number.
        assert (ours == theirs).float().mean() > 0.99
        torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=2**-7)


@pytest.mark.parametrize(("native_seconds", "widened"), [(9, True), (0.3, False)])
def test_a_bfloat16_run_carries_on_at_float32_speed(monkeypatch, native_seconds, widened):
    from layerscope.model import kernels

    def timed(candidates, *_):
        return {each: 1 if each.multiplies_float32 else native_seconds for each in candidates}

    monkeypatch.setattr(kernels, "time_kernels", timed)
    chosen = kernels.choose_kernel.__wrapped__(torch.device("cpu"), "bf16", 768)
    assert (chosen.precision, chosen.widened) == ("bf16", widened)


@pytest.mark.parametrize(("bf16_seconds", "chosen"), [(9, "fp32"), (0.9, "fp32"), (0.3, "bf16")])
def test_auto_takes_bfloat16_only_where_it_is_clearly_faster(monkeypatch, bf16_seconds, chosen):
    from layerscope.model import kernels

    def timed(candidates, *_):
        return {each: bf16_seconds if each.precision == "bf16" else 1 for each in candidates}

    monkeypatch.setattr(kernels, "time_kernels", timed)
    assert kernels.choose_kernel.__wrapped__(torch.device("cpu"), "auto", 768).precision == chosen


@pytest.mark.parametrize(
    ("precision", "width", "packed"),
    [("fp32", 768, True), ("fp32", 1024, False), ("bf16", 1024, True)],
)
def test_a_large_models_float32_weights_are_not_copied(monkeypatch, precision, width, packed):
    from layerscope.model import kernels

    def timed(candidates, *_):
        return {each: 1 if each.packed else 9 for each in candidates}

    monkeypatch.setattr(kernels, "time_kernels", timed)
    assert kernels.choose_kernel.__wrapped__(torch.device("cpu"), precision, width).packed == packed


def test_another_architecture_is_refused(tmp_path):
    transformers.GPT2Config().save_pretrained(tmp_path)
    with pytest.raises(LayerscopeError, match="'gpt2' is not supported"):
        layerscope.explain(*ASKED, tmp_path)


@pytest.mark.parametrize(
    "change", [{"is_decoder": True}, {"position_embedding_type": "relative_key"}]
)
def test_an_unsupported_variant_is_refused(model, tmp_path, change):
    path = shutil.copytree(model, tmp_path / "variant") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(LayerscopeError, match="is not supported"):
        layerscope.explain(*ASKED, path.parent)


def test_an_untrained_head_is_refused_by_folder_and_when_loaded(tmp_path):
    transformers.AutoModel.from_config(tiny.config()).save_pretrained(tmp_path)
    tiny.tokenizer("wordpiece").save_pretrained(tmp_path)
    loaded = transformers.AutoModelForQuestionAnswering.from_pretrained(tmp_path)
    for model in (tmp_path, loaded):
        with pytest.raises(LayerscopeError, match="no trained span head"):
            layerscope.explain(*ASKED, model)


def test_a_model_that_computes_something_else_is_refused():
    made = tiny.checkpoint()
    made.model.bert.encoder.layer[1].register_forward_hook(lambda _, __, output: output * 0.5)
    with pytest.raises(LayerscopeError, match="does not compute what a plain bert does"):
        tiny.engine(made)


@pytest.mark.parametrize(
    ("pattern", "message"), [("tokenizer*", "tokenizer"), ("*.safetensors", "Could not load")]
)
def test_a_folder_with_files_missing_is_refused(model, tmp_path, pattern, message):
    folder = shutil.copytree(model, tmp_path / "part", ignore=shutil.ignore_patterns(pattern))
    with pytest.raises(LayerscopeError, match=message):
        layerscope.explain(*ASKED, folder)


def test_a_loaded_model_gives_the_same_result_and_is_left_as_it_was(model):
    loaded = transformers.AutoModelForQuestionAnswering.from_pretrained(model).train()
    before = copy.deepcopy(loaded.state_dict())
    with torch.inference_mode():
        result = layerscope.explain(*ASKED, loaded)
    np.testing.assert_allclose(result.importance, layerscope.explain(*ASKED, model).importance)
    assert all(module.training for module in loaded.modules())
    assert all(weight.requires_grad and weight.grad is None for weight in loaded.parameters())
    torch.testing.assert_close(loaded.state_dict(), before, atol=0, rtol=0)


def test_the_fingerprint_follows_the_weights_and_not_the_folder(model):
    assert tiny.checkpoint().fingerprints() == load_checkpoint(model).fingerprints()
    assert tiny.checkpoint().fingerprints() != tiny.checkpoint(seed=1).fingerprints()


def test_a_run_does_not_mix_two_orders_of_the_same_blocks(study):
    made = tiny.checkpoint()
    study(n=1, model=made.model, tokenizer=made.tokenizer)
    blocks = made.model.bert.encoder.layer
    blocks[0], blocks[1] = blocks[1], blocks[0]
    with pytest.raises(LayerscopeError, match="model fingerprint"):
        study(n=2, model=made.model, tokenizer=made.tokenizer)
