"""The records of a JSON, JSON Lines, Parquet, CSV or TSV file, each with its place in the file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from layerscope.errors import LayerscopeError, RecordError, first_line
from layerscope.reading import limits
from layerscope.reading.delimited import delimited_records
from layerscope.reading.text_files import decode, read_bytes, too_large
from layerscope.settings import Reading

# A record that could not be parsed travels as a RecordError, so that the rest can still be read.
Placed = tuple[str, Any]

_JSON_START = re.compile(r"\s*(\{\s*[\"}]|\[\s*[\[{\]])")
_FILLED_LINE = re.compile(r"[^\r\n]+")
_BLANK = re.compile(r"\s*")
_OFFICE_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def file_records(path: Path, reading: Reading) -> Iterator[Placed]:
    data = read_bytes(path)
    if data.startswith(b"PAR1"):
        return _parquet_records(data, path)
    if data.startswith(_OFFICE_MAGIC):
        raise LayerscopeError(f"{path}: a workbook or zip archive. Save the sheet as CSV.")
    text = decode(data, path, reading.encoding)
    del data
    if _BLANK.fullmatch(text):
        raise LayerscopeError(f"{path}: the file is empty.")
    if _JSON_START.match(text) or {".json", ".jsonl"} & set(map(str.lower, path.suffixes[-2:])):
        return _json_records(text, path, by_line=".jsonl" in path.name.lower())
    return delimited_records(text, path, reading)


def document_records(document: Any) -> Iterator[Placed]:
    """The records of a parsed document: a list, a list under "data", or one record."""
    if isinstance(document, dict) and isinstance(document.get("data"), list):
        document = document["data"]
    for number, record in enumerate(document if isinstance(document, list) else [document], 1):
        yield f"record {number}", record


def _json_records(text: str, path: Path, *, by_line: bool) -> Iterator[Placed]:
    try:
        return document_records(_parse(text, path))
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


def _parquet_records(data: bytes, path: Path) -> Iterator[Placed]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        if sum(group.total_byte_size for group in groups) > limits.MAX_FILE_BYTES:
            raise too_large(path)
        size = number = 0
        for batch in file.iter_batches(batch_size=256):
            # Dictionary encoding hides repeated values from the sizes above.
            size += batch.nbytes
            if size > limits.MAX_FILE_BYTES:
                raise too_large(path)
            for record in batch.to_pylist():
                number += 1
                yield f"row {number}", record
    except (pyarrow.ArrowException, OSError) as error:
        raise LayerscopeError(f"{path}: damaged Parquet ({first_line(error)}).") from None
