"""scale: every method gives α·A in a new array, for any view."""

import numpy as np
import pytest

import explorer
from explorer.core.dtypes import PRECISIONS
from explorer.devices import open_device
from tests.harness import LAYOUTS, answers, assert_all, bits, laid_out, verdict_on

DTYPES = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_shapes_and_strides(device, dtype):
    rng, precision = np.random.default_rng(DTYPES.index(dtype)), PRECISIONS[dtype]
    for layout in ("c", *LAYOUTS) * 2:
        shape = (*rng.integers(1, 4, rng.integers(2)), *np.exp(rng.uniform(0, 5.5, 2)).astype(int))
        values, alpha = rng.standard_normal(shape) + 1j * rng.standard_normal(shape), complex(*rng.normal(size=2))
        a = (values if precision.is_complex else values.real).astype(precision.storage)
        alpha = alpha if precision.is_complex and rng.integers(2) else alpha.real
        view, buffer = laid_out(a, layout, device)
        before = bits(buffer)
        for method, output in answers("scale", device, a=view, alpha=alpha).items():
            assert verdict_on("scale", output, a=a, alpha=alpha).status == "ok", (method, shape, layout)
        assert bits(buffer) == before


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.transpose(1, 2, 0),
        lambda a: a[::2, 1:, ::-3],
        lambda a: a[:, 2:3, :].T,
        lambda a: a[1, :, 4],
        lambda a: a[:1, :1, :1],
        lambda a: a[:, :0],
    ],
)
def test_views_of_a_stack(device, view):
    a = np.arange(210, dtype=np.float32).reshape(5, 6, 7)
    for method, output in answers("scale", device, a=view(open_device(device).to_device(a)), alpha=-2).items():
        assert np.array_equal(output, -2 * view(a)), method


def test_broadcast_view(device):
    xp = open_device(device).xp
    for output in answers("scale", device, a=xp.broadcast_to(xp.arange(3.0), (4, 3)), alpha=2).values():
        assert output.tolist() == [[0, 2, 4]] * 4


@pytest.mark.gpu
def test_kernel_sanitized():
    a = np.arange(37 * 29, dtype=np.float16).reshape(37, 29)
    for layout in ("c", *LAYOUTS):
        assert bits(explorer.compute("scale", a=laid_out(a, layout, "cuda")[0], alpha=2)) == bits(2 * a)


@pytest.mark.gpu
def test_kernel_above_two_to_the_31_elements():
    props = open_device("cuda")
    if props.query().free_bytes < 12e9:
        pytest.skip("It needs 12 GB of GPU memory.")
    a = props.xp.zeros((2**19 + 3, 4096), np.float16)
    a[-1, -1] = 3
    assert [float(explorer.compute("scale", a=view, alpha=2)[-1, -1]) for view in (a, a[:, 1:])] == [6, 6]
    del a
    props.release()


def test_alpha_zero_does_not_read_a(device):
    a = np.array([[np.nan, np.inf], [1, 2]])
    for output in answers("scale", device, a=a, alpha=0).values():
        assert output.tolist() == [[0, 0], [0, 0]]
    result = explorer.run("scale", a=a, alpha=0, device=device)
    assert_all(result)
    assert "A is not read" in repr(result)


def test_alpha_one_gives_a_new_array(device):
    a = open_device(device).xp.ones((3, 4))
    for method in answers("scale", device, a=a):
        explorer.compute("scale", a=a, method=method, device=device)[...] = 0
        assert float(a.sum()) == 12, method


@pytest.mark.parametrize(("value", "alpha"), [(2.0**-10, 2.0**20), (2.0**15, 2.0**-26)])
def test_alpha_beyond_the_range_of_float16(device, value, alpha):
    for method, output in answers("scale", device, a=np.full((2, 3), value, np.float16), alpha=alpha).items():
        assert (output == value * alpha).all(), method


def test_overflow_is_reported(device):
    assert_all(explorer.run("scale", a=np.full((4, 4), 60000, np.float16), alpha=2, device=device), "overflow")


def test_a_wrong_factor_is_caught():
    a = np.ones((4, 4), np.float32)
    assert verdict_on("scale", a * np.float32(2.0001), a=a, alpha=2).status == "wrong"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"alpha": 1j}, "alpha is complex"),
        ({"alpha": 1e300}, "does not fit float32"),
        ({"a": np.ones((2, 3)), "m": 5}, "contradicts"),
        ({"a": 3.0}, "its shape is"),
    ],
)
def test_rejections(arguments, message):
    with pytest.raises(explorer.ExplorerError, match=message):
        explorer.run("scale", device="cpu", **arguments)
