"""Where each architecture of the fast path keeps the parts of a post-norm encoder."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from torch import Tensor, nn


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
    """Paths of attributes: `parts` are in a block, ordered as `BlockParts`; others in the base."""

    blocks: str
    parts: tuple[str, ...]
    # Some models project from the embeddings' width to the blocks' with this layer.
    projection: str | None = None
    # If this is true, the blocks are groups, each of which is applied several times in a row.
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
_BERT = Architecture("encoder.layer", _BERT_PARTS)

ARCHITECTURES = {
    "bert": _BERT,
    "roberta": _BERT,
    "xlm-roberta": _BERT,
    "distilbert": Architecture("transformer.layer", _DISTILBERT_PARTS),
    "electra": Architecture("encoder.layer", _BERT_PARTS, projection="embeddings_project"),
    "albert": Architecture(
        "encoder.albert_layer_groups",
        _ALBERT_PARTS,
        projection="encoder.embedding_hidden_mapping_in",
        shared_blocks=True,
    ),
}


def is_plain_encoder(config: Any) -> bool:
    """Whether the configuration promises what the fast path computes. The probe then tests it."""
    return (
        config.model_type in ARCHITECTURES
        and not getattr(config, "is_decoder", False)
        and getattr(config, "inner_group_num", 1) == 1
    )


def block_parts(model: Any) -> list[BlockParts]:
    architecture = ARCHITECTURES[model.config.model_type]
    blocks = list(attrgetter(architecture.blocks)(model.base_model))
    if architecture.shared_blocks:
        depth = model.config.num_hidden_layers
        repeats = depth / len(blocks)
        blocks = [blocks[int(i / repeats)].albert_layers[0] for i in range(depth)]
    return [BlockParts(*attrgetter(*architecture.parts)(block)) for block in blocks]


def embedding_projection(model: Any) -> nn.Linear | None:
    path = ARCHITECTURES[model.config.model_type].projection
    try:
        return attrgetter(path)(model.base_model) if path else None
    except AttributeError:
        return None
