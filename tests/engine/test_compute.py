"""`compute`, and the operands that users bring: files, casts and arrays of other libraries."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import explorer
from explorer.core.arrays import to_host
from explorer.core.dtypes import BFLOAT16
from explorer.devices import open_device
from explorer.engine import compute
from explorer.experiments import find
from tests.harness import assert_all, checked

A, B = np.arange(12.0).reshape(3, 4), np.arange(8.0).reshape(4, 2)


def test_a_run_from_files(device, tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(A).astype(">f4"))
    scipy.io.savemat(tmp_path / "both.mat", {"b": B, "x": B[:, :1]})
    np.savetxt(tmp_path / "c.csv", A @ B, delimiter=",")
    files = {"a": tmp_path / "a.npy", "b": f"{tmp_path / 'both.mat'}:b", "c": str(tmp_path / "c.csv")}
    result = explorer.run("gemm", beta=2, device=device, **files)
    assert_all(result)
    assert result.output.tolist() == (3 * A @ B).tolist()
    assert all(name in o.source for name, o in zip(("a.npy", "both.mat", "c.csv"), result.operands, strict=True))
    column = explorer.compute("gemv", a=files["a"], x=f"{tmp_path / 'both.mat'}:x", device=device)
    assert column.tolist() == (A @ B[:, 0]).tolist()


@pytest.mark.parametrize(
    ("left", "right", "common"),
    [
        ("float16", "float32", "float32"),
        ("float16", "float16", "float16"),
        (BFLOAT16, BFLOAT16, "bfloat16"),
        (BFLOAT16, "float16", "float32"),
        ("int8", "uint8", "float64"),
        (">f8", "complex64", "complex128"),
        ("longdouble", "float32", "float64"),
    ],
)
def test_operands_promote(device, left, right, common):
    output = explorer.compute("gemm", a=A.astype(left), b=B.astype(right), device=device)
    assert (output.dtype.name, output.astype(complex).tolist()) == (common, (A @ B).tolist())


def test_whatever_numpy_can_read_is_an_operand(device):
    misaligned = np.frombuffer(b"\0" + A.tobytes(), offset=1).reshape(A.shape)
    for a in (A.tolist(), scipy.sparse.csr_array(A), np.ma.array(A), misaligned):
        assert explorer.compute("gemm", a=a, b=B, device=device).tolist() == (A @ B).tolist()
    assert explorer.compute("gemm", a=A > 5, b=np.broadcast_to(True, (4, 1)), device=device).tolist() == [[0], [2], [4]]


@pytest.mark.parametrize("shape", [(40, 40), (1, 200_000)])
def test_the_rounding_of_a_cast_is_apart_from_the_error(device, shape):
    a = np.random.default_rng(0).standard_normal(shape)
    true = np.linalg.norm(a.astype("f") - a) / np.linalg.norm(a)
    b = np.zeros((shape[1], 1), np.float32)
    b[0] = 1
    for operand in (a, open_device(device).to_device(a)):
        result = checked("gemm", device, a=operand, b=b, dtype="float32")
        assert [o.rounding for o in result.operands] == [pytest.approx(true, 0.02), None]
        assert result.methods[0].error.relative == 0
        assert "a was cast from float64 to float32." in result.notes


@pytest.mark.parametrize(("dtype", "value"), [("float16", 7e4), ("float32", 1e39), ("bfloat16", 1e39)])
def test_a_cast_that_overflows_is_rejected(device, dtype, value):
    a = np.array([[np.inf, value]])
    for call, operand in ((explorer.compute, a), (explorer.run, open_device(device).to_device(a))):
        with pytest.raises(explorer.ExplorerError, match=f"a holds .* overflows {dtype}"):
            call("gemm", a=operand, b=np.ones((2, 1)), dtype=dtype, device=device)


def test_a_repeated_call_uses_the_new_values_and_settings(device):
    for a, alpha in ((A, 1), (A + 1, 1), (A + 1, 2), (np.asfortranarray(A), 2)):
        assert explorer.compute("gemm", a=a, b=B, alpha=alpha, device=device).tolist() == (alpha * a @ B).tolist()


def test_a_changing_scalar_is_used_and_validated_without_a_new_plan(device, monkeypatch):
    operands = {"a": A.astype("f"), "b": B.astype("f"), "c": np.ones((3, 2), "f"), "device": device}
    explorer.compute("gemm", **operands, alpha=0, beta=0)
    monkeypatch.delattr(compute, "schedule")
    for alpha, beta in itertools.product((0.0, 1.0, 0.25), repeat=2):
        assert explorer.compute("gemm", **operands, alpha=alpha, beta=beta).tolist() == (alpha * A @ B + beta).tolist()
    for step in np.arange(2.0, 22).tolist():
        assert explorer.compute("gemm", **operands, alpha=step, beta=-step).tolist() == (step * A @ B - step).tolist()
    for alpha, words in ((float("nan"), "alpha must be finite"), (1e39, "does not fit float32")):
        with pytest.raises(explorer.ExplorerError, match=words):
            explorer.compute("gemm", **operands, alpha=alpha, beta=2.0)


def test_a_full_cache_drops_only_the_least_recently_used_plan(monkeypatch):
    def product(rows):
        return explorer.compute("gemm", a=np.ones((rows, 1)), b=np.ones((1, 1)), device="cpu")

    compute._prepare.cache_clear()
    for rows in (*range(1, compute.CACHED_PLANS + 1), 1, compute.CACHED_PLANS + 1):
        product(rows)
    monkeypatch.delattr(compute, "schedule")
    assert all(len(product(rows)) == rows for rows in (1, *range(3, compute.CACHED_PLANS + 2)))
    with pytest.raises(NameError):
        product(2)


def test_an_equal_value_of_another_type_does_not_share_a_plan():
    assert explorer.compute("sums", a=A, axis=1, device="cpu").tolist() == A.sum(1).tolist()
    with pytest.raises(explorer.ExplorerError) as caught:
        explorer.compute("sums", a=A, axis=True, device="cpu")
    assert caught.value.code == "invalid_parameter"


@pytest.mark.parametrize("axes", [0, [0], (0,), np.array([0]), "0"], ids=repr)
def test_settings_need_not_be_hashable(axes):
    np.testing.assert_allclose(explorer.compute("fft", x=A, axes=axes, device="cpu"), np.fft.fft(A, axis=0))


def test_a_scalar_that_rounds_to_zero_shares_no_plan_with_one_that_does_not():
    assert (
        explorer.compute("gemm", a=A, b=B, beta=np.longdouble(1e-300) ** 2, device="cpu").tolist() == (A @ B).tolist()
    )
    with pytest.raises(explorer.ExplorerError, match="there is no c"):
        explorer.compute("gemm", a=A, b=B, beta=np.longdouble(3), device="cpu")


def test_a_scalar_that_turns_complex_is_rejected_for_real_operands(device):
    assert explorer.compute("scale", a=A, alpha=2 + 0j, device=device).tolist() == (2 * A).tolist()
    with pytest.raises(explorer.ExplorerError, match="alpha is complex"):
        explorer.compute("scale", a=A, alpha=2 + 1j, device=device)


@pytest.mark.parametrize(
    "arguments", [{}, {"a": A, "b": B, "check": "full"}, {"a": A, "b": B, "method": ["blas", "numpy"]}]
)
def test_compute_rejects_what_only_run_does(arguments):
    with pytest.raises(explorer.ExplorerError, match="run"):
        explorer.compute("gemm", device="cpu", **arguments)


class Foreign:
    """An array that offers DLPack and nothing else."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def test_dlpack_input(device):
    on = open_device(device)
    output = explorer.compute("gemm", a=Foreign(on.to_device(A)), b=Foreign(on.to_device(B)), device=device)
    assert type(output) is on.xp.ndarray
    assert output.tolist() == (A @ B).tolist()


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("gemm", {"a": (64, 4096), "b": (4096, 64)}),
        ("fft", {"x": (16, 1009)}),
        ("sums", {"a": (20_000, 3)}),
        ("fft_filter", {"x": (64, 64), "hx": (64,), "hy": (64,)}),
    ],
)
def test_threads_and_streams_do_not_disturb_each_other(device, name, shapes):
    """Each thread alternates between the default stream and one of its own, with work still queued on both."""
    on, rng = open_device(device), np.random.default_rng(0)
    jobs = [{key: on.to_device(rng.standard_normal(shape, "f")) for key, shape in shapes.items()} for _ in range(3)]
    alone = [to_host(explorer.compute(name, device=device, **job)) for job in jobs]

    def repeat(job):
        private = on.xp.cuda.Stream(non_blocking=True) if device == "cuda" else nullcontext()
        outputs = []
        for stream in [private, private, nullcontext(), nullcontext()] * 5:
            with stream:
                outputs.append(explorer.compute(name, device=device, **job))
        with private:
            on.synchronize()
        return [to_host(output) for output in outputs]

    with ThreadPoolExecutor(len(jobs)) as pool:
        for expected, outputs in zip(alone, pool.map(repeat, jobs), strict=True):
            assert all(np.linalg.norm(output - expected) <= 1e-5 * np.linalg.norm(expected) for output in outputs)


