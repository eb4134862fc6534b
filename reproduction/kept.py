"""The summaries that the results page rests on, which are kept in `results`."""

from functools import cache
from pathlib import Path
from typing import Any

from layerscope.store.files import read_json

RESULTS = Path(__file__).parent / "results"
MODELS = {"deep": "RoBERTa", "shallow": "DistilBERT"}
COMPARISONS = ("models", "as-published", "recipes")
CHECKED_RUNS = {f"{run}-checks": model for run, model in MODELS.items()}


@cache
def kept(name: str) -> dict[str, Any]:
    return read_json(RESULTS / f"{name}.json")


def models(comparison: str = "models") -> list[dict[str, Any]]:
    return [kept(comparison)["runs"][run] for run in MODELS]


def checked_models() -> dict[str, dict[str, Any]]:
    """The checks of each model whose checks are kept."""
    return {
        model: kept(name)["checks"]
        for name, model in CHECKED_RUNS.items()
        if (RESULTS / f"{name}.json").exists()
    }
