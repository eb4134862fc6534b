"""Words and heads that are knocked out, against hooks on the model's own `forward`."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch

import architectures
import layerscope
import mechanism
import tiny
from layerscope import LayerscopeError
from layerscope.data.records import Example
from references import Hooked, log_odds, spans_by_score

QUESTION, PASSAGE = "Who came?", "The old man came by the sea."
# Where each architecture's own code joins its heads.
PROJECTIONS = {
    "bert": "attention.output.dense",
    "distilbert": "attention.out_lin",
    "deberta-v2": "attention.output.dense",
    "longformer": "attention.output.dense",
    "mobilebert": "attention.output.dense",
    "modernbert": "attn.Wo",
    "mpnet": "attention.attn.o",
    "gpt2": "attn.c_proj",
    "llama": "self_attn.o_proj",
}


def opened(kind):
    made = architectures.checkpoint(kind)
    explainer = layerscope.Explainer(made.model, made.tokenizer, precision="fp32")
    [window] = tiny.reader(made).windower.windows(Example("", QUESTION, PASSAGE))
    answer = explainer.answer(QUESTION, PASSAGE)
    return explainer, Hooked(made.model), window, (answer.start_token, answer.end_token)


def muting(hooked, window, heads):
    hooks = ExitStack()
    for block, head in heads:

        def mute(_, inputs, head=head):
            outputs = inputs[0].clone()
            own = outputs.chunk(architectures.HEADS, dim=-1)[head - 1]
            own[:] = own[:, : len(window.token_ids)].mean(dim=1, keepdim=True)
            return outputs

        projection = hooked.blocks[block - 1].get_submodule(PROJECTIONS[hooked.kind])
        hooks.enter_context(projection.register_forward_pre_hook(mute))
    return hooks


@pytest.mark.parametrize("kind", PROJECTIONS)
@torch.no_grad()
def test_every_heads_fall_matches_hooks(kind):
    explainer, hooked, window, span = opened(kind)
    whole = log_odds(hooked.run(window, 0)[0], *span)
    falls = explainer.heads(QUESTION, PASSAGE).falls
    expected = np.zeros((architectures.BLOCKS, architectures.HEADS))
    for block, head in np.ndindex(expected.shape):
        with muting(hooked, window, [(block + 1, head + 1)]):
            expected[block, head] = whole - log_odds(hooked.run(window, 0)[0], *span)
    assert abs(expected).max() > 1e-3
    np.testing.assert_allclose(falls, expected, atol=2e-3 * abs(expected).max())


@pytest.mark.parametrize("kind", ["bert", "deberta-v2", "modernbert"])
@pytest.mark.parametrize(("layer", "heads"), [(0, []), (3, []), (1, [(1, 2), (3, 1), (3, 2)])])
@torch.no_grad()
def test_words_and_heads_together_match_hooks(kind, layer, heads):
    explainer, hooked, window, span = opened(kind)
    found = explainer.ablate(
        QUESTION, PASSAGE, words=[(4, 11), "sea"], question_words="Who", layer=layer, heads=heads
    )
    whole = log_odds(hooked.run(window, 0)[0], *span)
    starts = window.offsets[:, 0]
    tokens = [t for t in window.passage if 4 <= starts[t] < 11 or 24 <= starts[t] < 27]
    tokens += [t for t in window.question if starts[t] < 3]
    with muting(hooked, window, heads):
        states = hooked.run(window, layer)[1].clone()
        states[tokens] = states.mean(dim=0)
        logits = hooked.run(window, layer, states)[0]
    assert found.fall == pytest.approx(whole - log_odds(logits, *span), abs=1e-4)
    assert found.answer.score == pytest.approx(spans_by_score(window, logits)[0][0], abs=1e-4)


def test_a_shared_block_is_muted_only_at_its_own_turn():
    made = tiny.checkpoint("albert")
    explainer = layerscope.Explainer(made.model, made.tokenizer, precision="fp32")
    fast = explainer.heads(QUESTION, PASSAGE).falls
    # A hook that changes the output sends the model to the generic backbone.
    made.model.qa_outputs.register_forward_hook(lambda _, __, logits: logits + 1)
    generic = layerscope.Explainer(made.model, made.tokenizer, precision="fp32")
    np.testing.assert_allclose(generic.heads(QUESTION, PASSAGE).falls, fast, atol=1e-4)
    assert len(np.unique(fast.round(4))) == fast.size


def test_the_planted_head_and_word_come_out_on_top(tmp_path):
    planted = layerscope.Explainer(
        mechanism.save(tmp_path, heads=4, planted_head=3), precision="fp32"
    )
    words = [f"w{a}{b}" for a in "abcde" for b in "abcdef"]
    context = " ".join([*words[:9], mechanism.KEY, *words[9:], mechanism.ANSWER])
    heads = planted.heads("what", context)
    assert heads.span.text == mechanism.ANSWER and heads.ranked[0] == (2, 3)
    assert heads.falls[1, 2] > 5 and np.count_nonzero(abs(heads.falls) > 1e-3) == 1
    assert planted.ablate("what", context, heads=[(2, 3)]).fall == pytest.approx(heads.falls[1, 2])
    falls = {
        w: planted.ablate("what", context, words=w, layer=1).fall for w in context.split()[:-1]
    }
    assert max(falls, key=falls.get) == mechanism.KEY
    assert abs(planted.ablate("what", context, words=mechanism.KEY, layer=2).fall) < 1


def test_a_word_in_another_window_leaves_the_answer_alone(model):
    explainer = layerscope.Explainer(model, precision="fp32", window=48, overlap=8)
    context = " ".join(each.context for each in tiny.EXAMPLES[:4])
    answer = explainer.answer(QUESTION, context)
    far = "lighthouse" if answer.window > 1 else "countries"
    assert explainer.ablate(QUESTION, context, words=far).fall == 0
    assert explainer.ablate(QUESTION, context, words=answer).fall != 0


@pytest.mark.parametrize("kind", ["fnet", "xlnet", "diffllama"])
def test_heads_that_cannot_be_found_are_refused_and_words_still_work(kind):
    explainer = opened(kind)[0]
    with pytest.raises(LayerscopeError, match=f"In this {kind} model no linear layer reads"):
        explainer.heads(QUESTION, PASSAGE)
    assert explainer.ablate(QUESTION, PASSAGE, words="sea").fall != 0


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({}, "Nothing to knock out"),
        ({"words": "sea", "layer": 4}, "layer must be from 0 to this model's 3, not 4"),
        ({"words": "sea", "layer": -1}, "layer must be from 0"),
        ({"words": [(20, 99)]}, "outside the passage"),
        ({"question_words": "sea"}, "is not in the question"),
        ({"heads": [(0, 1)]}, "blocks 1 to 3, each with heads 1 to 2"),
        ({"heads": [(1, 3)]}, r"no head \(1, 3\)"),
        ({"heads": ["1.2"]}, "named as"),
    ],
)
def test_what_is_out_of_range_gets_one_message(model, asked, message):
    with pytest.raises(LayerscopeError, match=message):
        layerscope.Explainer(model).ablate(QUESTION, PASSAGE, **asked)


def test_explain_prints_and_draws_the_heads(cli, model, tmp_path):
    asked = ["--question", QUESTION, "--context", PASSAGE, "--model", model, "--precision", "fp32"]
    done = cli("explain", *asked, "--heads", "--html", "page.html")
    heads = layerscope.Explainer(model, precision="fp32").heads(QUESTION, PASSAGE)
    block, head = heads.ranked[0]
    assert f"{block}.{head} ({heads.falls.max():+.2f})" in done.out
    assert 'data-chart="heads"' in (tmp_path / "page.html").read_text()
