"""Inputs that trip GPU libraries, with their right values: on both devices, by every method."""

import numpy as np
import pytest

import explorer
from explorer.core.errors import InsufficientMemoryError
from explorer.devices import open_device
from tests.harness import answers, assert_all, bits, laid_out, runnable, statuses


def assert_every_method_gives(expected, name, device, atol=0.0, **arguments):
    for method, output in answers(name, device, **arguments).items():
        assert output.shape == np.shape(expected), method
        np.testing.assert_allclose(output.astype(complex), expected, rtol=0, atol=atol, err_msg=method)


def assert_product(expected, device, a, x, **settings):
    """As gemv, and as gemm with one column."""
    assert_every_method_gives(expected, "gemv", device, a=a, x=x, **settings)
    settings = {"trans_a" if name == "trans" else name: value for name, value in settings.items()}
    assert_every_method_gives(np.array(expected)[:, None], "gemm", device, a=a, b=x[:, None], **settings)


def test_no_tf32_unless_requested(device):
    a = np.full((256, 256), 1024.5, np.float32)
    assert_every_method_gives(a, "gemm", device, a=a, b=np.eye(256, dtype=np.float32))
    assert_every_method_gives([a, a], "gemm", device, a=np.stack([a, a]), b=np.stack([np.eye(256, dtype="f")] * 2))
    assert_every_method_gives(a, "gemv", device, a=a, x=np.eye(256, dtype=np.float32))


def test_half_sums_are_accumulated_in_single(device):
    a, x = np.array([[32000] * 4 + [-32000] * 4], np.float16), np.ones(8, np.float16)
    assert_product([0], device, a, x)
    assert_all(explorer.run("gemv", a=a, x=x, device=device))


def test_beta_zero_does_not_read_c(device):
    a, nan = np.array([[1.0, 2], [3, 4]]), np.full((2, 2), np.nan)
    assert_every_method_gives(a, "gemm", device, a=a, b=np.eye(2), c=nan, beta=0)
    assert_every_method_gives([3, 7], "gemv", device, a=a, x=np.ones(2), y=nan[0], beta=0)
    assert_all(explorer.run("gemm", a=a, b=np.eye(2), c=nan, beta=0, device=device))


def test_alpha_zero_does_not_read_a(device):
    a, c = np.array([[np.nan, 2], [3, 4]]), np.array([[1.0, 2], [3, 4]])
    assert_every_method_gives(2 * c, "gemm", device, a=a, b=c, c=c, alpha=0, beta=2)
    assert_every_method_gives(2 * c[0], "gemv", device, a=a, x=c[1], y=c[0], alpha=0, beta=2)
    assert_all(explorer.run("gemm", a=a, b=c, c=c, alpha=0, beta=2, device=device))


def test_empty_inner_size(device):
    a, b = np.ones((3, 2, 0)), np.ones((3, 0, 3))
    with open_device(device).nan_filled():
        assert_every_method_gives(np.zeros((3, 2, 3)), "gemm", device, a=a, b=b)
        assert_every_method_gives([3, 3], "gemv", device, a=a[0], x=np.ones(0), y=np.ones(2), beta=3)
    assert_all(explorer.run("gemm", a=a, b=b, device=device))


@pytest.mark.parametrize(("a", "b"), [((0, 3), (3, 2)), ((2, 3), (3, 0)), ((0, 2, 3), (3, 4))])
def test_empty_output(device, a, b):
    a, b = np.ones(a), np.ones(b)
    assert_every_method_gives(a @ b, "gemm", device, a=a, b=b)
    result = explorer.run("gemm", a=a, b=b, device=device)
    assert_all(result)
    assert result.output.shape == (a @ b).shape


def test_conjugate_transpose(device):
    a = np.array([[1 + 2j, 3], [4j, 5], [6, 7 - 1j]])
    for order in "CF":
        assert_product([7 - 6j, 15 + 1j], device, a.copy(order), np.ones(3), trans="C")
    assert_every_method_gives([[7 - 6j, 15 + 1j]], "gemm", device, a=np.ones((1, 3)), b=a.T, trans_b="C")


@pytest.mark.parametrize("layout", ["c", "fortran", "strided"])
def test_memory_order(device, layout):
    a = np.array([[1.0, 2, 3], [4, 5, 6]])
    for home in {"cpu", device}:
        assert_product([6, 15], device, laid_out(a, layout, home)[0], np.ones(3))


def test_rows_are_not_columns(device):
    assert_every_method_gives([[2, 1], [4, 3]], "gemm", device, a=[[1, 2], [3, 4]], b=[[0, 1], [1, 0]])
    a, b = np.arange(6).reshape(2, 3), np.arange(15).reshape(3, 5)
    assert_every_method_gives(a @ b, "gemm", device, a=a, b=b)


def test_the_same_array_as_every_operand(device):
    ones = open_device(device).to_device(np.ones((999, 999), np.float32))
    for beta in (0, 1):
        assert_every_method_gives(np.full((999, 999), 999 + beta), "gemm", device, a=ones, b=ones, c=ones, beta=beta)
    assert bits(ones) == bits(np.ones((999, 999), np.float32))


