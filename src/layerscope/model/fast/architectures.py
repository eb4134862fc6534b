"""All that we know of each architecture: where it keeps the parts of a post-norm encoder."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from torch import Tensor, nn

from layerscope.errors import LayerscopeError


class BlockParts(NamedTuple):
    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    attention_out: nn.Linear
    attention_norm: nn.LayerNorm
    expand: nn.Linear
    activation: Callable[[Tensor], Tensor]
    contract: nn.Linear
    output_norm: nn.LayerNorm


@dataclass(frozen=True)
class Architecture:
    """Attribute paths: `parts` within a block in the order of BlockParts, the rest in the base."""

    blocks: str
    parts: tuple[str, ...]
    # From the embeddings' width to the blocks', where the model has one.
    projection: str | None = None
    positions_follow_padding_id: bool = False
    # The blocks are groups, each applied several times in a row.
    shared_blocks: bool = False


_BERT_PARTS = (
    "attention.self.query",
    "attention.self.key",
    "attention.self.value",
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "intermediate.intermediate_act_fn",
    "output.dense",
    "output.LayerNorm",
)
_DISTILBERT_PARTS = (
    "attention.q_lin",
    "attention.k_lin",
    "attention.v_lin",
    "attention.out_lin",
    "sa_layer_norm",
    "ffn.lin1",
    "ffn.activation",
    "ffn.lin2",
    "output_layer_norm",
)
_ALBERT_PARTS = (
    "attention.query",
    "attention.key",
    "attention.value",
    "attention.dense",
    "attention.LayerNorm",
    "ffn",
    "activation",
    "ffn_output",
    "full_layer_layer_norm",
)
_ROBERTA = Architecture("encoder.layer", _BERT_PARTS, positions_follow_padding_id=True)

ARCHITECTURES = {
    "bert": Architecture("encoder.layer", _BERT_PARTS),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "distilbert": Architecture("transformer.layer", _DISTILBERT_PARTS),
    "electra": Architecture("encoder.layer", _BERT_PARTS, projection="embeddings_project"),
    "albert": Architecture(
        "encoder.albert_layer_groups",
        _ALBERT_PARTS,
        projection="encoder.embedding_hidden_mapping_in",
        shared_blocks=True,
    ),
}


def architecture_of(config: Any) -> Architecture:
    kind = config.model_type
    if kind not in ARCHITECTURES:
        known = ", ".join(ARCHITECTURES)
        raise LayerscopeError(f"The architecture {kind!r} is not supported. These are: {known}.")
    unsupported = {
        "a decoder's causal attention": getattr(config, "is_decoder", False),
        # transformers 5 loads such a checkpoint, and silently ignores the setting.
        "relative positions": getattr(config, "position_embedding_type", None)
        not in (None, "absolute"),
        "several layers in a group": getattr(config, "inner_group_num", 1) != 1,
    }
    for feature, present in unsupported.items():
        if present:
            raise LayerscopeError(f"A {kind} model with {feature} is not supported.")
    return ARCHITECTURES[kind]


def block_parts(model: Any) -> list[BlockParts]:
    architecture = architecture_of(model.config)
    blocks = list(attrgetter(architecture.blocks)(model.base_model))
    if architecture.shared_blocks:
        depth = model.config.num_hidden_layers
        repeats = depth / len(blocks)
        blocks = [blocks[int(i / repeats)].albert_layers[0] for i in range(depth)]
    return [BlockParts(*attrgetter(*architecture.parts)(block)) for block in blocks]


def embedding_projection(model: Any) -> nn.Linear | None:
    path = architecture_of(model.config).projection
    try:
        return attrgetter(path)(model.base_model) if path else None
    except AttributeError:
        return None


def first_position(config: Any) -> int:
    return config.pad_token_id + 1 if architecture_of(config).positions_follow_padding_id else 0


def longest_input(config: Any) -> int:
    return int(config.max_position_embeddings) - first_position(config)


def keep_blocks(model: Any, count: int) -> None:
    """Drop the blocks above the first `count`, in place."""
    config, architecture = model.config, architecture_of(model.config)
    depth = config.num_hidden_layers
    if not 1 <= count <= depth:
        raise LayerscopeError(f"--keep-layers must be from 1 to the model's {depth}, not {count}.")
    blocks = attrgetter(architecture.blocks)(model.base_model)
    if not architecture.shared_blocks:
        del blocks[count:]
    elif len(blocks) > 1 and count < depth:
        raise LayerscopeError("An ALBERT model with several groups of blocks cannot be cut.")
    config.num_hidden_layers = count
