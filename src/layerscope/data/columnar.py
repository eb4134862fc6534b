"""Parquet and Arrow files, and the folders in which the `datasets` library saves a split."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from layerscope.data import limits
from layerscope.data.text_files import too_large
from layerscope.errors import LayerscopeError, first_line

_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
COLUMNAR_MAGIC = (_PARQUET, _ARROW_FILE, _ARROW_STREAM)


def columnar_records(data: bytes, path: Path) -> Iterator[tuple[str, Any]]:
    import pyarrow

    size = number = 0
    try:
        for batch in _batches(data, path):
            # Compression and dictionaries hide how large the values are.
            size += batch.nbytes
            if size > limits.MAX_FILE_BYTES:
                raise too_large(path)
            for record in batch.to_pylist():
                number += 1
                yield f"row {number}", record
    except MemoryError:
        raise
    except (pyarrow.ArrowException, OSError) as error:
        kind = "Parquet" if data.startswith(_PARQUET) else "Arrow"
        raise LayerscopeError(f"{path}: damaged {kind} ({first_line(error)}).") from None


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
