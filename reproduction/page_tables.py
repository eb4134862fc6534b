"""The tables of docs/reproduction.md, made from the summaries that are kept beside this file."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import check_tables
from kept import kept, model_names, models, shown
from layerscope.analysis.published import all_published
from layerscope.results.wording import label

PAGE = Path(__file__).parents[1] / "docs" / "reproduction.md"
_MARKED_TABLE = re.compile(r"(<!-- table: (\w+) -->\n)(?:\|.*\n)*")
_MARKS = {"supported": "**yes**", "contradicted": "**no**", "inconclusive": "?"}

Rows = Iterator[list[Any]]


def _judged(result: dict[str, Any] | None, unit: str) -> str:
    if not result or result["mean"] is None:
        return ""
    return f"{_MARKS[result['verdict']]} {_effect(result, unit)}"


def _effect(estimate: dict[str, Any], unit: str) -> str:
    return shown(estimate, 1 if unit == "points" else 2, "+")


def _layer_at(summary: dict[str, Any], block_of_12: int) -> int:
    return round(block_of_12 * (summary["layers"] - 1) / 12)


def sizes() -> Rows:
    yield ["", "Model", "Precision", "Questions", "Quantifier", "Answered", "F1"]
    for name, each in zip(model_names(), models(), strict=True):
        run, counts, f1 = each["run"], each["counts"], each["scores"]["intervals"]["f1"]
        amounts = counts["general"], run["sampling"]["quantifier"], counts["answered"]
        about = name, f"`{run['model']['name']}`", run["precision"]
        yield [*about, *(f"{amount:,}" for amount in amounts), shown(f1, 1)]


def verdicts() -> Rows:
    yield ["Claim", *model_names()]
    for same in zip(*(each["claims"] for each in models()), strict=True):
        claim, unit = same[0], same[0]["unit"]
        name = f"{claim['claim']}. {claim['statement']}" + (f" ({unit})" if unit else "")
        yield [name, *(_judged(each, unit) for each in same)]
        for control in (
            "beyond_shuffled",
            "without_last_layer",
            "wrong_span",
            "same_answer_length",
        ):
            cells = [_judged(each["controls"].get(control), unit) for each in same]
            if any(cells):
                yield [f"… {label(control)}", *cells]


def ranges() -> Rows:
    def among_blocks(matrix: list[list[float]]) -> list[tuple[float, int, int]]:
        pairs = itertools.combinations(range(1, len(matrix)), 2)
        return sorted((matrix[i][j], i, j) for i, j in pairs)

    yield ["Bits", "The report", *model_names()]
    for variant, theirs in all_published()["squad"]["divergence"].items():
        cells = among_blocks(theirs)
        row = [label(variant), f"{cells[0][0]:.2f} to {cells[-1][0]:.2f}"]
        for each in models():
            ours = each["divergence"][variant]
            least, *_, greatest = among_blocks(ours["mean"])
            row.append(" to ".join(shown(ours, 2, at=e[1:]) for e in (least, greatest)))
        yield row


def _shares(table: str, layers: tuple[int, ...], skip: str = "") -> Rows:
    names = model_names()
    yield ["Words", "Layer", "The report", f"{names[0]}, counted as it did", *names]
    runs = [models("as-published")[0], *models()]
    for kind, theirs in all_published()["squad"][table].items():
        for layer in layers if kind != skip else ():
            ours = (shown(each[table][kind], 0, at=(_layer_at(each, layer),)) for each in runs)
            yield [label(kind), layer, f"{theirs[layer]:.0f}", *ours]


def semantic() -> Rows:
    return _shares("semantic", (0, 4, 8, 12))


def parts_of_speech() -> Rows:
    return _shares("parts_of_speech", (0, 12), skip="answer")


def quantifier() -> Rows:
    theirs = all_published()["squad"]
    groups = [each["quantifier"]["groups"] for each in models()]

    def row(title: str, published: float, group: str, measure: str, digits: int) -> list[str]:
        ours = (f"{shown(g[group][measure], digits)} on {g[group]['count']}" for g in groups)
        return [title, f"{published:.{digits}f}", *ours]

    yield ["", "The report", *model_names()]
    yield row("EM on quantifier questions", theirs["quantifier_em"], "quantifier", "em", 1)
    for group, published in theirs["confidence_joint"].items():
        yield row(f"Its confidence: {label(group)}", published, group, "confidence_joint", 2)
    for layer in (2, 12):
        ours = (
            shown(each["quantifier"]["ratios"]["report"], 0, at=(_layer_at(each, layer),))
            for each in models()
        )
        published = f"{theirs['ratios']['report'][layer]:.0f}"
        title = f"% of numbers that are top words, layer {layer}"
        yield [title, published, *ours]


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


_STUDY_TABLES = (sizes, verdicts, ranges, semantic, parts_of_speech, quantifier, recipes)
_TABLES = {table.__name__: table for table in (*_STUDY_TABLES, *check_tables.TABLES)}


def _markdown(name: str) -> str:
    heading, *lines = ["| " + " | ".join(map(str, row)) + " |\n" for row in _TABLES[name]()]
    return "".join([heading, "|---" * (heading.count("|") - 1) + "|\n", *lines])


def with_tables(page: str) -> str:
    """The page, with the table under each `<!-- table: NAME -->` made anew."""
    return _MARKED_TABLE.sub(lambda found: found[1] + _markdown(found[2]), page)
