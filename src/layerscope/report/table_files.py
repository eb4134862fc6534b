"""Rows as Arrow tables, and those as one Parquet, CSV or JSON Lines file."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from layerscope.data.user_columns import value_text
from layerscope.report.table_formats import BYTE_ORDER_MARK, csv_lines
from layerscope.runs.files import writing

_ROWS_AT_ONCE = 4096
# A float holds whole numbers exactly only up to here.
_MOST_WHOLE = 2**53
_ARROW_TYPES = {bool: "bool", int: "int64", float: "double", str: "string"}


def column_types(
    rows: Iterable[Mapping[str, Any]], usual: Mapping[str, type] = {}
) -> dict[str, type]:
    """A column whose values are of mixed kinds, or are lists, becomes text.

    The columns in `usual` come first, and have the type given there if they hold no value.
    """
    seen: dict[str, set[type]] = {name: set() for name in usual}
    for row in rows:
        for name, value in row.items():
            kinds = seen.setdefault(name, set())
            if value is not None:
                huge = isinstance(value, int) and abs(value) > _MOST_WHOLE
                kinds.add(str if huge else type(value))

    def common(name: str, kinds: set[type]) -> type:
        if not kinds:
            return usual.get(name, str)
        if kinds in ({bool}, {int}):
            return kinds.pop()
        return float if kinds <= {int, float} else str

    return {name: common(name, kinds) for name, kinds in seen.items()}


def table_of(rows: Sequence[Mapping[str, Any]], types: Mapping[str, type] | None = None) -> Any:
    """An Arrow table. Without `types`, they are worked out from the rows."""
    import pyarrow

    def cell(value: Any, kind: type) -> Any:
        return value_text(value) if kind is str and not isinstance(value, str) else value

    return pyarrow.table(
        {
            name: pyarrow.array([cell(row.get(name), kind) for row in rows], _ARROW_TYPES[kind])
            for name, kind in (types or column_types(rows)).items()
        }
    )


def write_table(path: Path, tables: Iterable[Any]) -> None:
    """Write one or more Arrow tables with the same columns, in the format that `path` ends in."""
    remaining = iter(tables)
    first = next(remaining)
    with writing(path) as file:
        _WRITERS[path.suffix.lower()](file, first.schema, itertools.chain([first], remaining))


def _parquet(file: IO[bytes], schema: Any, tables: Iterator[Any]) -> None:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for table in tables:
            writer.write_table(table)


def _csv(file: IO[bytes], schema: Any, tables: Iterator[Any]) -> None:
    file.write((BYTE_ORDER_MARK + csv_lines([schema.names])).encode())
    for rows in _rows(tables):
        file.write(csv_lines(row.values() for row in rows).encode())


def _json_lines(file: IO[bytes], _: Any, tables: Iterator[Any]) -> None:
    for rows in _rows(tables):
        file.write("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode())


def _rows(tables: Iterator[Any]) -> Iterator[list[dict[str, Any]]]:
    return (batch.to_pylist() for table in tables for batch in table.to_batches(_ROWS_AT_ONCE))


_WRITERS = {".parquet": _parquet, ".csv": _csv, ".jsonl": _json_lines}
TABLE_ENDINGS = tuple(_WRITERS)
