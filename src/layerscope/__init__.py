"""What each layer of an extractive question-answering transformer does."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layerscope.commands.explain import explain
    from layerscope.commands.study.command import study
    from layerscope.errors import LayerscopeError
    from layerscope.run import Explanation, Run, open_run

__all__ = ["Explanation", "LayerscopeError", "Run", "explain", "open_run", "study"]

# Imported on first use, so that --help and stored runs do not wait for torch.
_HOMES = {
    "Explanation": "run",
    "LayerscopeError": "errors",
    "Run": "run",
    "explain": "commands.explain",
    "open_run": "run",
    "study": "commands.study.command",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("layerscope")
    if name not in _HOMES:
        raise AttributeError(f"module 'layerscope' has no attribute {name!r}")
    return getattr(import_module(f"layerscope.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
