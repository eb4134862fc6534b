import copy
import shutil

import numpy as np
import pytest
import torch
import transformers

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
