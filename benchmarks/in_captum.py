"""The same attributions by Captum at its best: one target, no padding, no weight gradients."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from captum.attr import IntegratedGradients, LayerConductance
from torch import Tensor, nn

# On a CPU, larger batches are no faster.
CPU_BATCH = 6


def blocks_of(model: Any) -> nn.ModuleList:
    base = model.base_model
    return (base.encoder if hasattr(base, "encoder") else base.transformer).layer


def logits_from(model: Any, layer: int, states: Tensor) -> Tensor:
    for block in blocks_of(model)[layer:]:
        states = block(states)
    return model.qa_outputs(states).float()


def probability(logits: Tensor, span: tuple[int, int]) -> Tensor:
    return logits.softmax(dim=1)[:, span, [0, 1]].sum(dim=1)


def log_odds(logits: Tensor, span: tuple[int, int]) -> Tensor:
    others = logits.clone()
    others[:, span, [0, 1]] = -torch.inf
    return (logits[:, span, [0, 1]] - others.logsumexp(dim=1)).sum(dim=1)


def hidden_states(model: Any, ids: Any, types: Any) -> tuple[Tensor, ...]:
    def tensor(values: Any) -> Tensor:
        return torch.tensor(values[None], device=model.device).long()

    segments = {"token_type_ids": tensor(types)} if types.any() else {}
    return model(tensor(ids), **segments, output_hidden_states=True).hidden_states


def integrated_gradients(
    model: Any, hidden: tuple[Tensor, ...], span: tuple[int, int], nodes: int
) -> Tensor:
    """[layer, token, unit], on Gauss-Legendre nodes, which are Captum's default."""

    def value(layer: int, states: Tensor) -> Tensor:
        return probability(logits_from(model, layer, states), span)

    batch = CPU_BATCH if model.device.type == "cpu" else None
    return torch.cat(
        [
            IntegratedGradients(partial(value, layer)).attribute(
                states, n_steps=nodes, internal_batch_size=batch
            )
            for layer, states in enumerate(hidden)
        ]
    ).detach()


def conductance(
    model: Any, blank: Tensor, own: Tensor, span: tuple[int, int], nodes: int
) -> Tensor:
    """[layer, token, unit]. Captum takes one layer at a time, and each takes whole passes."""
    entrance = nn.Identity()

    def value(states: Tensor) -> Tensor:
        return log_odds(logits_from(model, 0, entrance(states)), span)

    # It evaluates one node more than its steps. In batches it would evaluate some of them twice.
    methods: list[Callable[..., Tensor]] = [
        LayerConductance(value, part).attribute for part in (entrance, *blocks_of(model))
    ]
    return torch.cat([each(own, blank, n_steps=nodes - 1) for each in methods]).detach()
