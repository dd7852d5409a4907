"""Verdicts at the ends of a dtype's range: underflow, overflow, infinities and NaNs."""

import numpy as np
import pytest

import explorer
from explorer.accuracy import sampling
from explorer.core.arrays import to_host
from explorer.core.dtypes import PRECISIONS
from tests.harness import assert_all, checked, statuses, verdict_on

REAL = ["float16", "bfloat16", "float32", "float64"]


def normal(*shape, scale=1.0, dtype="float64", seed=0):
    rng, precision = np.random.default_rng([seed, *shape]), PRECISIONS[dtype]
    values = rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if precision.is_complex else 0)
    return (values * scale).astype(precision.storage)


def orthogonal(count, side, dtype):
    return list(np.linalg.qr(normal(count, side, side))[0].astype(dtype))


def flushed(x):
    parts = np.ascontiguousarray(x).view(x.real.dtype)
    return np.where(np.abs(parts) < np.finfo(parts.dtype).smallest_normal, 0, parts).view(x.dtype)


def judged(name, device, output, **arguments):
    """The result for a user's function that returns this output."""
    extra = {"mine": lambda *operands: output}
    (method,) = checked(name, device, extra=extra, method="mine", **arguments).methods
    return method


@pytest.fixture(params=["whole", "sampled"])
def route(request, monkeypatch):
    if request.param == "sampled":
        monkeypatch.setattr(sampling, "_WHOLE_COST", 0)
        monkeypatch.setattr(sampling, "_SAMPLE_COST", 1e4)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(
    ("dtype", "small", "large"),
    [
        ("float16", 3e-4, 100),
        ("bfloat16", 1e-21, 1e20),
        ("float32", 1e-22, 1e20),
        ("complex64", 1e-30, 1e30),
        ("float64", 1e-161, 1e200),
        ("complex128", 1e-200, 1e300),
    ],
)
def test_an_intermediate_product_that_underflows_is_named(device, dtype, small, large):
    matrices = [normal(32, 32, scale=s, dtype=dtype, seed=i) for i, s in enumerate([small, small, large])]
    result = checked("chain", device, matrices=matrices, method=["cheapest", "left_to_right"])
    assert_all(result, "imprecise")
    assert all(f"An intermediate product underflows {dtype}" in m.reason for m in result.methods)
    a, b, c = (x.astype(np.result_type(x.dtype, np.float32)) for x in matrices)
    assert judged("chain", device, (a @ (b @ c)).astype(matrices[0].dtype), matrices=matrices).status == "ok"
    assert judged("chain", device, matrices[2], matrices=matrices).status == "wrong"


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_nan_is_wrong_for_a_long_chain_that_stays_in_range(device, dtype):
    matrices = orthogonal(100, 32, dtype)
    assert_all(checked("chain", device, matrices=matrices))
    assert judged("chain", device, np.full((32, 32), np.nan, dtype), matrices=matrices).status == "wrong"


def test_a_long_chain_may_overflow_in_its_middle(device):
    scales = [0.25] * 33 + [4] * 70 + [0.25] * 37  # from the left, the product only reaches 2^74
    matrices = [x * np.float32(s) for x, s in zip(orthogonal(140, 6, "float32"), scales, strict=True)]
    assert_all(checked("chain", device, matrices=matrices))
    assert judged("chain", device, np.full((6, 6), np.inf, "float32"), matrices=matrices).status == "overflow"


