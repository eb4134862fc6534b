"""Labels: more columns for the questions, joined to them by id."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from layerscope.config.reading import Reading
from layerscope.data.cells import as_text
from layerscope.data.columns import find_columns, is_header
from layerscope.data.files import file_records
from layerscope.data.frames import python_records
from layerscope.data.user_columns import drop_missing_marks, other_columns
from layerscope.errors import LayerscopeError, RecordError


@dataclass(frozen=True)
class _LabelReading(Reading):
    required = ("id",)


def labels_name(source: Any) -> str:
    return Path(source).name if isinstance(source, (str, os.PathLike)) else "the labels"


def read_labels(source: Any, encoding: str | None = None) -> dict[str, dict[str, Any]]:
    """Reads labels from any kind of data file, from records or from {id: {column: value}}."""
    reading, name = _LabelReading(encoding=encoding), labels_name(source)
    is_file = isinstance(source, (str, os.PathLike))
    records = file_records(Path(source), reading) if is_file else python_records(source, reading)
    labels: dict[str, dict[str, Any]] = {}
    places: dict[str, str] = {}
    for place, record in records:
        try:
            for id, values in _rows(record, reading):
                if id in labels:
                    raise RecordError(f"the id {id[:60]!r} is repeated from {places[id]}")
                labels[id], places[id] = values, place
        except RecordError as error:
            raise LayerscopeError(f"{name}, {place}: {error}.") from None
    drop_missing_marks(labels.values())
    if not any(labels.values()):
        raise LayerscopeError(f"{name}: it has no filled column besides the ids.")
    return labels


def _rows(record: Any, reading: Reading) -> list[tuple[str, dict[str, Any]]]:
    if isinstance(record, RecordError):
        raise record
    if not isinstance(record, Mapping):
        raise RecordError(f"expected named fields, found {type(record).__name__}")
    if not is_header(record, reading) and all(isinstance(v, Mapping) for v in record.values()):
        return [(as_text(id, "id"), other_columns(values, ())) for id, values in record.items()]
    column = find_columns(tuple(record), reading)["id"]
    if not (id := as_text(record[column], "id").strip()):
        raise RecordError("the id is empty")
    return [(id, other_columns(record, [column]))]
