"""Parquet and Arrow files, and the folders in which the `datasets` library saves a split."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from layerscope.data import limits
from layerscope.data.frames import PlacedRecord
from layerscope.data.text_files import too_large
from layerscope.errors import LayerscopeError, first_line

_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
COLUMNAR_MAGIC = (_PARQUET, _ARROW_FILE, _ARROW_STREAM)


def columnar_records(data: bytes, path: Path) -> Iterator[PlacedRecord]:
    import pyarrow

    size = number = 0
    try:
        for batch in _batches(data, path):
            # Compression and dictionaries hide how large the values are.
            size += batch.nbytes
            if size > limits.MAX_FILE_BYTES:
                raise too_large(path)
            ranges = _range_indexes(batch.schema)
            for record in batch.to_pylist():
                index = {each["name"]: each["start"] + number * each["step"] for each in ranges}
                number += 1
                yield f"row {number}", index | record
    except MemoryError:
        raise
    except (pyarrow.ArrowException, OSError) as error:
        kind = "Parquet" if data.startswith(_PARQUET) else "Arrow"
        raise LayerscopeError(f"{path}: damaged {kind} ({first_line(error)}).") from None


def _range_indexes(schema: Any) -> list[dict[str, Any]]:
    """pandas saves a named index such as 101, 102, 103 as a range, and not as a column."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    return [each for each in indexes if isinstance(each, dict) and each.get("name")]


def _batches(data: bytes, path: Path) -> Iterator[Any]:
    import pyarrow.ipc
    import pyarrow.parquet

    source = pyarrow.BufferReader(data)
    if data.startswith(_ARROW_STREAM):
        return iter(pyarrow.ipc.open_stream(source))
    if data.startswith(_ARROW_FILE):
        file = pyarrow.ipc.open_file(source)
        return map(file.get_batch, range(file.num_record_batches))
    file = pyarrow.parquet.ParquetFile(source)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    if sum(group.total_byte_size for group in groups) > limits.MAX_FILE_BYTES:
        raise too_large(path)
    return file.iter_batches(batch_size=256)


def saved_split(folder: Path) -> list[Path]:
    if files := sorted(folder.glob("data-*.arrow")):
        return files
    splits = sorted({str(path.parent) for path in folder.glob("*/data-*.arrow")})
    advice = f"Name one of its splits: {', '.join(splits)}." if splits else "Name a file in it."
    raise LayerscopeError(f"{folder} is a folder. {advice}")
