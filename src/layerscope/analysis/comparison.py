"""The differences between runs: paired on the questions that they share, or else unpaired."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from layerscope.analysis.columns import Columns
from layerscope.analysis.papers.claim_statistics import CLAIMS
from layerscope.analysis.papers.verdicts import claim_measures
from layerscope.analysis.sample import Sample
from layerscope.analysis.section import Measure
from layerscope.analysis.statistics import (
    PERCENT,
    RATE,
    Clusters,
    JudgedDifference,
    Mean,
    Scale,
    Side,
    judge_family,
    unpaired_difference,
)
from layerscope.analysis.word_classes import SEMANTIC
from layerscope.data.records import Array
from layerscope.data.scoring import rule_name
from layerscope.runs.manifest import Manifest
from layerscope.runs.records import TRACE_GROUPS

Part = Literal["scores", "trace", "claims", "semantic"]
# Runs that share less of the smaller one's questions than this are also compared unpaired.
_MOSTLY_SHARED = 0.75
_TRACED_TOKENS = {
    "question": "the question's tokens",
    "answers": "the two answers' tokens",
    "passage": "the rest of the passage",
    "special": "the special tokens",
}


class Quantity(NamedTuple):
    """Something that a run measures on each question, or on each question at each depth."""

    part: Part
    name: str
    measure: Measure
    # The settings that say what is measured. Runs that differ in them are not subtracted.
    definition: Mapping[str, Any]


@dataclass(frozen=True)
class RunDifference:
    """A run's mean of one quantity, minus that of the first run."""

    part: Part
    name: str
    # The quantity as a sentence names it.
    about: str
    unit: str
    paired: bool
    # How many questions it rests on, in the first run and in the other.
    questions: tuple[int, int]
    # For the parts "trace" and "semantic" it has a cell for each depth, and otherwise one cell.
    difference: JudgedDifference

    @property
    def by_depth(self) -> bool:
        return self.part in ("trace", "semantic")

    def cells(self) -> list[JudgedDifference]:
        return [self.difference.cell(index) for index in range(len(self.difference.mean))]


@dataclass(frozen=True)
class AgainstFirst:
    """All that is found by setting one run against the first."""

    shared_answers: int
    shared_attributions: int
    # The relative depths of the shallower model's layers.
    depths: Array
    differences: list[RunDifference]
    # By part and name, each quantity that is not subtracted, with the settings that differ.
    unlike: dict[tuple[Part, str], tuple[str, ...]]


def against_first(samples: Mapping[str, Sample]) -> dict[str, AgainstFirst]:
    """Sets each later run against the first, and tests all the differences as one family."""
    first, *_ = samples.values()
    later = {name: _untested(first, sample) for name, sample in list(samples.items())[1:]}
    tested = iter(judge_family([each.mean for _, found in later.values() for each in found]))
    return {
        name: replace(result, differences=[each.judged(next(tested)) for each in found])
        for name, (result, found) in later.items()
    }


def importance_definition(manifest: Manifest) -> dict[str, Any]:
    """The settings that say what importance is. The others only say how exact it is."""
    recipe = manifest.recipe
    return {
        "method": recipe.method,
        "target": recipe.target,
        "rival": manifest.versus,
        "baseline": recipe.baseline,
        "scope": recipe.scope,
        **_words_definition(manifest),
    }


def relative_depths(blocks: int) -> Array:
    return np.linspace(0, 1, blocks + 1)


def at_depths(values: Array, depths: Array) -> Array:
    """[example, layer, ...] interpolated linearly to relative depths."""
    own = relative_depths(values.shape[1] - 1)
    weights = np.array([np.interp(depths, own, unit) for unit in np.eye(len(own))])
    return np.einsum("el...,ld->ed...", values, weights)


class _Subtracted(NamedTuple):
    """A `RunDifference` before it is tested."""

    quantity: Quantity
    paired: bool
    questions: tuple[int, int]
    mean: Mean

    def judged(self, difference: JudgedDifference) -> RunDifference:
        part, name, measure, _ = self.quantity
        return RunDifference(
            part, name, measure.name, measure.unit, self.paired, self.questions, difference
        )


def _untested(first: Sample, second: Sample) -> tuple[AgainstFirst, list[_Subtracted]]:
    depths = relative_depths(min(first.manifest.model.blocks, second.manifest.model.blocks))
    own = {(each.part, each.name): each for each in _quantities(second, depths)}
    found: list[_Subtracted] = []
    unlike = {}
    for theirs in _quantities(first, depths):
        if ours := own.get((theirs.part, theirs.name)):
            if names := [k for k, v in theirs.definition.items() if ours.definition[k] != v]:
                unlike[theirs.part, theirs.name] = tuple(names)
            else:
                found += _subtracted(theirs, ours)
    a, b = first.answered, second.answered
    answers = len(_shared(a, a["general"], b, b["general"])[0])
    a, b = first.attributed, second.attributed
    attributions = len(_shared(a, a.general, b, b.general)[0])
    return AgainstFirst(answers, attributions, depths, [], unlike), found


