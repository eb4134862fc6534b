"""Counting what would cost a GPU time besides its arithmetic. It works on any device."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_WAITING = {"tolist", "cpu", "item", "nonzero", "__bool__", "__int__", "__float__", "new_tensor"}


@dataclass
class Counts:
    # Those that launch work; views do not.
    operations: int = 0
    # Between float32 and bfloat16.
    casts: int = 0
    # Calls for which the host waits until the device has caught up.
    waits: int = 0


@contextmanager
def counting() -> Iterator[Counts]:
    counts = Counts()

    class Operations(TorchDispatchMode):
        def __torch_dispatch__(
            self, function: Any, _: Any, given: Any = (), named: Any = None
        ) -> Any:
            result = function(*given, **named or {})
            counts.operations += not (function.is_view or "_unsafe_view" in function.__name__)
            if function is torch.ops.aten._to_copy.default:
                counts.casts += {given[0].dtype, result.dtype} == {torch.float32, torch.bfloat16}
            return result

    class Waits(TorchFunctionMode):
        def __torch_function__(
            self, function: Any, _: Any, given: Any = (), named: Any = None
        ) -> Any:
            uploads = function is torch.tensor and "device" in (named or {})
            counts.waits += uploads or function.__name__ in _WAITING
            return function(*given, **named or {})

    with Waits(), Operations():
        yield counts
