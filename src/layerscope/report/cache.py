"""The slow parts of a report, kept so that a command that adds to it makes only what is new."""

from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from layerscope.data.records import Array
from layerscope.errors import DamagedFileError
from layerscope.runs.container import read_container, write_container

CACHE_NAME = ".report-cache.safetensors"

Arrays = dict[str, Array]


class Cache:
    def __init__(self, earlier: Path | None = None) -> None:
        """Without the file of an `earlier` report, or if it is damaged, all is made afresh."""
        self._release = version("layerscope")
        self._earlier: Arrays = {}
        self._used: Arrays = {}
        if earlier:
            with suppress(DamagedFileError):
                self._earlier = read_container(earlier)[1]

    def made(self, make: Callable[..., Arrays], *inputs: Any) -> Arrays:
        """`make(*inputs)`, which must depend on nothing else."""
        # It is imported here so that opening a run does not wait for it.
        import joblib

        key = joblib.hash((self._release, make.__qualname__, inputs), "sha1") + "/"
        held = {n.removeprefix(key): each for n, each in self._earlier.items() if n.startswith(key)}
        # Laid out as they are read back, or what is made from them would get another key.
        arrays = held or {n: np.ascontiguousarray(each) for n, each in make(*inputs).items()}
        self._used |= {key + name: each for name, each in arrays.items()}
        return arrays

    def save(self, path: Path) -> None:
        """Only what this report used is kept, so the file does not grow."""
        write_container(path, {}, self._used)
