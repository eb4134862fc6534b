"""Choosing the precision and the matrix kernel, and frozen linear layers that use them."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
# Rounding must buy a clear gain, or noise in the timing would decide a run's precision.
_BF16_MUST_GAIN = 1.5
_PACKING_MUST_GAIN = 1.05
# Torch's own bfloat16 kernel packs the weights anew for each product. That hardly shows in a
# timing, where they stay in the cache, and costs a fifth in a model.
_UNPACKED_BF16_MUST_GAIN = 1.25
_MOST_ROUNDING = 0.02
_TYPICAL_ROWS = 512
_PIECE_ROWS, _ROW_STEP = 256, 32
# Kernels differ most on one window alone, which is all that flow and the last nodes have.
_TIMED_ROWS = 128
# Packing keeps two more copies of the weights: in float32, 2.4 GB for BERT-large.
_WIDEST_PACKED_FP32 = 768

Product = Callable[[Tensor], Tensor]
Packer = Literal["onednn", "mkl"]


@dataclass(frozen=True)
class Kernel:
    device: torch.device
    precision: str
    # The library that lays out the weights in advance, if any. Without one it is torch's default.
    packed: Packer | None = None
    # Rounds as bfloat16 does but multiplies in float32, so that any CPU can resume a bfloat16 run.
    widened: bool = False

    @property
    def multiplies_float32(self) -> bool:
        return self.precision == "fp32" or self.widened

    @property
    def is_cpu_bfloat16(self) -> bool:
        return self.device.type == "cpu" and not self.multiplies_float32

    @property
    def compiles_slowly(self) -> bool:
        """Torch compiles a kernel for each new shape. With AMX that costs several of its uses."""
        return self.is_cpu_bfloat16 and _may_have("amx_bf16")

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32 if self.multiplies_float32 else torch.bfloat16

    def product(self, weight: Tensor, bias: Tensor | None) -> Product:
        """x @ weight.T + bias, in the kernel's `dtype`."""
        if self.widened:
            wide = Kernel(self.device, "fp32", self.packed).product(
                _rounded(weight), None if bias is None else _rounded(bias)
            )
            return lambda x: _rounded(wide(_rounded(x)))
        dtype = DTYPES[self.precision]
        weight = weight.to(self.device, dtype)
        bias = None if bias is None else bias.to(self.device, dtype)
        product = _PRODUCTS[self.packed](weight, bias)
        if self.compiles_slowly:
            product = _in_few_sizes(product)
        return lambda x: product(x.to(dtype))


def _plain_product(weight: Tensor, bias: Tensor | None) -> Product:
    return lambda x: functional.linear(x, weight, bias)


def _onednn_product(weight: Tensor, bias: Tensor | None) -> Product:
    ops = torch.ops.mkldnn
    packed = ops._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
    return lambda x: ops._linear_pointwise(x, packed, bias, "none", [], "")


def _mkl_product(weight: Tensor, bias: Tensor | None) -> Product:
    ops = torch.ops.mkl
    packed = ops._mkl_reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
    # The layout serves any number of rows, but torch uses it only for the number that it is told.
    # Of the plain weights it then reads just the shape.
    shape = weight.new_zeros(1).expand(weight.shape)
    return lambda x: ops._mkl_linear(x, packed, shape, bias, x.shape[:-1].numel())


_PRODUCTS = {None: _plain_product, "onednn": _onednn_product, "mkl": _mkl_product}


