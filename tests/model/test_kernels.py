import pytest
import torch

from layerscope.model import kernels
from layerscope.model.kernels import FrozenLinear, Kernel, time_kernels


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.3)])
def test_every_kernel_multiplies_correctly_forward_and_back(precision, tolerance):
    torch.manual_seed(0)
    x, weight, bias = torch.randn(2, 5, 32), torch.randn(48, 32), torch.randn(48)
    candidates = [
        Kernel(torch.device("cpu"), precision, packed, widened)
        for packed in (False, True)
        for widened in {False, precision == "bf16"}
    ]
    for kernel in time_kernels(candidates, 4, 8):
        product = FrozenLinear(weight, bias, kernel)(x.requires_grad_()).float()
        torch.testing.assert_close(product, x @ weight.T + bias, atol=tolerance, rtol=0)
        from_above = torch.randn_like(product)
        [gradient] = torch.autograd.grad(product, x, from_above)
        torch.testing.assert_close(gradient, from_above @ weight, atol=tolerance, rtol=0)


def test_widened_products_round_as_bfloat16_does():
    torch.manual_seed(0)
    x, weight, bias = torch.randn(40, 32), torch.randn(48, 32), torch.randn(48)
    theirs = torch.nn.functional.linear(x.bfloat16(), weight.bfloat16(), bias.bfloat16()).float()
    candidates = [
        Kernel(torch.device("cpu"), "bf16", packed, widened=True) for packed in (False, True)
    ]
    for kernel in time_kernels(candidates, 4, 8):
        ours = kernel.product(weight, bias)(x)
        # The order of a sum can tip a rare value to the neighbouring number.
        assert (ours == theirs).float().mean() > 0.99
        torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=2**-7)


@pytest.mark.parametrize(("native_seconds", "widened"), [(9, True), (0.3, False)])
def test_a_bfloat16_run_carries_on_at_float32_speed(monkeypatch, native_seconds, widened):
    def timed(candidates, *_):
        return {each: 1 if each.multiplies_float32 else native_seconds for each in candidates}

    monkeypatch.setattr(kernels, "time_kernels", timed)
    chosen = kernels.choose_kernel.__wrapped__(torch.device("cpu"), "bf16", 768)
    assert (chosen.precision, chosen.widened) == ("bf16", widened)


@pytest.mark.parametrize(("bf16_seconds", "chosen"), [(9, "fp32"), (0.9, "fp32"), (0.3, "bf16")])
def test_auto_takes_bfloat16_only_where_it_is_clearly_faster(monkeypatch, bf16_seconds, chosen):
    def timed(candidates, *_):
        return {each: bf16_seconds if each.precision == "bf16" else 1 for each in candidates}

    monkeypatch.setattr(kernels, "time_kernels", timed)
    assert kernels.choose_kernel.__wrapped__(torch.device("cpu"), "auto", 768).precision == chosen


@pytest.mark.parametrize(
    ("precision", "width", "packed"),
    [("fp32", 768, True), ("fp32", 1024, False), ("bf16", 1024, True)],
)
def test_a_large_models_float32_weights_are_not_copied(monkeypatch, precision, width, packed):
    def timed(candidates, *_):
        return {each: 1 if each.packed else 9 for each in candidates}

    monkeypatch.setattr(kernels, "time_kernels", timed)
    assert kernels.choose_kernel.__wrapped__(torch.device("cpu"), precision, width).packed == packed
