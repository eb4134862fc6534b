"""Nested layouts, a module for each.

Its function `rows` turns one record into flat rows, or returns None for a record of another layout.
"""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

from layerscope.data.cells import as_list
from layerscope.errors import RecordError

# The first that fits a record wins.
LAYOUTS = (
    "squad",
    "duorc",
    "newsqa",
    "farm",
    "mrqa",
    "label_studio",
    "doccano",
)

Record = Mapping[str, Any]
# A part that is faulty is returned as its error, so that its neighbours can still be read.
Rows = list[Record | RecordError]

_module = cache(import_module)


def flatten(record: Any) -> tuple[str, Rows]:
    """The name of a record's layout, and its flat rows."""
    if not isinstance(record, Mapping):
        raise RecordError(f"expected named fields, found {type(record).__name__}")
    for name in LAYOUTS:
        if (rows := _module(f"{__name__}.{name}").rows(record)) is not None:
            return name, rows
    return "flat", [record]


def objects(record: Record, key: str) -> list[Record]:
    items = as_list(record.get(key))
    if items is None or not all(isinstance(item, Mapping) for item in items):
        raise RecordError(f"{key!r} is not a list of objects")
    return items


def beside(record: Record, *parts: str, id_as: str | None = None) -> dict[str, Any]:
    """A record's fields besides `parts`. Its id is renamed, since it is not its questions'."""
    return {
        id_as if name == "id" and id_as else name: value
        for name, value in record.items()
        if name not in parts
    }


class Inheriting(dict[str, Any]):
    """A row with the fields of what holds it. Those are the user's columns, and never its text."""

    def __init__(self, inherited: Record, own: Record) -> None:
        super().__init__(own)
        self.inherited = inherited
