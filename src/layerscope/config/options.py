"""How a setting is declared once and then serves as a keyword, a flag and a manifest entry."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import Field, dataclass, field, fields
from types import NoneType, UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin

import msgspec

from layerscope.errors import LayerscopeError

_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def option(
    default: Any,
    help: str,
    *,
    least: float | None = None,
    most: float | None = None,
    among: Collection[str] | None = None,
) -> Any:
    """`among` is a table whose names are the choices."""
    metadata = {"help": help, "least": least, "most": most, "among": among}
    return field(default=default, metadata=metadata)


def flag(name: str) -> str:
    # "class" cannot be a keyword in Python.
    return {"n": "-n", "classes": "--class"}.get(name) or "--" + name.replace("_", "-")


def is_repeatable(spec: Field[Any]) -> bool:
    return get_origin(spec.type) is tuple


def value_type(spec: Field[Any]) -> Any:
    """The type of one value that the setting takes."""
    if spec.metadata["among"] is not None:
        return Literal[*spec.metadata["among"]]
    if is_repeatable(spec) or get_origin(spec.type) in (Union, UnionType):
        return next(part for part in get_args(spec.type) if part is not NoneType)
    return spec.type


@dataclass(frozen=True)
class Options:
    """A group of settings that checks its values against their annotations."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            if isinstance(value, Mapping) and is_repeatable(spec):
                value = _assignments(value)
            if is_repeatable(spec):
                items = value if isinstance(value, (list, tuple)) else [value]
                value = tuple(dict.fromkeys(_checked(spec, item) for item in items))
            elif value is not None or spec.default is not None:
                value = _checked(spec, value)
            object.__setattr__(self, spec.name, value)

    @classmethod
    def pick(cls, options: Mapping[str, Any]) -> Self:
        """Build the group from the keywords that belong to it. None means the default."""
        names = {spec.name for spec in fields(cls)}
        return cls(**{k: v for k, v in options.items() if k in names and v is not None})


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def defaults(*groups: type[Options]) -> dict[str, Any]:
    """A new setting's default must do what was done before the setting existed."""
    return {spec.name: spec.default for group in groups for spec in fields(group)}


def check_counts(least: int, **counts: int | None) -> None:
    """For the few numbers that a command takes beside its groups of settings."""
    for name, count in counts.items():
        if count is not None:
            spec = option(None, "", least=least)
            spec.name, spec.type = name, int
            _checked(spec, count)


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


def _checked(spec: Field[Any], value: Any) -> Any:
    kind, least, most = value_type(spec), spec.metadata["least"], spec.metadata["most"]
    wanted = _TYPE_NAMES.get(kind) or f"one of {', '.join(get_args(kind))}"
    try:
        # NumPy's scalars have `item`, which gives the plain value.
        plain = msgspec.convert(value.item() if hasattr(value, "item") else value, kind)
    except (ValueError, OverflowError):
        plain = math.nan
    if isinstance(plain, float) and not math.isfinite(plain):
        raise LayerscopeError(f"{flag(spec.name)} must be {wanted}, not {value!r}.")
    if least is not None and plain < least:
        raise LayerscopeError(f"{flag(spec.name)} must be at least {least:g}, not {value!r}.")
    if most is not None and plain > most:
        raise LayerscopeError(f"{flag(spec.name)} must be at most {most:,}, not {value!r}.")
    return plain
