"""The report's section on the checks."""

from dataclasses import dataclass
from typing import Any, Self

from layerscope.analysis.block_roles import BlockRole
from layerscope.analysis.results.blocks import (
    Block,
    Findings,
    Heading,
    Note,
    VerdictColumn,
    VerdictsByLayer,
)
from layerscope.analysis.results.charts import Chart
from layerscope.analysis.results.tables import Table
from layerscope.analysis.results.wording import count, layer_list, listed
from layerscope.analysis.sample import Sample
from layerscope.analysis.section import Section, Witness
from layerscope.checks.check import MIN_CHECKED_PASSAGES, Check
from layerscope.checks.registry import CHECKS
from layerscope.data.sampling import passage_key


def check_named(name: str) -> type[Check]:
    return CHECKS[name]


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
                | {"id": example.id, "passage": passage_key(example.context), "abstained": False}
                for view, checked in sample.checked
                for example in [view.measurement.example]
                if checked.check == name
            ]
            if rows:
                checks[name] = kind(sample.columns(rows))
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
        return {"checks": entries, "trusted_layers": self.overall}

    @property
    def overall(self) -> list[str]:
        """For each layer: it is trusted if it passed every check that applies to it."""

        def in_all(*verdicts: str) -> str:
            applying = {*verdicts} - {"not applicable"}
            if not applying or "failed" in applying:
                return "doubtful" if applying else "not checked"
            return "trusted" if applying == {"passed"} else "undecided"

        return list(map(in_all, *(check.verdicts for check in self.checks.values())))

    def doubts(self) -> dict[str, str]:
        return {k: v for check in self.checks.values() for k, v in check.doubts().items()}

    def witnesses(self, blocks: list[BlockRole]) -> list[Witness]:
        says, disagreement = self.overall[1:], None
        for index in range(len(says)):
            if failed := [k for k, v in self.checks.items() if v.verdicts[index + 1] == "failed"]:
                says[index] = f"failed {listed(failed)}"
        if doubtful := [layer for layer, each in enumerate(self.overall) if each == "doubtful"]:
            disagreement = (
                f"Importance failed a check at {layer_list(doubtful)}. There, believe the trace "
                "before the words that importance ranks."
            )
        return [Witness("checks of importance", says, disagreement)]

    def sentences(self) -> list[str]:
        return [self._in_all(), *(_sentence(name, check) for name, check in self.checks.items())]

    def _in_all(self) -> str:
        layers = {
            word: [layer for layer, each in enumerate(self.overall) if each == word]
            for word in ("trusted", "doubtful", "undecided")
        }
        which = "the checks" if len(self.checks) == len(CHECKS) else "the checks that were run"
        trusted = layer_list(layers["trusted"]) if layers["trusted"] else "no layer so far"
        text = f"By {which}, importance can be trusted at {trusted}."
        if layers["doubtful"]:
            text += f" It failed one at {layer_list(layers['doubtful'])}."
        if layers["undecided"]:
            text += f" To decide {layer_list(layers['undecided'])}, raise `check -n`."
        return text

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
            why = "the interval reaches across the bar"
            if check.passages < MIN_CHECKED_PASSAGES:
                why = f"only {check.passages} of {MIN_CHECKED_PASSAGES} passages"
            columns.append(
                VerdictColumn(name, rule, check.verdicts, check.statistic, standard.digits, why)
            )
        return VerdictsByLayer(columns, self.overall)

    def page(self) -> list[Block]:
        note = Note(
            "A layer passes or fails a check when its whole 95% interval lies on one side of the "
            f"bar, on at least {MIN_CHECKED_PASSAGES} passages. Otherwise more questions may "
            "decide it: raise `check -n`. The bars are ours, not the papers'."
        )
        blocks: list[Block] = [Findings([self._in_all()]), note, self.by_layer(), self.tables()[0]]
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
