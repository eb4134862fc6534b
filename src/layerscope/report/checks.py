"""The checks in words and tables."""

from collections.abc import Iterator
from typing import Any

from layerscope.analysis.checks import MIN_CHECKED_PASSAGES, TRENDS
from layerscope.analysis.claims import CLAIMS
from layerscope.report.table_formats import Table, at
from layerscope.report.wording import count, label, layer_list
from layerscope.store.checks import RANKINGS

Checks = dict[str, Any]

# The statistic, the side of the bar that passes, and the digits to show.
STATISTICS = {
    "convergence": ("distance from a denser integration", "under", 3),
    "baseline": ("% of top words that other baselines share", "over", 0),
    "faithfulness": ("fall in probability beyond a random ranking's", "over", 2),
    "randomisation": ("rank correlation lost to re-initialising", "over", 2),
}
_MEANINGS = {
    "convergence": ("a denser integration agrees", "a denser integration disagrees"),
    "baseline": (
        "most top words stay under other baselines",
        "most top words change with the baseline",
    ),
    "faithfulness": (
        "the top positions besides the answer matter more than random ones",
        "removing the top positions besides the answer hurts little more than removing random "
        "ones, or less",
    ),
    "randomisation": (
        "the ranking depends on the weights above",
        "much of the ranking survives re-initialising the weights above",
    ),
}


def check_sentences(checks: Checks) -> list[str]:
    sentences = []
    for name, check in checks.items():
        opening = f"{name.capitalize()} check, on {count(check['examples'], 'question')}"
        if check["passages"] < MIN_CHECKED_PASSAGES:
            sentences.append(f"{opening}: a verdict needs {MIN_CHECKED_PASSAGES} passages.")
            continue
        passed, failed = _MEANINGS[name]
        meanings = {"passed": f" ({passed})", "failed": f" ({failed})", "inconclusive": ""}
        parts = [
            f"{verdict} at {layer_list(layers)}{meaning}"
            for verdict, meaning in meanings.items()
            if (layers := [i for i, each in enumerate(check["verdicts"]) if each == verdict])
        ]
        sentences.append(f"{opening}: {'; '.join(parts)}.")
        if name == "randomisation":
            sentences[-1] += _survives_a_new_head(check)
    return sentences


def _survives_a_new_head(check: dict[str, Any]) -> str:
    lows = check["stages"]["head"]["rank_correlation"]["low"]
    layers = [layer for layer, low in enumerate(lows) if (low or 0) > check["bar"]]
    return (
        f" A random span head alone leaves most of the ranking at {layer_list(layers)}."
        if layers
        else ""
    )


def pass_rule(name: str, check: dict[str, Any]) -> str:
    statistic, side, _ = STATISTICS[name]
    return f"{statistic}; passes {side} {check['bar']:g}"


def condition_name(condition: dict[str, Any]) -> str:
    return ", ".join(label(condition[part]) for part in ("mode", "filler", "protection"))


def check_tables(checks: Checks) -> Iterator[Table]:
    if not checks:
        return
    rows = [
        [name, layer, at(check["statistic"], layer), check["bar"], verdict]
        for name, check in checks.items()
        for layer, verdict in enumerate(check["verdicts"])
    ]
    yield Table("checks", "The checks", ["check", "layer", "statistic", "bar", "verdict"], rows, 3)
    for name, check in checks.items():
        yield from _TABLES[name](check, range(len(check["verdicts"])))


def _convergence(check: dict[str, Any], layers: range) -> Iterator[Table]:
    names = ["gap", "nodes", "denser_gap", "denser_nodes", "shared_top_words"]
    rows = [[i, *(at(check[name], i) for name in ["statistic", *names])] for i in layers]
    columns = ["layer", "distance", *map(label, names)]
    yield Table("check_convergence", "The run against a denser integration", columns, rows, 3)


def _baseline(check: dict[str, Any], layers: range) -> Iterator[Table]:
    variants = check["variants"]
    rows = [[i, *(at(each["shared_top_words"], i) for each in variants.values())] for i in layers]
    title = "% of the run's top words that stay on top"
    yield Table("check_baseline", title, ["layer", *map(label, variants)], rows)
    rows = [
        [f"{claim}. {CLAIMS[claim][0]}", label(name), check["trends"][claim]]
        + [each[part][claim] for part in ("trends", "trend_changes")]
        for claim in TRENDS
        for name, each in variants.items()
    ]
    columns = ["claim", "variant", "in the run", "in the variant", "change"]
    yield Table("check_trends", "The trends on the checked questions, in points", columns, rows)


def _faithfulness(check: dict[str, Any], layers: range) -> Iterator[Table]:
    rows = [
        [condition_name(each), i, *(at(lead, i) for lead in each["lead_over"].values())]
        for each in check["conditions"]
        for i in layers
    ]
    columns = ["top positions", "layer", *(f"over {label(name)}" for name in RANKINGS[1:])]
    title = "By how much the run's ranking beats the others, in probability"
    yield Table("check_faithfulness_leads", title, columns, rows, 2)
    rows = [
        [condition_name(each), i, percent, *(at(each["fall"][name], i, j) for name in RANKINGS)]
        for each in check["conditions"]
        for i in layers
        for j, percent in enumerate(check["percents"])
    ]
    columns = ["top positions", "layer", "% of positions", *map(label, RANKINGS)]
    yield Table("check_faithfulness", "Fall in the answer's probability", columns, rows, 2)


def _randomisation(check: dict[str, Any], layers: range) -> Iterator[Table]:
    rows = [
        [label(stage), i, at(each["rank_correlation"], i), at(each["shared_top_words"], i)]
        for stage, each in check["stages"].items()
        for i in layers
    ]
    columns = ["re-initialised", "layer", "rank correlation", label("shared_top_words")]
    yield Table("check_randomisation", "What survives re-initialising", columns, rows, 2)


_TABLES = {
    "convergence": _convergence,
    "baseline": _baseline,
    "faithfulness": _faithfulness,
    "randomisation": _randomisation,
}
