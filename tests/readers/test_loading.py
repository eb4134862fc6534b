import copy
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import architectures
import layerscope
import tiny
from layerscope import LayerscopeError
from layerscope.readers.loading import load_checkpoint

ASKED = (tiny.EXAMPLES[0].question, tiny.EXAMPLES[0].context)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (transformers.ViTConfig(), "vit model is not supported: transformers has no span reader"),
        (transformers.T5Config(), "t5 model is not supported: it is an encoder-decoder"),
        (transformers.BertConfig(position_embedding_type="relative_key"), "silently ignores"),
    ],
)
def test_what_cannot_work_is_refused_before_any_weights_are_read(tmp_path, config, message):
    config.save_pretrained(tmp_path)
    with pytest.raises(LayerscopeError, match=message):
        layerscope.explain(*ASKED, tmp_path)


def test_an_untrained_head_is_refused_by_folder_and_when_loaded(tmp_path):
    transformers.AutoModel.from_config(tiny.config()).save_pretrained(tmp_path)
    tiny.tokenizer("wordpiece").save_pretrained(tmp_path)
    loaded = transformers.AutoModelForQuestionAnswering.from_pretrained(tmp_path)
    for model in (tmp_path, loaded):
        with pytest.raises(LayerscopeError, match="no trained span head"):
            layerscope.explain(*ASKED, model)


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


def changed_folder(model, folder, weights=None, **settings):
    """A copy of the model's folder with further weights and other settings."""
    shutil.copytree(model, folder)
    path = folder / "model.safetensors"
    save_file(load_file(path) | (weights or {}), path, {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))
    return folder


OWN_CODE = {"auto_map": {"AutoModelForQuestionAnswering": "modeling_mine.Mine"}}
IN_A_BLOCK, QUERY = "bert.encoder.layer.1.gate.weight", "bert.encoder.layer.1.attention.self.query"


@pytest.mark.parametrize(
    ("weights", "settings", "message"),
    [
        ({IN_A_BLOCK: torch.ones(4)}, OWN_CODE, f"would drop.*{IN_A_BLOCK}"),
        ({IN_A_BLOCK: torch.ones(4)}, {}, f"would drop.*{IN_A_BLOCK}"),
        ({"mixer.weight": torch.ones(4)}, OWN_CODE, "would drop.*mixer.weight"),
        ({"mixer.weight": torch.ones(4)}, {"architectures": ["Mine"]}, "would drop.*mixer.weight"),
        ({}, {"num_hidden_layers": 2}, r"would drop.*layer\.2\..* and 12 more"),
        ({f"{QUERY}.bias": torch.ones(8)}, {"pruned_heads": {"1": [0]}}, r"pruned_heads.*\[0\]"),
        ({f"{QUERY}.bias": torch.ones(8)}, {}, rf"{QUERY}.bias has the shape \[8\].*needs \[16\]"),
        ({}, {"quantization_config": {"quant_method": "bitsandbytes"}}, "it is quantised"),
    ],
)
def test_a_folder_that_would_load_as_another_model_is_refused(
    model, tmp_path, weights, settings, message
):
    with pytest.raises(LayerscopeError, match=message):
        load_checkpoint(changed_folder(model, tmp_path / "model", weights, **settings))


@pytest.mark.parametrize(
    ("weights", "settings", "doubts"),
    [
        ({"bert.pooler.dense.bias": torch.ones(16)}, {"pruned_heads": {}}, []),
        ({"has_answer.weight": torch.ones(4)}, {}, ["does not use: has_answer.weight"]),
        ({}, OWN_CODE, ["saved by code of its own, which was not run"]),
        ({"qa_outputs.bias": torch.zeros(2)}, {}, ["span head is exactly zero"]),
    ],
)
def test_what_cannot_be_told_for_sure_is_a_doubt(model, tmp_path, weights, settings, doubts):
    found = load_checkpoint(changed_folder(model, tmp_path / "model", weights, **settings)).doubts
    assert all(part in doubt for part, doubt in zip(doubts, found, strict=True))
    assert str(tmp_path) not in "".join(found)


