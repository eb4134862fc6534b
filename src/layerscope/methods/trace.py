"""The trace: where each layer keeps what makes the model give one answer and not another.

Two questions are read on one passage. A group of one run's states is put into the other run, the
blocks above run on, and the group's share is how far the answer goes with it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from layerscope.data.records import Array, Example, Span
from layerscope.errors import RecordError
from layerscope.readers.anatomy import same_logits
from layerscope.readers.backbone import Row, by_layer
from layerscope.readers.devices import uploaded
from layerscope.readers.engine import Engine, running
from layerscope.readers.records import Answer, Window, span_of
from layerscope.readers.span.decoding import best_span
from layerscope.readers.span.objective import Target, contrast
from layerscope.readers.span.windows import characters
from layerscope.runs.records import TRACE_GROUPS, Traced

LEAST_SWING = 1.0
LEAK = (
    "positions that are hidden from its attention still change its output, so two questions of "
    "different length cannot be lined up"
)
# Rounding in bfloat16 stays well below this.
_MOST_MISSED_IDENTITY = 0.05

Pair = tuple[Window, Window]


@running(gradients=False)
def leaks(engine: Engine) -> bool:
    """Whether putting one question into another's run, at layer 0, fails to give its own logits."""
    usual = replace(engine.answering, window=None, overlap=None)
    example = Example("probe", "Who?", "Ada came at 9.")
    # The two differ at both ends too, where a token's embedding may take in its neighbours.
    pair = engine.windower.with_settings(usual).aligned_pair(example, "Say who came", Span(0, 3))
    assert pair is not None
    # Hidden positions may tip bfloat16's rounding, which is no leak.
    backbone = engine.backbone if engine.precision == "fp32" else engine.backbone.in_float32
    short, (own, host) = pair[0], backbone.embed(pair).clone()
    host[short.question] = own[short.question]
    theirs, ours = backbone.resume([short] * 2, {0: torch.stack([own, host])})
    return not same_logits(ours[short.passage], theirs[short.passage])


def paired_windows(
    engine: Engine, example: Example, other: Example, answers: Sequence[Answer]
) -> Pair:
    """Raises `RecordError` if the two questions make no pair."""
    first, second = map(span_of, answers)
    if any(answer.abstained for answer in answers):
        raise RecordError("the model gives no answer to one of the questions")
    if first.overlaps(second):
        texts = " and ".join(repr(answer.text[:60]) for answer in answers)
        raise RecordError(f"the model's two answers overlap: {texts}")
    both = Span(min(first.start, second.start), max(first.end, second.end))
    if pair := engine.windower.aligned_pair(example, other.question, both):
        return pair
    raise RecordError("the two answers lie too far apart for one window")


@running(gradients=False)
def trace(
    engine: Engine,
    rank: int,
    examples: tuple[Example, Example],
    answers: tuple[Answer, Answer],
    pair: Pair,
) -> Traced:
    (example, other), backbone = examples, engine.backbone
    traced = partial(Traced, rank, example, answers[0], other.id, other.question, answers[1])
    layers, logits = backbone.layers(pair, backbone.embed(pair))
    spans = [
        best_span(window, each, engine.answering.longest_answer)[1:]
        for window, each in zip(pair, logits.cpu().numpy(), strict=True)
    ]
    target = Target(pair[0], *spans[0], rival=spans[1])
    own = contrast(logits, [target] * 2).tolist()
    swing = own[0] - own[1]
    if [characters(pair[0], *span) for span in spans] != list(map(span_of, answers)):
        return traced(swing, None, "lining the questions up changes an answer")
    if not swing >= LEAST_SWING:
        return traced(swing, None, f"the questions move the logits by less than {LEAST_SWING:g}")
    leads = patched_leads(engine, pair, target, torch.stack(layers), own)
    shares = (leads[..., 0] - leads[..., 1] + swing).T / (2 * swing)
    if not abs(shares[TRACE_GROUPS.index("question"), 0] - 1) <= _MOST_MISSED_IDENTITY:
        return traced(swing, None, LEAK)
    return traced(swing, shares)


@running(gradients=False)
def patched_leads(
    engine: Engine, pair: Pair, target: Target, states: Tensor, own: Sequence[float]
) -> Array:
    """[layer, group, source]: the target's value when the other run gets the source's group.

    `states` are [layer, run, token, unit], and `own` holds the two runs' values without a patch.
    """
    backbone = engine.backbone
    masks = np.array([[_groups(run, target)[name] for run in pair] for name in TRACE_GROUPS])
    differing = (states[:, 0] != states[:, 1]).any(dim=-1).cpu().numpy()
    # At layer 0 the passage is the same in both runs, so patching it would change nothing.
    needed = (masks & differing[:, None, None]).any(axis=-1)
    question = TRACE_GROUPS.index("question")
    needed[:, question] = True

    def work(batch: Sequence[Array]) -> Tensor:
        layers, groups, sources = np.transpose(batch)
        # The question brings its attention mask along.
        windows = [pair[run] for run in np.where(groups == question, sources, 1 - sources)]
        taken, at, source = (
            uploaded(each, states.device) for each in (masks[groups, sources], layers, sources)
        )
        mixed = torch.where(taken[..., None], states[at, source], states[at, 1 - source])
        entering = by_layer([Row(int(layer), target) for layer in layers], mixed)
        return contrast(backbone.resume(windows, entering), [target] * len(batch))

    size = states.shape[2], backbone.activation_bytes(1)
    found = engine.batcher.map(work, list(np.argwhere(needed)), lambda _: size)
    leads = np.broadcast_to(own[::-1], needed.shape).astype(np.float32)
    leads[needed] = torch.cat([values for _, values in found]).cpu().numpy()
    return leads


def _groups(source: Window, target: Target) -> dict[str, Array]:
    def among(*parts: range) -> Array:
        return np.isin(np.arange(len(source.token_ids)), [t for part in parts for t in part])

    assert target.rival is not None
    answers = among(*(range(a, b + 1) for a, b in ((target.start, target.end), target.rival)))
    return {
        "question": among(source.question),
        "answers": answers,
        "passage": among(source.passage) & ~answers,
        "special": ~among(source.question, source.unseen, source.passage),
    }
