"""Every analysis of a run, as summary.json holds them."""

from dataclasses import asdict
from typing import Any

import numpy as np

from layerscope.analysis.bootstrap import Estimate
from layerscope.analysis.checks import summarise_checks
from layerscope.analysis.claims import Thirds, confidence_groups, judge_claims
from layerscope.analysis.divergence import as_matrix, variant_names
from layerscope.analysis.features import CONFIDENCES
from layerscope.analysis.plateau import plateau_start
from layerscope.analysis.pruning import name_roles, summarise_pruning
from layerscope.analysis.sample import Columns, Sample
from layerscope.analysis.word_classes import PARTS_OF_SPEECH, SEMANTIC
from layerscope.qa.scoring import changed_by_null_rule, official_scores
from layerscope.records import DISTANCES, Array
from layerscope.settings import Recipe
from layerscope.store.pruning import PruningResult
from layerscope.text.english import QUESTION_TYPES

Summary = dict[str, Any]


def summarise(sample: Sample) -> Summary:
    manifest, columns = sample.manifest, sample.attributed
    divergence = _divergence(sample)
    plateau = _plateau(sample)
    summary = {
        "run": manifest.to_json(),
        "analysis": asdict(sample.analysis),
        "layers": manifest.model.blocks + 1,
        "thirds": {
            name: list(part) for name, part in vars(Thirds.of(manifest.model.blocks)).items()
        },
        "counts": _counts(sample),
        "scores": _scores(sample),
        "convergence": _convergence(columns, manifest.recipe),
        "claims": judge_claims(sample),
        "divergence": divergence,
        "plateau": plateau,
        "semantic": _shares(columns, "semantic", SEMANTIC, columns.general, plateau["first_layer"]),
        "distances": _distances(columns),
    }
    abstained = columns["abstained"] & columns["general"]
    if abstained.any():
        summary["semantic_abstained"] = _shares(columns, "semantic", SEMANTIC, abstained)
    if manifest.data.english:
        summary["divergence_by_question_type"] = _by_question_type(sample)
        summary["parts_of_speech"] = _shares(columns, "speech", PARTS_OF_SPEECH, columns.general)
        summary["quantifier"] = _quantifier(sample)
    if sample.pruning:
        summary["pruning"] = {
            r.settings["kind"]: _pruning(sample, r, plateau) for r in sample.pruning
        }
    if sample.checks:
        summary["checks"] = summarise_checks(sample)
    return summary


def _pruning(sample: Sample, result: PruningResult, plateau: dict[str, Any]) -> dict[str, Any]:
    pruning = summarise_pruning(result, sample.analysis.resamples)
    drops = {each["block"]: each["drop"] for each in pruning["blocks"]}
    layers, threshold = sample.manifest.model.blocks + 1, sample.analysis.verification_drop
    return pruning | {"roles": name_roles(layers, plateau, drops, threshold)}


def _counts(sample: Sample) -> dict[str, Any]:
    columns = sample.attributed
    return {
        "planned": sample.manifest.planned,
        "attributed": len(columns["rank"]),
        "general": columns["general"].sum(),
        "added_quantifier": (~columns["general"]).sum(),
        "abstained": (columns["abstained"] & columns["general"]).sum(),
        "averaged": columns.general.sum(),
        "passages": columns.bootstrap.passages(columns.general),
        "controls": len(sample.controls["rank"]) if sample.controls else 0,
        "answered": len(sample.answered["rank"]),
        "skipped": [{"id": each.id, "reason": each.reason} for each in sample.skipped],
        "damaged": sample.damaged,
    }


def _scores(sample: Sample) -> dict[str, Any]:
    predictions, answered = sample.general_predictions, sample.answered
    scores: dict[str, Any] = official_scores(
        [(each, each.answer) for each in predictions],
        version_2=sample.manifest.data.has_unanswerable,
    )
    if "f1" in scores:
        scores["intervals"] = {
            name: answered.bootstrap.estimate(answered[name], answered["general"])
            for name in ("em", "f1")
        }
    if sample.manifest.answering.abstain:
        scores["changed_by_null_rule"] = changed_by_null_rule([each.answer for each in predictions])
    return scores


