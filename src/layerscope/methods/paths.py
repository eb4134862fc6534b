"""What an attribution method is given, and what it gives back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from torch import Tensor

from layerscope.model.backbone import Backbone, Row
from layerscope.model.batching import Batcher
from layerscope.model.objective import Objective
from layerscope.settings import Recipe


class End(NamedTuple):
    """The objective and its gradient at one end of a path."""

    value: Tensor
    gradient: Tensor


@dataclass(eq=False)
class Path:
    """The straight line from the baseline to one window's hidden states at one layer."""

    row: Row
    # [token, unit]. A baseline of None is zeros.
    hidden: Tensor
    baseline: Tensor | None
    at_baseline: End = field(init=False)
    at_hidden: End = field(init=False)

    def __post_init__(self) -> None:
        self.difference = self.hidden if self.baseline is None else self.hidden - self.baseline

    @property
    def tokens(self) -> int:
        """How many of the states are the window's own, and not padding."""
        return len(self.row.target.window.token_ids)

    def point(self, alpha: float) -> Tensor:
        step = alpha * self.difference
        return step if self.baseline is None else self.baseline + step


# A path, and how far along it a point lies: 0 at the baseline, and 1 at the hidden states.
Point = tuple[Path, float]


@dataclass(frozen=True)
class Slopes:
    """Takes the objective's gradient at points on paths, in batches that fit in memory."""

    backbone: Backbone
    batcher: Batcher
    objective: Objective

    def at(self, points: Sequence[Point]) -> Iterator[tuple[Sequence[Point], Tensor, list[Tensor]]]:
        """Each batch, with its values and gradients. Points must come in order of layer."""

        def work(batch: Sequence[Point]) -> tuple[Tensor, list[Tensor]]:
            states = [path.point(alpha) for path, alpha in batch]
            return self.backbone.gradients([path.row for path, _ in batch], states, self.objective)

        for batch, result in self.batcher.map(work, points, lambda point: self._size(point[0])):
            yield batch, *result

    def measure_ends(self, paths: Sequence[Path]) -> None:
        points = [(path, alpha) for path in paths for alpha in (0.0, 1.0)]
        for batch, values, gradients in self.at(points):
            for (path, alpha), value, gradient in zip(batch, values, gradients, strict=True):
                setattr(path, "at_hidden" if alpha else "at_baseline", End(value, gradient))

    def measure_zero_baselines(self, paths: Sequence[Path]) -> None:
        def work(batch: Sequence[Path]) -> tuple[Tensor, list[Tensor]]:
            rows = [path.row for path in batch]
            return self.backbone.gradients_at_zero(rows, len(batch[0].hidden), self.objective)

        for batch, (values, gradients) in self.batcher.map(work, paths, self._size):
            for path, value, gradient in zip(batch, values, gradients, strict=True):
                path.at_baseline = End(value, gradient)

    def in_float32(self) -> "Slopes":
        return replace(self, backbone=self.backbone.in_float32())

    def _size(self, path: Path) -> tuple[int, int]:
        blocks = self.backbone.depth - path.row.layer
        return len(path.hidden), self.backbone.activation_bytes(blocks)


class Scores(NamedTuple):
    """A method's result for one path."""

    # [token, unit]. A token's signed score is the sum of its row, and its importance the norm.
    products: Tensor
    # At how many points a gradient was used.
    nodes: int


# The paths come in order of layer, with both ends measured. `settings.METHODS` lists the methods.
Method = Callable[[Sequence[Path], Slopes, Recipe], Sequence[Scores]]
