"""Making sure, before any work, that what a command writes costs the user nothing."""

import os
from pathlib import Path
from typing import Any

from layerscope.errors import LayerscopeError


def output_file(out: str | os.PathLike[str], data: Any) -> Path:
    path = Path(out)
    if path.is_dir():
        raise LayerscopeError(f"--out {path} is a folder. Name a file.")
    is_file = isinstance(data, (str, os.PathLike)) and Path(data).exists()
    if is_file and path.exists() and path.samefile(data):
        raise LayerscopeError(f"--out {path} is the data file itself. Choose another name.")
    return path
