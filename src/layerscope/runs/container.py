"""A safetensors file that holds arrays, a JSON record and a checksum of both."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from layerscope.data.records import Array
from layerscope.errors import DamagedFileError, first_line
from layerscope.runs.files import write_file


class ForeignFileError(DamagedFileError):
    """A stored file is whole, but it belongs to another run or to another place in this one."""


def write_container(path: Path, record: Any, arrays: Mapping[str, Array]) -> None:
    tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    tensors["record"] = np.frombuffer(json.dumps(record, ensure_ascii=False).encode(), np.uint8)
    tensors["checksum"] = _checksum(tensors)
    write_file(path, safetensors.numpy.save(tensors))


def read_container(path: Path) -> tuple[Any, dict[str, Array]]:
    try:
        tensors = safetensors.numpy.load(path.read_bytes())
    except (OSError, KeyError, safetensors.SafetensorError) as error:
        raise DamagedFileError(f"{path} is damaged ({first_line(error)})", path) from None
    checksum = tensors.pop("checksum", None)
    if (
        checksum is None
        or "record" not in tensors
        or not np.array_equal(checksum, _checksum(tensors))
    ):
        raise DamagedFileError(f"{path} is damaged (its checksum does not match)", path)
    return json.loads(tensors.pop("record").tobytes()), tensors


def _checksum(tensors: Mapping[str, Array]) -> Array:
    digest = hashlib.sha256()
    for name, array in sorted(tensors.items()):
        digest.update(f"{name} {array.dtype.name} {list(array.shape)}".encode())
        digest.update(array.tobytes())
    return np.frombuffer(digest.digest(), np.uint8)
