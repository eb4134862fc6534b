"""Choosing the device, the precision and the matrix kernel, and frozen linear layers on them."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from layerscope.errors import LayerscopeError, first_line

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
# Rounding must buy a clear gain, or noise in the timing would decide a run's precision.
_BF16_MUST_GAIN = 1.5
_PACKING_MUST_GAIN = 1.05
_TYPICAL_ROWS = 512
# Packing keeps two more copies of the weights: in float32, 2.4 GB for BERT-large.
_WIDEST_PACKED_FP32 = 768

Product = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Kernel:
    device: torch.device
    precision: str
    # oneDNN with weights laid out in advance, in place of torch's default.
    packed: bool = False
    # bfloat16's rounding around a float32 product, so that its runs carry on on CPUs without it.
    widened: bool = False

    @property
    def multiplies_float32(self) -> bool:
        return self.precision == "fp32" or self.widened

    def product(self, weight: Tensor, bias: Tensor | None) -> Product:
        """x @ weight.T + bias, taking and giving float32."""
        if self.widened:
            wide = Kernel(self.device, "fp32", self.packed).product(
                _rounded(weight), None if bias is None else _rounded(bias)
            )
            return lambda x: _rounded(wide(_rounded(x)))
        dtype = DTYPES[self.precision]
        weight = weight.to(self.device, dtype)
        bias = None if bias is None else bias.to(self.device, dtype)
        if not self.packed:
            return lambda x: functional.linear(x.to(dtype), weight, bias).float()
        ops = torch.ops.mkldnn
        packed = ops._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
        return lambda x: ops._linear_pointwise(x.to(dtype), packed, bias, "none", [], "").float()


def _rounded(values: Tensor) -> Tensor:
    return values.bfloat16().float()


class FrozenLinear:
    """A linear layer that has no weight gradient, and so keeps no activations."""

    def __init__(self, weight: Tensor, bias: Tensor, kernel: Kernel) -> None:
        self.width = len(weight)
        self._kernel = kernel
        self._weight = (
            weight if kernel.packed else weight.to(kernel.device, DTYPES[kernel.precision])
        )
        self.forward = kernel.product(self._weight, bias)

    @cached_property
    def backward(self) -> Product:
        product = self._kernel.product(self._weight.T, None)
        # Where it was joined from several layers' it is a copy, and packing has made it needless.
        del self._weight
        return product

    def __call__(self, x: Tensor) -> Tensor:
        return _FrozenProduct.apply(x, self)


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: FrozenLinear) -> Tensor:
        context.layer = layer
        return layer.forward(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.layer.backward(gradient.contiguous()), None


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


@cache
def choose_kernel(device: torch.device, precision: str, width: int) -> Kernel:
    """The fastest kernel for a model of this width. CPUs differ so much that they are timed."""
    if device.type != "cpu":
        native = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
        return Kernel(device, precision if precision != "auto" else "bf16" if native else "fp32")
    precisions = list(DTYPES) if precision == "auto" else [precision]
    kernels = [Kernel(device, p, packed) for p in precisions for packed in (False, True)]
    if precision == "bf16":
        kernels += [Kernel(device, precision, packed, widened=True) for packed in (False, True)]
    if width > _WIDEST_PACKED_FP32:
        kernels = [each for each in kernels if not (each.packed and each.multiplies_float32)]
    seconds = time_kernels(kernels, _TYPICAL_ROWS, width)

    def cost(kernel: Kernel) -> float:
        rounding = _BF16_MUST_GAIN if kernel.precision == "bf16" else 1
        return seconds[kernel] * rounding * (_PACKING_MUST_GAIN if kernel.packed else 1)

    chosen = min(seconds, key=cost)
    # Products of a narrow model are too brief to time, and too brief to matter.
    return chosen if width >= 128 else kernels[0]


def time_kernels(
    kernels: list[Kernel], rows: int, width: int, rounds: int = 5
) -> dict[Kernel, float]:
    """The best time of a [rows, width] x [width, 4 width] product, for each kernel that works."""
    x, weight = torch.ones(rows, width), torch.ones(4 * width, width)
    products: dict[Kernel, Product] = {}
    for kernel in kernels:
        try:
            product = kernel.product(weight, None)
            product(x[:1])
        except (RuntimeError, AttributeError):
            if not kernel.packed:
                raise
            # This build of torch, or this CPU, has no such oneDNN kernel.
            continue
        products[kernel] = product
    best = dict.fromkeys(products, float("inf"))
    for _ in range(rounds):
        for kernel, product in list(products.items()):
            start = time.perf_counter()
            product(x)
            best[kernel] = min(best[kernel], time.perf_counter() - start)
        # Emulated bfloat16 can be ten times slower: once is enough to know.
        products = {k: p for k, p in products.items() if best[k] < 4 * min(best.values())}
    return best


def worker_devices(name: str, workers: int | None) -> list[str]:
    """A device for each local worker: GPUs take turns unless one was named."""
    device = find_device(name)
    if device.type == "cuda" and device.index is None:
        gpus = torch.cuda.device_count()
        return [f"cuda:{index % gpus}" for index in range(workers or gpus)]
    return [str(device)] * (workers or 1)


def share_threads(workers: int) -> None:
    torch.set_num_threads(max(1, torch.get_num_threads() // workers))
