"""A cast is exact, or ordinary rounding, or is reported."""

import itertools

import numpy as np
import pytest

import explorer
from explorer.core.arrays import to_host
from explorer.core.dtypes import BFLOAT16
from explorer.devices import cast, open_device
from explorer.report.headline import headline
from tests.harness import LAYOUTS, bits, checked, laid_out

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_a_subnormal_operand_survives_promotion(device):
    a, eye = (open_device(device).to_device(x) for x in (np.full((2, 2), 2.0**-140, np.float32), np.eye(2)))
    assert explorer.compute("gemm", a=a, b=eye, device=device).tolist() == [[2.0**-140] * 2] * 2


@pytest.mark.parametrize("layout", ["c", *LAYOUTS])
def test_every_cast_gives_numpys_bits(device, layout):
    values = np.array([[2.0**-130, -(2.0**-132), 1.5], [np.inf, -0.0, 2.0**100]]).repeat(700, axis=1)
    for source, target in itertools.product([BFLOAT16, *map(np.dtype, "fdFD")], repeat=2):
        if source.kind != "c" or target.kind == "c":
            x = values.astype(source)
            if source.kind == "c":
                x.imag = values[::-1]
            if BFLOAT16 in (source, target) and "c" in (source.kind, target.kind) and device == "cpu":
                continue
            converted = cast(laid_out(x, layout, device)[0], target)
            assert bits(converted) == bits(x.astype(complex if source.kind == "c" else float).astype(target)), (
                source,
                target,
            )


@pytest.mark.parametrize(
    ("given", "dtype", "tiny"),
    [
        ("d", "float16", 1e-9),
        ("f", "float16", 1e-40),
        ("d", "float32", 1e-50),
        ("D", "complex64", 1e-50j),
        ("d", "bfloat16", 1e-45),
    ],
)
def test_a_cast_that_underflows_gives_a_warning(device, given, dtype, tiny):
    on, b = open_device(device), np.full((2, 2), 1e4)
    for a in (np.full((2, 2), tiny, given), np.array([[1, 2], [tiny, tiny]], given), np.array([[tiny, 1]] * 2, given)):
        with pytest.warns(UserWarning, match=f"Casting a to {dtype} lost data"):
            explorer.compute("gemm", a=on.to_device(a), b=b, dtype=dtype, device=device)
    result = checked("gemm", device, a=a, b=b, dtype=dtype)
    assert headline(result).startswith(f"Warning: Casting a to {dtype} lost data")
    assert result.warnings[0] == result.operands[0].warnings[0]


@pytest.mark.parametrize("shape", [(300, 300), (100_000, 3), (100_000, 1), (0, 3)])
def test_ordinary_rounding_is_quiet(device, shape):
    a = np.random.default_rng(0).standard_normal(shape)
    a[:1] = 0
    output = explorer.compute("scale", a=open_device(device).to_device(a), dtype="float16", device=device)
    assert bits(output) == bits(a.astype("float16"))


@pytest.mark.parametrize(
    "value", [np.int64(2**53 + 1), np.int64(2**63 - 1), np.uint64(2**64 - 1), np.int64(-(2**60) - 1)]
)
def test_an_integer_that_float64_cannot_hold_gives_a_warning(device, value):
    a = open_device(device).to_device(np.array([[value, 1]], value.dtype))
    with pytest.warns(UserWarning, match="rounded some of its values"):
        explorer.compute("permute", a=a, order=[1, 0], device=device)


@pytest.mark.skipif(np.finfo(np.longdouble).eps == np.finfo(float).eps, reason="Long double is double here.")
@pytest.mark.parametrize("dtype", [np.longdouble, np.clongdouble])
def test_long_double_is_exact_or_gives_a_warning(device, dtype):
    exact = np.array([[1.5, np.nan]], dtype)
    np.testing.assert_equal(explorer.compute("permute", a=exact, order=[0, 1], device=device).real, [[1.5, np.nan]])
    for a in (exact + dtype(2) ** -60, exact * dtype(2) ** -2000):
        with pytest.warns(UserWarning, match="rounded some of its values"):
            explorer.compute("scale", a=a, device=device)
    assert checked("scale", device, a=np.ones(2, dtype) + dtype(2) ** -60).operands[0].rounding == pytest.approx(
        2.0**-60, abs=0
    )


def test_a_scalar_that_underflows_gives_a_warning(device):
    a = np.full((2, 2), 1e30, np.float32)
    with pytest.warns(UserWarning, match="alpha=1e-50 underflows float32"):
        explorer.compute("scale", a=a, alpha=1e-50, device=device)
    assert "beta=1e-44 underflows" in checked("gemm", device, a=a / a, b=a / a, c=a, beta=1e-44).warnings[0]
    exact = to_host(explorer.compute("scale", a=a, alpha=1e-50, dtype="float64", device=device))
    assert exact[0, 0] == float(a[0, 0]) * 1e-50
