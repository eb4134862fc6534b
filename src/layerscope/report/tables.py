"""The tables of a run."""

import itertools
from collections.abc import Iterator
from typing import Any

from layerscope.analysis.features import CONFIDENCES, WordView
from layerscope.analysis.summary import Summary
from layerscope.report.checks import check_tables
from layerscope.report.pruning import pruning_table, roles_table
from layerscope.report.table_formats import Cell, Table, at
from layerscope.report.wording import label
from layerscope.settings import Analysis


def summary_tables(summary: Summary) -> list[Table]:
    tables = [table for build in _BUILDERS for table in build(summary)]
    return [*tables, *check_tables(summary.get("checks", {}))]


def _by_layer(summary: Summary, estimates: dict[str, Any]) -> tuple[list[str], list[list[Cell]]]:
    rows = [[i, *(at(each, i) for each in estimates.values())] for i in range(summary["layers"])]
    return ["layer", *map(label, estimates)], rows


def _claims(summary: Summary) -> Iterator[Table]:
    rows = [
        [claim["claim"], name, at(result), claim["unit"], result["passages"], result["verdict"]]
        for claim in summary["claims"]
        for name, result in [
            (claim["statement"], claim),
            *((f"control: {label(key)}", each) for key, each in claim["controls"].items()),
        ]
    ]
    columns = ["claim", "statement", "effect", "unit", "passages", "verdict"]
    yield Table("claims", "The claims and their controls", columns, rows, 3)


def _shares(summary: Summary) -> Iterator[Table]:
    share = f"% of the top {summary['analysis']['top_words']} passage words"
    titles = {
        "semantic": f"Answer, contextual and query words, {share}",
        "semantic_abstained": f"The same for abstentions, by their best span, {share}",
        "parts_of_speech": f"Parts of speech, {share}",
    }
    for name, title in titles.items():
        if name in summary:
            columns, rows = _by_layer(summary, summary[name])
            rows.append(["chance", *(each["chance"] for each in summary[name].values())])
            yield Table(name, title, columns, rows)
    first = summary["plateau"]["first_layer"]
    if first is not None:
        rows = [
            [name, part, *each[f"range_{part}"]]
            for name, each in summary["semantic"].items()
            for part in ("distinctive", "plateau")
            if each[f"range_{part}"]
        ]
        title = f"Ranges below the plateau and in it (from layer {first}), {share}"
        yield Table("semantic_ranges", title, ["words", "layers", "least", "greatest"], rows)


def _divergence(summary: Summary) -> Iterator[Table]:
    maps, pairs = summary["divergence"], list(itertools.combinations(range(summary["layers"]), 2))
    title = f"Jensen-Shannon divergence in bits, on {summary['analysis']['unit']}"
    ranges = [[label(name), *each["range"]] for name, each in maps.items() if each["range"]]
    columns = ["variant", "least", "greatest"]
    yield Table("divergence_ranges", f"{title}: range among blocks", columns, ranges, 2)
    for name, each in maps.items():
        rows = [[i, j, at(each, i, j), at(each["shuffled"], i, j)] for i, j in pairs]
        columns = ["layer a", "layer b", "divergence", "shuffled"]
        yield Table(f"divergence_{name}", f"{title}: {label(name)}", columns, rows, 3)
    if by_type := summary.get("divergence_by_question_type"):
        rows = [
            [kind, group["count"], i, j, *(at(group[name], i, j) for name in maps)]
            for kind, group in by_type.items()
            if group["count"]
            for i, j in pairs
        ]
        columns = ["question type", "questions", "layer a", "layer b", *map(label, maps)]
        yield Table("divergence_by_question_type", f"{title}: by question type", columns, rows, 3)


def _distances(summary: Summary) -> Iterator[Table]:
    title = "Cosine distance, relative to that of random pairs"
    yield Table("distances", title, *_by_layer(summary, summary["distances"]), digits=2)


def _quantifier(summary: Summary) -> Iterator[Table]:
    if "quantifier" not in summary:
        return
    title = "Quantifier questions: % of the passage's numerical words that are top words"
    yield Table("quantifier_ratios", title, *_by_layer(summary, summary["quantifier"]["ratios"]))
    rows = [
        [label(name), group["count"], group["abstained"], *(group[k] for k in ("em", *CONFIDENCES))]
        for name, group in summary["quantifier"]["groups"].items()
    ]
    columns = ["questions", "count", "abstained", "exact match", *map(label, CONFIDENCES)]
    yield Table("confidence", "Exact match and confidence by kind of question", columns, rows, 2)


def _convergence(summary: Summary) -> Iterator[Table]:
    facts = summary["convergence"]
    rows = [
        [i, at(facts["gap"], i), facts["largest_gap"][i], flagged, at(facts["nodes"], i)]
        for i, flagged in enumerate(facts["flagged_by_layer"])
    ]
    columns = ["layer", "mean gap", "largest gap", "flagged", "nodes"]
    yield Table("convergence", "Size of the completeness gap, and nodes", columns, rows, 3)


def _pruning(summary: Summary) -> Iterator[Table]:
    for pruning in summary.get("pruning", {}).values():
        yield pruning_table(pruning)
        yield roles_table(pruning)


_BUILDERS = (_claims, _shares, _divergence, _distances, _quantifier, _convergence, _pruning)


def top_words_rows(view: WordView) -> list[list[Cell]]:
    id, passage = view.measurement.example.id, view.texts[view.first :]
    return [
        [id, layer, *(passage[i] for i in top), *[None] * (view.analysis.top_words - len(top))]
        for layer, top in enumerate(view.top_words)
    ]


def top_words_table(rows: list[list[Cell]], analysis: Analysis) -> Table:
    columns = ["id", "layer", *(f"word {place + 1}" for place in range(analysis.top_words))]
    return Table("top_words", "The most important passage words", columns, rows)
