"""Summaries and explanations in the terminal. Users' text is never read as markup."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from layerscope.analysis.claims import MIN_PASSAGES
from layerscope.analysis.summary import Summary
from layerscope.report.build import PAGE_NAME
from layerscope.report.checks import STATISTICS, check_sentences, pass_rule
from layerscope.report.explorer import Entry, entry_importance
from layerscope.report.findings import cautions, findings
from layerscope.report.table_formats import Table
from layerscope.report.wording import count, effect, number, one_line, printable
from layerscope.run import Explanation, entry_of

_VERDICT_STYLES = {
    "supported": "blue",
    "passed": "blue",
    "contradicted": "dark_orange",
    "failed": "dark_orange",
    "inconclusive": "dim",
}
# Below this share of the layer's top word, a word stays uncoloured.
_FAINTEST = 0.12


def _console() -> Console:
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
    _console().print(Text(one_line(table.title), "bold"), grid)


def print_summary(summary: Summary, folder: Path) -> None:
    console, run = _console(), summary["run"]
    questions = count(summary["counts"]["attributed"], "question")
    console.print(
        Text(one_line(f"{run['model']['name']}: {questions} of {run['data']['name']}"), "bold")
    )
    claims = Grid(box=box.SIMPLE_HEAD, pad_edge=False)
    claims.add_column("")
    claims.add_column("claim")
    claims.add_column("effect [95% interval]", justify="right", no_wrap=True)
    claims.add_column("verdict", no_wrap=True)
    for claim in summary["claims"]:
        verdict = Text(claim["verdict"], _VERDICT_STYLES[claim["verdict"]])
        claims.add_row(
            claim["claim"], claim["statement"], Text(effect(claim, claim["unit"])), verdict
        )
    console.print(_bullets("-", findings(summary)), _bullets("!", cautions(summary)), claims)
    if any(claim["passages"] < MIN_PASSAGES for claim in summary["claims"]):
        console.print(
            f"A verdict needs {MIN_PASSAGES} passages; the page says which claims lack them."
        )
    print_page(folder)


def print_checks(summary: Summary, folder: Path) -> None:
    checks, grid = summary.get("checks", {}), Grid(box=box.SIMPLE_HEAD, pad_edge=False)
    grid.add_column("layer", justify="right")
    for name in checks:
        grid.add_column(name)

    def cell(name: str, layer: int) -> Text:
        mean, verdict = checks[name]["statistic"]["mean"][layer], checks[name]["verdicts"][layer]
        mark = {"inconclusive": "?", "not applicable": "n/a"}.get(verdict, verdict)
        return Text.assemble(
            number(mean, STATISTICS[name][2]), " ", (mark, _VERDICT_STYLES.get(verdict, "dim"))
        )

    for layer in range(summary["layers"]):
        grid.add_row(str(layer), *(cell(name, layer) for name in checks))
    rules = [f"{name}: {pass_rule(name, check)}" for name, check in checks.items()]
    _console().print(_bullets("-", check_sentences(checks)), grid, _bullets(" ", rules))
    print_page(folder)


def _bullets(mark: str, sentences: list[str]) -> Grid:
    grid = Grid.grid(padding=(0, 1))
    for sentence in sentences:
        grid.add_row(mark, Text(one_line(sentence)))
    return grid


def print_page(folder: Path) -> None:
    print(printable(f"Report: {folder / PAGE_NAME}"))


def print_explanation(explanation: Explanation) -> None:
    console, answer = _console(), explanation.answer
    entry = entry_of(explanation)
    opening = "No answer. Best span: " if answer.abstained else "Answer: "
    facts = f" (confidence {answer.confidence:.2f}, characters {answer.start} to {answer.end})"
    console.print(Text.assemble(opening, (one_line(answer.text), "bold"), facts))
    if explanation.windows > 1:
        console.print(
            f"Showing window {explanation.window} of {explanation.windows}; the answer is in "
            f"window {answer.window + 1}. --show-window picks another."
        )
    if explanation.explained != answer.text:
        console.print(f"Explained: {one_line(explanation.explained)}")
    words = entry["passage"][1::2]
    for layer, top in enumerate(entry["top"]):
        heading = Text.assemble(
            (f"\nLayer {layer}", "bold"),
            (f"  gap {explanation.gap[layer]:+.1%}, {explanation.nodes[layer]} nodes", "dim"),
            ("  NOT CONVERGED" if layer in explanation.flagged else "", "bold red"),
            "  top: " + " | ".join(one_line(words[index]) for index in top),
        )
        console.print(heading)
        console.print(
            Padding(
                _coloured(entry, layer, console.color_system is None), (0, 0, 0, 2), expand=False
            )
        )


def _coloured(entry: Entry, layer: int, plain: bool) -> Text:
    """The passage; where there is no colour, brackets mark the top words."""
    shares = entry_importance(entry)[layer]
    text, pieces = Text(), entry["passage"]
    for index, share in enumerate(shares / (shares.max() or 1)):
        word = printable(pieces[2 * index + 1])
        style = "underline" if entry["marks"][index] == "a" else ""
        if share >= _FAINTEST:
            style += f" black on rgb(255,{round(245 - 95 * share)},{round(215 * (1 - share))})"
        text.append(printable(pieces[2 * index]))
        text.append(f"[{word}]" if plain and index in entry["top"][layer] else word, style.strip())
    return text
