"""Paired differences between two runs, on the questions that both hold."""

from dataclasses import dataclass

import numpy as np

from layerscope.analysis.bootstrap import Bootstrap
from layerscope.analysis.columns import Columns
from layerscope.analysis.papers.claim_statistics import PER_EXAMPLE, Thirds, top_minus_rest
from layerscope.analysis.results.estimate import Estimate
from layerscope.analysis.sample import Sample
from layerscope.analysis.word_classes import SEMANTIC
from layerscope.data.records import Array
from layerscope.runs.records import TRACE_GROUPS


@dataclass(frozen=True)
class Difference(Estimate):
    questions: int


@dataclass(frozen=True)
class Paired:
    """A run minus the first run."""

    shared_answers: int
    shared_attributions: int
    scores: dict[str, Difference]
    claims: dict[str, Difference]
    # The relative depths at which `semantic` is given.
    depths: Array
    semantic: dict[str, Difference]
    # By group of tokens, at the same depths, on the pairs of questions that both traced.
    trace: dict[str, Difference]


def relative_depths(blocks: int) -> Array:
    return np.linspace(0, 1, blocks + 1)


def at_depths(values: Array, depths: Array) -> Array:
    """[example, layer, ...] interpolated linearly to relative depths."""
    own = relative_depths(values.shape[1] - 1)
    weights = np.array([np.interp(depths, own, unit) for unit in np.eye(len(own))])
    return np.einsum("el...,ld->ed...", values, weights)


class _Pairs:
    """The rows of two runs that hold the same question on the same passage."""

    def __init__(
        self, first: Columns, second: Columns, kept: tuple[Array, Array], of: Sample
    ) -> None:
        keys = [
            np.char.add(columns["passage"], columns["question_key"])[where]
            for columns, where in zip((first, second), kept, strict=True)
        ]
        _, in_first, in_second = np.intersect1d(keys[0], keys[1], return_indices=True)
        self.first, self.second = (
            np.flatnonzero(kept[0])[in_first],
            np.flatnonzero(kept[1])[in_second],
        )
        seed = of.manifest.sampling.seed
        self.bootstrap = Bootstrap(first["cluster"][self.first], of.analysis.resamples, seed)

    def difference(self, first: Array, second: Array) -> Difference:
        differences = second[self.second] - first[self.first]
        known = np.isfinite(differences).all(axis=tuple(range(1, differences.ndim)))
        return Difference.around(self.bootstrap.estimate(differences), questions=int(known.sum()))


def paired_differences(first: Sample, second: Sample) -> Paired:
    depths = relative_depths(min(first.manifest.model.blocks, second.manifest.model.blocks))
    a, b, trace = first.traced, second.traced, {}
    if a.general.any() and b.general.any():
        traced = _Pairs(a, b, (a.general, b.general), first)
        for index, name in enumerate(TRACE_GROUPS):
            trace[name] = traced.difference(
                *(at_depths(c["shares"][:, index], depths) for c in (a, b))
            )
    if not (first.attributed and second.attributed):
        return Paired(0, 0, {}, {}, depths, {}, trace)

    a, b = first.answered, second.answered
    answers = _Pairs(a, b, (a["general"], b["general"]), first)
    scores = {name: answers.difference(a[name], b[name]) for name in ("f1", "em", "confidence")}

    a, b = first.attributed, second.attributed
    general = _Pairs(a, b, (a.general, b.general), first)
    claims = {"1": general.difference(top_minus_rest(first), top_minus_rest(second))}
    thirds = [Thirds.of(each.manifest.model.blocks) for each in (first, second)]
    for claim, statistic in PER_EXAMPLE.items():
        if claim == "6" and not (first.manifest.data.english and second.manifest.data.english):
            continue
        pairs = _Pairs(a, b, (a.quantifier, b.quantifier), first) if claim == "6" else general
        claims[claim] = pairs.difference(statistic(a, thirds[0]), statistic(b, thirds[1]))

    shares = [at_depths(columns["semantic"], depths) for columns in (a, b)]
    semantic = {
        name: general.difference(shares[0][..., index], shares[1][..., index])
        for index, name in enumerate(SEMANTIC)
    }
    return Paired(len(answers.first), len(general.first), scores, claims, depths, semantic, trace)
