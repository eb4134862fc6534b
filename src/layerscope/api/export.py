"""A run's examples, words or tokens as one file. It needs no model."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from layerscope.api.outputs import output_file
from layerscope.api.run import Run, views_of
from layerscope.config.calls import takes
from layerscope.config.commands import ExportCall
from layerscope.errors import LayerscopeError
from layerscope.report.frames import tables_of
from layerscope.report.table_formats import BYTE_ORDER_MARK, csv_lines
from layerscope.runs.files import writing

_ROWS_AT_ONCE = 4096


@takes(ExportCall)
def export(call: ExportCall) -> Path:
    """Write what `run.to_frame(table)` gives, and return the file's path."""
    path, opened = (
        output_file(call.out, "--out"),
        call.run if isinstance(call.run, Run) else Run(call.run),
    )
    if (write := _WRITERS.get(path.suffix.lower())) is None:
        raise LayerscopeError(f"--out {path} must end in .parquet, .csv or .jsonl.")
    if path.exists() and path.resolve().parent == (opened.path / "tables").resolve():
        raise LayerscopeError(f"--out {path} is one of the run's own tables. Choose another name.")
    tables = tables_of(lambda: views_of(opened), call.table)
    if (first := next(tables, None)) is None:
        raise LayerscopeError(f"{opened.path} holds no attributed question.")
    with writing(path) as file:
        write(file, first.schema, itertools.chain([first], tables))
    return path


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
