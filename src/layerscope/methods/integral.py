"""The running integrals of the gradient along many paths. Each operation serves all of them."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from layerscope.config.recipe import Recipe
from layerscope.data.records import Array
from layerscope.methods.paths import Point
from layerscope.methods.quadrature import (
    MOST_NODES_FOR_LEAD,
    MOST_NODES_FOR_SHARES,
    NARROWEST,
    SHORT_WINDOW,
    AdaptiveRule,
    RightRiemann,
)
from layerscope.readers.devices import uploaded

# An adaptive rule knows its weights only at the end, so gradients must wait. Past this many they
# are dropped and taken again later, which keeps memory from growing with the number of nodes.
KEPT_GRADIENTS = MOST_NODES_FOR_LEAD


class Integrals:
    def __init__(
        self, recipe: Recipe, differences: Tensor, tokens: Sequence[int], *, rounded: bool = False
    ) -> None:
        """`differences` are the hidden states less the baselines, as [path, token, unit].

        `tokens` gives each path's number of tokens without padding.
        """
        self._differences, self._device = differences, differences.device
        shorts = [count <= SHORT_WINDOW for count in tokens]
        self.rules = [
            AdaptiveRule(recipe, short=short, rounded=rounded)
            if recipe.rule == "adaptive"
            else RightRiemann(recipe)
            for short in shorts
        ]
        # A short window's gradients are small, and its rule needs more of them.
        self._most_kept = [MOST_NODES_FOR_SHARES if short else KEPT_GRADIENTS for short in shorts]
        # Shelf k is a tensor that holds every path's k-th kept gradient, times its difference.
        self._shelves: list[Tensor] = []
        # Each path lists the nodes whose gradients are on the shelves, in the shelves' order.
        self._kept: list[list[float]] = [[] for _ in tokens]
        self._sums = torch.zeros_like(differences)
        # Once a path's rule has settled, this holds the weights of the nodes still to be taken.
        self._remaining_weights: dict[int, dict[float, float]] = {}

    def wanted(self, index: int) -> list[float]:
        """Returns a path's nodes to evaluate next, or none once its integral is complete."""
        if index not in self._remaining_weights:
            if proposed := self.rules[index].propose():
                return proposed
            weights = self.rules[index].weights()
            self._remaining_weights[index] = {
                a: w for a, w in weights.items() if a not in self._kept[index]
            }
        return list(self._remaining_weights[index])

    def unsettled_after(self, index: int, nodes: float) -> bool:
        rule = self.rules[index]
        return (
            index not in self._remaining_weights
            and len(rule.values) >= nodes
            and bool(rule.propose())
        )

    def take(self, points: Sequence[Point], gradients: Tensor) -> Tensor:
        """Uses the gradients at some nodes, and returns the objective's slope at each."""
        indices = uploaded([index for index, _ in points], self._device)
        products = self._differences[indices].mul_(gradients)
        if at_zero := [row for row, (_, alpha) in enumerate(points) if alpha == 0]:
            # Without biases, a layer norm is singular at zero states. No node can stand for such a
            # spike, so it is left out, and the objective's rise across it shows in the gap.
            usable = products.abs().sum(dim=(1, 2)) < 1 / NARROWEST
            usable |= uploaded(~np.isin(range(len(points)), at_zero), self._device)
            products = torch.where(usable[:, None, None], products, 0)
        weights, by_shelf = np.zeros(len(points)), dict[int, list[int]]()
        for row, (index, alpha) in enumerate(points):
            if index in self._remaining_weights:
                weights[row] = self._remaining_weights[index].pop(alpha)
            elif len(self._kept[index]) < self._most_kept[index]:
                by_shelf.setdefault(len(self._kept[index]), []).append(row)
                self._kept[index].append(alpha)
        if weights.any():
            self._sums.index_add_(0, indices, products * self._by_path(weights))
        for shelf, rows in sorted(by_shelf.items()):
            if shelf == len(self._shelves):
                self._shelves.append(torch.zeros_like(self._sums))
            chosen = uploaded(rows, self._device)
            self._shelves[shelf].index_copy_(0, indices[chosen], products[chosen])
        return products.sum(dim=(1, 2))

    def inform_rules(self, indices: Sequence[int]) -> None:
        """Tells each rule that asks what its nodes add to each token's importance."""
        whole = [i for i in indices if len(self._kept[i]) == len(self.rules[i].values)]
        asking = [i for i in whole if self.rules[i].wants_tokens()]
        if not asking:
            return
        for index, parts in zip(asking, self._parts(asking), strict=True):
            kept = self._kept[index]
            self.rules[index].weigh_tokens(parts[np.argsort(kept)])

    def products(self) -> Tensor:
        """Returns each integral times its path's difference, as [path, token, unit]."""
        weights = self._shelf_weights({i: rule.weights() for i, rule in enumerate(self.rules)})
        total = self._sums.clone()
        for shelf, weight in zip(self._shelves, weights, strict=True):
            total.addcmul_(shelf, weight)
        return total

    def _parts(self, indices: list[int]) -> Array:
        """Returns what each node adds to each token's norm at weight 1, as [path, shelf, token]."""
        weights = self._shelf_weights({index: self.rules[index].weights() for index in indices})
        chosen = uploaded(indices, self._device)
        shelves = self._shelves[: max(len(self._kept[index]) for index in indices)]
        total = self._sums[chosen]
        for shelf, weight in zip(shelves, weights, strict=False):
            total.addcmul_(shelf[chosen], weight)
        directions = functional.normalize(total, dim=-1, eps=1e-30)
        parts = [shelf[chosen].mul_(directions).sum(dim=-1) for shelf in shelves]
        return torch.stack(parts, dim=1).cpu().numpy()

    def _shelf_weights(self, weights: Mapping[int, Mapping[float, float]]) -> Tensor:
        table = np.zeros((len(self._shelves), len(weights)))
        for column, (index, own) in enumerate(weights.items()):
            kept = self._kept[index]
            table[: len(kept), column] = [own.get(alpha, 0) for alpha in kept]
        return self._by_path(table)

    def _by_path(self, weights: Array) -> Tensor:
        return uploaded(weights, self._device)[..., None, None]
