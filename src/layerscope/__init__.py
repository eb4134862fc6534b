"""What each layer of an extractive question-answering transformer does."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layerscope.commands.check.command import CheckResults, check
    from layerscope.commands.compare import Comparison, compare
    from layerscope.commands.convert import Conversion, convert
    from layerscope.commands.explain import explain
    from layerscope.commands.export import export
    from layerscope.commands.predict import Predictions, predict
    from layerscope.commands.prune.command import PruningResults, prune
    from layerscope.commands.study.command import study
    from layerscope.commands.study.forecast import Forecast
    from layerscope.commands.trace import trace
    from layerscope.commands.train import TrainedModel, train
    from layerscope.difference import Difference
    from layerscope.errors import LayerscopeError
    from layerscope.explainer import Explainer
    from layerscope.explanation import Explanation
    from layerscope.interventions import Ablation, Heads, Trace
    from layerscope.records import Answer, Candidate
    from layerscope.run import Run, open_run
    from layerscope.web.server import serve

__all__ = [
    "Ablation",
    "Answer",
    "Candidate",
    "CheckResults",
    "Comparison",
    "Conversion",
    "Difference",
    "Explainer",
    "Explanation",
    "Forecast",
    "Heads",
    "LayerscopeError",
    "Predictions",
    "PruningResults",
    "Run",
    "Trace",
    "TrainedModel",
    "check",
    "compare",
    "convert",
    "explain",
    "export",
    "open_run",
    "predict",
    "prune",
    "serve",
    "study",
    "trace",
    "train",
]

# Each is imported on first use, so that --help and stored runs do not wait for torch.
_HOMES = {
    "Ablation": "interventions",
    "Answer": "records",
    "Candidate": "records",
    "CheckResults": "commands.check.command",
    "Comparison": "commands.compare",
    "Conversion": "commands.convert",
    "Difference": "difference",
    "Explainer": "explainer",
    "Explanation": "explanation",
    "Forecast": "commands.study.forecast",
    "Heads": "interventions",
    "LayerscopeError": "errors",
    "Predictions": "commands.predict",
    "PruningResults": "commands.prune.command",
    "Run": "run",
    "Trace": "interventions",
    "TrainedModel": "commands.train",
    "check": "commands.check.command",
    "compare": "commands.compare",
    "convert": "commands.convert",
    "explain": "commands.explain",
    "export": "commands.export",
    "open_run": "run",
    "predict": "commands.predict",
    "prune": "commands.prune.command",
    "serve": "web.server",
    "study": "commands.study.command",
    "trace": "commands.trace",
    "train": "commands.train",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("layerscope")
    if name not in _HOMES:
        raise AttributeError(f"module 'layerscope' has no attribute {name!r}")
    return getattr(import_module(f"layerscope.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
