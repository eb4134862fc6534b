"""Any span reader of transformers as a tiny random model, judged against hooks on its `forward`.

`scripts/architectures` runs this file on all of them, and writes the manual's table.
"""

import logging
import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_QUESTION_ANSWERING_MAPPING_NAMES

import layerscope
import tiny
from layerscope.readers.fast.encoder import Encoder
from layerscope.readers.loading import Checkpoint, save_checkpoint
from layerscope.report import figure_files
from layerscope.report.output import Output
from references import hooked_importances, total_variation

ALL = sorted(MODEL_FOR_QUESTION_ANSWERING_MAPPING_NAMES)
PAGE = Path(__file__).parents[1] / "docs" / "models.md"
BOUND = 0.002
BLOCKS, WIDTH, HEADS = 3, 32, 2
QUESTION, PASSAGE = "Who came?", "The old man came by the sea at nine."
QUICK = {"precision": "fp32", "progress": False}

# Every size under each name that some architecture gives it.
_SIZES = {
    BLOCKS: "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers",
    WIDTH: "hidden_size d_model n_embd dim emb_dim embedding_size word_embed_proj_dim",
    HEADS: "num_attention_heads n_head n_heads num_heads num_key_value_heads "
    "encoder_attention_heads decoder_attention_heads num_experts num_local_experts "
    "num_experts_per_tok linear_num_key_heads linear_num_value_heads",
    48: "intermediate_size hidden_dim d_inner d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim "
    "moe_intermediate_size shared_expert_intermediate_size",
    16: "head_dim d_head d_kv linear_key_head_dim linear_value_head_dim entity_vocab_size "
    "entity_emb_size input_embedding_size output_embedding_size true_hidden_size "
    "intra_bottleneck_size",
    8: "rotary_dim local_attention attention_window",
}
# What real checkpoints set, where it differs from the class's default.
_SETTINGS = {
    "deberta": {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]},
    "deberta-v2": {
        "relative_attention": True,
        "pos_att_type": ["c2p", "p2c"],
        "position_biased_input": False,
        "position_buckets": 8,
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
    },
    "gpt_neo": {"attention_types": [[["global"], BLOCKS]]},
    "layoutlmv3": {"visual_embed": False, "coordinate_size": 4, "shape_size": 8},
    "lilt": {"hidden_size": 48, "channel_shrink_ratio": 2},
    "qwen3_next": {"layer_types": ["linear_attention", "linear_attention", "full_attention"]},
    "reformer": {
        "attn_layers": ["local"] * BLOCKS,
        "axial_pos_embds_dim": [16, 16],
        "feed_forward_size": 48,
    },
    "xmod": {"default_language": "en_XX"},
}
# Longformer finds the question by its three separators.
_FAMILIES = dict.fromkeys(["longformer", "luke", "mpnet", "camembert"], "bpe") | tiny.FAMILY_OF


