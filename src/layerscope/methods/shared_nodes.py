"""One forward pass for several integrals along the same paths.

They may explain different spans, or end in a new head and new top blocks. Each still needs its own
backward pass.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from layerscope.methods.paths import End, Nodes, Paths, Point, Slopes, joined
from layerscope.readers.backbone import Backbone, by_layer
from layerscope.readers.engine import running
from layerscope.readers.span.objective import Target


class Readout(NamedTuple):
    """What one integral reads at the top: a span of the paths' window, in a copy of the model."""

    backbone: Backbone
    target: Target


@running(gradients=True)
def shared_nodes(
    slopes: Slopes, paths: Paths, readouts: Sequence[Readout], alphas: Sequence[float]
) -> dict[Readout, Nodes]:
    """For each readout, its objective and gradients at these points of every path."""
    copies = list(dict.fromkeys(each.backbone for each in readouts))

    def work(batch: Sequence[Point]) -> dict[Readout, End]:
        rows, states = [paths.rows[i] for i, _ in batch], paths.states_at(batch).requires_grad_()
        windows, found = [row.target.window for row in rows], {}
        passes = slopes.backbone.resume_copies(copies, windows, by_layer(rows, states))
        for backbone, logits in zip(copies, passes, strict=True):
            for each in (each for each in readouts if each.backbone is backbone):
                values = slopes.objective(logits, [each.target] * len(batch))
                [gradients] = torch.autograd.grad(values.sum(), states, retain_graph=True)
                found[each] = End(values.detach(), gradients)
        return found

    def size(point: Point) -> tuple[int, int]:
        tokens, token_bytes = slopes.size(paths, paths.rows[point[0]])
        # A copy's activations are held beside the model's.
        return tokens, 2 * token_bytes

    points = [(index, alpha) for index in range(len(paths)) for alpha in alphas]
    batches = [ends for _, ends in slopes.batcher.map(work, points, size)]
    return {each: _by_node([batch[each] for batch in batches], alphas) for each in readouts}


def _by_node(batches: Sequence[End], alphas: Sequence[float]) -> Nodes:
    values, gradients = (each.unflatten(0, (-1, len(alphas))) for each in joined(batches, dim=0))
    return {alpha: End(values[:, n], gradients[:, n]) for n, alpha in enumerate(alphas)}
