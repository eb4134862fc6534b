import pytest
import torch

from layerscope.readers import kernels
from layerscope.readers.fast import attention
from layerscope.readers.kernels import FrozenLinear, cpu_kernels, time_kernels


def kernels_here(precision):
    """All that run here, whether or not the test at start-up would let them through."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "_MOST_ROUNDING", torch.inf)
        return list(time_kernels(cpu_kernels(precision), 4, 8, rounds=0))


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="needs a torch built with MKL")
@pytest.mark.parametrize("shape", [(3072, 768), (768, 3072), (50, 33)])
def test_one_layout_of_mkl_serves_any_number_of_rows_and_threads(shape):
    torch.manual_seed(0)
    weight, bias, threads = torch.randn(shape), torch.randn(shape[0]), torch.get_num_threads()
    product = kernels.Kernel(torch.device("cpu"), "fp32", "mkl").product(weight, bias)
    try:
        for rows, count in [(1, 1), (7, 3), (131, 2), (512, 1), (1025, 2)]:
            torch.set_num_threads(count)
            x = torch.randn(rows, shape[1])
            torch.testing.assert_close(product(x), x @ weight.T + bias, atol=1e-3, rtol=0)
    finally:
        torch.set_num_threads(threads)


def test_a_packed_kernel_that_multiplies_wrongly_is_never_chosen(monkeypatch):
    monkeypatch.setitem(kernels._PRODUCTS, "mkl", lambda weight, _: lambda x: x @ weight.flip(1).T)
    packers = [each.packed for each in time_kernels(cpu_kernels("fp32"), 4, 8)]
    assert None in packers and "mkl" not in packers


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.3)])
def test_every_kernel_multiplies_correctly_forward_and_back(precision, tolerance):
    torch.manual_seed(0)
    x, weight, bias = torch.randn(2, 5, 32), torch.randn(48, 32), torch.randn(48)
    for kernel in kernels_here(precision):
        product = FrozenLinear(weight.split(16), bias, kernel)(x.requires_grad_()).float()
        torch.testing.assert_close(product, x @ weight.T + bias, atol=tolerance, rtol=0)
        from_above = torch.randn_like(product)
        [gradient] = torch.autograd.grad(product, x, from_above)
        torch.testing.assert_close(gradient, from_above @ weight, atol=tolerance, rtol=0)


def test_bfloat16_products_of_any_size_come_from_few_sizes():
    torch.manual_seed(0)
    weight, sizes = torch.randn(5, 8), set()
    product = kernels._in_few_sizes(lambda x: sizes.add(len(x)) or x @ weight.T)
    for tokens in range(1, 300):
        x = torch.randn(3, tokens, 8)
        torch.testing.assert_close(product(x), x @ weight.T)
    assert len(sizes) == 8


@pytest.mark.parametrize(("amx", "rows"), [(True, 32), (False, 5)])
def test_only_a_cpu_that_compiles_slowly_gets_padded_products(monkeypatch, amx, rows):
    cpu, sizes = {"architecture": "x86_64", "avx512_bf16": True, "amx_bf16": amx}, []
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: cpu, raising=False)
    monkeypatch.setitem(kernels._PRODUCTS, None, lambda *_: lambda x: sizes.append(len(x)) or x)
    kernels.Kernel(torch.device("cpu"), "bf16").product(torch.eye(8), None)(torch.ones(5, 8))
    assert sizes == [rows]


def test_written_out_attention_is_torchs_forward_and_back():
    torch.manual_seed(0)
    projected, bias = (torch.randn(2, 7, 3, 4, 6) + 1).requires_grad_(), torch.randn(2, 7)
    bias[1, 5:], from_above = -torch.inf, torch.randn(2, 4, 7, 6)
    for each in (None, bias):
        ours, theirs = attention.written_out(projected, each), attention.fused(projected, each)
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(
            *(torch.autograd.grad(mixed, projected, from_above) for mixed in (ours, theirs))
        )


def test_widened_products_round_as_bfloat16_does():
    torch.manual_seed(0)
    x, weight, bias = torch.randn(40, 32), torch.randn(48, 32), torch.randn(48)
    theirs = torch.nn.functional.linear(x.bfloat16(), weight.bfloat16(), bias.bfloat16()).float()
    for kernel in (each for each in kernels_here("bf16") if each.widened):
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


@pytest.mark.parametrize(
    ("has_it", "bf16_seconds", "chosen"),
    [(True, 9, "fp32"), (True, 0.9, "fp32"), (True, 0.3, "bf16"), (False, 0.3, "fp32")],
)
def test_auto_takes_bfloat16_only_where_it_is_clearly_faster(
    monkeypatch, has_it, bf16_seconds, chosen
):
    cpu = {"architecture": "x86_64", "avx512_bf16": has_it, "amx_bf16": False}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: cpu, raising=False)

    def timed(candidates, *_):
        return {each: bf16_seconds if each.precision == "bf16" else 1 for each in candidates}

    monkeypatch.setattr(kernels, "time_kernels", timed)
    assert kernels.choose_kernel.__wrapped__(torch.device("cpu"), "auto", 768).precision == chosen


@pytest.mark.parametrize(("precision", "packed"), [("fp32", None), ("bf16", "onednn")])
def test_a_tie_goes_to_packed_weights_only_in_bfloat16(monkeypatch, precision, packed):
    def timed(candidates, *_):
        return {each: 9 if each.widened else 1 for each in candidates}

    monkeypatch.setattr(kernels, "time_kernels", timed)
    assert kernels.choose_kernel.__wrapped__(torch.device("cpu"), precision, 768).packed == packed


@pytest.mark.parametrize(
    ("precision", "width", "packed"),
    [("fp32", 768, True), ("fp32", 1024, False), ("bf16", 1024, True)],
)
def test_a_large_models_float32_weights_are_not_copied(monkeypatch, precision, width, packed):
    def timed(candidates, *_):
        return {each: 1 if each.packed else 9 for each in candidates}

    monkeypatch.setattr(kernels, "time_kernels", timed)
    chosen = kernels.choose_kernel.__wrapped__(torch.device("cpu"), precision, width)
    assert bool(chosen.packed) == packed
