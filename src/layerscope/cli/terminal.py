"""Summaries in the terminal. Users' text is never read as markup."""

from dataclasses import replace
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from layerscope.analysis.block_worth import BlockWorth
from layerscope.analysis.sections.claims import MIN_PASSAGES, Claims
from layerscope.analysis.sections.coverage import Coverage
from layerscope.analysis.sections.pruning import WithRoles
from layerscope.checks.faithfulness import Faithfulness
from layerscope.checks.section import Checks
from layerscope.report.build import PAGE_NAME
from layerscope.report.comparison import NOTHING_SHARED, SideBySide
from layerscope.results.blocks import VerdictColumn
from layerscope.results.tables import Table
from layerscope.results.wording import count, effect, number, one_line, printable
from layerscope.run import Run, report_of

_VERDICT_STYLES = {
    "supported": "blue",
    "passed": "blue",
    "contradicted": "dark_orange",
    "failed": "dark_orange",
    "inconclusive": "dim",
}


def plain_console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)


def print_table(table: Table) -> None:
    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False)
    for name, cell in zip(table.columns, table.rows[0], strict=True):
        grid.add_column(
            Text(one_line(name)),
            justify="left" if isinstance(cell, str) else "right",
            overflow="fold",
        )
    for row in table.rows:
        grid.add_row(*(Text(one_line(table.text(cell))) for cell in row))
    plain_console().print(Text(one_line(table.title), "bold"), grid)


def print_summary(run: Run) -> None:
    console, report = plain_console(), report_of(run)
    manifest, questions = (
        report[Coverage].manifest,
        count(report[Coverage].counts.attributed, "question"),
    )
    console.print(
        Text(one_line(f"{manifest.model.name}: {questions} of {manifest.data.name}"), "bold")
    )
    claims = Grid(box=box.SIMPLE_HEAD, pad_edge=False)
    claims.add_column("")
    claims.add_column("claim")
    claims.add_column("effect [95% interval]", justify="right", no_wrap=True)
    claims.add_column("verdict", no_wrap=True)
    for claim in report[Claims].claims:
        verdict = Text(claim.verdict, _VERDICT_STYLES[claim.verdict])
        claims.add_row(claim.claim, claim.statement, Text(effect(claim, claim.unit)), verdict)
    # The table takes the place of the claims' sentences.
    found = [each for each in report.sentences() if each not in report[Claims].sentences()]
    console.print(_bullets("-", found), _bullets("!", report.cautions()), claims)
    if any(claim.passages < MIN_PASSAGES for claim in report[Claims].claims):
        console.print(
            f"A verdict needs {MIN_PASSAGES} passages; the page says which claims lack them."
        )
    print_page(run.path)


def print_checks(checks: Checks, folder: Path) -> None:
    columns, grid = checks.by_layer().columns, Grid(box=box.SIMPLE_HEAD, pad_edge=False)
    grid.add_column("layer", justify="right")
    for column in columns:
        grid.add_column(column.name)

    def cell(column: VerdictColumn, layer: int) -> Text:
        mean, verdict = number(column.statistic.mean[layer], column.digits), column.verdicts[layer]
        mark = {"inconclusive": "?", "not applicable": "n/a"}.get(verdict, verdict)
        return Text.assemble(mean, " ", (mark, _VERDICT_STYLES.get(verdict, "dim")))

    for layer in range(len(columns[0].verdicts)):
        grid.add_row(str(layer), *(cell(column, layer) for column in columns))
    rules = [f"{column.name}: {column.rule}" for column in columns]
    plain_console().print(_bullets("-", checks.sentences()), grid, _bullets(" ", rules))
    if isinstance(faithfulness := checks.checks.get("faithfulness"), Faithfulness):
        print()
        print_table(faithfulness.trust_table())
    print_page(folder)


def print_comparison(comparison: SideBySide, folder: Path) -> None:
    tables = comparison.tables()
    print_table(tables["claims"])
    if "paired" in tables:
        print_table(tables["paired"])
    else:
        print(NOTHING_SHARED)
    print_page(folder)


def print_worth(worth: BlockWorth) -> None:
    print_table(replace(worth.table(), digits=1))
    print(worth.caveat())
    if isinstance(worth, WithRoles):
        print(worth.sentence())


def _bullets(mark: str, sentences: list[str]) -> Grid:
    grid = Grid.grid(padding=(0, 1))
    for sentence in sentences:
        grid.add_row(mark, Text(one_line(sentence)))
    return grid


def print_page(folder: Path) -> None:
    print(printable(f"Report: {folder / PAGE_NAME}"))
