"""The checks as curves by layer."""

from collections.abc import Iterator
from typing import Any

from layerscope.report.checks import Checks
from layerscope.report.curves import Chart, measured
from layerscope.report.wording import label


def _chart(name: str, title: str, y_label: str, estimates: dict[str, Any]) -> Chart:
    series = [
        measured(label(key), index, list(range(len(each["mean"]))), each)
        for index, (key, each) in enumerate(estimates.items())
    ]
    return Chart(f"check_{name}", title, y_label, series)


def check_charts(checks: Checks) -> Iterator[Chart]:
    if check := checks.get("convergence"):
        estimates = {"distance": check["statistic"], "gap": check["gap"]}
        yield _chart("convergence", "The run against a denser integration", "mean", estimates)
    if check := checks.get("baseline"):
        shared = {name: each["shared_top_words"] for name, each in check["variants"].items()}
        yield _chart("baseline", "Top words that stay on top", "% of the run's top words", shared)
    for each in checks.get("faithfulness", {}).get("conditions", ()):
        if each["filler"] == "mean_state":
            name = f"faithfulness_{each['mode']}_{each['protection']}"
            title = f"Top positions {each['mode']}, {label(each['protection'])}"
            yield _chart(name, title, "mean fall in probability", each["mean_fall"])
    if check := checks.get("randomisation"):
        stages = {name: each for name, each in check["stages"].items() if name != "nothing"}
        for name, title in {
            "rank_correlation": "The ranking after re-initialising",
            "shared_top_words": "The top words after re-initialising",
        }.items():
            estimates = {stage: each[name] for stage, each in stages.items()}
            yield _chart(f"randomisation_{name}", title, label(name), estimates)
