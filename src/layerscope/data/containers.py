"""The records of a file of any format, each with its place in the file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from layerscope.config.reading import Reading
from layerscope.data import limits
from layerscope.data.columnar import COLUMNAR_MAGIC, columnar_records, saved_split
from layerscope.data.columns import is_header
from layerscope.data.delimited import delimited_records
from layerscope.data.text_files import decode, read_bytes
from layerscope.data.workbooks import workbook_records
from layerscope.errors import LayerscopeError, RecordError, first_line

# A record that could not be parsed travels as a RecordError, so that the rest can still be read.
Placed = tuple[str, Any]

_JSON_START = re.compile(r"\s*(\{\s*[\"}]|\[\s*[\[{\]])")
_FILLED_LINE = re.compile(r"[^\r\n]+")
_BLANK = re.compile(r"\s*")
_ZIP_MAGIC, _OLD_OFFICE_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def file_records(path: Path, reading: Reading) -> Iterator[Placed]:
    if path.is_dir():
        parts = saved_split(path)
        return ((f"{p.name}, {at}", r) for p in parts for at, r in file_records(p, reading))
    data = read_bytes(path)
    if data.startswith(COLUMNAR_MAGIC):
        return columnar_records(data, path)
    if data.startswith(_ZIP_MAGIC):
        return workbook_records(data, path, reading)
    if data.startswith(_OLD_OFFICE_MAGIC):
        raise LayerscopeError(f"{path}: an .xls or a locked workbook. Save it as a plain .xlsx.")
    text = decode(data, path, reading.encoding, "Save it as UTF-8, or give --encoding.")
    del data
    if _BLANK.fullmatch(text):
        raise LayerscopeError(f"{path}: the file is empty.")
    if _JSON_START.match(text) or {".json", ".jsonl"} & set(map(str.lower, path.suffixes[-2:])):
        return _json_records(text, path, reading, by_line=".jsonl" in path.name.lower())
    return delimited_records(text, path, reading)


def document_records(document: Any, reading: Reading) -> Iterator[Placed]:
    """The records of a parsed document: a list, a list under "data", a frame, or one record."""
    if isinstance(document, dict):
        document = _frame_records(document, reading) or document
    if isinstance(document, dict) and isinstance(document.get("data"), list):
        document = document["data"]
    for number, record in enumerate(document if isinstance(document, list) else [document], 1):
        yield f"record {number}", record


def _frame_records(document: dict[str, Any], reading: Reading) -> list[Any] | None:
    """The rows of a data frame that was saved by column, by index or split; else None."""
    values, kinds = list(document.values()), {type(value) for value in document.values()}
    frame: dict[str, Any]
    if isinstance(names := document.get("columns"), list) and "data" in document:
        frame = {"data": document["data"], "columns": names}
    elif kinds in ({dict}, {list}) and is_header(document, reading):
        frame = {"data": document}
    elif kinds == {dict} and is_header(values[0], reading):
        return values
    else:
        return None
    import pandas

    try:
        return pandas.DataFrame(**frame, dtype=object).to_dict("records")
    except (ValueError, TypeError) as error:
        return [RecordError(f"its columns do not make a table ({first_line(error)})")]


def _json_records(text: str, path: Path, reading: Reading, *, by_line: bool) -> Iterator[Placed]:
    try:
        return document_records(_parse(text, path), reading)
    except json.JSONDecodeError as error:
        first_line_end = text.find("\n", len(text) - len(text.lstrip()))
        one_value_a_line = (
            error.msg == "Extra data" and not text[first_line_end : error.pos].strip()
        )
        if by_line or one_value_a_line:
            return _json_lines(text, path)
        place = f"line {error.lineno}, column {error.colno}"
        raise LayerscopeError(f"{path}, {place}: broken JSON ({error.msg}).") from None


def _json_lines(text: str, path: Path) -> Iterator[Placed]:
    # Not splitlines(): JSON strings may hold U+2028 and the like.
    number, position = 1, 0
    for line in _FILLED_LINE.finditer(text):
        number += text.count("\n", position, line.start())
        position = line.start()
        if line[0].isspace():
            continue
        try:
            yield f"line {number}", _parse(line[0], path)
        except json.JSONDecodeError as error:
            yield f"line {number}", RecordError(f"broken JSON ({error.msg}, column {error.colno})")


def _parse(text: str, path: Path) -> Any:
    too_deep = f"{path}: JSON nested more than {limits.MAX_NESTING} levels deep, the limit."
    try:
        document = json.loads(text)
    except RecursionError:
        raise LayerscopeError(too_deep) from None
    except json.JSONDecodeError:
        raise
    except ValueError as error:
        raise LayerscopeError(f"{path}: broken JSON ({first_line(error)}).") from None
    level = [document] if isinstance(document, (dict, list)) else []
    for _ in range(limits.MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return document
    raise LayerscopeError(too_deep)
