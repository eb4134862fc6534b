"""Finding what a caller has added to a loaded model: hooks, patched code and other modules."""

import dis
import hashlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from layerscope.readers.fingerprints import weight_digest

_HOOKS = ("forward_pre_hooks", "forward_hooks", "backward_pre_hooks", "backward_hooks")


def foreign_code(model: nn.Module, besides: Collection[str] = ()) -> dict[str, str]:
    """Returns a digest, by name, of each part that runs code of neither torch nor transformers.

    No probe can show that such code is harmless, since it may act on some inputs only. `besides`
    names more packages whose code does not count.
    """
    known = {"torch", "transformers", *besides}
    everywhere = [h for name in _HOOKS for h in getattr(torch_module, f"_global_{name}").values()]
    found = {}
    for name, part in model.named_modules():
        hooks = [hook for kind in _HOOKS for hook in getattr(part, f"_{kind}").values()]
        callables = [part.forward, *hooks, *(everywhere if part is model else [])]
        functions = (pair for each in callables for pair in _functions(each))
        if foreign := [_described(*pair) for pair in functions if _package(pair[0]) not in known]:
            found[name or type(model).__name__] = hashlib.sha256(repr(foreign).encode()).hexdigest()
    return found


def _functions(code: Any) -> Iterator[tuple[Any, list[Any]]]:
    """Yields the function behind a method or a `partial`, and each that a decorator has wrapped.

    Each comes with the values that are bound to it: a `partial`'s arguments, and the numbers that
    its object holds.
    """
    while code is not None:
        bound = []
        if isinstance(code, partial):
            code, bound = code.func, [*code.args, *code.keywords.items()]
        attributes = getattr(getattr(code, "__self__", code), "__dict__", {})
        # A module's `training` is no setting, since our copy of it is always in evaluation mode.
        settings = (value for name, value in attributes.items() if name != "training")
        bound += [each for each in settings if isinstance(each, (int, float))]
        code = getattr(code, "__func__", code)
        yield code, bound
        code = getattr(code, "__wrapped__", None)


def _package(function: Any) -> str:
    # `functools.wraps` copies a function's `__module__`, but not its globals.
    module = getattr(function, "__globals__", {}).get("__name__") or type(function).__module__
    return str(module).partition(".")[0]


def _described(function: Any, bound: list[Any]) -> tuple[Any, ...]:
    """Returns a function's code and the values that steer it, in a form that any process shares."""
    compiled = getattr(function, "__code__", None)
    if compiled is None:
        return type(function).__qualname__, _comparable(tuple(bound))
    values = [*bound, *compiled.co_consts, *(function.__defaults__ or ())]
    values += (function.__kwdefaults__ or {}).values()
    reads = (each for each in dis.get_instructions(compiled) if each.opname == "LOAD_GLOBAL")
    values += [function.__globals__.get(each.argval) for each in reads]
    for cell in function.__closure__ or ():
        # A cell is empty if its variable was never assigned.
        with suppress(ValueError):
            values.append(cell.cell_contents)
    return compiled.co_code, compiled.co_names, _comparable(tuple(values))


def _comparable(value: Any) -> Any:
    """Returns None for a list or a dictionary, since hooks fill those with what they record."""
    if isinstance(value, tuple):
        return [_comparable(each) for each in value]
    if isinstance(value, Tensor):
        return weight_digest(value)
    return value if isinstance(value, (int, float, str, slice, range)) else None
