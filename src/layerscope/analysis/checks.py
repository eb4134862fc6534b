"""The checks of a run: estimates by layer, and a verdict for each layer."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from layerscope.analysis.bootstrap import Estimate
from layerscope.analysis.check_features import VARIANTS
from layerscope.analysis.claims import PER_EXAMPLE, Thirds
from layerscope.analysis.sample import Columns, Sample
from layerscope.records import Array
from layerscope.store.checks import FILLERS, MODES, PERCENTS, PROTECTIONS, RANKINGS, STAGES

MIN_CHECKED_PASSAGES = 10
TRENDS = ("2a", "2b", "2c", "3")
# What each check's statistic must clear; only convergence's from below. The bars are ours.
BARS = {"convergence": 0.05, "baseline": 50.0, "faithfulness": 0.05, "randomisation": 0.5}

# The statistic [example, layer], and the check's other figures.
Outcome = tuple[Array, dict[str, Any]]


def summarise_checks(sample: Sample) -> dict[str, Any]:
    summary: dict[str, Any] = {}
    for name, columns in sample.checks.items():
        values, figures = _BY_CHECK[name](columns)
        statistic, passages = columns.bootstrap.estimate(values), len(set(columns["passage"]))
        summary[name] = {
            "examples": len(values),
            "passages": passages,
            "statistic": statistic,
            "bar": BARS[name],
            "verdicts": _verdicts(name, statistic, passages),
            **figures,
        }
    return summary


def _verdicts(name: str, statistic: Estimate, passages: int) -> list[str]:
    above, below = statistic["low"] > BARS[name], statistic["high"] < BARS[name]
    passed, failed = (below, above) if name == "convergence" else (above, below)
    enough = passages >= MIN_CHECKED_PASSAGES
    verdicts = np.select(
        [passed & enough, failed & enough], ["passed", "failed"], "inconclusive"
    ).tolist()
    if name == "faithfulness":
        # Above the last layer, no position can reach the answer's.
        verdicts[-1] = "not applicable"
    return verdicts


def _convergence(columns: Columns) -> Outcome:
    names = ("gap", "nodes", "denser_gap", "denser_nodes", "shared_top_words")
    return columns["distance"], {name: columns.bootstrap.estimate(columns[name]) for name in names}


def _baseline(columns: Columns) -> Outcome:
    estimate, thirds = columns.bootstrap.estimate, Thirds.of(columns["semantic"].shape[1] - 1)
    own = {claim: PER_EXAMPLE[claim](columns, thirds) for claim in TRENDS}
    shared = {variant: columns[f"{variant}.shared_top_words"] for variant in VARIANTS}
    shared = {variant: values for variant, values in shared.items() if np.isfinite(values).any()}
    variants = {}
    for variant, values in shared.items():
        theirs = {c: PER_EXAMPLE[c](columns.under(f"{variant}."), thirds) for c in TRENDS}
        variants[variant] = {
            "shared_top_words": estimate(values),
            "trends": {claim: estimate(theirs[claim]) for claim in TRENDS},
            "trend_changes": {claim: estimate(theirs[claim] - own[claim]) for claim in TRENDS},
        }
    baselines = [
        columns[f"{variant}.shared_top_words"] for variant in shared if variant != "wrong_span"
    ]
    return np.mean(baselines or [columns["mask.shared_top_words"]], axis=0), {
        "chance": estimate(columns["chance"]),
        "trends": {claim: estimate(values) for claim, values in own.items()},
        "variants": variants,
    }


def _faithfulness(columns: Columns) -> Outcome:
    estimate, conditions = columns.bootstrap.estimate, []
    for index, names in zip(
        np.ndindex(len(MODES), len(FILLERS), len(PROTECTIONS)),
        itertools.product(MODES, FILLERS, PROTECTIONS),
        strict=True,
    ):
        by_ranking = np.moveaxis(columns["fall"][:, :, *index], 2, 0)
        falls = dict(zip(RANKINGS, by_ranking, strict=True))
        # A good ranking makes the probability fall when removed, and keeps it up when kept.
        sign = 1 if names[0] == "removed" else -1
        leads = {
            name: sign * (falls["importance"] - falls[name]).mean(axis=-1) for name in RANKINGS[1:]
        }
        if names == ("removed", "mean_state", "answer_protected"):
            statistic = leads["random"]
        conditions.append(
            dict(zip(("mode", "filler", "protection"), names, strict=True))
            | {
                "fall": {name: estimate(values) for name, values in falls.items()},
                "mean_fall": {
                    name: estimate(values.mean(axis=-1)) for name, values in falls.items()
                },
                "lead_over": {name: estimate(values) for name, values in leads.items()},
            }
        )
    whole = estimate(columns["whole"])
    return statistic, {"probability": whole, "percents": PERCENTS, "conditions": conditions}


def _randomisation(columns: Columns) -> Outcome:
    """Measured from the intact model's, or a ranking of noise would pass by never agreeing."""
    correlation = columns["rank_correlation"]
    stages = {
        stage: {
            name: columns.bootstrap.estimate(columns[name][:, index])
            for name in ("rank_correlation", "shared_top_words")
        }
        for index, stage in enumerate(STAGES)
    }
    return correlation[:, 0] - correlation[:, -1], {"stages": stages}


_BY_CHECK: dict[str, Callable[[Columns], Outcome]] = {
    "convergence": _convergence,
    "baseline": _baseline,
    "faithfulness": _faithfulness,
    "randomisation": _randomisation,
}
