"""The results page's tables of what `layerscope check` found."""

from typing import Any

from kept import Rows, checked_models, named, shown
from layerscope.analysis.results.wording import label
from layerscope.checks.baseline import TRENDS
from layerscope.checks.section import check_named


def _least_to_greatest(estimate: dict[str, Any], layers: list[int], digits: int) -> str:
    ends = (pick(layers, key=estimate["mean"].__getitem__) for pick in (min, max))
    return " to ".join(shown(estimate, digits, at=(layer,)) for layer in ends)


def _judged_layers(check: dict[str, Any]) -> list[int]:
    return [i for i, verdict in enumerate(check["verdicts"]) if verdict != "not applicable"]


def checks() -> Rows:
    yield ["", "Check", "Questions", "Statistic, least to greatest", "Passed", "Failed"]
    for model, found in checked_models().items():
        for name, check in found.items():
            layers, verdicts = _judged_layers(check), check["verdicts"]
            span = _least_to_greatest(check["statistic"], layers, check_named(name).standard.digits)
            outcomes = ([i for i in layers if verdicts[i] == kind] for kind in ("passed", "failed"))
            yield [model, name, check["examples"], span, *map(named, outcomes)]


def trends() -> Rows:
    yield ["", "Attributed", *(f"Claim {claim}" for claim in TRENDS)]
    for model, found in checked_models().items():
        check = found["baseline"]
        for name, each in {"as in the run": check, **check["variants"]}.items():
            yield [model, label(name), *(shown(each["trends"][c], 1, "+") for c in TRENDS)]


def leads() -> Rows:
    yield ["", "Top positions", "Against", "Lead, least to greatest", "Ahead", "Behind"]
    for model, found in checked_models().items():
        check = found["faithfulness"]
        layers = _judged_layers(check)
        for each in check["conditions"]:
            if (each["filler"], each["protection"]) != ("mean_state", "answer_protected"):
                continue
            for rival, lead in each["lead_over"].items():
                ahead = named([i for i in layers if lead["low"][i] > 0])
                behind = named([i for i in layers if lead["high"][i] < 0])
                span = _least_to_greatest(lead, layers, 2)
                yield [model, each["mode"], label(rival), span, ahead, behind]


def survival() -> Rows:
    yield ["", "Re-initialised", "Rank correlation, least to greatest", "% of top words kept"]
    for model, found in checked_models().items():
        check = found["randomisation"]
        for stage in ("head", "all_blocks"):
            spans = (
                _least_to_greatest(check["stages"][stage][name], _judged_layers(check), digits)
                for name, digits in (("rank_correlation", 2), ("shared_top_words", 0))
            )
            yield [model, label(stage), *spans]


TABLES = (checks, trends, leads, survival)
