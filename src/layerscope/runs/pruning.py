"""What pruning measured: each question's F1 under each variant of the model."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from layerscope.data.records import Array
from layerscope.errors import DamagedFileError, LayerscopeError
from layerscope.runs.container import read_container, write_container
from layerscope.runs.files import read_json

PRUNING_FOLDER = "pruning"
SETTINGS_NAME = "settings.json"
# Retraining comes first, since the papers define the layers' roles by it.
KINDS = ("retrain", "head", "skip")
# This variant is the whole model. Any other is the number of blocks kept, or the block skipped.
WHOLE = -1


@dataclass(frozen=True)
class PruningResult:
    settings: dict[str, Any]
    passages: list[str]
    # This holds each question's F1, from 0 to 100, by variant and then by seed.
    f1: dict[int, dict[int, Array]]


class VariantScores(NamedTuple):
    """The scores of one seed's variants, which are stored as one file."""

    seed: int
    passages: list[str]
    # This holds each question's F1, from 0 to 100, by variant.
    f1: dict[int, Array]
    # A pruning of the kind "head" also stores its refitted span heads, as [layer, 2, unit].
    heads: Array | None = None


def complete_seeds(f1: dict[int, dict[int, Array]]) -> list[int]:
    """A seed counts once it has been scored at every depth."""
    return sorted(set.intersection(*map(set, f1.values())))


def scores_path(folder: Path, seed: int, blocks: int | None = None) -> Path:
    """Retraining stores each depth as it finishes; the other kinds store all variants at once."""
    depth = "all" if blocks is None else f"{blocks:03d}"
    return folder / f"{depth}.seed-{seed}.safetensors"


def write_scores(path: Path, scores: VariantScores) -> None:
    record = {
        "kind": "pruning",
        "pruning": _identity(_read_settings(path.parent)),
        "seed": scores.seed,
        "passages": scores.passages,
        "variants": list(scores.f1),
    }
    arrays = {"f1": np.array(list(scores.f1.values()), np.float64)}
    if scores.heads is not None:
        arrays["heads"] = scores.heads
    write_container(path, record, arrays)


def read_scores(path: Path) -> VariantScores:
    """Raises `DamagedFileError` also for a whole file that does not belong where it lies."""
    settings, (record, arrays) = _read_settings(path.parent), read_container(path)
    if not isinstance(record, dict) or "variants" not in record:
        raise DamagedFileError(f"{path} is not a file of a pruning", path)
    blocks = max(record["variants"]) if settings["kind"] == "retrain" else None
    # Files from before format 3 do not name their pruning, so only their contents can tell.
    belongs = (
        record.get("pruning") in (None, _identity(settings))
        and len(record["passages"]) == settings["scored questions"]
        and ("heads" in arrays) == (settings["kind"] == "head")
    )
    if not belongs or path != scores_path(path.parent, record["seed"], blocks):
        raise DamagedFileError(f"{path} belongs to another pruning, seed or depth", path)
    f1 = dict(zip(record["variants"], arrays["f1"], strict=True))
    return VariantScores(record["seed"], record["passages"], f1, arrays.get("heads"))


def read_pruning(
    folder: Path, on_damage: Callable[[DamagedFileError], None]
) -> PruningResult | None:
    """Returns a pruning, or None until the whole model and another variant have been scored.

    A damaged or foreign file is handed to `on_damage` and left out.
    """
    passages: list[str] = []
    f1: dict[int, dict[int, Array]] = {}
    for path in sorted(folder.glob("*.seed-*.safetensors")):
        try:
            scores = read_scores(path)
        except DamagedFileError as error:
            on_damage(error)
            continue
        passages = scores.passages
        for variant, each in scores.f1.items():
            f1.setdefault(variant, {})[scores.seed] = each
    if WHOLE not in f1 or len(f1) < 2 or not complete_seeds(f1):
        return None
    return PruningResult(_read_settings(folder), passages, f1)


def _read_settings(folder: Path) -> dict[str, Any]:
    path = folder / SETTINGS_NAME
    try:
        settings = read_json(path)
    except LayerscopeError as error:
        raise DamagedFileError(str(error).rstrip("."), path) from None
    if settings.get("kind") != folder.name or "scored questions" not in settings:
        raise DamagedFileError(f"{path} does not describe a pruning of this kind", path)
    return settings


def _identity(settings: dict[str, Any]) -> str:
    """Hashes a pruning's settings, which hold its model's and its questions' fingerprints."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]
