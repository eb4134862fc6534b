"""What differs between runs, in sentences: their settings, their sizes, and their results."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from layerscope.analysis.block_roles import blocks_that
from layerscope.analysis.comparison import Difference, Paired
from layerscope.analysis.papers.claim_statistics import CLAIMS
from layerscope.analysis.papers.claims import Claims
from layerscope.analysis.papers.verdicts import MIN_PASSAGES
from layerscope.analysis.results.tables import Table
from layerscope.analysis.results.wording import count, effect, layer_list, listed
from layerscope.analysis.sections.coverage import Coverage
from layerscope.analysis.sections.layer_map import LayerMap
from layerscope.report.contents import Report

_SCORES = {
    "f1": ("F1", "points"),
    "em": ("exact match", "points"),
    "confidence": ("confidence", ""),
}
# Rounding alone leaves differences of this size between two runs of one model.
_NEGLIGIBLE = 1e-4


def settings_table(runs: Mapping[str, Report]) -> Table:
    """The settings in which the runs differ."""
    settings = [_settings(run) for run in runs.values()]
    rows = [
        [name, *(str(each[name]) for each in settings)]
        for name in settings[0]
        if len({each[name] for each in settings}) > 1
    ]
    return Table("settings", "Settings that differ", ["setting", *runs], rows)


def _settings(run: Report) -> dict[str, Any]:
    manifest = run[Coverage].manifest
    own = asdict(manifest.answering) | asdict(manifest.recipe)
    return {
        "model": f"{manifest.model.name} ({manifest.model.fingerprint[:8]})",
        "data": f"{manifest.data.name} ({manifest.data.fingerprint[:8]})",
        "questions attributed": run[Coverage].counts.general,
        "pairs traced": run[LayerMap].trace.pairs,
        "seed": manifest.sampling.seed,
        "precision": manifest.precision,
        "versus": manifest.versus,
        **{name.replace("_", " "): value for name, value in own.items()},
    }


def quantities(paired: Paired) -> list[tuple[str, str, str, Difference]]:
    """Each paired difference that has data, with its name, what it is, and its unit."""
    found = [(name, *_SCORES[name], each) for name, each in paired.scores.items()]
    found += [
        (f"claim {name}", f"“{CLAIMS[name][0].lower()}”", CLAIMS[name][2], each)
        for name, each in paired.claims.items()
    ]
    return [each for each in found if each[-1].questions]


def what_differs(runs: Mapping[str, Report], paired: Mapping[str, Paired]) -> Iterator[str]:
    names = [row[0] for row in settings_table(runs).rows]
    yield f"The runs differ in: {listed(names)}." if names else "The runs have the same settings."
    for name, run in runs.items():
        blocks = run[LayerMap].blocks
        roles = [
            f"{verb} in {layer_list(found, 'block')}"
            for role, verb in (("reads", "reads the question"), ("picks", "picks the answer"))
            if (found := blocks_that(role, blocks))
        ]
        if roles:
            yield f"{name}, of {count(len(blocks), 'block')}, {'; it '.join(roles)}."
    first = next(iter(runs))
    for name, each in paired.items():
        yield from _results(name, first, each)
        if Claims in runs[name] and Claims in runs[first]:
            yield from _verdicts(name, runs[name][Claims], runs[first][Claims])


def _results(name: str, first: str, paired: Paired) -> Iterator[str]:
    traced = paired.trace.get("question")
    if traced and traced.questions:
        depths = paired.depths[_is_clear(traced) | _is_clear(paired.trace["answers"])]
        where = listed([f"{depth:.2f}" for depth in depths])
        yield (
            f"On the {count(traced.questions, 'pair')} that both traced, the layer map of {name} "
            + (
                f"differs from that of {first} at relative depth {where}."
                if where
                else f"does not differ clearly from that of {first}."
            )
        )
    if found := quantities(paired):
        clear = [f"{what} {effect(each, unit)}" for _, what, unit, each in found if _is_clear(each)]
        shared = count(max(paired.shared_answers, paired.shared_attributions), "question")
        yield (
            f"On the {shared} that {name} shares with {first}, "
            + (f"it differs in {'; '.join(clear)}." if clear else "no result differs clearly.")
        )
    elif not (traced and traced.questions):
        yield f"{name} shares no question with {first}, so there are no paired differences."


def _verdicts(name: str, own: Claims, first: Claims) -> Iterator[str]:
    changed = [
        (a, b) for a, b in zip(own.claims, first.claims, strict=True) if a.verdict != b.verdict
    ]
    if by_size := sum(min(a.passages, b.passages) < MIN_PASSAGES for a, b in changed):
        yield (
            f"{name} has another verdict on {count(len(changed), 'claim')}. For {by_size} of them "
            f"the cause is size: a verdict needs {MIN_PASSAGES} passages, and one run has fewer."
        )
    elif changed:
        yield (
            f"{name} has another verdict on {count(len(changed), 'claim')}. A smaller sample "
            "leaves more claims open, so judge by the paired differences."
        )


def _is_clear(difference: Difference) -> Any:
    return np.logical_or(difference.low > _NEGLIGIBLE, difference.high < -_NEGLIGIBLE)
