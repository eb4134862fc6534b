"""The self-contained HTML pages."""

import base64
import html
import itertools
from collections.abc import Iterable
from functools import cache
from typing import Any

import jinja2
import numpy as np

from layerscope.analysis.projection import METHOD_NAMES
from layerscope.analysis.published import Published
from layerscope.analysis.sections.coverage import Coverage
from layerscope.report.contents import Report
from layerscope.results import wording
from layerscope.results.blocks import Block
from layerscope.results.charts import CATEGORY_COLOURS, Chart, Heatmaps
from layerscope.results.estimate import Estimate
from layerscope.results.examples import ExampleView
from layerscope.store.files import jsonable

# Importances are sent as 16-bit shares of this.
_WHOLE = 65535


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
    environment.globals.update(wording=wording, grouped=_grouped, inline_svg=_inline_svg)
    environment.filters.update(kind=lambda value: type(value).__name__, plain=_plain)
    environment.tests.update(estimate=lambda value: isinstance(value, Estimate))
    return environment


def render_page(template: str, **values: Any) -> str:
    return _templates().get_template(f"{template}.html").render(values)


def report_page(report: Report, examples: list[ExampleView], published: Published | None) -> str:
    return render_page(
        "report",
        report=report,
        coverage=report[Coverage],
        parts=[section for section in report.sections if section.title],
        published=published,
        explorer=_for_viewer(examples),
    )


def explanation_page(example: ExampleView, model: str, method: str) -> str:
    return render_page("explanation", model=model, method=method, viewer=_for_viewer([example]))


def notebook_frame(page: str) -> str:
    """A frame keeps the page's styles and scripts apart from the notebook's."""
    return (
        f'<iframe sandbox="allow-scripts" title="layerscope" srcdoc="{html.escape(page)}" '
        'style="width:100%;height:760px;border:1px solid #ddd;background:#fff"></iframe>'
    )


def _plain(value: Any) -> Any:
    return jsonable(value, 6)


def _grouped(blocks: Iterable[Block]) -> list[tuple[bool, list[Block]]]:
    """Runs of blocks, and whether each is a run of pictures, which stand side by side."""

    def is_picture(block: Block) -> bool:
        return isinstance(block, Chart) and not isinstance(block, Heatmaps)

    shown = (block for block in blocks if not isinstance(block, Chart) or block.has_data)
    return [(pictures, list(run)) for pictures, run in itertools.groupby(shown, is_picture)]


def _inline_svg(chart: Chart) -> str:
    # It is imported here so that opening a run does not wait for matplotlib.
    from layerscope.report.figure_files import inline_svg

    return inline_svg(chart)


def _for_viewer(examples: list[ExampleView]) -> dict[str, Any]:
    return {
        "examples": [_payload(example) for example in examples],
        "categories": list(CATEGORY_COLOURS.items()),
        "methods": METHOD_NAMES,
    }


def _payload(example: ExampleView) -> dict[str, Any]:
    """An example in few bytes. Only `assets/example.js` reads this."""
    shares = np.round(example.importance * _WHOLE).astype("<u2")
    packed = {
        # The text is cut here because JavaScript counts UTF-16 units, not characters.
        "question": [piece for word in example.question for piece in word[:2]],
        "passage": [piece for word in example.passage for piece in word[:2]],
        "kinds": "".join(word.kind[0] for word in example.passage),
        "importance": base64.b64encode(shares.tobytes()).decode(),
    }
    return jsonable({k: v for k, v in vars(example).items() if k not in packed}, 4) | packed
