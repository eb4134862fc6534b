"""CSV and TSV as spreadsheets save them."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from layerscope.config.reading import Reading
from layerscope.data import limits
from layerscope.data.columns import SheetRow, header_roles, is_header, unrecognised_columns
from layerscope.data.frames import PlacedRecord
from layerscope.errors import LayerscopeError, RecordError

_DELIMITERS = ",\t;|"
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_SPREADSHEET_ERROR = re.compile(r"#(REF!|NAME\?|VALUE!|DIV/0!|NUM!|NULL!|SPILL!|ERROR!|N/A)")
_JOINED_ROWS = (
    "a quoted cell runs on over lines that look like rows of their own; if its quotes are text, "
    "double them and put the cell in quotes, and if it is one cell, save the file as .xlsx"
)


def delimited_records(text: str, path: Path, reading: Reading) -> Iterator[PlacedRecord]:
    delimiter, header_start, header = _find_header(text, path, reading)
    roles = header_roles(header, str(path), reading)
    quoted = not (delimiter == "\t" and _is_plain_tsv(text, header_start, len(header)))
    spaced = f"{delimiter} " in next(_lines(text, header_start))
    reader = csv.reader(
        _lines(text, header_start),
        delimiter=delimiter,
        strict=True,
        skipinitialspace=spaced,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    lines_above = len(_LINE.findall(text, 0, header_start))
    line = lines_above + 1
    try:
        for cells in _with_long_cells(reader):
            place, line = f"line {line}", lines_above + reader.line_num + 1
            if _joins_rows(cells, delimiter, len(header), spaced):
                yield place, RecordError(_JOINED_ROWS)
            elif cells != header and any(cell.strip() for cell in cells):
                yield place, _row(header, cells, roles)
    except csv.Error as error:
        raise LayerscopeError(
            f"{path}, line {line}: broken quoting ({error}). A quote inside a cell is doubled."
        ) from None


def _lines(text: str, start: int) -> Iterator[str]:
    return (line[0] for line in _LINE.finditer(text, start))


def _with_long_cells(reader: Iterator[list[str]]) -> Iterator[list[str]]:
    """The csv module has one limit on cells for the whole process, so it is always put back."""
    while True:
        limit = csv.field_size_limit(limits.MAX_FILE_BYTES - 1)
        try:
            cells = next(reader, None)
        finally:
            csv.field_size_limit(limit)
        if cells is None:
            return
        yield cells


def _row(header: list[str], cells: list[str], roles: dict[str, str]) -> SheetRow | RecordError:
    width = max(number for number, name in enumerate(header, 1) if name.strip())
    counts = f"{len(cells)} under {width} columns"
    if (lacking := width - len(cells)) > 0:
        too_few = "a cell" if lacking == 1 else f"{lacking} cells"
        return RecordError(f"this row has {too_few} too few: {counts}")
    if any(cell.strip() for cell in cells[width:]):
        return RecordError(
            f"this row has too many cells: {counts}; a cell with a delimiter needs quotes"
        )
    row = SheetRow(zip(header, cells, strict=False))
    for name, role in roles.items():
        if role in ("id", "question", "context") and _SPREADSHEET_ERROR.fullmatch(row[name]):
            return RecordError(f"the cell under {name!r} holds the error {row[name]}")
    return row


def _joins_rows(cells: list[str], delimiter: str, width: int, spaced: bool) -> bool:
    """Whether each line of this row would be a whole row, if its quotes were text."""
    if not any("\n" in cell or "\r" in cell for cell in cells):
        return False
    # A comma before a space belongs to a sentence, unless the header is spaced in that way too.
    separator = re.compile(re.escape(delimiter) + ("" if spaced else "(?! )"))
    lines = [line for line in _lines(delimiter.join(cells), 0) if line.strip()]
    return len(lines) > 1 and all(len(separator.findall(line)) == width - 1 for line in lines)


def _find_header(text: str, path: Path, reading: Reading) -> tuple[str, int, list[str]]:
    """Finds the header under any delimiter, and returns that delimiter, its start and its cells."""
    first_names: list[str] = []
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
            if not first_names and sum(bool(cell.strip()) for cell in cells) > 1:
                first_names = cells
    raise LayerscopeError(f"{path}: {unrecognised_columns(first_names, reading)}.")


def _is_plain_tsv(text: str, start: int, width: int) -> bool:
    """Whether quotes are text: each line is a whole row, and quoting would join or break some."""
    tabs = [line.count("\t") for line in _lines(text, start) if line.strip()]
    if set(tabs) != {width - 1}:
        return False
    try:
        rows = _with_long_cells(csv.reader(_lines(text, start), delimiter="\t", strict=True))
        return sum(any(cell.strip() for cell in cells) for cells in rows) < len(tabs)
    except csv.Error:
        return True
