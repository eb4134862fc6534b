"""What the checks' summary needs of each checked example."""

from dataclasses import replace

import numpy as np

from layerscope.analysis.features import Features, WordView, word_features
from layerscope.analysis.importance import top_mask, total_variation
from layerscope.qa.sampling import passage_key
from layerscope.records import Array, Span
from layerscope.settings import BASELINES
from layerscope.store.checks import Checked

VARIANTS = (*BASELINES, "wrong_span")
_TREND_FEATURES = ("semantic", "semantic_mass")


def check_features(view: WordView, checked: Checked) -> Features:
    passage = passage_key(view.measurement.example.context)
    own = _BY_CHECK[checked.check](view, checked.arrays)
    return {"passage": passage, "abstained": False, **own}


def _with_norms(view: WordView, norms: Array, focus: Span | None = None) -> WordView:
    measured = view.measurement
    attribution = replace(measured.attribution, norms=norms)
    changed = replace(measured, attribution=attribution, focus=focus or measured.focus)
    return replace(view, measurement=changed)


def _shared_top_words(view: WordView, other: WordView) -> Array:
    """By layer: the % of the first view's top words that the other has on top too."""
    ours, theirs = (top_mask(v.passage_importance, view.analysis.top_words) for v in (view, other))
    count = ours.sum(axis=1)
    return 100 * (ours & theirs).sum(axis=1) / np.where(count, count, np.nan)


def rank_correlation(first: Array, second: Array) -> Array:
    """Spearman's, row by row; NaN where a row is constant."""
    # Here, since it takes half a second to import.
    from scipy.stats import rankdata

    a, b = (rankdata(each, axis=-1) - (each.shape[-1] + 1) / 2 for each in (first, second))
    scale = np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1)
    return (a * b).sum(axis=-1) / np.where(scale > 0, scale, np.nan)


def _convergence(view: WordView, arrays: dict[str, Array]) -> Features:
    denser, attribution = _with_norms(view, arrays["norms"]), view.measurement.attribution
    return {
        "gap": np.abs(attribution.gap),
        "nodes": attribution.nodes,
        "denser_gap": np.abs(arrays["gap"]),
        "denser_nodes": arrays["nodes"],
        "distance": total_variation(view.importance[0], denser.importance[0]),
        "shared_top_words": _shared_top_words(view, denser),
    }


def _baseline(view: WordView, arrays: dict[str, Array]) -> Features:
    own = word_features(view)
    features = {name: own[name] for name in _TREND_FEATURES}
    for variant in VARIANTS:
        if variant in arrays:
            focus = Span(*arrays["wrong_focus"]) if variant == "wrong_span" else None
            other = _with_norms(view, arrays[variant], focus)
            found = word_features(other) | {"shared_top_words": _shared_top_words(view, other)}
        else:
            found = {name: np.nan * own[name] for name in _TREND_FEATURES}
            found["shared_top_words"] = np.full(len(own["gap"]), np.nan)
        features |= {f"{variant}.{k}": found[k] for k in (*_TREND_FEATURES, "shared_top_words")}
    passage_words = view.passage_importance.shape[1]
    return features | {"chance": 100 * min(1, view.analysis.top_words / passage_words)}


def _faithfulness(view: WordView, arrays: dict[str, Array]) -> Features:
    return {"whole": arrays["whole"][0], "fall": arrays["whole"][0] - arrays["probability"]}


def _randomisation(view: WordView, arrays: dict[str, Array]) -> Features:
    stages = [_with_norms(view, norms) for norms in arrays["norms"]]
    # Outside the scope all is zero, and those ties would count as agreement.
    in_scope = view.measurement.window.passage if view.recipe.scope != "tokens" else slice(None)
    ours = view.importance[0][:, in_scope]
    return {
        "rank_correlation": [rank_correlation(ours, s.importance[0][:, in_scope]) for s in stages],
        "shared_top_words": [_shared_top_words(view, stage) for stage in stages],
    }


_BY_CHECK = {
    "convergence": _convergence,
    "baseline": _baseline,
    "faithfulness": _faithfulness,
    "randomisation": _randomisation,
}