# Holds its stream until the host raises a flag, and then fills x. It gives up after some seconds.
GATE = r"""
extern "C" __global__ void gate(volatile int* flag, float* x, int count) {
    for (long long start = clock64(); !*flag && clock64() - start < 6000000000ll;) {}
    for (int i = 0; i < count; i++) x[i] = 1;
}
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "settings", "first"),
    [
        ("gemm", {}, 63),
        ("gemm", {"method": "padded"}, 63),
        ("gemv", {}, 63),
        ("fft", {"kind": "rfft"}, 63 * 63),
        ("fft", {"kind": "ifft"}, 1),
    ],
)
def test_a_warm_call_runs_on_the_callers_stream_without_waiting(name, settings, first):
    import cupy
    import cupyx

    gate, flag = cupy.RawKernel(GATE, "gate"), cupyx.zeros_pinned(1, np.int32)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros((63, 63), np.float32)
        operands = dict.fromkeys(find(name).operand_names[:2], x)
        for _ in range(2):
            explorer.compute(name, **operands, **settings)
        gate.compile()
        stream.synchronize()
        gate((1,), (1,), (np.uint64(flag.ctypes.data), x, np.int32(x.size)))
        output = explorer.compute(name, **operands, **settings)
        time.sleep(0.05)  # work on another stream would now have read the zeros
        still_held = not stream.done
        flag[0] = 1
        assert output.get().ravel()[0] == pytest.approx(first)
    assert still_held


@pytest.mark.gpu
def test_only_a_job_that_repays_the_trip_goes_to_the_gpu():
    def device_for(name, **operands):
        return repr(explorer.prepare(name, **operands))

    gpu, big = open_device("cuda").info.name, np.ones((4096, 4096), np.float32)
    assert gpu in device_for("gemm", a=big, b=big)
    assert gpu not in device_for("gemm", a=big[:3, :3], b=big[:3, :3])
    assert gpu not in device_for("gemv", a=big, x=big[0])
    assert gpu in device_for("gemm", a=big[:3, :3], b=big[:3, :3], device="cuda")
    assert gpu in device_for("gemm", a=big[:3, :3], b=big[:3, :3], method="cublas")
