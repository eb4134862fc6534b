import pytest
import torch

from layerscope.readers.kernels import FrozenLinear, Kernel, choose_kernel

CPU = torch.device("cpu")
AVX2, AVX512 = {}, {"avx512_f": True}
WITH_BF16 = AVX512 | {"avx512_bf16": True}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.3)])
def test_every_kernel_multiplies_correctly_forward_and_back(precision, tolerance, packed):
    if packed and not torch.backends.mkldnn.is_available():
        pytest.skip("needs a torch built with oneDNN")
    torch.manual_seed(0)
    x, weight, bias = torch.randn(2, 5, 32), torch.randn(48, 32), torch.randn(48)
    kernel = Kernel(CPU, precision, packed, choose_kernel(CPU, precision, 32).emulated)
    product = FrozenLinear(weight.split(16), bias, kernel)(x.requires_grad_()).float()
    torch.testing.assert_close(product, x @ weight.T + bias, atol=tolerance, rtol=0)
    from_above = torch.randn_like(product)
    [gradient] = torch.autograd.grad(product, x, from_above)
    torch.testing.assert_close(gradient, from_above @ weight, atol=tolerance, rtol=0)


def test_emulated_products_round_as_bfloat16_does():
    torch.manual_seed(0)
    x, weight, bias = torch.randn(40, 32), torch.randn(48, 32), torch.randn(48)
    theirs = Kernel(CPU, "bf16").product(weight, bias)(x).float()
    ours = Kernel(CPU, "bf16", emulated=True).product(weight, bias)(x)
    # The order of a sum can tip a rare value to the neighbouring number.
    assert (ours == theirs).float().mean() > 0.99
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=2**-7)


@pytest.mark.parametrize(
    ("cpu", "asked", "width", "expected"),
    [
        (AVX2, "auto", 768, Kernel(CPU, "fp32")),
        (AVX2, "bf16", 768, Kernel(CPU, "bf16", emulated=True)),
        (AVX512, "auto", 768, Kernel(CPU, "fp32", packed=True)),
        (AVX512, "auto", 1024, Kernel(CPU, "fp32")),
        (WITH_BF16, "auto", 1024, Kernel(CPU, "bf16", packed=True)),
        (WITH_BF16, "fp32", 768, Kernel(CPU, "fp32", packed=True)),
        (WITH_BF16, "auto", 16, Kernel(CPU, "fp32")),
    ],
)
def test_the_kernel_follows_the_hardware(monkeypatch, cpu, asked, width, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: cpu)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert choose_kernel(CPU, asked, width) == expected
