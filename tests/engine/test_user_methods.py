"""The user's functions, benchmarked with `extra`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import explorer
from explorer.devices import open_device
from explorer.engine import pipeline
from tests.harness import bits, checked, statuses

SIZES = {"m": 37, "n": 21, "k": 29}
# One thread for each element. With TAIL=0 it forgets the terms after the last whole tile of 16.
KERNEL = r"""
extern "C" __global__ void product(const float* a, const float* b, float* c, int m, int n, int k) {
    int i = blockIdx.x, j = threadIdx.x;
    float sum = 0;
    for (int l = 0; l < (TAIL ? k : k / 16 * 16); l++) sum += a[i * k + l] * b[l * n + j];
    c[i * n + j] = sum;
}
"""


def raises(a, b):
    raise RuntimeError("no luck")


def scribbles(a, b):
    out = a @ b
    b[0, 0] = 7
    return out


def starves(a, b):
    raise MemoryError("8 TB")


@pytest.mark.parametrize(
    ("function", "status", "reason"),
    [
        (raises, "failed", "RuntimeError: no luck"),
        (lambda a, b: sys.exit(3), "failed", "it called sys.exit(3)"),
        (starves, "failed", "ran out of memory"),
        (lambda a: a, "failed", "TypeError"),
        (lambda a, b: None, "failed", "must return the output"),
        (lambda a, b: "done", "failed", "must hold numbers"),
        (lambda a, b: (a @ b).T, "wrong", "shape (21, 37), but the result has shape (37, 21)"),
        (lambda a, b: 1.0, "wrong", "shape ()"),
        (lambda a, b: (a @ b).astype("F"), "wrong", "the result is real"),
        (lambda a, b: a[:, :16] @ b[:16], "wrong", "more than rounding can explain"),
        (scribbles, "wrong", "changed its operand b"),
    ],
)
def test_a_fault_is_reported_for_that_method_alone(device, function, status, reason):
    result = checked("gemm", device, extra={"bad": function, "good": lambda a, b: a @ b}, **SIZES)
    found = statuses(result)
    assert found.pop("bad") == status
    assert set(found.values()) == {"ok"}
    assert list(found)[-1] == "good"
    assert reason in result.methods[-2].reason


def test_it_gets_copies_of_the_operands_in_order_and_is_timed(device):
    user_inputs = dict(zip("abc", np.random.default_rng(0).random((3, 8, 8)), strict=True))
    user_inputs["b"], seen = np.asfortranarray(user_inputs["b"]), []

    def mine(a, b, c):
        seen[:] = a, b, c
        return a @ b + c

    result = explorer.run("gemm", beta=1, extra={"mine": mine}, method="mine", device=device, **user_inputs)
    assert [(m.name, m.status) for m in result.methods] == [("mine", "ok")]
    assert result.methods[0].time.median_s > 0
    assert [bits(x) for x in seen] == [bits(x) for x in user_inputs.values()]
    assert all(type(x) is open_device(device).xp.ndarray for x in seen)
    assert [x.strides for x in seen] == [x.strides for x in user_inputs.values()]
    np.testing.assert_allclose(result.output, user_inputs["a"] @ user_inputs["b"] + user_inputs["c"])


@pytest.mark.parametrize(("later", "status"), [(raises, "failed"), (scribbles, "wrong")])
def test_a_fault_that_appears_only_while_it_is_timed(device, later, status):
    calls = []

    def fickle(a, b):
        calls.append(1)
        return a @ b if len(calls) == 1 else later(a, b)

    result = explorer.run("gemm", extra={"fickle": fickle}, method="fickle", device=device, **SIZES)
    assert statuses(result) == {"fickle": status}
    assert (result.best, result.output) == (None, None)


@pytest.mark.parametrize("extra", [len, {"mine": 3}, {"": len}, {3: len}, [len], {"blas": len}])
def test_bad_extra_is_rejected(extra):
    with pytest.raises(explorer.ExplorerError, match=r"extra must map|another name"):
        explorer.run("gemm", extra=extra, device="cpu")


@pytest.mark.gpu
def test_raw_kernels():
    cupy = open_device("cuda").xp

    def launcher(tail, rows=None):
        kernel = cupy.RawKernel(KERNEL, "product", (f"-DTAIL={tail}",))

        def function(a, b):
            (m, k), n = a.shape, b.shape[1]
            c = cupy.empty((m, n), a.dtype)
            kernel((rows or m,), (n,), (a, b, c, np.int32(m), np.int32(n), np.int32(k)))
            return c

        return function

    extra, maps = {"right": launcher(1), "no tail": launcher(0), "short": launcher(1, rows=32)}, {}
    arguments = {"extra": extra, "method": "cublas", "device": "cuda", **SIZES}
    result = pipeline.execute("gemm", arguments, lambda snapshot: maps.update(snapshot.error_maps), thumbnails=True)
    assert statuses(result) == {"cublas": "ok", "right": "ok", "no tail": "wrong", "short": "wrong"}
    assert "NaN in the last 5 rows (32 to 36), as if it were never written" in result.methods[-1].reason
    assert np.isinf(maps["short"].worst).all(axis=1).tolist() == [False] * 32 + [True] * 5


@pytest.mark.gpu
def test_pytorch_tensors():
    torch = pytest.importorskip("torch")
    extra = {"torch": lambda a, b: torch.from_dlpack(a) @ torch.from_dlpack(b)}
    for dtype in ("float32", "bfloat16"):
        result = explorer.run("gemm", extra=extra, method="torch", dtype=dtype, device="cuda", **SIZES)
        assert statuses(result) == {"torch": "ok"}, result.methods[0].reason
    a = torch.ones((3, 4), device="cuda", requires_grad=True)
    with pytest.warns(UserWarning, match="needs a gradient"):
        assert explorer.compute("gemm", a=a, b=a.T).get().tolist() == [[4] * 3] * 3


CRASH = r"""
import json, cupy, numpy, explorer
kernel = cupy.RawKernel('extern "C" __global__ void stray(float* p) { *p = 1; }', "stray")
def stray(a, b):
    kernel((1,), (1,), (numpy.uint64(8),))
    return a @ b
result = explorer.run("gemm", size=32, device="cuda", method="cublas", extra={"stray": stray, "late": cupy.matmul})
try:
    explorer.run("gemm", size=32, device="cuda")
except explorer.ExplorerError as error:
    print(json.dumps([result.to_dict(), result.output.shape, str(error)]), flush=True)
"""


@pytest.mark.gpu
def test_an_illegal_memory_access_loses_no_other_result():
    root = Path(explorer.__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", CRASH], capture_output=True, text=True, cwd=root, timeout=200)
    assert done.stdout, done.stderr
    result, shape, rejection = json.loads(done.stdout)
    assert [m["status"] for m in result["methods"]] == ["ok", "failed", "skipped"]
    assert "illegal" in result["methods"][1]["reason"].lower()
    assert (result["best"], shape) == ("cublas", [32, 32])
    assert "restart Python" in rejection
