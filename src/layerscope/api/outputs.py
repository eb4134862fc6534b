"""Making sure, before any work, that a command overwrites none of its inputs."""

import os
import re
from pathlib import Path
from typing import Any

from layerscope.errors import LayerscopeError

# The files that are read from the folder of a model, a tokenizer or a saved split.
_PART = re.compile(
    r"config|token|vocab|merges|^training\.json|\.(safetensors|bin|model|arrow|index\.json)$"
)


def output_file(out: str | os.PathLike[str], flag: str, **inputs: Any) -> Path:
    if Path(out).is_dir():
        raise LayerscopeError(f"{flag} {out} is a folder. Name a file.")
    refuse_overwriting(Path(out), flag, **inputs)
    return Path(out)


def refuse_overwriting(out: Path, flag: str, **inputs: Any) -> None:
    """The inputs come by what they are called. Those that are no path are passed over."""
    # Without the resolving, "missing/../data.json" would not seem to exist.
    real = Path(os.path.realpath(out))
    for name, source in inputs.items() if real.exists() else ():
        if not isinstance(source, (str, os.PathLike)) or not os.path.exists(source):  # noqa: PTH110
            continue
        what, path = name.replace("_", " "), Path(source)
        if real.samefile(path):
            kind = "folder" if path.is_dir() else "file"
            raise LayerscopeError(f"{flag} {out} is the {what} {kind} itself. Choose another name.")
        if (
            path.is_dir()
            and real.is_file()
            and any(_is_part(real, each) for each in path.iterdir())
        ):
            raise LayerscopeError(f"{flag} {out} is a file of the {what}. Choose another name.")


def _is_part(file: Path, candidate: Path) -> bool:
    """Earlier answers or pages may lie in a model's folder too, and those may be replaced."""
    return candidate.is_file() and file.samefile(candidate) and bool(_PART.search(candidate.name))