def _convergence(columns: Columns, recipe: Recipe) -> dict[str, Any]:
    gaps = np.abs(columns["gap"])
    flagged = gaps > recipe.flagged_above
    return {
        "tolerance": recipe.tolerance,
        "integrals": gaps.size,
        "flagged": flagged.sum(),
        "flagged_by_layer": flagged.sum(axis=0),
        "gap": columns.bootstrap.estimate(gaps),
        "largest_gap": gaps.max(axis=0),
        "nodes": columns.bootstrap.estimate(columns["nodes"]),
    }


def _maps(columns: Columns, pairs: Array, where: Array) -> Estimate:
    estimate = columns.bootstrap.estimate(pairs, where)
    return {name: as_matrix(values) for name, values in estimate.items()}


def _divergence(sample: Sample) -> dict[str, Any]:
    columns, maps = sample.attributed, {}
    among_blocks = np.triu_indices(sample.manifest.model.blocks, 1)
    for index, name in enumerate(variant_names(sample.analysis.top_k)):
        estimate = _maps(columns, columns["divergence"][:, index], columns.general)
        # The published ranges leave out the diagonal and layer 0.
        cells = estimate["mean"][1:, 1:][among_blocks]
        maps[name] = estimate | {
            "range": _range(cells),
            "shuffled": _maps(columns, columns["shuffled"][:, index], columns.general),
        }
    return maps


def _range(values: Array) -> list[float] | None:
    known = values[np.isfinite(values)]
    return [known.min(), known.max()] if known.size else None


def _by_question_type(sample: Sample) -> dict[str, Any]:
    columns, by_type = sample.attributed, {}
    for name in QUESTION_TYPES:
        where = columns.general & (columns["question_type"] == name)
        by_type[name] = {"count": where.sum()} | {
            variant: _maps(columns, columns["divergence"][:, index], where)
            for index, variant in enumerate(variant_names(sample.analysis.top_k))
            if where.any()
        }
    return by_type


def _plateau(sample: Sample) -> dict[str, Any]:
    columns = sample.attributed
    retained = variant_names(sample.analysis.top_k).index("top2_retained")
    maps = as_matrix(columns.bootstrap.mean(columns["divergence"][:, retained], columns.general))
    starts = plateau_start(maps, sample.analysis.plateau_share)
    known = np.isfinite(maps.sum(axis=(1, 2)))
    bounds = [None, None]
    if known[1:].any():
        bounds = np.quantile(starts[1:][known[1:]], [0.025, 0.975], method="nearest").tolist()
    return {
        "first_layer": int(starts[0]) if known[0] else None,
        "low": bounds[0],
        "high": bounds[1],
    }


def _shares(
    columns: Columns, feature: str, names: tuple[str, ...], where: Array, plateau: int | None = None
) -> dict[str, Any]:
    shares = {}
    for index, name in enumerate(names):
        estimate = columns.bootstrap.estimate(columns[feature][..., index], where)
        chance = columns.bootstrap.estimate(columns[f"{feature}_chance"][:, index], where)
        shares[name] = estimate | {"chance": chance}
        if plateau is not None:
            shares[name]["range_distinctive"] = _range(estimate["mean"][:plateau])
            shares[name]["range_plateau"] = _range(estimate["mean"][plateau:])
    return shares


def _distances(columns: Columns) -> dict[str, Any]:
    return {
        name: columns.bootstrap.estimate(values, columns.general)
        | {"count": (columns.general & np.isfinite(values).any(axis=1)).sum()}
        for name, values in zip(DISTANCES, np.moveaxis(columns["distances"], -1, 0), strict=True)
    }


def _quantifier(sample: Sample) -> dict[str, Any]:
    columns, answered = sample.attributed, sample.answered
    ratios = {}
    for form in ("report", "authors"):
        values = columns[f"numbers_{form}"]
        where = columns.quantifier & np.isfinite(values[:, 0])
        ratios[form] = columns.bootstrap.estimate(values, where) | {"count": where.sum()}
    groups = {}
    for name, where in confidence_groups(answered).items():
        # An abstention is right or wrong like any answer, but has no confidence of its own.
        given = where & answered.counted
        groups[name] = {
            "count": where.sum(),
            "abstained": (where & answered["abstained"]).sum(),
            "em": answered.bootstrap.estimate(answered["em"], where),
            **{kind: answered.bootstrap.estimate(answered[kind], given) for kind in CONFIDENCES},
        }
    return {"ratios": ratios, "groups": groups}
