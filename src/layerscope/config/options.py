"""How one field of a dataclass serves as a flag, its help, a keyword and a stored value."""

import math
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Self, TypeVar, Union, get_args, get_origin

import msgspec

from layerscope.errors import LayerscopeError

Item = TypeVar("Item")
# The type of a repeatable setting. It is always held as a tuple, but `Any` lets a caller's type
# checker accept one value, a list or a dictionary too.
Several = tuple[Item, ...] | Any

_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


class Description(NamedTuple):
    """What a setting's field says of it besides its type and its default."""

    help: str
    least: float | None = None
    most: float | None = None
    # A table whose names are the choices.
    among: Collection[str] | None = None
    # How the command line takes the setting, if at all.
    given_as: Literal["flag", "argument", "keyword only"] = "flag"


def described(help: str, **details: Any) -> dict[str, Any]:
    """The metadata of a field. `details` are the other fields of `Description`."""
    return Description(help, **details)._asdict()


def option(default: Any, help: str, **details: Any) -> Any:
    """A setting with a default. One without is written `field(metadata=described(...))`."""
    return field(default=default, metadata=described(help, **details))


def same_as(group: "type[Options]", name: str) -> Any:
    """One setting of another group, for a command that takes only that one."""
    spec = group.__dataclass_fields__[name]
    return field(default=spec.default, metadata=spec.metadata)


@dataclass(frozen=True, kw_only=True)
class Options:
    """A group of settings, which checks its values against their types and limits.

    The docstring of a subclass is the heading of its flags in --help-all.
    """

    def __post_init__(self) -> None:
        for spec in fields(self):
            object.__setattr__(self, spec.name, _checked(spec, getattr(self, spec.name)))

    @classmethod
    def pick(cls, options: Mapping[str, Any]) -> Self:
        """Build the group from the keywords that belong to it. None means the default."""
        names = {spec.name for spec in fields(cls)}
        return cls(**{name: value for name, value in given(options).items() if name in names})


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def flag(name: str) -> str:
    # "class" cannot be a keyword in Python.
    return {"n": "-n", "classes": "--class"}.get(name) or "--" + name.replace("_", "-")


def is_repeatable(spec: Field[Any]) -> bool:
    return get_origin(_alternatives(spec)[0]) is tuple


def value_type(spec: Field[Any]) -> Any:
    """The type of one value, as the command line gives it."""
    if spec.metadata["among"] is not None:
        return Literal[*spec.metadata["among"]]
    first = _alternatives(spec)[0]
    return get_args(first)[0] if is_repeatable(spec) else first


def _alternatives(spec: Field[Any]) -> list[Any]:
    is_union = get_origin(spec.type) in (Union, UnionType)
    return (
        [each for each in get_args(spec.type) if each is not NoneType] if is_union else [spec.type]
    )


def _checked(spec: Field[Any], value: Any) -> Any:
    if is_repeatable(spec):
        items = _assignments(value) if isinstance(value, Mapping) else value
        items = items if isinstance(items, (list, tuple)) else [items]
        return tuple(dict.fromkeys(_checked_value(spec, item) for item in items))
    # Data, models, spans and the like come in many forms, so the code that reads them checks them.
    if spec.default is MISSING or len(_alternatives(spec)) > 1:
        return value
    return None if value is None and spec.default is None else _checked_value(spec, value)


def _checked_value(spec: Field[Any], value: Any) -> Any:
    kind, least, most = value_type(spec), spec.metadata["least"], spec.metadata["most"]
    wanted = _TYPE_NAMES.get(kind) or f"one of {', '.join(get_args(kind))}"
    plain = os.fspath(value) if isinstance(value, os.PathLike) else value
    try:
        # NumPy's scalars have `item`, which gives the plain value.
        plain = msgspec.convert(plain.item() if hasattr(plain, "item") else plain, kind)
    except (ValueError, OverflowError):
        plain = math.nan
    if isinstance(plain, float) and not math.isfinite(plain):
        raise LayerscopeError(f"{flag(spec.name)} must be {wanted}, not {value!r}.")
    if least is not None and plain < least:
        raise LayerscopeError(f"{flag(spec.name)} must be at least {least:g}, not {value!r}.")
    if most is not None and plain > most:
        raise LayerscopeError(f"{flag(spec.name)} must be at most {most:,}, not {value!r}.")
    return plain


def _assignments(given: Mapping[Any, Any]) -> list[str]:
    """A mapping as the NAME=VALUE texts that its flag takes."""

    def written(value: Any) -> str:
        if isinstance(value, re.Pattern):
            letters = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
            flags = "".join(letter for flag, letter in letters.items() if value.flags & flag)
            return f"(?{flags}){value.pattern}" if flags else value.pattern
        return str(value)

    for name in given:
        if "=" in str(name):
            raise LayerscopeError(f"The name {name!r} cannot hold an equals sign.")
    return [
        f"{name}={written(value)}"
        for name, values in given.items()
        for value in (values if isinstance(values, (list, tuple, set)) else [values])
    ]
