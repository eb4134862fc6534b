"""Excel workbooks."""

import io
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from layerscope.config.reading import Reading
from layerscope.data import limits
from layerscope.data.cells import is_missing
from layerscope.data.columns import is_header, unrecognised_columns
from layerscope.data.sheets import SheetRow, check_header
from layerscope.data.text_files import too_large
from layerscope.errors import LayerscopeError, first_line


def workbook_records(data: bytes, path: Path, reading: Reading) -> Iterator[tuple[str, Any]]:
    # The rows are streamed, since one stray cell far down would make a data frame of them huge.
    from openpyxl import load_workbook

    try:
        parts = zipfile.ZipFile(io.BytesIO(data)).infolist()
        if sum(part.file_size for part in parts) > limits.MAX_FILE_BYTES:
            raise too_large(path)
        if not any(part.filename == "xl/workbook.xml" for part in parts):
            raise LayerscopeError(
                f"{path}: a zip archive, and no .xlsx workbook. Unpack it, or save it as .xlsx."
            )
        with warnings.catch_warnings():
            # It warns of styles and other features that we do not read.
            warnings.simplefilter("ignore", UserWarning)
            book = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        sheet, above, header = _find_header(book, path, reading)
        check_header(header, f"{path}, sheet {sheet.title!r}", reading)
        for number, cells in enumerate(_rows(sheet), 1):
            if number > above and not all(map(is_missing, cells)):
                row = SheetRow(
                    zip(header, itertools.chain(cells, itertools.repeat("")), strict=False)
                )
                if list(row.values()) != list(row):
                    yield f"sheet {sheet.title!r}, row {number}", row
    except (LayerscopeError, MemoryError):
        raise
    # The zip, XML and workbook readers each raise errors of their own.
    except Exception as error:
        raise LayerscopeError(f"{path}: a damaged workbook ({first_line(error)}).") from None


def _rows(sheet: Any) -> Iterator[list[Any]]:
    from openpyxl.utils.escape import unescape

    # Some programs write a wrong size for the sheet.
    sheet.reset_dimensions()
    for cells in sheet.iter_rows(values_only=True):
        yield [
            unescape(each) if isinstance(each, str) else "" if each is None else each
            for each in cells
        ]


def _find_header(book: Any, path: Path, reading: Reading) -> tuple[Any, int, list[str]]:
    """The one sheet that has a header, and that header's row and cells."""
    sheets = [each for each in book.worksheets if reading.sheet in (None, each.title)]
    if not sheets:
        raise LayerscopeError(
            f"{path}: there is no sheet {reading.sheet!r} among {book.sheetnames}."
        )
    found = []
    seen: list[Any] = []
    for sheet in sheets:
        for number, cells in enumerate(
            itertools.islice(_rows(sheet), limits.ROWS_ABOVE_HEADER + 1), 1
        ):
            if is_header(cells, reading):
                found.append((sheet, number, list(map(str, cells))))
                break
            if not seen and sum(not is_missing(cell) for cell in cells) > 1:
                seen = cells
    if not found:
        raise LayerscopeError(f"{path}: {unrecognised_columns(seen, reading)}.")
    if len(found) > 1:
        names = [sheet.title for sheet, _, _ in found]
        raise LayerscopeError(
            f"{path}: the sheets {names} all hold questions. Choose with --sheet."
        )
    return found[0]
