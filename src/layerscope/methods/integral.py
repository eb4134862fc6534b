"""The running integral of one layer's gradient along its path."""

import torch
from torch import Tensor
from torch.nn import functional

from layerscope.methods.quadrature import (
    MOST_NODES_FOR_LEAD,
    MOST_NODES_FOR_SHARES,
    NARROWEST,
    AdaptiveRule,
    RightRiemann,
)
from layerscope.settings import Recipe

# An adaptive rule knows its weights only at the end, so gradients must wait. Past this many they
# are dropped and taken again later, which keeps memory from growing with the number of nodes.
KEPT_GRADIENTS = MOST_NODES_FOR_LEAD


class Integral:
    def __init__(self, recipe: Recipe, difference: Tensor) -> None:
        """`difference` is the hidden states less the baseline, without padding."""
        self.difference = difference
        short = len(difference) <= recipe.short_window
        self.rule = (
            AdaptiveRule(recipe, short=short) if recipe.rule == "adaptive" else RightRiemann(recipe)
        )
        # A short window's gradients are small, and its rule needs more of them.
        self._most_kept = MOST_NODES_FOR_SHARES if short else KEPT_GRADIENTS
        self._sum = torch.zeros_like(self.difference)
        self._kept: dict[float, Tensor] = {}
        # Once the rule has settled: the weights of the nodes that are not in the sum yet.
        self._owed: dict[float, float] | None = None

    def wanted(self) -> list[float]:
        """The nodes to evaluate next; none when the integral is complete."""
        if self._owed is None:
            if proposed := self.rule.propose():
                return proposed
            self._owed = self.rule.weights()
            while self._kept:
                self._add(*self._kept.popitem())
        return list(self._owed or ())

    def unsettled_after(self, nodes: float) -> bool:
        return self._owed is None and len(self.rule.values) >= nodes and bool(self.rule.propose())

    def take(self, alpha: float, gradient: Tensor) -> Tensor:
        """Use the gradient at a node, and return the slope of F there."""
        gradient = gradient[: len(self.difference)]
        if alpha == 0:
            # Without biases, a layer norm is singular at zero states. No node can stand for such
            # a spike, so it is left out, and what F rises across it shows in the gap.
            resolvable = (gradient * self.difference).abs().sum() < 1 / NARROWEST
            gradient = torch.where(resolvable, gradient, 0)
        if self._owed is not None:
            self._add(alpha, gradient)
        elif len(self._kept) < self._most_kept:
            # A copy, or the view would keep its whole batch alive.
            self._kept[alpha] = gradient.clone()
        return (gradient * self.difference).sum()

    def owes_leads(self) -> bool:
        return len(self._kept) == len(self.rule.values) and self.rule.wants_leads()

    def leads(self) -> Tensor:
        """A number for each node. Their weighted sum is the second token's lead over the third."""
        weights, total = self.rule.weights(), torch.zeros_like(self._sum)
        for alpha, weight in weights.items():
            total.add_(self._kept[alpha], alpha=weight)
        total *= self.difference
        rivals = total.norm(dim=-1).topk(3).indices[1:]
        directions = (
            functional.normalize(total[rivals], dim=-1, eps=1e-30) * self.difference[rivals]
        )
        gradients = torch.stack([self._kept[alpha][rivals] for alpha in weights])
        second, third = (gradients * directions).sum(dim=-1).unbind(1)
        return second - third

    def owes_doubts(self) -> bool:
        return len(self._kept) == len(self.rule.values) and self.rule.wants_doubts()

    def doubts(self) -> Tensor:
        """For each interval: its width, times how far the tokens' shares change from end to end."""
        weights = self.rule.weights()
        products = torch.stack([self._kept[alpha] for alpha in weights]) * self.difference
        total = torch.tensordot(products.new_tensor([*weights.values()]), products, dims=1)
        norms = total.norm(dim=-1)
        whole = norms.sum().clamp(min=1e-30)
        # [node, token]: what each node adds to each token's norm, for a weight of 1.
        parts = (products * functional.normalize(total, dim=-1, eps=1e-30)).sum(dim=-1) / whole
        changes = parts.diff(dim=0) * parts.new_tensor([*weights]).diff()[:, None]
        # What changes all tokens in proportion changes no share.
        return (changes - changes.sum(dim=1, keepdim=True) * norms / whole).abs().sum(dim=1) / 2

    def attribution(self) -> Tensor:
        return self.difference * self._sum

    def _add(self, alpha: float, gradient: Tensor) -> None:
        if self._owed and alpha in self._owed:
            self._sum.add_(gradient, alpha=self._owed.pop(alpha))
