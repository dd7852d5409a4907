"""explorer.fft against NumPy's functions, for the arrays of every library, and as SciPy's backend."""

import multiprocessing

import numpy as np
import pytest
import scipy.fft
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st

import explorer
from explorer.core.arrays import to_host
from explorer.engine import numpy_fft
from tests.harness import LAYOUTS, assert_all, assert_like_numpy, bits, checked, laid_out

KINDS = ("fft", "ifft", "rfft", "irfft")
DTYPES = st.sampled_from(["float32", "float64", "complex64", "complex128", "float16", "int32"])
NORMS = st.sampled_from([None, None, "backward", "ortho", "forward"])


def signal(shape, dtype):
    real, imaginary = 4 * np.random.default_rng(0).standard_normal((2, *shape))
    return np.asarray(real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


def tolerance(dtype):
    """NumPy applies `norm` in the input's own precision, also when that is half."""
    return {"float16": 3e-3, "float32": 1e-5, "complex64": 1e-5}.get(dtype, 1e-13)


def agrees(place, name, x, *arguments):
    placed = place(x)
    ours, numpys = getattr(explorer.fft, name), getattr(np.fft, name)
    assert_like_numpy(lambda: ours(placed, *arguments), lambda: numpys(x, *arguments), tolerance(x.dtype.name))
    assert bits(placed) == bits(x)


def dtype_for(kind, dtype):
    """For a float16 spectrum, NumPy gives float16, and every other library float32."""
    return "float32" if (kind, dtype) == ("irfft", "float16") else dtype


@settings(max_examples=120)
@given(st.sampled_from(KINDS), st.lists(st.integers(1, 6), min_size=1, max_size=3), DTYPES, NORMS, st.data())
def test_one_axis_follows_numpy(place, kind, shape, dtype, norm, data):
    n, axis = data.draw(st.none() | st.integers(1, 9)), data.draw(st.integers(-len(shape), len(shape) - 1))
    agrees(place, kind, signal(shape, dtype_for(kind, dtype)), n, axis, norm)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@settings(max_examples=120)
@given(st.sampled_from(KINDS), st.lists(st.integers(2, 4), min_size=1, max_size=5), DTYPES, NORMS, st.data())
def test_several_axes_follow_numpy(place, kind, shape, dtype, norm, data):
    axes = data.draw(st.none() | st.lists(st.integers(-len(shape), len(shape) - 1), min_size=1, max_size=4))
    lengths = st.sampled_from([-1, 1, 2, 3, 5])
    s = axes and data.draw(st.none() | st.lists(lengths, min_size=len(axes), max_size=len(axes)))
    agrees(place, f"{kind}n", signal(shape, dtype_for(kind, dtype)), s, axes, norm)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_the_default_axes_are_numpys(place, kind):
    for name in (kind, f"{kind}2", f"{kind}n"):
        agrees(place, name, signal((2, 3, 4, 5), "float64"))
    expected = getattr(np.fft, f"{kind}n")(x := signal((3, 4, 5), "float64"), (6, 3), (1, 2))
    assert_like_numpy(lambda: getattr(explorer.fft, f"{kind}n")(place(x), (6, 3)), lambda: expected, 1e-13)


@pytest.mark.parametrize(
    ("name", "shape", "arguments"),
    [
        ("fft", (4,), (0,)),
        ("fft", (4,), (-1,)),
        ("fft", (4,), (2.0,)),
        ("fft", (4,), (None, 1)),
        ("fft", (4,), (2, -2)),
        ("fft", (4,), (None, -1, "unitary")),
        ("fft", (), ()),
        ("fft", (0,), ()),
        ("fft", (0,), (3,)),
        ("rfft", (0, 4), ()),
        ("irfft", (1,), ()),
        ("irfft", (1,), (1,)),
        ("fft2", (4,), ()),
        ("fftn", (4, 3), ((2,), (0, 1))),
        ("fftn", (4, 3), ((0, 2), (0, 1))),
        ("fftn", (4, 3), (None, ())),
        ("rfftn", (4, 3), (None, ())),
    ],
)
def test_edge_cases_and_mistakes_follow_numpy(place, name, shape, arguments):
    agrees(place, name, signal(shape, "float32"), *arguments)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_can_be_cut_or_padded(place, layout):
    x = signal((5, 8), "float32")
    view, _ = laid_out(x, layout, "cpu" if place(x) is x else "cuda")
    for name in ("rfft2", "irfft2", "ifft2"):
        for s in ((4, 6), (7, 6), (5, 11)):
            np.testing.assert_allclose(
                to_host(getattr(explorer.fft, name)(view, s)), getattr(np.fft, name)(x, s), atol=1e-4
            )


@pytest.mark.parametrize("name", ["fft", "ifft2", "irfft2", "fftn"])
def test_out_is_filled_or_rejected(place, name):
    x, ours = signal((2, 2, 3, 4), "complex64"), getattr(explorer.fft, name)
    expected = getattr(np.fft, name)(x)
    for dtype, order in ((expected.dtype, "C"), (expected.dtype, "F"), ("complex128", "C")):
        out = place(np.zeros(expected.shape, dtype, order))
        assert ours(place(x), out=out) is out
        np.testing.assert_allclose(to_host(out), expected, atol=1e-4)
    if expected.shape == x.shape:
        same = place(x.copy())
        np.testing.assert_allclose(to_host(ours(same, out=same)), expected, atol=1e-4)
    for error, out in (
        (ValueError, place(np.zeros((2, *expected.shape), expected.dtype))),
        (TypeError, place(np.zeros(expected.shape, int))),
        (TypeError, []),
    ):
        with pytest.raises(error) as caught:
            ours(place(x), out=out)
        assert isinstance(caught.value, explorer.ExplorerError)


def test_lists_follow_numpy():
    assert explorer.fft.fft([1, 1]).tolist() == [2, 0]
    assert_like_numpy(lambda: explorer.fft.fft([[1], [1, 2]]), lambda: np.fft.fft([[1], [1, 2]]))


def test_tensors_come_back_as_tensors(device):
    torch = pytest.importorskip("torch")
    x = torch.tensor(signal((3, 4, 5, 6), "complex64"), device=device)
    for name, tensor, arguments in (
        ("fft", x.conj(), (9, 1)),
        ("rfft2", x.real, ((3, 8),)),
        ("irfftn", x, ()),
        ("ifft", x.permute(3, 2, 1, 0), (None, 0, "ortho")),
    ):
        result = getattr(explorer.fft, name)(tensor, *arguments)
        expected = getattr(np.fft, name)(tensor.resolve_conj().cpu().numpy(), *arguments)
        torch.testing.assert_close(result, torch.tensor(expected, device=device), atol=1e-4, rtol=0)
    assert explorer.fft.rfft(x.real.bfloat16()).dtype == torch.complex64
    out = torch.zeros_like(x)
    assert explorer.fft.fft(x, out=out) is out
    torch.testing.assert_close(out, torch.fft.fft(x), atol=1e-4, rtol=0)
    with pytest.raises(TypeError):
        explorer.fft.fft(x, out=out.real.clone())


def test_a_gradient_flows_through(device):
    torch = pytest.importorskip("torch")
    x = torch.ones(4, device=device, requires_grad=True)
    explorer.fft.irfft(explorer.fft.rfft(x)).sum().backward()
    assert x.grad.tolist() == pytest.approx([1] * 4)


def test_jax_arrays_come_back_as_jax_arrays(device):
    jax = pytest.importorskip("jax")
    x, home = signal((6, 8), "float32"), jax.devices(device)[0]
    for transform in (explorer.fft.rfft, jax.jit(explorer.fft.rfft, static_argnums=(1, 2))):
        result = transform(jax.device_put(x, home), 10, 0)
        assert isinstance(result, jax.Array)
        assert result.devices() == {home}
        np.testing.assert_allclose(result, np.fft.rfft(x, 10, 0), atol=1e-4)


@pytest.fixture
def taken(monkeypatch):
    """For each transform that was offered to the engine, whether the engine did it."""
    found, on_gpu = [], numpy_fft.on_gpu

    def recording(*arguments):
        result = on_gpu(*arguments)
        found.append(result is not None)
        return result

    monkeypatch.setattr(numpy_fft, "on_gpu", recording)
    return found


def test_scipy_code_gives_the_same_results_with_the_backend(place, taken, request):
    x = signal((6, 8), "float32")
    calls = [
        lambda x: scipy.fft.fft(x, 5, 0, "ortho", True, 2),
        lambda x: scipy.fft.irfft2(x=x, s=(4, 9), workers=-1),
        lambda x: scipy.fft.rfftn(x, 4),
        lambda x: scipy.fft.ifftn(x, axes=0),
    ]
    expected = [call(x.copy()) for call in calls]
    with scipy.fft.set_backend(explorer.fft, only=True):
        for call, wanted in zip(calls, expected, strict=True):
            assert_like_numpy(lambda: call(place(x.copy())), lambda: wanted, 1e-5)  # noqa: B023
    assert taken == [request.node.callspec.params["place"] != "cpu"] * len(calls)


def test_what_the_backend_does_not_do_is_left_to_scipy(place):
    x = signal((6, 8), "float64")
    calls = [scipy.fft.dct, scipy.fft.hfft, lambda x: scipy.signal.fftconvolve(x, x[:3, :3]), scipy.signal.hilbert]
    expected = [call(x) for call in calls]
    scipy.fft.set_global_backend(explorer.fft)
    try:
        for call, wanted in zip(calls, expected, strict=True):
            np.testing.assert_allclose(call(x), wanted, atol=1e-11)
        for mistake in ({"axes": (0, 0)}, {"workers": 0}, {"s": (2.5, 2)}, {"axes": (0, 2)}):
            with pytest.raises(ValueError, match=r"unique|workers|integers|dimensionality") as caught:
                scipy.fft.fft2(x, **mistake)
            assert not isinstance(caught.value, explorer.ExplorerError)
    finally:
        scipy.fft.set_global_backend("scipy", try_last=True)


@pytest.mark.parametrize("experiment", ["fft", "fft_filter"])
def test_a_users_backend_computes_neither_the_reference_nor_a_cpu_method(experiment, taken):
    with scipy.fft.set_backend(explorer.fft):
        assert_all(checked(experiment, "cpu", size=1 << 16 if experiment == "fft" else 128))
    assert taken == []


def first_term(length):
    return complex(explorer.fft.fft(np.ones(length))[0])


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_uses_the_cpu(taken):
    assert (first_term(1 << 20), taken) == (1 << 20, [True])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(first_term, [1 << 20]).get(30) == 1 << 20
