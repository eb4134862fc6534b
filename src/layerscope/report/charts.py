"""The charts of a run."""

from typing import Any

from layerscope.analysis.summary import Summary
from layerscope.report.check_charts import check_charts
from layerscope.report.curves import PALETTE, Chart, Series, has_data, measured
from layerscope.report.pruning import KIND_NAMES, Pruning, variant_name
from layerscope.report.published import all_published, published_for
from layerscope.report.wording import label


def summary_charts(summary: Summary) -> list[Chart]:
    published, layers = published_for(summary) or {}, list(range(summary["layers"]))
    same_top = summary["analysis"]["top_words"] == 5

    def curves(key: str, estimates: dict[str, Any], chance: bool = False) -> list[Series]:
        series = []
        for index, (name, estimate) in enumerate(estimates.items()):
            ours = measured(label(name), index, layers, estimate)
            series.append(ours)
            if chance:
                level = [estimate["chance"]["mean"]] * len(layers)
                series.append(Series(ours.name, ours.colour, ours.x, level, style="chance"))
            if same_top and (theirs := published.get(key, {}).get(name)):
                # Their layers are spread over our depth.
                x = [i * layers[-1] / (len(theirs) - 1) for i in range(len(theirs))]
                series.append(Series(ours.name, ours.colour, x, theirs, style="published"))
        return series

    share = f"% of the top {summary['analysis']['top_words']} words"
    charts = [
        Chart(
            "semantic", "Which words matter", share, curves("semantic", summary["semantic"], True)
        ),
        Chart(
            "distances",
            "Distances between hidden states",
            "relative to random pairs",
            curves("distances", summary["distances"]),
        ),
        Chart(
            "gap",
            "Completeness gap",
            "mean size",
            curves("gap", {"gap": summary["convergence"]["gap"]}),
        ),
    ]
    if "quantifier" in summary:
        speech = curves("parts_of_speech", summary["parts_of_speech"])
        ratios = curves("ratios", summary["quantifier"]["ratios"])
        charts += [
            Chart("parts_of_speech", "Parts of speech", share, speech),
            Chart(
                "quantifier_ratios",
                "Numbers on quantifier questions",
                "% that are top words",
                ratios,
            ),
        ]
    charts += map(pruning_chart, summary.get("pruning", {}).values())
    charts += check_charts(summary.get("checks", {}))
    return [chart for chart in charts if has_data(chart)]


def pruning_chart(pruning: Pruning) -> Chart:
    blocks = pruning["blocks"]
    estimate = {bound: [b["f1"][bound] for b in blocks] for bound in ("mean", "low", "high")}
    series = [measured(KIND_NAMES[pruning["kind"]], 0, [b["block"] for b in blocks], estimate)]
    theirs = all_published()["pruning"]["f1_by_blocks_kept"]
    if pruning["kind"] == "retrain" and blocks[-1]["block"] == max(map(int, theirs)):
        x, f1 = [*map(float, theirs)], [*theirs.values()]
        series.append(Series("the draft's BERT-base", PALETTE[0], x, f1, style="published"))
    name = f"pruning_{pruning['kind']}"
    return Chart(name, "What the blocks are worth", "F1", series, variant_name(pruning), False)
