"""The summaries that the results page rests on, which are kept in `results`."""

from functools import cache
from pathlib import Path
from typing import Any

from layerscope.results import wording
from layerscope.results.estimate import Estimate
from layerscope.store.files import read_json

RESULTS = Path(__file__).parent / "results"
RUNS = ("deep", "shallow")
COMPARISONS = ("models", "as-published", "recipes")
CHECKED_RUNS = tuple(f"{run}-checks" for run in RUNS)
_FAMILIES = {"bert": "BERT", "roberta": "RoBERTa", "distilbert": "DistilBERT"}


@cache
def kept(name: str) -> dict[str, Any]:
    return read_json(RESULTS / f"{name}.json")


def models(comparison: str = "models") -> list[dict[str, Any]]:
    return [kept(comparison)["runs"][run] for run in RUNS]


def model_name(summary: dict[str, Any]) -> str:
    model = summary["run"]["model"]
    return _FAMILIES.get(model["architecture"], model["name"])


def model_names() -> list[str]:
    return [model_name(each) for each in models()]


def checked_models() -> dict[str, dict[str, Any]]:
    """The checks of each model whose checks are kept."""
    summaries = [kept(name) for name in CHECKED_RUNS if (RESULTS / f"{name}.json").exists()]
    return {model_name(each): each["checks"] for each in summaries}


def shown(entry: dict[str, Any], digits: int, sign: str = "", *, at: tuple[int, ...] = ()) -> str:
    """A summary's estimate, or one cell of it, with its interval."""
    return wording.with_interval(Estimate.stored(entry).at(*at), digits, sign)
