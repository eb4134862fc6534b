"""The report's section on the checks."""

from dataclasses import dataclass
from typing import Any, Self

from layerscope.analysis.block_roles import BlockRole, GivesSecondOpinions, SecondOpinion
from layerscope.analysis.features import question_features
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
from layerscope.analysis.section import Need, Section
from layerscope.checks.check import MIN_CHECKED_PASSAGES, Check
from layerscope.checks.registry import CHECKS

_UNTESTED = "faithfulness untested"


@dataclass(frozen=True)
class Checks(Section, GivesSecondOpinions):
    title, menu = "How far to believe this", "Checks"
    needs = (Need(lambda sample: bool(sample.checked), "`check` has not been run."),)

    checks: dict[str, Check]

    @classmethod
    def of(cls, sample: Sample) -> Self:
        checks = {}
        for name, kind in CHECKS.items():
            rows = [
                question_features(view) | kind.features(view, checked.arrays)
                for view, checked in sample.checked
                if checked.check == name
            ]
            if rows:
                checks[name] = kind(sample.columns(rows))
        return cls(checks)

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
        """For each layer, what the checks come to together.

        Only faithfulness tests a ranking against what the model does, so no layer is trusted
        without it.
        """
        faithfulness = self.checks.get("faithfulness")

        def in_all(layer: int) -> str:
            verdicts = {check.verdicts[layer] for check in self.checks.values()}
            if "failed" in verdicts:
                return "doubtful"
            if not faithfulness or faithfulness.verdicts[layer] == "not applicable":
                return _UNTESTED
            return "undecided" if "inconclusive" in verdicts else "trusted"

        return [in_all(layer) for layer in next(iter(self.checks.values())).layers]

    def _layers_that_are(self, outcome: str) -> list[int]:
        return [layer for layer, each in enumerate(self.overall) if each == outcome]

    def second_opinions(self, blocks: list[BlockRole]) -> list[SecondOpinion]:
        by_layer, disagreement = self.overall, None
        for layer in (doubtful := self._layers_that_are("doubtful")):
            failed = [name for name, e in self.checks.items() if e.verdicts[layer] == "failed"]
            by_layer[layer] = f"failed {listed(failed)}"
        if doubtful:
            disagreement = (
                f"Importance failed a check at {layer_list(doubtful)}. There, believe the trace "
                "before the words that importance ranks."
            )
        return [SecondOpinion("checks of importance", by_layer[1:], disagreement)]

    def sentences(self) -> list[str]:
        return [self._in_all(), *(_sentence(name, check) for name, check in self.checks.items())]

    def _in_all(self) -> str:
        missing = [name for name in CHECKS if name not in self.checks]
        which = f"the checks so far, without {listed(missing)}" if missing else "the checks"
        trusted = self._layers_that_are("trusted")
        text = f"By {which}, importance can be trusted at "
        text += f"{layer_list(trusted)}." if trusted else "no layer."
        if layers := self._layers_that_are("doubtful"):
            text += f" It failed a check at {layer_list(layers)}."
        if layers := self._layers_that_are("undecided"):
            text += f" It is undecided at {layer_list(layers)}; a larger `check -n` may help."
        if layers := self._layers_that_are(_UNTESTED):
            why = "has not been run" if "faithfulness" in missing else "cannot be made there"
            text += f" It is not trusted at {layer_list(layers)}: the faithfulness check {why}."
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
            "decide it: raise `check -n`. A layer is trusted only if it passes faithfulness and "
            "every other check that was run. The bars are ours, not the papers'."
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
        return (
            f"{opening}: a verdict needs {MIN_CHECKED_PASSAGES} passages, "
            f"and it has {check.passages}."
        )
    meanings = {
        "passed": f" ({check.standard.passed})",
        "failed": f" ({check.standard.failed})",
        "inconclusive": "",
        "not applicable": "",
    }
    parts = [
        f"{verdict} at {layer_list(layers)}{meaning}"
        for verdict, meaning in meanings.items()
        if (layers := [i for i, each in enumerate(check.verdicts) if each == verdict])
    ]
    return f"{opening}: {'; '.join(parts)}. {check.remark()}".strip()