def _quantities(sample: Sample, depths: Array) -> list[Quantity]:
    """Those of which the run has any value."""
    found = [*_scores(sample), *_traced(sample, depths), *_attributed(sample, depths)]
    return [each for each in found if _known(each.measure).any()]


def _scores(sample: Sample) -> Iterator[Quantity]:
    if not (columns := sample.answered):
        return
    rule = {"scoring rule": rule_name(sample.language, sample.manifest.data.has_unanswerable)}
    for name, about in (("f1", "F1"), ("em", "exact match")):
        measure = Measure(about, "points", columns, columns[name], columns["general"], RATE)
        yield Quantity("scores", name, measure, rule)
    values = columns["confidence"]
    measure = Measure("confidence", "", columns, values, columns.general, Scale(0, 1))
    yield Quantity("scores", "confidence", measure, {})


def _traced(sample: Sample, depths: Array) -> Iterator[Quantity]:
    if not (columns := sample.traced):
        return
    for index, name in enumerate(TRACE_GROUPS):
        about = f"the share of the choice in {_TRACED_TOKENS[name]}"
        values = at_depths(columns["shares"][:, index], depths)
        yield Quantity("trace", name, Measure(about, "", columns, values, columns.general), {})


def _attributed(sample: Sample, depths: Array) -> Iterator[Quantity]:
    if not (columns := sample.attributed):
        return
    importance = importance_definition(sample.manifest)
    for claim, measure in claim_measures(sample).items():
        about = f"the effect of claim {claim} (“{CLAIMS[claim][0].lower()}”)"
        # Claim 4 is about distances between hidden states, in which importance plays no part.
        definition = _words_definition(sample.manifest) if claim.startswith("4") else importance
        yield Quantity("claims", claim, measure._replace(name=about), definition)
    for index, name in enumerate(SEMANTIC):
        about = f"the share of {name} words among the top words"
        values = at_depths(columns["semantic"][..., index], depths)
        measure = Measure(about, "points", columns, values, columns.general, PERCENT)
        yield Quantity("semantic", name, measure, importance)


def _words_definition(manifest: Manifest) -> dict[str, Any]:
    """The settings that say which words count as the answer's and as the query's."""
    return {
        "the span that is explained": manifest.recipe.positions,
        "whether the text is English": manifest.data.english,
    }


def _subtracted(first: Quantity, second: Quantity) -> Iterator[_Subtracted]:
    a, b = first.measure, second.measure
    in_a, in_b = _known(a), _known(b)
    values_a, values_b = (each.values.reshape(len(each.values), -1) for each in (a, b))
    rows_a, rows_b = _shared(a.columns, in_a, b.columns, in_b)
    if shared := len(rows_a):
        # --pair-by joins passages into larger clusters, and either run may have used it.
        clusters = min(
            a.columns["cluster"][rows_a], b.columns["cluster"][rows_b], key=lambda c: len(set(c))
        )
        differences = values_b[rows_b] - values_a[rows_a]
        mean = Clusters(clusters).mean(differences, None, a.scale.of_differences)
        yield _Subtracted(first, True, (shared, shared), mean)
    sizes = int(in_a.sum()), int(in_b.sum())
    if shared < _MOSTLY_SHARED * min(sizes):
        side_a = Side(values_a[in_a], a.columns["cluster"][in_a])
        side_b = Side(values_b[in_b], b.columns["cluster"][in_b])
        yield _Subtracted(first, False, sizes, unpaired_difference(side_a, side_b, a.scale))


def _known(measure: Measure) -> Array:
    """The rows that count and have a value."""
    return measure.where & np.isfinite(measure.values.reshape(len(measure.values), -1)).all(axis=1)


def _shared(a: Columns, in_a: Array, b: Columns, in_b: Array) -> tuple[Array, Array]:
    """The rows of either run that hold the same question on the same passage, in one order."""
    rows_a, rows_b = (
        {(columns["passage"][row], columns["question_key"][row]): row for row in np.flatnonzero(at)}
        for columns, at in ((a, in_a), (b, in_b))
    )
    pairs = np.array([(row, rows_b[key]) for key, row in rows_a.items() if key in rows_b], int)
    return pairs.reshape(-1, 2)[:, 0], pairs.reshape(-1, 2)[:, 1]
