"""The results page's tables of BERT-base beside the reproducibility study's figures."""

import itertools
from typing import Any

from kept import Rows, bert, kept, shown
from layerscope.analysis.papers.published import all_published
from layerscope.analysis.results.wording import label


def scores() -> Rows:
    yield ["", "Answered", "F1", "Published F1"]
    for data, each in (("SQuAD", bert()), ("DuoRC", kept("duorc/summary"))):
        scores, published = each["scores"], all_published()[data.lower()]["f1"]
        yield [data, scores["scored"], shown(scores["intervals"]["f1"], 1), f"{published:.1f}"]


def ranges() -> Rows:
    def among_blocks(matrix: list[list[float]]) -> list[tuple[float, int, int]]:
        pairs = itertools.combinations(range(1, len(matrix)), 2)
        return sorted((matrix[i][j], i, j) for i, j in pairs)

    yield ["Bits", "Published", "Ours"]
    for variant, theirs in all_published()["squad"]["divergence"].items():
        cells, ours = among_blocks(theirs), bert()["divergence"][variant]
        least, *_, greatest = among_blocks(ours["mean"])
        ends = " to ".join(shown(ours, 2, at=each[1:]) for each in (least, greatest))
        yield [label(variant), f"{cells[0][0]:.2f} to {cells[-1][0]:.2f}", ends]


def _shares(table: str, layers: tuple[int, ...], skip: str = "") -> Rows:
    runs = {
        "Ours, counted alike": kept("as-published/summary"),
        "Ours": bert(),
    }
    yield ["Words", "Layer", "Published", *runs]
    for kind, theirs in all_published()["squad"][table].items():
        for layer in layers if kind != skip else ():
            ours = (shown(each[table][kind], 0, at=(layer,)) for each in runs.values())
            yield [label(kind), layer, f"{theirs[layer]:.0f}", *ours]


def semantic() -> Rows:
    return _shares("semantic", (0, 4, 8, 12))


def parts_of_speech() -> Rows:
    return _shares("parts_of_speech", (0, 12), skip="answer")


def quantifier() -> Rows:
    theirs, ours = all_published()["squad"], bert()["quantifier"]

    def row(title: str, published: float, group: str, measure: str, digits: int) -> list[Any]:
        found = ours["groups"][group]
        return [title, f"{published:.{digits}f}", shown(found[measure], digits), found["count"]]

    yield ["", "Published", "Ours", "Questions"]
    yield row("EM on quantifier questions", theirs["quantifier_em"], "quantifier", "em", 1)
    for group, published in theirs["confidence_joint"].items():
        yield row(f"Confidence: {label(group)}", published, group, "confidence_joint", 2)
    ratios = ours["ratios"]["report"]
    for layer in (2, 12):
        title = f"% of numbers that are top words, layer {layer}"
        published = f"{theirs['ratios']['report'][layer]:.0f}"
        yield [title, published, shown(ratios, 0, at=(layer,)), ratios["count"]]


TABLES = (scores, ranges, semantic, parts_of_speech, quantifier)