@pytest.mark.parametrize("data", ["orthogonal", "normal", "stochastic"])
def test_a_chain_of_a_thousand_matrices_has_a_useful_tolerance(device, data):
    values = normal(1000, 6, 6)
    matrices = {
        "orthogonal": orthogonal(1000, 6, "float64"),
        "normal": list(values / 2.24),  # the product neither grows nor shrinks much
        "stochastic": list(np.abs(values) / np.abs(values).sum(axis=-1, keepdims=True)),
    }[data]
    right = to_host(explorer.compute("chain", matrices=matrices, device=device))
    assert verdict_on("chain", right, matrices=matrices).status == "ok"
    assert verdict_on("chain", right * (1 + 1e-6), matrices=matrices).status != "ok"


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(("dtype", "scale"), [("bfloat16", 4e18), ("float32", 4e18), ("float64", 2.9e153)])
def test_partial_sums_that_overflow(device, dtype, scale):
    a, b = (normal(64, 64, scale=scale, dtype=dtype, seed=seed) for seed in (1, 2))
    assert_all(checked("gemm", device, a=a, b=b), "overflow")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_sum_that_overflows_in_only_some_orders(device, dtype):
    a = np.tile([0.6, -0.6], (2, 50)).astype(dtype) * np.finfo(dtype).max
    for terms in (a, np.sort(a)):
        verdicts = [judged("sums", device, np.full(2, x, dtype), a=terms, axis=1) for x in (0, np.inf, terms.max())]
        assert [v.status for v in verdicts] == ["ok", "overflow", "wrong"]
        assert "An intermediate value" in verdicts[1].reason


def test_errors_are_measured_near_the_largest_double(device):
    a = np.full((8, 8), 1e308)
    method = judged("scale", device, a * 0.75, a=a, alpha=1.5)
    assert (method.status, method.error.relative) == ("wrong", pytest.approx(0.5))


def test_a_row_may_span_the_whole_range(device):
    a = np.array([[1e300, 1e-300]])
    assert_all(checked("gemm", device, a=a, b=a.T[::-1].copy()))
    assert judged("gemm", device, np.ones((1, 1)), a=a, b=a.T[::-1].copy()).status == "wrong"


@pytest.mark.parametrize("name", ["gemm", "gemv", "gram", "sums", "scale", "permute"])
@pytest.mark.parametrize("dtype", REAL)
def test_an_infinity_must_keep_its_sign(device, dtype, name):
    a, ones = np.ones((2, 4, 4), PRECISIONS[dtype].storage)
    a[1, 2] = np.inf
    others = {"gemm": {"b": ones}, "gemv": {"x": ones[0]}, "scale": {"alpha": 2}, "permute": {"order": [3, 0, 2, 1]}}
    arguments = {"a": a, **others.get(name, {})}
    result = checked(name, device, **arguments)
    assert_all(result)
    for value in (-np.inf, np.nan):
        output = result.output.copy()
        output[np.isinf(output)] = value
        assert judged(name, device, output, **arguments).status == "wrong"


def test_an_infinity_is_wrong_where_the_answer_is_nan(device):
    a = np.array([[np.inf, 1], [-np.inf, 1]])
    assert_all(checked("sums", device, a=a))
    assert judged("sums", device, np.array([np.inf, 2]), a=a).status == "wrong"


def test_an_infinity_may_become_nan_in_a_complex_product_or_a_chain(device):
    a, ones = np.array([[np.inf, 1], [1, 1]]), np.ones((2, 2))
    assert judged("gemm", device, np.array([[np.nan] * 2, [2j] * 2]), a=a + 0j, b=ones * 1j).status == "ok"
    assert judged("chain", device, np.array([[np.nan] * 2, [4] * 2]), matrices=[a, ones, ones]).status == "ok"


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1e-19), ("complex64", 1e-19), ("float64", 1e-154)])
def test_terms_near_the_smallest_normal_number(device, dtype, scale):
    a, b = normal(24, 1000, scale=scale, dtype=dtype), normal(1000, 24, scale=scale, dtype=dtype)
    assert_all(checked("gemm", device, a=a, b=b, method="cublas" if device == "cuda" else "blas"))
    assert judged("gemm", device, np.zeros((24, 24), dtype), a=a, b=b).status in ("imprecise", "wrong")
    method = judged("gemm", device, flushed(a[:, :, None] * b).sum(axis=1), a=a, b=b)
    assert (method.status, "flushes subnormal" in method.reason) == ("imprecise", True)
    assert judged("gemm", device, 1000 * (a @ b), a=a, b=b).status == "wrong"


