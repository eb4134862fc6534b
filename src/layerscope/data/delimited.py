"""CSV and TSV as spreadsheets save them."""

import csv
import itertools
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from layerscope.config.reading import Reading
from layerscope.data import limits
from layerscope.data.columns import is_header, unrecognised_columns
from layerscope.data.sheets import SheetRow, check_header
from layerscope.errors import LayerscopeError, RecordError

log = logging.getLogger(__name__)

_DELIMITERS = ",\t;|"
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


def delimited_records(text: str, path: Path, reading: Reading) -> Iterator[tuple[str, Any]]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_FILE_BYTES - 1))
    delimiter, header_start, header = _find_header(text, path, reading)
    check_header(header, str(path), reading)
    quoted = not (delimiter == "\t" and _is_plain_tsv(text, header_start, len(header)))
    rows = csv.reader(
        _lines(text, header_start),
        delimiter=delimiter,
        strict=True,
        skipinitialspace=f"{delimiter} " in next(_lines(text, header_start)),
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    lines_above = len(_LINE.findall(text, 0, header_start))
    line = lines_above + 1
    try:
        for cells in rows:
            place, line = f"line {line}", lines_above + rows.line_num + 1
            if _swallows_rows(cells, delimiter, len(header)):
                log.warning(
                    "%s, %s: a quoted cell runs on over lines that look like rows of their own. "
                    "If its quotes are text, double them and put the whole cell in quotes.",
                    path,
                    place,
                )
            if cells != header and any(cell.strip() for cell in cells):
                yield place, _row(header, cells)
    except csv.Error as error:
        raise LayerscopeError(
            f"{path}, line {line}: broken quoting ({error}). A quote inside a cell is doubled."
        ) from None


def _lines(text: str, start: int) -> Iterator[str]:
    return (line[0] for line in _LINE.finditer(text, start))


def _row(header: list[str], cells: list[str]) -> SheetRow | RecordError:
    named = max(i for i, name in enumerate(header, 1) if name.strip())
    if len(cells) < named or any(cell.strip() for cell in cells[named:]):
        return RecordError(
            f"{len(cells)} cells under {named} columns; a cell with a delimiter needs quotes"
        )
    return SheetRow(zip(header, cells, strict=False))


def _swallows_rows(cells: list[str], delimiter: str, width: int) -> bool:
    """Whether a row of several lines would be as many whole rows, were its quotes text."""
    lines = [line for line in _lines(delimiter.join(cells), 0) if line.strip()]
    return len(lines) > 1 and all(line.count(delimiter) == width - 1 for line in lines)


def _find_header(text: str, path: Path, reading: Reading) -> tuple[str, int, list[str]]:
    """The first line that names a question and a passage column, under any delimiter."""
    seen: list[str] = []
    for line in itertools.islice(_LINE.finditer(text), limits.ROWS_ABOVE_HEADER + 1):
        for delimiter in _DELIMITERS:
            spaced = f"{delimiter} " in line[0]
            try:
                cells = next(
                    csv.reader([line[0]], delimiter=delimiter, skipinitialspace=spaced), []
                )
            except csv.Error:
                continue
            if is_header(cells, reading):
                return delimiter, line.start(), cells
            if not seen and sum(bool(cell.strip()) for cell in cells) > 1:
                seen = cells
    raise LayerscopeError(f"{path}: {unrecognised_columns(seen, reading)}.")


def _is_plain_tsv(text: str, start: int, width: int) -> bool:
    """Whether quotes are text: each line is a whole row, and quoting would join or break some."""
    tabs = [line.count("\t") for line in _lines(text, start) if line.strip()]
    if set(tabs) != {width - 1}:
        return False
    try:
        rows = csv.reader(_lines(text, start), delimiter="\t", strict=True)
        return sum(any(cell.strip() for cell in cells) for cells in rows) < len(tabs)
    except csv.Error:
        return True
