"""Other libraries' arrays give their true values, or a warning, or an error: never a wrong answer in silence."""

import gc
import time
import warnings
import weakref

import numpy as np
import pytest

import explorer
from explorer.core.arrays import to_host
from tests.harness import checked

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ROW = np.ma.array([1, 1e20, 3], mask=[0, 1, 0])


@pytest.mark.parametrize("a", [ROW[None], [ROW, ROW], (ROW.data, ROW), [[1, np.ma.masked, 3]], [[ROW]]], ids="abcde")
def test_masked_entries_are_rejected_at_any_depth(device, a):
    with pytest.raises(explorer.ExplorerError, match="masked") as caught:
        explorer.compute("scale", a=a, device=device)
    assert caught.value.code == "invalid_operand"


def test_masked_arrays_with_nothing_masked_are_accepted():
    assert explorer.compute("sums", a=[np.ma.array([1, 2])] * 2, axis=1, device="cpu").tolist() == [3, 3]


def test_pandas_labels_in_another_order_give_a_warning(device):
    pd = pytest.importorskip("pandas")
    a, x = pd.DataFrame([[1, 2], [3, 4]], columns=["p", "q"]), pd.Series({"q": 1, "p": 10})
    with pytest.warns(UserWarning, match="different orders in a and x") as caught:
        assert explorer.compute("gemv", a=a, x=x, device=device).tolist() == [21, 43]
    assert caught[0].filename == __file__
    assert "different orders" in repr(checked("gemv", device, a=a, x=x)).splitlines()[3]
    assert explorer.compute("gemv", a=a, x=x.reindex(a.columns), device=device).tolist() == (a @ x).tolist()
    assert explorer.compute("gemv", a=a, x=x.to_numpy(), device=device).tolist() == [21, 43]
    with pytest.warns(UserWarning, match="different orders"):
        explorer.compute("sums", a=[x, x[["p", "q"]]], device=device)
    with pytest.warns(UserWarning, match="different orders"):
        explorer.compute("chain", matrices=[a, a.T.iloc[::-1]], device=device)


def test_pandas_columns_of_any_numeric_type_give_their_numbers(device):
    pd = pytest.importorskip("pandas")
    mixed = pd.DataFrame({"x": [0.5, 1.5], "flag": [True, False], "count": pd.array([2, 3], "Int64")})
    assert explorer.compute("scale", a=mixed, device=device).tolist() == [[0.5, 1, 2], [1.5, 0, 3]]
    single = explorer.compute("scale", a=mixed[["x"]].astype("Float32"), device=device)
    assert (single.dtype, single.tolist()) == ("float32", [[0.5], [1.5]])
    np.testing.assert_equal(explorer.compute("scale", a=pd.Series([1, None], dtype="Int8"), device=device), [1, np.nan])
    with pytest.raises(explorer.ExplorerError, match="column 'name'"):
        explorer.compute("scale", a=mixed.assign(name=["1", "2"]), device=device)


def test_pytorchs_lazy_conjugates_and_bfloat16_give_their_values(device):
    torch = pytest.importorskip("torch")
    z = torch.tensor([[1 + 2j, 3 - 4j]], device=device)
    half = torch.tensor([[0.5, 3.0], [1.0, -2.0]], dtype=torch.bfloat16, device=device)
    for tensor in (z.conj().imag, z.mH, z.conj(), half, half.T, half[:, 1:], z.real):
        result = to_host(explorer.compute("scale", a=tensor, device=device))
        assert result.astype(complex).tolist() == tensor.resolve_conj().resolve_neg().to(torch.complex128).tolist()
        assert f"torch.{result.dtype}" == str(tensor.dtype)


@pytest.mark.gpu
def test_a_jax_temporary_is_not_reused_while_it_is_read():
    jnp = pytest.importorskip("jax.numpy")
    ones = jnp.ones((4096, 4096), jnp.float32)
    products = [explorer.compute("gemm", a=ones * i, b=ones) for i in range(20)]
    assert [(float(c.min()), float(c.max())) for c in products] == [(4096 * i,) * 2 for i in range(20)]


@pytest.mark.gpu
@pytest.mark.parametrize("side", ["torch", "cupy"])
def test_a_tensor_is_not_overwritten_while_another_stream_reads_it(side):
    import cupy

    torch = pytest.importorskip("torch")
    ones, products = torch.ones(4096, 4096, device="cuda"), []
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()) if side == "torch" else cupy.cuda.Stream(non_blocking=True):
        for i in range(10):
            a = ones * i
            products.append(explorer.compute("gemm", a=a, b=ones))
            a.zero_()
    torch.cuda.synchronize()
    assert [(float(c.min()), float(c.max())) for c in products] == [(4096 * i,) * 2 for i in range(10)]


@pytest.mark.gpu
def test_another_librarys_array_is_kept_until_it_has_been_read_and_no_longer():
    import cupy

    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    ones = cupy.ones((8192, 8192), np.float32)
    for _ in range(10):  # keeps the GPU busy for a good part of a second
        explorer.compute("gemm", a=ones, b=ones)
    alive = weakref.ref(foreign := Foreign(ones))
    explorer.compute("gemm", a=foreign, b=ones)
    del foreign
    gc.collect(0)
    assert (alive() is not None, cupy.cuda.get_current_stream().done) == (True, False)
    cupy.cuda.get_current_stream().synchronize()
    for _ in range(1000):
        time.sleep(0.01 * (alive() is not None))
    assert alive() is None


def test_routine_conversions_are_quiet(device):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert explorer.compute("gemm", a=[[1, 2]], b=np.array([[2**53], [0]]), device=device).tolist() == [[2**53]]


@pytest.mark.parametrize("as_table", [False, True])
def test_large_integers_beside_floats_are_not_rounded_in_silence(as_table):
    wrap = pytest.importorskip("pandas").DataFrame if as_table else list
    with pytest.warns(UserWarning, match="were rounded to float64"):
        explorer.compute("scale", a=wrap([[2**53 + 1, 1.5]]), alpha=1)
    assert not explorer.run("scale", a=wrap([[2**53, 1e30]]), device="cpu", check="none").operands[0].warnings
