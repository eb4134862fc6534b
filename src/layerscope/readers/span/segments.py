"""Whether a model is told, by segment ids, which tokens are the passage's."""

from contextlib import suppress
from pathlib import Path

from layerscope.errors import LayerscopeError
from layerscope.readers.anatomy import has_segments
from layerscope.readers.loading import Checkpoint
from layerscope.runs.files import read_json

# What we train or refit says in its configuration how it was fed.
_SETTING = "layerscope_segment_ids"


def segment_ids_by_default(checkpoint: Checkpoint) -> bool:
    model = checkpoint.model
    if hasattr(model.config, _SETTING):
        return bool(getattr(model.config, _SETTING))
    if _made_by_first_release(Path(checkpoint.name)):
        return segment_ids_of_first_release(checkpoint)
    has = has_segments(model)
    return "token_type_ids" in checkpoint.tokenizer.model_input_names if has is None else has


def segment_ids_of_first_release(checkpoint: Checkpoint) -> bool:
    """Release 0.1.0 went by the tokenizer alone, which for ALBERT does not name them."""
    named = "token_type_ids" in checkpoint.tokenizer.model_input_names
    return named and has_segments(checkpoint.model) is not False


def record_segment_ids(checkpoint: Checkpoint, used: bool | None) -> None:
    setattr(checkpoint.model.config, _SETTING, used)


def _made_by_first_release(folder: Path) -> bool:
    trained = folder.resolve().parents[1] if folder.resolve().parent.name == "snapshots" else folder
    for path, key in (
        (trained / "training.json", "windows"),
        (folder / "pruning.json", "speed_up"),
    ):
        with suppress(LayerscopeError):
            if key in read_json(path):
                return True
    return False
