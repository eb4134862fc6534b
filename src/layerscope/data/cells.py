"""Single values as files and data frames hold them."""

import ast
import json
import math
import re
from collections.abc import Mapping
from datetime import date, time
from numbers import Integral, Real
from typing import Any

from layerscope.data import limits
from layerscope.errors import RecordError

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# NumPy prints array(['a'], dtype=object), ['a' 'b'], [{} {}] or np.int64(7), also into CSV files.
_NUMPY_NOISE = re.compile(
    rf"({_STRING})(\s*(?=['\"]))?|\b(?:array|np\.\w+)(?=\()|\bnp\.|(?<=True|alse)_"
    r"|,\s*dtype=[\w'<]+|(\d(?= +\d)|\}(?=\s+\{))"
)
_NUMPY_SCALAR = re.compile(r"np\.(?:u?int|float)\d*\((.*)\)|np\.(True|False)_")
# R, pandas, databases and spreadsheets write these marks into a cell that has no value. The first
# four can also be labels, such as "None" for no negation or "NA" for North America.
WORDLIKE_MARKS = frozenset(["None", "NA", "N/A", "n/a"])
_MISSING_MARKS = WORDLIKE_MARKS | {"#N/A", "<NA>", "NaN", "nan", "NULL", "null"}
_SURROGATE = re.compile("[\ud800-\udfff]")


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, Real):
        return not isinstance(value, Integral) and math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def marks_missing(value: Any) -> bool:
    return isinstance(value, str) and value.strip() in _MISSING_MARKS


def _scalar_text(value: Any) -> str:
    return _NUMPY_SCALAR.sub(r"\1\2", str(value).strip())


def as_list(value: Any) -> list[Any] | None:
    if isinstance(value, (list, tuple)):
        return list(value)
    return list(value.tolist()) if getattr(value, "ndim", 0) else None


def as_text(value: Any, what: str) -> str:
    if isinstance(value, str):
        if not value.isascii() and _SURROGATE.search(value):
            raise RecordError(f"the {what} holds half of a Unicode surrogate pair")
        return value
    if is_missing(value):
        return ""
    if isinstance(value, Real) and not isinstance(value, bool):
        # Data frames turn whole numbers into floats.
        return str(value).removesuffix(".0")
    if isinstance(value, (date, time)):
        raise RecordError(f"the {what} was turned into a date or time; format its cell as text")
    raise RecordError(f"the {what} is {type(value).__name__}, not text")


def checked_text(value: Any, what: str) -> str:
    text = as_text(value, what)
    if len(text) > limits.MAX_PASSAGE_CHARACTERS:
        limit = limits.MAX_PASSAGE_CHARACTERS
        raise RecordError(f"the {what} has {len(text):,} characters; the limit is {limit:,}")
    if not text or text.isspace():
        raise RecordError(f"the {what} is empty")
    return text


def as_offset(value: Any) -> int | None:
    """Returns an offset, or None for a blank and for the -1 that many files write for none."""
    if is_missing(value) or marks_missing(value):
        return None
    # Spreadsheets also write 12 as 12.0, 12,00 or 1.2E+01.
    text = _scalar_text(value).replace(",", ".")
    written = re.fullmatch(r"-?\d{1,12}(\.0{1,2}|(\.\d+)?[eE]\+?0?\d)?", text)
    if not written or float(text) < -1 or not float(text).is_integer():
        raise RecordError(f"the offset {value!r} is not a whole number from 0")
    return None if float(text) == -1 else int(float(text))


def as_truth(value: Any, what: str) -> bool:
    if is_missing(value) or marks_missing(value):
        return False
    word = _scalar_text(value).lower().removesuffix(".0")
    if word not in _TRUTH:
        raise RecordError(f"{what} is {value!r}, not true or false")
    return _TRUTH[word]


def written_collection(cell: Any) -> Any:
    """The list or object that a text cell spells out in JSON or Python; else the cell itself."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    for parse in (json.loads, _python_literal):
        try:
            value = parse(cell.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(value, (list, Mapping)):
            return value
    return cell


def _python_literal(cell: str) -> Any:
    def without_noise(found: re.Match[str]) -> str:
        if found[1]:
            return found[1] + ("" if found[2] is None else ",")
        return f"{found[3]}," if found[3] else ""

    return ast.literal_eval(_NUMPY_NOISE.sub(without_noise, cell))
