"""The records of data that is already in Python: frames, splits, lists and parsed JSON."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from layerscope.config.reading import Reading
from layerscope.data.cells import as_list
from layerscope.data.columns import has_id_column, is_header
from layerscope.errors import LayerscopeError, RecordError, first_line

# A record comes with its place in the source, such as "line 3". One that could not be parsed is
# given as a RecordError, so that the rest can still be read.
PlacedRecord = tuple[str, Any]


def python_records(source: Any, reading: Reading) -> Iterator[PlacedRecord]:
    if isinstance(source, Mapping):
        if hasattr(source, "with_format"):
            raise LayerscopeError(
                f"The data has the splits {list(source)}. Give one of them, as data[NAME]."
            )
        return document_records(dict(source), reading)
    return _numbered(map(_as_record, _rows(source, reading)))


def document_records(document: Any, reading: Reading) -> Iterator[PlacedRecord]:
    """The records of parsed JSON: a list, a list under "data", a frame, or one record."""
    if isinstance(document, dict):
        document = _saved_frame_rows(document, reading) or document
    if isinstance(document, dict) and isinstance(document.get("data"), list):
        document = document["data"]
    return _numbered(document if isinstance(document, list) else [document])


def _numbered(records: Iterable[Any]) -> Iterator[PlacedRecord]:
    return ((f"record {number}", record) for number, record in enumerate(records, 1))


def _rows(source: Any, reading: Reading) -> Iterable[Any]:
    """Each library's table is known by a method, so that none of them has to be installed."""
    if hasattr(source, "iterrows"):
        return _pandas_rows(source, reading)
    if hasattr(source, "with_format"):
        # Without a format, a split of the datasets library gives plain dictionaries.
        return source.with_format(None)
    if hasattr(source, "collect_schema"):
        # This reads both the eager and the lazy frames of polars.
        return source.lazy().collect().iter_rows(named=True)
    if hasattr(source, "to_pylist"):
        return source.to_pylist()
    if not isinstance(source, Iterable):
        raise LayerscopeError(f"Data must be a path or records, not {type(source).__name__}.")
    return source


def _as_record(row: Any) -> Any:
    """Rows of pandas also come from `itertuples`, and beside their index from `iterrows`."""
    if hasattr(row, "_asdict"):
        return row._asdict()
    if isinstance(row, tuple) and len(row) == 2 and hasattr(row[1], "to_dict"):
        return row[1].to_dict()
    return row.to_dict() if hasattr(row, "to_dict") else row


def _pandas_rows(frame: Any, reading: Reading) -> list[Any]:
    """A named index is a column. An unnamed one holds the ids if it is no mere numbering."""
    if not frame.columns.is_unique:
        name = frame.columns[frame.columns.duplicated()][0]
        raise LayerscopeError(f"The frame has two columns named {name!r}. Rename one.")
    index = frame.index
    if named := [name for name in index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    elif (
        index.name is None
        and index.is_unique
        and not has_id_column(frame.columns, reading)
        and all(isinstance(label, str) for label in index)
        and not all(label.isdigit() for label in index)
    ):
        frame = frame.reset_index(names=reading.id_column or "id")
    return frame.to_dict("records")


def _saved_frame_rows(document: dict[str, Any], reading: Reading) -> list[Any] | None:
    """The rows of a frame that was saved by column, by index or split. Otherwise None."""
    values = list(document.values())
    all_objects = bool(values) and all(isinstance(value, dict) for value in values)
    all_lists = all(as_list(value) is not None for value in values)
    arguments: dict[str, Any]
    if isinstance(document.get("columns"), list) and "data" in document:
        arguments = {name: document.get(name) for name in ("data", "index", "columns")}
    elif all_objects and is_header(document, reading):
        arguments = {"data": document}
    elif all_lists and is_header(document, reading):
        arguments = {"data": {name: as_list(value) for name, value in document.items()}}
    elif all_objects and is_header(values[0], reading):
        if has_id_column(values[0], reading) or all(str(key).isdigit() for key in document):
            return values
        return [{reading.id_column or "id": key} | value for key, value in document.items()]
    else:
        return None
    import pandas

    try:
        frame = pandas.DataFrame(**arguments, dtype=object)
    except (ValueError, TypeError) as error:
        return [RecordError(f"its columns do not make a table ({first_line(error)})")]
    return _pandas_rows(frame, reading)
