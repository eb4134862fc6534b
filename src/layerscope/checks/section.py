"""The report's section on the checks."""

import pkgutil
from dataclasses import dataclass
from typing import Any, Self

from layerscope.analysis.sample import Columns, Sample
from layerscope.analysis.section import Section
from layerscope.checks.check import MIN_CHECKED_PASSAGES, Check
from layerscope.qa.sampling import passage_key
from layerscope.results.blocks import Block, Heading, Note, VerdictColumn, VerdictsByLayer
from layerscope.results.charts import Chart
from layerscope.results.tables import Table
from layerscope.results.wording import count, layer_list
from layerscope.settings import CHECKS


def check_named(name: str) -> type[Check]:
    return pkgutil.resolve_name(f"{__package__}.{CHECKS[name]}")


@dataclass(frozen=True)
class Checks(Section):
    title, menu = "How far to believe this", "Checks"

    checks: dict[str, Check]

    @classmethod
    def of(cls, sample: Sample) -> Self | None:
        checks = {}
        for name in CHECKS:
            kind = check_named(name)
            rows = [
                kind.features(view, checked.arrays)
                | {"passage": passage_key(view.measurement.example.context), "abstained": False}
                for view, checked in sample.checked
                if checked.check == name
            ]
            if rows:
                checks[name] = kind(Columns(rows, sample.analysis, sample.manifest.sampling.seed))
        return cls(checks) if checks else None

    def entries(self) -> dict[str, Any]:
        entries = {
            name: {
                "examples": check.examples,
                "passages": check.passages,
                "statistic": check.statistic,
                "bar": check.standard.bar,
                "verdicts": check.verdicts,
                **check.entries(),
            }
            for name, check in self.checks.items()
        }
        return {"checks": entries}

    def sentences(self) -> list[str]:
        return [_sentence(name, check) for name, check in self.checks.items()]

    def tables(self) -> list[Table]:
        rows = [
            [name, layer, check.statistic.at(layer), check.standard.bar, verdict]
            for name, check in self.checks.items()
            for layer, verdict in enumerate(check.verdicts)
        ]
        columns = ["check", "layer", "statistic", "bar", "verdict"]
        own = [table for check in self.checks.values() for table in check.tables()]
        return [Table("checks", "The checks", columns, rows, 3), *own]

    def charts(self) -> list[Chart]:
        return [chart for check in self.checks.values() for chart in check.charts()]

    def by_layer(self) -> VerdictsByLayer:
        columns = []
        for name, check in self.checks.items():
            standard = check.standard
            rule = f"{standard.statistic}; passes {standard.passes} {standard.bar:g}"
            columns.append(
                VerdictColumn(name, rule, check.verdicts, check.statistic, standard.digits)
            )
        return VerdictsByLayer(columns)

    def page(self) -> list[Block]:
        note = Note(
            "A layer passes or fails a check when its whole 95% interval lies on one side of the "
            "bar. The bars are ours, not the papers'."
        )
        blocks: list[Block] = [note, self.by_layer()]
        for name, check in self.checks.items():
            own: list[Block] = [*check.charts(), *check.tables()]
            if own:
                blocks += [Heading(name.capitalize()), Note(check.note()), *own]
        return blocks


def _sentence(name: str, check: Check) -> str:
    opening = f"{name.capitalize()} check, on {count(check.examples, 'question')}"
    if check.passages < MIN_CHECKED_PASSAGES:
        return f"{opening}: a verdict needs {MIN_CHECKED_PASSAGES} passages."
    meanings = {
        "passed": f" ({check.standard.passed})",
        "failed": f" ({check.standard.failed})",
        "inconclusive": "",
    }
    parts = [
        f"{verdict} at {layer_list(layers)}{meaning}"
        for verdict, meaning in meanings.items()
        if (layers := [i for i, each in enumerate(check.verdicts) if each == verdict])
    ]
    return f"{opening}: {'; '.join(parts)}. {check.remark()}".strip()
