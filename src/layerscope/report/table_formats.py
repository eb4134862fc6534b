"""A table as CSV, LaTeX and a data frame. Text stays text in each."""

import csv
import io
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from layerscope.analysis.results.estimate import Estimate
from layerscope.analysis.results.tables import Cell, Table
from layerscope.analysis.results.wording import one_line, printable
from layerscope.runs.files import jsonable

if TYPE_CHECKING:
    import pandas

# Stored numbers are rounded to so many decimals.
DIGITS = 10
# Without it, Excel garbles what is not ASCII.
BYTE_ORDER_MARK = "\ufeff"

_FORMULA_START = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    # Brackets and a star would be read as arguments of the line break before them.
    | {c: f"{{{c}}}" for c in "[]*-"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
)
_ROWS_ON_A_PAGE = 45


def _flat(table: Table) -> tuple[list[str], list[list[Any]]]:
    """Each column of estimates as three columns of numbers."""
    wide = [
        any(isinstance(row[i], Estimate) for row in table.rows) for i in range(len(table.columns))
    ]
    header = [
        name + suffix
        for name, is_wide in zip(table.columns, wide, strict=True)
        for suffix in (("", " low", " high") if is_wide else ("",))
    ]

    def parts(cell: Cell, is_wide: bool) -> list[Any]:
        if isinstance(cell, Estimate):
            return [cell.mean, cell.low, cell.high]
        return [cell, None, None] if is_wide else [cell]

    rows = [[p for pair in zip(row, wide, strict=True) for p in parts(*pair)] for row in table.rows]
    return header, jsonable(rows, DIGITS)


def to_frame(table: Table) -> "pandas.DataFrame":
    import pandas

    header, rows = _flat(table)
    frame = pandas.DataFrame(rows, columns=header)
    # A row such as "chance" has no number, and a column of both could not be sorted or saved.
    if {type(row[0]) for row in rows} == {int, str}:
        frame[header[0]] = pandas.array(
            [r[0] if type(r[0]) is int else None for r in rows], "Int64"
        )
        frame["note"] = [row[0] if isinstance(row[0], str) else "" for row in rows]
    return frame


def to_csv(table: Table) -> str:
    header, rows = _flat(table)
    return BYTE_ORDER_MARK + csv_lines([header, *rows])


def csv_lines(rows: Iterable[Iterable[Any]]) -> str:
    def safe(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        # The apostrophe keeps a spreadsheet from running the cell. A lone sign is no formula.
        return ("'" if len(cell) > 1 and _FORMULA_START.match(cell) else "") + printable(cell)

    output = io.StringIO()
    # Quoted, so that a spreadsheet that splits on semicolons cannot start a cell inside our text.
    writer = csv.writer(output, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(safe, row) for row in rows)
    return output.getvalue()


def to_latex(table: Table) -> str:
    """Needs booktabs, and longtable for a table that is longer than a page."""

    def line(cells: list[Cell]) -> str:
        texts = (
            one_line(cell).translate(_LATEX) if isinstance(cell, str) else table.text(cell)
            for cell in cells
        )
        return " & ".join(texts) + r" \\"

    long = len(table.rows) > _ROWS_ON_A_PAGE
    environment = "longtable" if long else "tabular"
    first_row = table.rows[0] if table.rows else table.columns
    alignment = "".join("l" if isinstance(cell, str) else "r" for cell in first_row)
    lines = [
        f"% {one_line(table.title)}",
        rf"\begin{{{environment}}}{{{alignment}}}",
        r"\toprule",
        line(table.columns),
        r"\midrule" + (r"\endhead" if long else ""),
        *map(line, table.rows),
        r"\bottomrule",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"
