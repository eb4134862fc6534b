"""How a setting is declared once and then serves as a keyword, a flag and a manifest entry."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin

from layerscope.errors import LayerscopeError


def option(default: Any, help: str, *, least: float | None = None) -> Any:
    return field(default=default, metadata={"help": help, "least": least})


def flag(name: str) -> str:
    return "-n" if name == "n" else "--" + name.replace("_", "-")


def without_none(annotation: Any) -> Any:
    if get_origin(annotation) in (Union, UnionType):
        return next(part for part in get_args(annotation) if part is not NoneType)
    return annotation


@dataclass(frozen=True)
class Options:
    """A group of settings that checks its values against their annotations."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = getattr(self, spec.name)
            if value is not None or spec.default is not None:
                kind, least = without_none(spec.type), spec.metadata["least"]
                object.__setattr__(self, spec.name, _checked(spec.name, value, kind, least))

    @classmethod
    def pick(cls, options: Mapping[str, Any]) -> Self:
        """Build the group from the keywords that belong to it. None means the default."""
        names = {spec.name for spec in fields(cls)}
        return cls(**{k: v for k, v in options.items() if k in names and v is not None})


def defaults(*groups: type[Options]) -> dict[str, Any]:
    """A new setting's default must do what was done before it existed."""
    return {spec.name: spec.default for group in groups for spec in fields(group)}


def reject_unknown(options: Mapping[str, Any], *groups: type[Options]) -> None:
    known = [spec.name for group in groups for spec in fields(group)]
    for name in options:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(known)}."
            raise LayerscopeError(f"Unknown option {name!r}. {hint}")


def _checked(name: str, value: Any, kind: Any, least: float | None) -> Any:
    if get_origin(kind) is tuple:
        items = value if isinstance(value, (list, tuple)) else [value]
        return tuple(dict.fromkeys(_checked(name, x, get_args(kind)[0], least) for x in items))
    if get_origin(kind) is Literal:
        if value not in get_args(kind):
            choices = ", ".join(get_args(kind))
            raise LayerscopeError(f"{flag(name)} must be one of {choices}, not {value!r}.")
        return value
    accepted = {int: Integral, float: Real}.get(kind, kind)
    wrong_type = not isinstance(value, accepted) or (isinstance(value, bool) and kind is not bool)
    if wrong_type or (kind is float and not math.isfinite(value)):
        wanted = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
        raise LayerscopeError(f"{flag(name)} must be {wanted[kind]}, not {value!r}.")
    if least is not None and value < least:
        raise LayerscopeError(f"{flag(name)} must be at least {least:g}, not {value!r}.")
    return kind(value)