def _in_few_sizes(product: Product) -> Product:
    def in_pieces(x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        *pieces, last = rows.split(_PIECE_ROWS)
        filled = torch.cat([last, last.new_zeros(-len(last) % _ROW_STEP, last.shape[1])])
        results = [*map(product, pieces), product(filled)[: len(last)]]
        return _stacked(results).unflatten(0, x.shape[:-1])

    return in_pieces


def cpu_kernels(precision: str) -> list[Kernel]:
    """All that a CPU might have, torch's default first. MKL multiplies only float32."""
    cpu = torch.device("cpu")
    packers: list[Packer | None] = [None, "onednn", "mkl"]
    wide = [Kernel(cpu, precision, each, widened=precision == "bf16") for each in packers]
    return wide if precision == "fp32" else [Kernel(cpu, precision, e) for e in packers[:2]] + wide


def _rounded(values: Tensor) -> Tensor:
    return values.bfloat16().float()


class FrozenLinear:
    """A linear layer that has no weight gradient, and so keeps no activations."""

    def __init__(self, weights: Sequence[Tensor], bias: Tensor | None, kernel: Kernel) -> None:
        """Several `weights` act as one layer, with their outputs side by side."""
        if not kernel.packed:
            # Both directions then share this copy.
            weights = [_stacked(weights).to(kernel.device, DTYPES[kernel.precision])]
        self.width = sum(map(len, weights))
        self._kernel, self._weights = kernel, weights
        self.forward = kernel.product(_stacked(weights), bias)
        self._backward: Product | None = None
        self._packing = threading.Lock()

    def backward(self, gradient: Tensor) -> Tensor:
        with self._packing:
            if self._backward is None:
                self._backward = self._kernel.product(_stacked(self._weights).T, None)
                del self._weights
        return self._backward(gradient)

    def __call__(self, x: Tensor) -> Tensor:
        return _FrozenProduct.apply(x, self)


def _stacked(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: FrozenLinear) -> Tensor:
        context.layer = layer
        return layer.forward(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.layer.backward(gradient.contiguous()), None


_chosen: ContextVar[Kernel | None] = ContextVar("kernel", default=None)
_frozen_layers: WeakKeyDictionary[nn.Module, dict[Kernel, FrozenLinear]] = WeakKeyDictionary()


class _LinearOnChosenKernel(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        kernel = _chosen.get()
        if kernel is None or (kernel.precision == "fp32" and not kernel.packed):
            return super().forward(x)
        by_kernel = _frozen_layers.setdefault(self, {})
        if kernel not in by_kernel:
            by_kernel[kernel] = FrozenLinear([self.weight], self.bias, kernel)
        return by_kernel[kernel](x).float()


def on_chosen_kernel(module: nn.Module) -> None:
    """Make the plain linear layers of a frozen module follow `multiplying_by`."""
    for part in module.modules():
        if type(part) is nn.Linear:
            part.__class__ = _LinearOnChosenKernel


@contextmanager
def multiplying_by(kernel: Kernel) -> Iterator[None]:
    token = _chosen.set(kernel)
    try:
        yield
    finally:
        _chosen.reset(token)


@cache
def choose_kernel(device: torch.device, precision: str, width: int) -> Kernel:
    """The fastest kernel for a model of this width. CPUs differ so much that they are timed."""
    if device.type != "cpu":
        native = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
        return Kernel(device, precision if precision != "auto" else "bf16" if native else "fp32")
    kernels = cpu_kernels("fp32" if precision == "auto" else precision)
    # Without these instructions bfloat16 is emulated, which is slow even to time.
    if precision == "auto" and _may_have("avx512_bf16", "amx_bf16"):
        kernels += [each for each in cpu_kernels("bf16") if not each.widened]
    if width > _WIDEST_PACKED_FP32:
        kernels = [each for each in kernels if not (each.packed and each.multiplies_float32)]
    seconds = time_kernels(kernels, _TIMED_ROWS, width)

    def cost(kernel: Kernel) -> float:
        rounding = _BF16_MUST_GAIN if kernel.precision == "bf16" else 1
        unpacked = _UNPACKED_BF16_MUST_GAIN if kernel.is_cpu_bfloat16 else 1
        return seconds[kernel] * rounding * (_PACKING_MUST_GAIN if kernel.packed else unpacked)

    chosen = min(seconds, key=cost)
    # Products of a narrow model are too brief to time, and too brief to matter.
    return chosen if width >= 128 else kernels[0]


def _may_have(*instructions: str) -> bool:
    """False only for an x86 CPU that torch knows to lack them all."""
    has: Any = getattr(torch.cpu, "get_capabilities", dict)()
    return has.get("architecture") != "x86_64" or any(has[name] for name in instructions)


def time_kernels(
    kernels: list[Kernel], rows: int, width: int, rounds: int = 4
) -> dict[Kernel, float]:
    """The best time of a [rows, width] x [width, 4 width] product, for each kernel that works."""
    generator = torch.Generator().manual_seed(0)
    x, square = (torch.randn(count, width, generator=generator) for count in (rows, width))
    weight = square.repeat(4, 1)
    products: dict[Kernel, Product] = {}
    few, expected = x[:3], functional.linear(x[:3], weight)
    for kernel in kernels:
        try:
            product = kernel.product(weight, None)
            error = (product(few) - expected).norm() / expected.norm()
        except (RuntimeError, AttributeError):
            if not kernel.packed:
                raise
            # This build of torch, or this CPU, has no such kernel.
            continue
        # The packed kernels are private to torch, so a new release might change what they do.
        if not kernel.packed or error < _MOST_ROUNDING:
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
