"""The results page's tables of the papers' claims."""

from typing import Any

from kept import Rows, bert, kept, shown
from layerscope.analysis.results.wording import label

_MARKS = {"supported": "**yes**", "contradicted": "**no**", "inconclusive": "?"}
_CONTROLS = ("beyond_shuffled", "without_last_layer", "wrong_span", "same_answer_length")


def _effect(estimate: dict[str, Any], unit: str) -> str:
    return shown(estimate, 1 if unit == "points" else 2, "+")


def _judged(result: dict[str, Any] | None, unit: str) -> str:
    if not result or result["mean"] is None:
        return ""
    return f"{_MARKS[result['verdict']]} {_effect(result, unit)}"


def verdicts() -> Rows:
    runs = {
        "SQuAD": bert(),
        "SQuAD, by flow": kept("methods")["runs"]["flow"],
        "DuoRC, by flow": kept("duorc/summary"),
    }
    yield ["Claim", *runs]
    for same in zip(*(each["claims"] for each in runs.values()), strict=True):
        claim, unit = same[0], same[0]["unit"]
        name = f"{claim['claim']}. {claim['statement']}" + (f" ({unit})" if unit else "")
        yield [name, *(_judged(each, unit) for each in same)]
        for control in _CONTROLS:
            cells = [_judged(each["controls"].get(control), unit) for each in same]
            if any(cells):
                yield [f"… {label(control)}", *cells]


def learned() -> Rows:
    yield ["Claim", "Passages", "BERT-base", "Its untrained twin", "Built in", "Learned?"]
    for claim in bert()["claims"]:
        if (twin := claim["twin"]) and twin["passages"]:
            effects = (_effect(twin[whose], claim["unit"]) for whose in ("model", "twin"))
            share = "" if twin["built_in_share"] is None else f"{twin['built_in_share']:z.0%}"
            yield [claim["claim"], twin["passages"], *effects, share, claim["learned"]]


def recipes() -> Rows:
    runs, paired = kept("recipes")["runs"], kept("recipes")["paired"]
    facts = [each["convergence"] for each in runs.values()]
    yield ["", *(f"`{name}`" for name in runs)]
    yield ["Questions", *(each["counts"]["general"] for each in runs.values())]
    yield ["Layers outside the 5% gap", *(f"{f['flagged'] / f['integrals']:.0%}" for f in facts)]
    for same in zip(*(each["claims"] for each in runs.values()), strict=True):
        claim, unit = same[0]["claim"], same[0]["unit"]
        # The others rest on hidden states, on answers or on quantifier questions.
        if claim[0] in "123":
            changes = (_effect(each["claims"][claim], unit) for each in paired.values())
            yield [f"Claim {claim}", *(_judged(each, unit) for each in same)]
            yield ["… paired change", "", *changes]


TABLES = (verdicts, learned, recipes)
