"""The self-contained HTML pages."""

import html
from dataclasses import asdict
from functools import cache
from typing import Any

import jinja2

from layerscope.analysis.projection import METHOD_NAMES
from layerscope.analysis.summary import Summary
from layerscope.report import wording
from layerscope.report.charts import summary_charts
from layerscope.report.checks import STATISTICS, pass_rule
from layerscope.report.curves import CATEGORY_COLOURS
from layerscope.report.explorer import Entry
from layerscope.report.findings import cautions, caveat, findings, verdicts
from layerscope.report.pruning import pruning_caveat
from layerscope.report.published import published_for
from layerscope.report.table_formats import Table, at
from layerscope.store.files import jsonable


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.globals.update(
        wording=wording,
        pruning_caveat=pruning_caveat,
        pass_rule=pass_rule,
        check_statistics=STATISTICS,
        at=at,
    )
    return environment


def render_page(template: str, **values: Any) -> str:
    return _templates().get_template(f"{template}.html").render(values)


def _explorer_data(entries: list[Entry]) -> dict[str, Any]:
    return {"examples": entries, "categories": CATEGORY_COLOURS, "methods": METHOD_NAMES}


def report_page(summary: Summary, tables: list[Table], entries: list[Entry]) -> str:
    published = published_for(summary)
    charts = {chart.name: asdict(chart) for chart in summary_charts(summary)}
    shown = {
        "divergence": summary["divergence"],
        "byType": summary.get("divergence_by_question_type"),
        "topK": summary["analysis"]["top_k"],
        "averaged": summary["counts"]["averaged"],
        "charts": charts,
        "published": published,
    }
    return render_page(
        "report",
        summary=summary,
        findings=verdicts(summary) + findings(summary),
        cautions=cautions(summary),
        caveats={claim["claim"]: caveat(claim, summary) for claim in summary["claims"]},
        tables={table.name: table for table in tables},
        charts=charts,
        published=published,
        data=jsonable(shown, 5) | _explorer_data(entries),
    )


def explanation_page(entry: Entry, model: str) -> str:
    return render_page("explanation", model=model, data=_explorer_data([entry]))


def notebook_frame(page: str) -> str:
    """A frame keeps the page's styles and scripts apart from the notebook's."""
    return (
        f'<iframe sandbox="allow-scripts" title="layerscope" srcdoc="{html.escape(page)}" '
        'style="width:100%;height:760px;border:1px solid #ddd;background:#fff"></iframe>'
    )
