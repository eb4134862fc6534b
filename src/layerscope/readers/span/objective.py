"""What is explained: one number for each row of start and end logits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from layerscope.readers.devices import uploaded
from layerscope.readers.records import Input


@dataclass(frozen=True)
class SpanTarget:
    """A span of a window, by its first and last token."""

    input: Input
    start: int
    end: int
    # A contrast sets the span with this first and last token against the target.
    rival: tuple[int, int] | None = None

    @property
    def singled_out(self) -> tuple[int, ...]:
        return (self.start, self.end, *(self.rival or ()))


# An objective turns logits [row, token, 2], which are minus infinity at padding, into one number a
# row. It may single out its target's tokens, and must treat all the others alike.
Objective = Callable[[Tensor, Sequence[SpanTarget]], Tensor]


def _positions(targets: Sequence[SpanTarget], device: torch.device) -> Tensor:
    return uploaded([[[each.start, each.end]] for each in targets], device)


def _of_target(values: Tensor, targets: Sequence[SpanTarget]) -> Tensor:
    """Returns [row, 2]: the start's value at the first token, and the end's at the last."""
    return values.gather(1, _positions(targets, values.device))[:, 0]


def probability(logits: Tensor, targets: Sequence[SpanTarget]) -> Tensor:
    """P(start) + P(end)."""
    return _of_target(logits.softmax(dim=1), targets).sum(dim=1)


def logit(logits: Tensor, targets: Sequence[SpanTarget]) -> Tensor:
    """The start logit plus the end logit."""
    return _of_target(logits, targets).sum(dim=1)


def confidence(logits: Tensor, targets: Sequence[SpanTarget]) -> Tensor:
    """P(start) x P(end)."""
    return _of_target(logits.softmax(dim=1), targets).prod(dim=1)


def contrast(logits: Tensor, targets: Sequence[SpanTarget]) -> Tensor:
    """The span's logits less its rival's. A rival that lies in another window counts as 0."""
    rivals = [SpanTarget(each.input, *(each.rival or (each.start, each.end))) for each in targets]
    present = uploaded([each.rival is not None for each in targets], logits.device)
    return logit(logits, targets) - present * logit(logits, rivals)


def log_odds(logits: Tensor, targets: Sequence[SpanTarget]) -> Tensor:
    """The start's log-odds plus the end's. Each is a logit less the log-sum-exp of all others."""
    others = logits.scatter(1, _positions(targets, logits.device), -torch.inf).logsumexp(dim=1)
    return (_of_target(logits, targets) - others).sum(dim=1)


# The confidence is for the checks, and the others go by the names that --target takes.
OBJECTIVES: dict[str, Objective] = {
    "probability": probability,
    "logit": logit,
    "log-odds": log_odds,
    "contrast": contrast,
    "confidence": confidence,
}