@pytest.mark.parametrize("name", ["gemm", "sums", "scale", "permute", "fft", "fft_filter"])
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_flushing_subnormal_operands_is_named(device, dtype, name):
    x, ones = normal(16, 16, scale=PRECISIONS[dtype].smallest_normal, dtype=dtype), np.ones(16, dtype)
    key = "x" if "fft" in name else "a"
    others = {
        "gemm": {"b": normal(16, 16, scale=1e20, dtype=dtype)},
        "scale": {"alpha": 1e20},
        "permute": {"order": np.arange(16)[::-1]},
        "fft_filter": {"hx": ones * 1e10, "hy": ones},
    }.get(name, {})
    assert set(statuses(checked(name, device, **{key: x}, **others)).values()) <= {"ok", "imprecise"}
    method = judged(
        name, device, explorer.compute(name, device="cpu", **{key: flushed(x)}, **others), **{key: x}, **others
    )
    assert (method.status, "flushes subnormal" in method.reason) == ("imprecise", True)


@pytest.mark.parametrize("name", ["fft", "fft_filter"])
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_zeros_are_not_ok_for_a_transform_of_tiny_values(device, dtype, name):
    filters = {"hx": np.ones(32, dtype), "hy": np.ones(32, dtype)} if name == "fft_filter" else {}
    for scale in (PRECISIONS[dtype].smallest_normal, 2 * PRECISIONS[dtype].smallest_subnormal):
        x = normal(32, 32, scale=scale, dtype=dtype)
        assert judged(name, device, np.zeros_like(x), x=x, **filters).status in ("imprecise", "wrong")


def test_a_huge_filter_may_overflow_although_the_image_is_tiny(device):
    x, hy = normal(8, 103, scale=2.0**-1019, dtype="complex128"), np.ones(8, "complex128")
    hx = np.full(103, 2.0**1020, "complex128")
    assert set(statuses(checked("fft_filter", device, x=x, hx=hx, hy=hy)).values()) <= {"ok", "imprecise", "overflow"}
    assert judged("fft_filter", device, np.full_like(x, np.nan), x=x, hx=hx, hy=hy).status == "overflow"
    assert judged("fft_filter", device, np.full_like(x, np.nan), x=x, hx=hx * 2.0**-60, hy=hy).status == "wrong"


@pytest.mark.parametrize("dtype", REAL)
def test_a_result_that_underflows_says_so(device, dtype):
    precision = PRECISIONS[dtype]

    def correctly_rounded(size):
        """For a true result of about `size` times the smallest subnormal number."""
        a = normal(20, 20, dtype=dtype)
        b = normal(20, 20, scale=precision.smallest_normal, dtype=dtype, seed=1)
        alpha = size * 2 * precision.roundoff / 20**0.5
        output = (a.astype(float) @ (b.astype(float) / precision.smallest_normal) * alpha) * precision.smallest_normal
        return judged("gemm", device, output.astype(a.dtype), a=a, b=b, alpha=alpha)

    says = f"The true result underflows {dtype}"
    for method in (correctly_rounded(30), correctly_rounded(1e-3)):
        assert (method.status, says in method.error.note) == ("ok", True)


def test_no_correct_digit_is_not_ok(device):
    a, b = (normal(64, 2, scale=1e-20, dtype="bfloat16", seed=seed) for seed in (1, 2))
    result = checked("gemm", device, a=a, b=b.T)
    assert_all(result, "imprecise")
    assert "The true result underflows bfloat16" in result.methods[0].reason


def test_terms_that_underflow_double_precision_still_count(device):
    a = np.full((2, 1000), 2.0**-538)  # each term rounds to zero, but their sum does not
    assert judged("gemm", device, np.zeros((2, 2)), a=a, b=a.T).status == "imprecise"
    assert judged("gemm", device, np.full((2, 2), 250 * 2.0**-1074), a=a, b=a.T).error.relative == 0


def test_pure_cancellation_needs_no_correct_digit(device):
    a = np.array([[1e8], [1], [-1e8]], np.float32)
    method = judged("sums", device, np.zeros(1, "float32"), a=a)
    assert (method.status, method.error.digits) == ("ok", 0)
