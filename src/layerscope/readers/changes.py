"""Finding what a caller has added to a loaded model: hooks, patched code and other modules."""

import hashlib
from collections.abc import Collection, Iterator
from typing import Any

from torch import nn
from torch.nn.modules import module as torch_module

_HOOKS = ("forward_pre_hooks", "forward_hooks", "backward_pre_hooks", "backward_hooks")


def foreign_code(model: nn.Module, besides: Collection[str] = ()) -> dict[str, str]:
    """By the name of each part that runs code of neither torch nor transformers: its digest.

    No probe can show that such code is harmless, since it may act on some inputs only. `besides`
    names more packages whose code does not count.
    """
    known = {"torch", "transformers", *besides}
    everywhere = [h for name in _HOOKS for h in getattr(torch_module, f"_global_{name}").values()]
    found = {}
    for name, part in model.named_modules():
        hooks = [hook for kind in _HOOKS for hook in getattr(part, f"_{kind}").values()]
        callables = [part.forward, *hooks, *(everywhere if part is model else [])]
        functions = (function for each in callables for function in _functions(each))
        if foreign := [_described(each) for each in functions if _package(each) not in known]:
            found[name or type(model).__name__] = hashlib.sha256(repr(foreign).encode()).hexdigest()
    return found


def _functions(code: Any) -> Iterator[Any]:
    """The function behind a method or a `partial`, and each one that a decorator has wrapped."""
    while code is not None:
        code = getattr(code, "__func__", None) or getattr(code, "func", None) or code
        yield code
        code = getattr(code, "__wrapped__", None)


def _package(function: Any) -> str:
    # `functools.wraps` copies a function's `__module__`, but not its globals.
    module = getattr(function, "__globals__", {}).get("__name__") or type(function).__module__
    return str(module).partition(".")[0]


def _described(function: Any) -> tuple[Any, ...]:
    """Its code and the plain values that it holds, which are the same in every process."""
    compiled = getattr(function, "__code__", None)
    if compiled is None:
        return (type(function).__qualname__,)
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    values = [*compiled.co_consts, *cells, *(function.__defaults__ or ())]
    return compiled.co_code, [each for each in values if isinstance(each, (int, float, str))]
