"""What pruning measured: each question's F1 under each variant of the model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from layerscope.data.records import Array
from layerscope.runs.container import read_container, write_container
from layerscope.runs.files import read_json

PRUNING_FOLDER = "pruning"
SETTINGS_NAME = "settings.json"
# The draft's kind first: it is the one that roles were defined for.
KINDS = ("retrain", "head", "skip")
# The variant that is the whole model. Others are the blocks kept, or for "skip" the block left out.
WHOLE = -1


@dataclass(frozen=True)
class PruningResult:
    settings: dict[str, Any]
    passages: list[str]
    # By variant and then by seed: F1 from 0 to 100 for each question.
    f1: dict[int, dict[int, Array]]


def scores_path(folder: Path, seed: int, blocks: int | None = None) -> Path:
    """Retraining stores each depth as it finishes; the other kinds store all variants at once."""
    depth = "all" if blocks is None else f"{blocks:03d}"
    return folder / f"{depth}.seed-{seed}.safetensors"


def write_scores(
    path: Path, seed: int, passages: list[str], f1: dict[int, Array], heads: Array | None = None
) -> None:
    record = {"seed": seed, "passages": passages, "variants": list(f1)}
    arrays = {"f1": np.array(list(f1.values()), np.float64)}
    write_container(path, record, arrays if heads is None else arrays | {"heads": heads})


def read_pruning(folder: Path) -> PruningResult | None:
    """None until the whole model and some other variant have been scored."""
    passages: list[str] = []
    f1: dict[int, dict[int, Array]] = {}
    for path in sorted(folder.glob("*.seed-*.safetensors")):
        record, arrays = read_container(path)
        passages = record["passages"]
        for variant, scores in zip(record["variants"], arrays["f1"], strict=True):
            f1.setdefault(variant, {})[record["seed"]] = scores
    if WHOLE not in f1 or len(f1) < 2:
        return None
    return PruningResult(read_json(folder / SETTINGS_NAME), passages, f1)
