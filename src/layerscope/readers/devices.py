"""Where a model runs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from layerscope.errors import LayerscopeError, first_line


def find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise LayerscopeError(f"--device {name}: use cpu, cuda, cuda:N or mps.") from error
    if device.type not in ("cpu", "cuda", "mps"):
        raise LayerscopeError(f"--device {name}: use cpu, cuda, cuda:N or mps.")
    try:
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise LayerscopeError(
            f"--device {name} is not available: {first_line(error)[:120]}"
        ) from None
    return device


def worker_devices(name: str, workers: int | None) -> list[str]:
    """A device for each local worker: GPUs take turns unless one was named."""
    device = find_device(name)
    if device.type == "cuda" and device.index is None:
        gpus = torch.cuda.device_count()
        return [f"cuda:{index % gpus}" for index in range(workers or gpus)]
    return [str(device)] * (workers or 1)


def share_threads(workers: int) -> None:
    torch.set_num_threads(max(1, torch.get_num_threads() // workers))


def uploaded(values: Any, device: torch.device) -> Tensor:
    """Numbers as a tensor on the device. A GPU's queue of work is not waited for."""
    array = np.asarray(values)
    array = array.astype({"f": np.float32, "i": np.int64}.get(array.dtype.kind, array.dtype))
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")
