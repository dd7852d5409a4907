"""permute: every method moves values exactly, and only a permutation is taken."""

import numpy as np
import pytest

import explorer
from explorer.core.dtypes import PRECISIONS
from explorer.devices import open_device
from tests.harness import LAYOUTS, answers, assert_all, bits, laid_out, statuses, verdict_on

DTYPES = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")
A = np.arange(15.0).reshape(3, 5)


def matrix(rng, shape, dtype):
    values = rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
    return (values if dtype.startswith("complex") else values.real).astype(PRECISIONS[dtype].storage)


def assert_kernel_exact(shape, dtype, layouts):
    rng = np.random.default_rng(0)
    a, order = matrix(rng, shape, dtype), rng.permutation(shape[-1])
    for layout in layouts:
        view, _ = laid_out(a, layout, "cuda")
        with open_device("cuda").nan_filled():
            output = explorer.compute("permute", a=view, order=order, method="kernel")
        assert bits(output) == bits(a[..., order]), layout


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_shapes_and_strides(device, dtype):
    rng = np.random.default_rng(DTYPES.index(dtype))
    for layout in ("c", *LAYOUTS) * 3:
        shape = (*rng.integers(1, 4, rng.integers(3)), *np.exp(rng.uniform(0, 6, 2)).astype(int))
        a, order = matrix(rng, shape, dtype), rng.permutation(shape[-1])
        view, _ = laid_out(a, layout, device)
        for method, output in answers("permute", device, a=view, order=order + rng.integers(2)).items():
            assert output.dtype == a.dtype
            assert np.array_equal(output, a[..., order]), (method, shape, layout)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
@pytest.mark.parametrize("shape", [(70_001, 3), (64, 8192), (70, 14_001), (2, 300_001), (1, 1), (99, 1)])
def test_kernel_from_short_rows_to_rows_beyond_shared_memory(shape, dtype):
    assert_kernel_exact(shape, dtype, ("c", "fortran", "unaligned", "padded"))


@pytest.mark.gpu
@pytest.mark.parametrize(("n", "dtype"), [(57_000, "float32"), (60_001, "float32"), (41_000, "complex64")])
def test_kernel_on_rows_about_as_long_as_shared_memory(n, dtype):
    assert_kernel_exact((48, n), dtype, ("c", "padded", "strided"))


@pytest.mark.gpu
def test_kernel_sanitized():
    for shape in ((37, 29), (64, 64), (2, 9), (48, 120_001)):
        assert_kernel_exact(shape, "float16", ("c", "fortran", "unaligned", "reversed"))