def checkpoint(kind, **changes):
    """Every weight is random, and large enough that no norm, bias or attention is trivial."""
    tokenizer = tiny.tokenizer(_FAMILIES.get(kind, "wordpiece"))
    usual = transformers.AutoConfig.for_model(kind).to_dict()
    settings = {name: size for size, names in _SIZES.items() for name in names.split()}
    # Some architectures' tokenizer classes add a token of their own when they load.
    settings |= {"vocab_size": len(tokenizer) + 8, "pad_token_id": 1, "pad_index": 1}
    settings |= {"bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2}
    settings = {name: value for name, value in settings.items() if name in usual}
    if kind == "xlnet":
        del settings["d_head"]
    config = transformers.AutoConfig.for_model(kind, **settings | _SETTINGS.get(kind, {}) | changes)
    torch.manual_seed(0)
    model = transformers.AutoModelForQuestionAnswering.from_config(config)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.15 * torch.randn_like(weight)
    return Checkpoint(f"tiny-{kind}", model.eval(), tokenizer)


def distance_from_hooks(made, passage=PASSAGE):
    """The largest total variation over all layers, from the zero and from the mask baseline."""
    explainer = layerscope.Explainer(made.model, made.tokenizer, precision="fp32")
    distances = []
    for baseline, filler in (("zero", None), ("mask", made.tokenizer.mask_token_id)):
        found = explainer.explain(QUESTION, passage, rule="riemann", nodes=4, baseline=baseline)
        measured = found._view.measurement
        expected = hooked_importances(made.model, measured.window, measured.positions, 4, filler)
        distances.append(total_variation(found.importance, expected).max())
    return np.max(distances)


def run_commands(made, folder):
    """From a saved folder, as users would. Returns the run."""
    save_checkpoint(made, folder / "model")
    records = tiny.records(2)
    answers = layerscope.predict(records, folder / "model", **QUICK).answers
    plain = {
        "figures": False,
        "projection": "none",
    }
    run = layerscope.study(records, folder / "model", out=folder / "run", **QUICK, **plain)
    assert {each.id: each.answer.text for each in run} == {k: a.text for k, a in answers.items()}
    verdicts = layerscope.check(run, n=1, **QUICK).verdicts
    assert [len(each) for each in verdicts.values()] == [BLOCKS + 1] * 4
    return run


def train_and_prune(folder):
    """The reason why each command that does not work was refused."""
    data, model, refused = tiny.records(8), folder / "model", {}
    short = {"epochs": 1, "batch_size": 4, **QUICK}
    calls = {
        "train": lambda: layerscope.train(data, model, out=folder / "tuned", dev=data, **short),
        "skip": lambda: layerscope.prune(data, model, out=folder, kind="skip", **QUICK),
        "head": lambda: layerscope.prune(
            data, model, out=folder, save_to=folder / "small", max_loss=100, **QUICK
        ),
        "retrain": lambda: layerscope.prune(
            data, model, out=folder, kind="retrain", most_cut=1, **short
        ),
    }
    for name, call in calls.items():
        try:
            call()
            if name == "head":
                assert layerscope.explain(QUESTION, PASSAGE, folder / "small").gap.shape == (2,)
        except layerscope.LayerscopeError as error:
            refused[name] = str(error)
    return refused


def judge(kind, folder):
    """A row of the manual's table, or the reason for the refusal."""
    try:
        made = checkpoint(kind)
    except ImportError:
        return "it needs a library that layerscope does not install"
    try:
        distance = distance_from_hooks(made)
    except layerscope.LayerscopeError as error:
        return re.split("(?:explained|supported): ", str(error))[-1].rstrip(".")
    assert distance <= BOUND, distance
    run = run_commands(made, folder)
    path = "fast" if isinstance(tiny.reader(made).backbone, Encoder) else "generic"
    refused = train_and_prune(folder)
    for name, reason in refused.items():
        print(f"  {name}: {reason}")
    return (path, run.manifest["recipe"]["baseline"], ", ".join(refused)), distance


def main(kinds):
    logging.disable(logging.WARNING)
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    # The pictures are slow to draw, and the same for any architecture.
    Output.write_figures = lambda *_: None
    figure_files.inline_svg = lambda _: ""
    working, refused, distances = defaultdict(list), defaultdict(list), []
    for kind in kinds or ALL:
        with tempfile.TemporaryDirectory() as folder:
            result = judge(kind, Path(folder))
        print(kind, result, flush=True)
        if isinstance(result, str):
            refused[result.split(" (")[0]].append(kind)
        else:
            working[result[0]].append(kind)
            distances.append(result[1])
    if kinds:
        return
    lines = [
        f"With transformers {transformers.__version__}, {len(distances)} of the {len(ALL)} work. "
        f"The largest distance from the reference is {max(distances):.0e}.",
        "",
        "| Backbone | Baseline | Refused | Architectures |",
        "|---|---|---|---|",
        *(f"| {' | '.join(key)} | {', '.join(each)} |" for key, each in sorted(working.items())),
        "",
        "| Refused because | Architectures |",
        "|---|---|",
        *(f"| {reason} | {', '.join(each)} |" for reason, each in sorted(refused.items())),
    ]
    before, rest = PAGE.read_text().split("<!-- table -->")
    after = rest.split("<!-- end -->")[1]
    PAGE.write_text("\n".join([f"{before}<!-- table -->", *lines, f"<!-- end -->{after}"]))


if __name__ == "__main__":
    main(sys.argv[1:])
