"""The records of a file in any format, each with its place in the file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from layerscope.config.reading import Reading
from layerscope.data import limits
from layerscope.data.columnar import COLUMNAR_MAGIC, columnar_records, saved_split
from layerscope.data.delimited import delimited_records
from layerscope.data.frames import PlacedRecord, document_records
from layerscope.data.text_files import decode, read_bytes
from layerscope.data.workbooks import workbook_records
from layerscope.errors import LayerscopeError, RecordError, first_line

_JSON_START = re.compile(r"\s*(\{\s*[\"}]|\[\s*[\[{\]])")
_FILLED_LINE = re.compile(r"[^\r\n]+")
_BLANK = re.compile(r"\s*")
_ZIP_MAGIC, _OLD_OFFICE_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def file_records(
    path: Path, reading: Reading, doubts: list[str] | None = None
) -> Iterator[PlacedRecord]:
    """Yields a file's records. A doubt about its encoding is added to `doubts`, or else logged."""
    if path.is_dir():
        return (
            (f"{part.name}, {place}", record)
            for part in saved_split(path)
            for place, record in file_records(part, reading)
        )
    data = read_bytes(path)
    if data.startswith(COLUMNAR_MAGIC):
        return columnar_records(data, path)
    if data.startswith(_ZIP_MAGIC):
        return workbook_records(data, path, reading)
    if data.startswith(_OLD_OFFICE_MAGIC):
        raise LayerscopeError(f"{path} is an .xls or a locked workbook. Save it as a plain .xlsx.")
    text = decode(data, path, reading.encoding, doubts=doubts)
    # A large file's bytes would otherwise stay in memory while its text is parsed.
    del data
    if _BLANK.fullmatch(text):
        raise LayerscopeError(f"{path}: the file is empty.")
    if _JSON_START.match(text) or {".json", ".jsonl"} & set(map(str.lower, path.suffixes[-2:])):
        return _json_records(text, path, reading, by_line=".jsonl" in path.name.lower())
    return delimited_records(text, path, reading)


def _json_records(
    text: str, path: Path, reading: Reading, *, by_line: bool
) -> Iterator[PlacedRecord]:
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


def _json_lines(text: str, path: Path) -> Iterator[PlacedRecord]:
    # splitlines() would also split at U+2028 and the like, which JSON strings may hold.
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
