"""The early, middle and late layers of a model."""

from dataclasses import dataclass

import numpy as np

from layerscope.data.records import Array


@dataclass(frozen=True)
class Thirds:
    """The layers in the first, middle and last third of the blocks."""

    early: range
    middle: range
    late: range

    @classmethod
    def of(cls, blocks: int) -> "Thirds":
        size = max(1, round(blocks / 3))
        late = range(max(size, blocks - size) + 1, blocks + 1)
        return cls(range(1, size + 1), range(size + 1, late.start), late)

    def without_last_layer(self) -> "Thirds":
        return Thirds(self.early, self.middle, self.late[:-1] or self.middle[-1:])


def over(values: Array, layers: range) -> Array:
    """[question, layer, ...] averaged over some layers, or NaN if there are none."""
    return values[:, layers].mean(axis=1) if layers else np.full_like(values[:, 0], np.nan)


def gain(values: Array, thirds: Thirds) -> Array:
    """For each question, the mean over the late layers minus that over the early ones."""
    return over(values, thirds.late) - over(values, thirds.early)
