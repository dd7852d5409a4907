"""explorer.matmul and explorer.linalg.multi_dot against NumPy's, for the arrays of every library."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import explorer
from tests.harness import assert_like_numpy

DTYPES = st.sampled_from(["float16", "float32", "float64", "complex64", "complex128", "int32", "bool"])
SIDES = st.integers(0, 3)
SHAPES = st.lists(SIDES, max_size=4).map(tuple)
BATCHES = st.sampled_from([(), (), (1,), (2,), (3, 1), (3, 2)])


def small_numbers(shape, dtype, seed=0):
    """Their products and short sums are exact in every dtype."""
    real, imaginary = np.random.default_rng(seed).integers(-2, 3, (2, *shape))
    return np.asarray(real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


@st.composite
def matching_shapes(draw):
    k, (first, second) = draw(SIDES), draw(st.tuples(BATCHES, BATCHES))
    return draw(st.sampled_from([(k,), (*first, draw(SIDES), k)])), draw(
        st.sampled_from([(k,), (*second, k, draw(SIDES))])
    )


@settings(max_examples=150)
@given(matching_shapes() | st.tuples(SHAPES, SHAPES), DTYPES, DTYPES, st.booleans())
def test_matmul_follows_numpy(place, shapes, left, right, same_dtype):
    a, b = small_numbers(shapes[0], left), small_numbers(shapes[1], left if same_dtype else right, 1)
    assert_like_numpy(lambda: explorer.matmul(place(a), place(b)), lambda: np.matmul(a, b))


@settings(max_examples=80)
@given(matching_shapes(), DTYPES, st.sampled_from(["fits", "fits", "more batches", "wrong"]))
def test_out_follows_numpy(place, shapes, out_dtype, how):
    a, b = small_numbers(shapes[0], "float32"), small_numbers(shapes[1], "float32", 1)
    shape = (a @ b).shape
    shape = {
        "fits": shape,
        "more batches": (2, *shape),
        "wrong": (*shape[:-1], 5) if shape and shape[-1] != 1 else shape,
    }[how]
    out_dtype = "float32" if how == "wrong" else out_dtype
    out = place(np.ones(shape, out_dtype))

    def ours():
        assert explorer.matmul(place(a), place(b), out=out) is out
        return out

    assert_like_numpy(ours, lambda: np.matmul(a, b, out=np.ones(shape, out_dtype)))


def test_out_may_be_an_operand(place):
    a = small_numbers((70, 70), "float64")
    for make_out in (lambda x: x, lambda x: x.T):
        x = place(a.copy())
        assert explorer.matmul(x, x, out=make_out(x)).tolist() == (a @ a).tolist()


@settings(max_examples=80)
@given(
    st.lists(st.integers(1, 4), min_size=2, max_size=6),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["float32", "complex128", "int32"]),
    st.sampled_from([0, 0, 0, 1]),
)
def test_multi_dot_follows_numpy(place, dims, first_is_vector, last_is_vector, dtype, mismatch):
    arrays = [small_numbers((dims[i] + mismatch, dims[i + 1]), dtype, i) for i in range(len(dims) - 1)]
    arrays[0] = arrays[0][0] if first_is_vector else arrays[0]
    arrays[-1] = arrays[-1][..., 0].copy() if last_is_vector and len(arrays) > 1 else arrays[-1]
    assert_like_numpy(
        lambda: explorer.linalg.multi_dot([place(x) for x in arrays]), lambda: np.linalg.multi_dot(arrays)
    )


def test_what_is_not_a_plain_array_is_left_to_numpy():
    masked = np.ma.array(np.ones((70, 70)), mask=np.eye(70))
    assert type(explorer.matmul(masked, masked)) is type(np.matmul(masked, masked))
    assert explorer.matmul([[1, 2]], [3, 4]).tolist() == [11]
    assert type(explorer.matmul(np.ones(5000), np.ones(5000))) is np.float64


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
def test_tensors_come_back_as_tensors(device, dtype):
    torch = pytest.importorskip("torch")
    a, b = (
        torch.tensor(small_numbers(shape, dtype), device=device, dtype=getattr(torch, dtype))
        if dtype != "bfloat16"
        else torch.tensor(small_numbers(shape, "float32"), device=device).bfloat16()
        for shape in ((3, 5, 4), (6, 4))
    )
    for left, right in ((a, b.mH), (a[0], b[0]), (b[0], b[1]), (a[:0], b.T)):
        result, expected = explorer.matmul(left, right), left @ right
        assert (type(result), result.device, result.dtype) == (torch.Tensor, a.device, a.dtype)
        assert torch.equal(result, expected)
    out = torch.zeros_like(a @ b.T)
    assert explorer.matmul(a, b.T, out=out) is out
    assert torch.equal(out, a @ b.T)
    assert torch.equal(explorer.linalg.multi_dot([a[0], b.T, b[:, 0]]), a[0] @ b.T @ b[:, 0])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_tensor_may_be_its_own_out_and_may_meet_other_dtypes(device, dtype):
    torch = pytest.importorskip("torch")
    a = small_numbers((70, 70), dtype)
    for call in (lambda x: explorer.matmul(x, x, out=x), lambda x: explorer.linalg.multi_dot([x, x], out=x)):
        x = torch.tensor(a, device=device)
        assert call(x) is x
        assert x.tolist() == (a @ a).tolist()
    mixed = explorer.matmul(torch.tensor(a, device=device), a.astype(float))
    assert (mixed.dtype, mixed.tolist()) == (torch.float64, (a @ a).tolist())
    with pytest.raises(ValueError, match="shape"):
        explorer.matmul(x, x, out=x[:1])


@pytest.mark.parametrize("first", ["bool", "int8", "float16", "float64", "complex64"])
def test_a_result_may_have_another_dtype_than_the_first_tensor(device, first):
    torch = pytest.importorskip("torch")
    a = torch.ones(3, 5, device=device, dtype=getattr(torch, first))
    for second in (torch.float32, torch.complex128):
        result = explorer.matmul(a, torch.ones(5, 3, device=device, dtype=second))
        assert (result.dtype, result.tolist()) == (torch.promote_types(a.dtype, second), [[5] * 3] * 3)
    signal = explorer.fft.irfft(a.to(torch.complex64), n=3)
    assert signal.dtype == torch.float32
    np.testing.assert_allclose(signal.cpu(), [[1, 0, 0]] * 3, atol=1e-6)


def test_numpy_takes_more_axes_than_the_engine():
    assert explorer.matmul(np.ones((1,) * 40 + (70, 70)), np.ones((70, 70))).max() == 70


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_another_librarys_dtype_can_be_given(library):
    dtype = pytest.importorskip(library).bfloat16
    assert explorer.plan("gemm", dtype=dtype, device="cpu").params["dtype"] == "bfloat16"
    points = explorer.sweep("scale", size=2, dtype=[dtype, "bf16", "fp32"], device="cpu", method="numpy")
    assert [result.sweep.point for result in points] == [{"dtype": "bfloat16"}, {"dtype": "float32"}]


def test_a_gradient_is_never_lost_in_silence(device):
    torch = pytest.importorskip("torch")
    a = torch.ones(3, 3, device=device, requires_grad=True)
    explorer.matmul(a, a).sum().backward()
    assert a.grad.tolist() == [[6] * 3] * 3
    assert torch.func.grad(lambda x: explorer.matmul(x, x).sum())(a.detach()).tolist() == a.grad.tolist()
    assert torch.vmap(explorer.matmul)(a.detach(), a.detach()).tolist() == [3] * 3
    with pytest.warns(UserWarning, match="needs a gradient"):
        explorer.compute("gemm", a=a, b=a)
    with pytest.raises(TypeError, match="no gradients"):
        explorer.prepare("gemm", a=a, b=a)(a, a)
    with torch.no_grad():
        assert explorer.prepare("gemm", a=a, b=a)(a, a).tolist() == [[3] * 3] * 3


@pytest.mark.gpu
def test_tensors_are_ordered_on_pytorchs_current_stream():
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        ones = torch.ones(4096, 4096, device="cuda")
        sums = [explorer.matmul(ones * i, ones).add_(1).mean() for i in range(10)]
        assert [float(x) for x in sums] == [4096 * i + 1 for i in range(10)]


def test_jax_arrays_come_back_as_jax_arrays(device):
    jax = pytest.importorskip("jax")
    home, side = jax.devices(device)[0], 2048 if device == "cuda" else 70
    ones = jax.device_put(np.ones((side, side), np.float32), home)
    results = [explorer.matmul(ones * i, ones) + 1 for i in range(10)]
    assert all(isinstance(x, jax.Array) and x.devices() == {home} for x in results)
    assert [(float(x.min()), float(x.max())) for x in results] == [(side * i + 1,) * 2 for i in range(10)]
    assert float(jax.jit(jax.grad(lambda x: explorer.matmul(x, x).sum()))(ones[:3, :3])[0, 0]) == 6
    constant = ones[:3, :3]
    assert float(jax.jit(lambda x: x + explorer.matmul(constant, constant))(1.0)[0, 0]) == 4
    half = explorer.matmul(*[ones[:5, :5].astype("bfloat16")] * 2)
    assert (half.dtype, half.tolist()) == ("bfloat16", [[5] * 5] * 5)
