"""Explanations as tidy tables, made a few examples at a time so that they can be streamed."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from layerscope.analysis.annotations import OUR_COLUMNS
from layerscope.analysis.features import WordView
from layerscope.analysis.rows import example_row, parts_of, token_rows, word_rows
from layerscope.data.user_columns import value_text
from layerscope.errors import LayerscopeError

if TYPE_CHECKING:
    import pandas

TableName = Literal["examples", "words", "tokens"]
# It gives the views afresh at each call.
Views = Callable[[], Iterable[WordView]]

_EXAMPLES_AT_ONCE = 32
_USUAL_TYPES: dict[str, type] = {"correct": bool, "f1": float, "decided": int}
_MOST_WHOLE = 2**53


def tables_of(views: Views, name: TableName) -> Iterator[Any]:
    """Arrow tables that all have the same columns and types."""
    import pyarrow

    if name not in get_args(TableName):
        raise LayerscopeError(f"The tables are examples, words and tokens, not {name!r}.")
    types = _column_types(map(example_row, views())) if name == "examples" else {}
    arrow_types = {bool: "bool", int: "int64", float: "double", str: "string"}
    remaining, rows_of = iter(views()), word_rows if name == "words" else token_rows
    while batch := list(itertools.islice(remaining, _EXAMPLES_AT_ONCE)):
        if name == "examples":
            rows = list(map(example_row, batch))
            yield pyarrow.table(
                {
                    column: pyarrow.array(
                        [_cell(row.get(column), kind) for row in rows], arrow_types[kind]
                    )
                    for column, kind in types.items()
                }
            )
        else:
            parts = [rows_of(part) for view in batch for part in parts_of(view)]
            yield pyarrow.table({k: np.concatenate([each[k] for each in parts]) for k in parts[0]})


def frame_of(views: Views, name: TableName) -> "pandas.DataFrame":
    import pandas
    import pyarrow

    if not (tables := list(tables_of(views, name))):
        raise LayerscopeError("There is no attributed question to make a table of.")
    whole = pyarrow.concat_tables(tables)
    frame = whole.to_pandas()
    for column in whole.schema:
        if column.type == pyarrow.bool_() and whole[column.name].null_count:
            frame[column.name] = pandas.array(frame[column.name], "boolean")
    return frame


def _column_types(rows: Iterable[dict[str, Any]]) -> dict[str, type]:
    """A column whose values are of mixed kinds, or are lists, becomes text."""
    seen: dict[str, set[type]] = {name: set() for name in OUR_COLUMNS}
    for row in rows:
        for name, value in row.items():
            if value is not None:
                huge = isinstance(value, int) and abs(value) > _MOST_WHOLE
                seen.setdefault(name, set()).add(str if huge else type(value))

    def common(name: str, kinds: set[type]) -> type:
        if not kinds:
            return _USUAL_TYPES.get(name, str)
        if kinds in ({bool}, {int}):
            return kinds.pop()
        return float if kinds <= {int, float} else str

    return {name: common(name, kinds) for name, kinds in seen.items()}


def _cell(value: Any, kind: type) -> Any:
    return value_text(value) if kind is str and not isinstance(value, str) else value