def test_integers_are_promoted(device):
    a, b = np.array([[51307]], np.uint16), np.array([[327]], np.uint16)
    assert_product([16777389], device, a, b[0])
    result = explorer.run("gemm", a=a, b=b, device=device)
    assert (result.output.dtype, result.output.item()) == (np.float64, 16777389)
    assert "a was promoted from uint16 to float64." in result.notes


def test_batch_above_65535(device):
    # The CPU has no such limit, and emulates 16-bit numbers slowly: its matrices are smaller.
    rows = 8 if device == "cuda" else 1
    a, b = (open_device(device).to_device(np.ones(s, np.float16)) for s in ((65536, rows, 64), (65536, 64, rows)))
    outputs = answers("gemm", device, a=a, b=b)
    outputs |= {f"gemv by {m}": out for m, out in answers("gemv", device, a=a, x=a[:, 0]).items()}
    for method, output in outputs.items():
        assert len(output) == 65536
        assert (output == 64).all(), method


def test_above_two_to_the_31_elements_is_rejected_where_it_does_not_fit(device):
    a, b = np.ones((8209, 512, 1), np.float32), np.ones((8209, 1, 512), np.float32)
    with pytest.raises(InsufficientMemoryError, match=r"8\.61 GB"):
        explorer.compute("gemm", a=open_device(device).to_device(a), b=b, device=device, memory_limit="1GiB")


@pytest.mark.gpu
def test_above_two_to_the_31_elements():
    device = open_device("cuda")
    if device.query().free_bytes < 20e9:
        pytest.skip("The GPU has too little free memory.")
    a, b = device.xp.ones((8209, 512, 1), np.float32), device.xp.ones((8209, 1, 512), np.float32)
    for method in set(runnable("gemm", "cuda", a=a, b=b)) - on_host_methods():
        with device.nan_filled():
            output = explorer.compute("gemm", a=a, b=b, method=method)
        assert output.size > 2**31
        assert bool((output.sum(axis=2) == 512).all()), method
        del output
    device.release()


def on_host_methods():
    from explorer.experiments import find

    return {method.name for method in find("gemm").methods if method.on_host}


def test_inverse_fft_scale(device):
    x, spectrum = [5, 7, 9, 15], [36, -4 + 8j, -8, -4 - 8j]
    assert_every_method_gives(spectrum, "fft", device, 1e-13, x=x)
    assert_every_method_gives(x, "fft", device, 1e-13, x=spectrum, kind="ifft")


def test_odd_real_length(device):
    for spectrum in answers("fft", device, x=[-9, 1, 3], kind="rfft").values():
        assert_every_method_gives([-9, 1, 3], "fft", device, 1e-13, x=spectrum, kind="irfft", length=3)


def test_irfft_leaves_its_spectrum_alone(device):
    signal = np.random.default_rng(0).standard_normal((64, 48))
    spectrum = open_device(device).to_device(np.fft.rfftn(signal))
    before = bits(spectrum)
    result = explorer.run("fft", x=spectrum, kind="irfft", device=device)
    assert_all(result)
    assert all(len(m.time.samples_s) > 1 for m in result.methods if m.time)
    for _ in range(2):
        assert_every_method_gives(signal, "fft", device, 1e-13, x=spectrum, kind="irfft")
    assert bits(spectrum) == before


@pytest.mark.parametrize("kind", ["fft", "rfft"])
def test_half_fft_overflows(device, kind):
    result = explorer.run("fft", shape=(64, 64, 64), kind=kind, dtype="float16", data="uniform", device=device)
    assert set(statuses(result).values()) == {"overflow"}
    assert "65,500" in result.methods[0].reason or "65504" in result.methods[0].reason
    assert result.best is None


def test_half_fft_needs_powers_of_two(device):
    with pytest.raises(explorer.ExplorerError, match=r"powers of two.*1024×512"):
        explorer.run("fft", shape=(528, 422), dtype="float16", device=device)


def test_awkward_fft_length(device):
    result = explorer.run("fft", shape=4099, device=device)
    assert_all(result)
    assert any("4099 is prime" in note and "4116" in note for note in result.notes)


def test_plan_memory_is_bounded(device):
    """A plan's work area and tables are several times its signal, so 50 cached plans would be hundreds of signals."""
    on = open_device(device)
    first = 1 << (20 if device == "cuda" else 12)
    x = on.to_device(np.ones(first + 50, np.complex64))
    for method in runnable("fft", device, x=x):
        for n in range(first, first + 50):
            assert complex(explorer.compute("fft", x=x[:n], method=method, device=device)[0]) == pytest.approx(n, 1e-4)
    if device == "cuda":
        assert len(on.fft.plans()) <= 8
        assert on.xp.fft.config.get_plan_cache().get_curr_size() <= 16
        on.release()
        assert on.xp.fft.config.get_plan_cache().get_curr_size() == 0