@pytest.mark.gpu
def test_kernel_above_two_to_the_31_elements():
    xp, n = open_device("cuda").xp, 4096
    if open_device("cuda").query().free_bytes < 12e9:
        pytest.skip("It needs 12 GB of GPU memory.")
    a = xp.zeros((2**31 // n + 3, n), np.float16)
    a[-1] = xp.asarray(last := np.random.default_rng(0).standard_normal(n).astype(np.float16))
    output = explorer.compute("permute", a=a, order=np.arange(n)[::-1])
    assert bits(output[-1]) == bits(last[::-1])
    del a, output
    open_device("cuda").release()


def test_order_from_matlab_is_read_as_one_based(device):
    result = explorer.run("permute", a=A, order=[1, 4, 2, 3, 5], device=device)
    assert_all(result)
    assert np.array_equal(result.output, A[:, [0, 3, 1, 2, 4]])
    assert "one-based" in repr(result)
    assert "zero-based" in repr(explorer.run("permute", a=A, order=[0, 3, 1, 2, 4], device=device, check=False))


@pytest.mark.parametrize(
    "order",
    [
        (2, 5, 1, 3, 4),
        np.uint8([2, 5, 1, 3, 4]),
        np.float32([1, 4, 0, 2, 3]),
        [[2, 5, 1, 3, 4]],
        np.c_[[1, 4, 0, 2, 3]],
    ],
)
def test_any_vector_of_whole_numbers_is_an_order(device, order):
    output = explorer.compute("permute", a=A.astype(np.float32), order=order, device=device)
    assert bits(output) == bits(A[:, [1, 4, 0, 2, 3]].astype(np.float32))


def test_order_from_a_text_file(tmp_path):
    (tmp_path / "order.txt").write_text("5 4 3 2 1\n")
    assert np.array_equal(explorer.compute("permute", a=A, order=tmp_path / "order.txt", device="cpu"), A[:, ::-1])


@pytest.mark.gpu
def test_order_on_the_gpu_is_validated_too():
    xp = open_device("cuda").xp
    assert bits(explorer.compute("permute", a=xp.asarray(A), order=xp.asarray([5, 4, 3, 2, 1]))) == bits(A[:, ::-1])
    with pytest.raises(explorer.ExplorerError, match="holds 9"):
        explorer.compute("permute", a=xp.asarray(A), order=xp.asarray([9, 4, 3, 2, 1]))


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ([0, 1, 1, 3], "index 1 is repeated, and 2 is missing"),
        ([1, 4, 4, 3], "index 4 is repeated, and 2 is missing"),
        ([0, 1, 2, 4], "holds both 0 and 4"),
        ([1, 2, 3, 5], "holds 5, but a has 4 columns"),
        ([0, 1, 2, -1], "holds -1"),
        ([0, 1, 2, 2**32 + 3], "holds 4294967299"),
        ([0, 1, 2, 2.5], "holds 2.5"),
        ([0, 1, 2, np.nan], "holds nan"),
        ([0, 1, 2, np.inf], "holds inf"),
        ([True, False, True, True], "dtype is bool"),
        ([0, 1, 2, 3j], "dtype is complex"),
        ([0, 1, 2], "To permute the rows"),
        ([0, 1], "order has 2 entries"),
        ([[0, 1], [2, 3]], "must be a vector"),
    ],
)
@pytest.mark.parametrize("call", [explorer.run, explorer.compute])
def test_what_is_not_a_permutation_is_rejected(call, order, message):
    with pytest.raises(explorer.ExplorerError, match=message):
        call("permute", a=np.ones((3, 4)), order=order, device="cpu")


def test_order_changed_in_place_is_read_again(device):
    order = np.arange(5, dtype=np.int32)
    assert np.array_equal(explorer.compute("permute", a=A, order=order, device=device), A)
    order[:] = order[::-1]
    assert np.array_equal(explorer.compute("permute", a=A, order=order, device=device), A[:, ::-1])
    assert np.array_equal(explorer.compute("permute", a=A, order=np.arange(5, dtype=np.int32), device=device), A)
    order[0] = 0
    with pytest.raises(explorer.ExplorerError, match="index 0 is repeated"):
        explorer.compute("permute", a=A, order=order, device=device)


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
def test_nan_and_infinity_stay_in_their_columns(device, dtype):
    a, order = np.arange(20).reshape(4, 5).astype(dtype), [3, 0, 4, 1, 2]
    a[0, 3], a[1, 1], a[3, 4] = np.inf, np.nan, -np.inf
    for method, output in answers("permute", device, a=a, order=order).items():
        assert bits(output) == bits(a[:, order]), method


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_matrix(device, shape):
    for output in answers("permute", device, a=np.ones(shape), order=np.arange(shape[1])).values():
        assert output.shape == shape


def test_the_check_is_exact():
    a, order = A + 1, [1, 4, 0, 2, 3]
    output = a[:, order]
    assert verdict_on("permute", output, a=a, order=order).status == "ok"
    output[2, 3] = np.nextafter(output[2, 3], 0)
    assert verdict_on("permute", output, a=a, order=order).status == "wrong"


def test_one_wrong_element_of_a_large_output_is_found(device):
    def flawed(a, order):
        output = a[:, order]
        output[1234, 4321] = 0
        return output

    result = explorer.run("permute", m=2000, n=7000, device=device, method="flawed", extra={"flawed": flawed})
    assert statuses(result) == {"flawed": "wrong"}
    assert result.methods[0].error.coverage < 1


def test_a_permutation_matrix_that_does_not_fit_is_skipped(device):
    plan = explorer.plan("permute", m=2, n=2_000_000, device=device)
    assert plan.fits
    assert next(method.skip_code for method in plan.methods if method.name == "gemm") == "out_of_memory"
