"""The columns of the user's own: their values, and finding one by name."""

import json
import math
import re
from collections.abc import Collection, Mapping
from datetime import datetime, time
from numbers import Integral, Real
from typing import Any

from layerscope.data.cells import WORDLIKE_MARKS, as_list, is_missing, marks_missing
from layerscope.data.columns import SheetRow, plain_name
from layerscope.errors import LayerscopeError

# A cell is a number only if Python would write it so. That keeps "007" and "1.10" as text.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.(0|\d{0,14}[1-9]))?", re.ASCII)
_MOST_LISTED = 20


def other_columns(row: Mapping[str, Any], taken: Collection[Any]) -> dict[str, Any]:
    """The filled cells outside the `taken` columns, as values that JSON can hold."""
    convert = typed_cell if isinstance(row, SheetRow) else _plain
    cells = {_text(name).strip(): convert(cell) for name, cell in row.items() if name not in taken}
    return {name: value for name, value in cells.items() if name and value is not None}


def typed_cell(cell: Any) -> Any:
    """The value of a sheet's cell, as the same data would give it in JSON."""
    if not isinstance(cell, str):
        return _plain(cell)
    text = cell.strip()
    if marks_missing(text) and text not in WORDLIKE_MARKS:
        return None
    if text.lower() in ("true", "false") or _PLAIN_NUMBER.fullmatch(text):
        return json.loads(text.lower())
    return _plain(text.replace("\r\n", "\n"))


def drop_missing_marks(rows: Collection[dict[str, Any]]) -> None:
    """Among numbers, "NA" or "None" marks a missing value. Among texts it is a label, and stays."""
    has_text: dict[str, bool] = {}
    marks = []
    for row in rows:
        for name, value in row.items():
            if isinstance(value, str) and value in WORDLIKE_MARKS:
                marks.append((row, name))
            else:
                has_text[name] = has_text.get(name, False) or isinstance(value, str)
    for row, name in marks:
        if not has_text.get(name, True):
            del row[name]


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_text(name): _plain(item) for name, item in value.items()}
    if (items := as_list(value)) is not None:
        return [_plain(item) for item in items]
    if is_missing(value):
        return None
    if isinstance(value, datetime) and value.time() == time():
        # Workbooks and frames hold a date as its midnight.
        return value.date().isoformat()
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
    # A column of the user's has a prefix if its name clashes with one of ours.
    for each in (name, f"user_{name}"):
        if each in among:
            return each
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