def test_a_trained_head_of_another_kind_is_not_called_untrained(tmp_path):
    made = architectures.checkpoint("xlnet")
    transformers.XLNetForQuestionAnswering(made.model.config).save_pretrained(tmp_path)
    made.tokenizer.save_pretrained(tmp_path)
    with pytest.raises(LayerscopeError, match="a XLNetForQuestionAnswering, whose head layerscope"):
        load_checkpoint(tmp_path)
    assert load_checkpoint(tmp_path, new_head=True).doubts == ()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_a_quantised_model_is_refused_as_such():
    made = tiny.checkpoint()
    quantised = torch.ao.quantization.quantize_dynamic(made.model, {torch.nn.Linear})
    with pytest.raises(LayerscopeError, match="it is quantised"):
        load_checkpoint(quantised, made.tokenizer)


def test_torchs_wrappers_are_opened_unless_they_have_hooks():
    made = tiny.checkpoint()
    wrapped = torch.nn.DataParallel(torch.compile(made.model, backend="eager"))
    assert load_checkpoint(wrapped, made.tokenizer).model is made.model
    wrapped.register_forward_hook(lambda *_: None)
    with pytest.raises(LayerscopeError, match="DataParallel has hooks of its own"):
        load_checkpoint(wrapped, made.tokenizer)


def with_lora(task):
    peft, made = pytest.importorskip("peft"), tiny.checkpoint()
    config = peft.LoraConfig(task_type=task, target_modules=["value"], init_lora_weights=False)
    return peft.get_peft_model(made.model, config).eval(), made.tokenizer


@pytest.mark.parametrize("task", [None, "QUESTION_ANS"])
def test_a_peft_model_answers_as_its_own_forward_does(task):
    """peft's class for question answering drops the segment ids that it is given."""
    adapted, tokenizer = with_lora(task)
    found = layerscope.Explainer(adapted, tokenizer, precision="fp32").answer(*ASKED)
    output = adapted(**tokenizer(*ASKED, return_tensors="pt"))
    expected = output.start_logits[0, found.start_token] + output.end_logits[0, found.end_token]
    assert found.score == pytest.approx(expected.item(), abs=1e-4)


def test_the_fingerprint_follows_the_adapter_at_work():
    adapted, tokenizer = with_lora(None)
    adapted.add_adapter("second", adapted.peft_config["default"])
    loaded = load_checkpoint(adapted, tokenizer)
    first = loaded.fingerprints()
    adapted.set_adapter("second")
    second = loaded.fingerprints()
    with adapted.disable_adapter():
        assert len({first, second, loaded.fingerprints()}) == 3
    adapted.set_adapter("default")
    assert loaded.fingerprints() == first


def test_what_cannot_be_done_with_a_peft_model_is_refused_with_the_reason(tmp_path):
    peft = pytest.importorskip("peft")
    adapted, tokenizer = with_lora("QUESTION_ANS")
    with pytest.raises(LayerscopeError, match=r"has adapters.*merge_and_unload"):
        layerscope.train(tiny.records(2), adapted, tokenizer=tokenizer, out=tmp_path)
    # This is peft's own layer between the wrapper and the transformers model.
    between = adapted.base_model
    between.register_forward_hook(lambda *call: replace(call[2], end_logits=-call[2].end_logits))
    with pytest.raises(LayerscopeError, match="its wrapper changes the logits"):
        load_checkpoint(adapted, tokenizer)
    prompts = peft.PromptTuningConfig(task_type="QUESTION_ANS", num_virtual_tokens=2)
    with pytest.raises(LayerscopeError, match="adds virtual tokens"):
        load_checkpoint(peft.get_peft_model(tiny.checkpoint().model, prompts), tokenizer)
