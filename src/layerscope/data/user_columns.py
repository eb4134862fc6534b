"""The columns of the user's own: their values, and finding one by name."""

import json
import math
import re
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

from layerscope.data.cells import as_list, is_missing, marks_missing
from layerscope.data.columns import plain_name
from layerscope.data.sheets import SheetRow
from layerscope.errors import LayerscopeError

# Only a number that is written as Python would write it, so that "007" and "1.10" stay text.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.(0|\d{0,14}[1-9]))?", re.ASCII)
_MOST_LISTED = 20


def other_columns(row: Mapping[str, Any], taken: Collection[Any]) -> dict[str, Any]:
    """The filled cells outside the `taken` columns, as values that JSON can hold."""
    convert = typed_cell if isinstance(row, SheetRow) else _plain
    cells = {_text(name).strip(): convert(cell) for name, cell in row.items() if name not in taken}
    return {name: value for name, value in cells.items() if name and value is not None}


def typed_cell(cell: Any) -> Any:
    """A sheet holds text, and must give the values that the same data gives as JSON."""
    if not isinstance(cell, str):
        return _plain(cell)
    if marks_missing(cell):
        return None
    text = cell.strip()
    if text.lower() in ("true", "false") or _PLAIN_NUMBER.fullmatch(text):
        return json.loads(text.lower())
    return _plain(text.replace("\r\n", "\n"))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_text(name): _plain(item) for name, item in value.items()}
    if (items := as_list(value)) is not None:
        return [_plain(item) for item in items]
    if is_missing(value) or type(value).__name__ == "NaTType":
        return None
    if type(value).__name__ in ("bool", "bool_"):
        return bool(value)
    if isinstance(value, Integral):
        return int(value)
    return float(value) if isinstance(value, Real) and math.isfinite(value) else _text(value)


def _text(value: Any) -> str:
    return str(value).encode(errors="replace").decode()


def value_text(value: Any) -> str | None:
    """The name of a value's group, which is the same however a file typed the value."""
    if isinstance(value, str):
        value = " ".join(value.split())
        return value.lower() if value.lower() in ("true", "false") else value or None
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return None if value is None else json.dumps(value, ensure_ascii=False)


def find_column(name: str, among: Collection[str], flag: str) -> str:
    """The column of that name, or else the only one that differs in case or punctuation alone."""
    if name in among:
        return name
    alike = [each for each in among if plain_name(each) == plain_name(name)]
    if len(alike) == 1:
        return alike[0]
    raise LayerscopeError(
        f"{flag}: there is no column {name[:60]!r}. The columns are {named_few(among)}."
    )


def named_few(texts: Collection[str]) -> str:
    listed = ", ".join(repr(each[:40]) for each in list(texts)[:_MOST_LISTED])
    more = len(texts) - _MOST_LISTED
    return listed + f" and {more:,} more" * (more > 0)
