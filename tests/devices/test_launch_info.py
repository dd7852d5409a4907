"""The list of a method's launches: right, and harmless when a capture fails."""

import math
import sys

import numpy as np
import pytest

import explorer
from explorer.analysis import launches
from explorer.core.arrays import to_host
from explorer.core.records import Kernel, MethodResult
from explorer.devices import open_device
from explorer.engine import pipeline
from explorer.report import html_tables

gpu = pytest.mark.gpu


def run(experiment, **arguments):
    """The methods by name. It stops before NumPy and the peak rates are measured, which these tests do not need."""

    class Enough(BaseException):
        pass

    def observe(snapshot):
        if snapshot.stage == "Timing the transfers":
            raise Enough(snapshot.result)

    with pytest.raises(Enough) as stop:
        pipeline.execute(experiment, {"device": "cuda", **arguments}, observe)
    return {method.name: method for method in stop.value.args[0].methods}


@pytest.mark.parametrize(
    ("blocks", "resident", "words"),
    [
        (2880, 1, "2,880 blocks run in 22 waves, the last 82% full"),
        (528, 2, "528 blocks run in 2 waves, all full"),
        (132, 4, "132 blocks run at once and fill 25% of a wave"),
        (1, 8, "With 1 block, the launch leaves 131 of the 132 multiprocessors idle"),
    ],
)
def test_waves_in_words(blocks, resident, words):
    kernel = Kernel(name="k", grid=(blocks, 1, 1), block=(256, 1, 1), blocks_per_processor=resident)
    assert words in launches.occupancy(kernel, 132)


def test_rows_have_a_cell_for_each_column():
    launch = Kernel(
        name="k", count=1200, grid=(24, 120, 1), block=(256, 1, 1), registers=254, shared_bytes=67584, waves=21.82
    )
    assert html_tables.kernel_row(launch) == ("k", "1,200", "24×120", "256", "254", "67.6 kB", "", "21.8")
    assert (
        len(html_tables.kernel_row(launch))
        == len(html_tables.kernel_row(Kernel(name="memset", kind="fill")))
        == len(html_tables.KERNEL_COLUMNS)
    )


def test_the_cpu_has_no_kernels_and_says_so():
    result = explorer.run("gemm", size=8, device="cpu", method="blas")
    assert result.to_dict()["methods"][0]["kernels"] == []
    assert "only on a GPU" in launches.describe(result, result.methods[0])


def test_a_missing_list_is_explained():
    result = explorer.Result(experiment="gemm", params={}, device={"kind": "cuda", "name": "A GPU"})
    assert launches.describe(result, MethodResult(name="x", status="ok", kernels_note="It waits.")) == "It waits."


@gpu
def test_a_custom_kernel_is_listed_as_it_was_launched():
    (tiled,) = run("gemm", m=100, n=70, k=33, tile=16, method="tiled")["tiled"].kernels
    info = open_device("cuda").info
    assert (tiled.name, tiled.count, tiled.grid, tiled.block) == ("tiled", 1, (7 * 5, 1, 1), (16, 16, 1))
    assert tiled.shared_bytes >= 2 * 16 * 16 * 4
    assert 1 <= tiled.blocks_per_processor <= min(2048 // 256, 65536 // (256 * tiled.registers))
    assert tiled.waves == pytest.approx(35 / (tiled.blocks_per_processor * info.processors))


@gpu
@pytest.mark.parametrize("batch", [1, 5])
def test_plain_cupy_is_listed_and_left_as_it_was(batch):
    from cupy_backends.cuda.libs import cublas

    before = cublas.gemmEx, cublas.gemmStridedBatchedEx
    found = run("gemm", size=256, batch=batch, method=["cublas", "cupy"])
    assert found["cupy"].kernels_note == ""
    assert "gemm" in launches.main_kernel(found["cupy"]).name.lower()
    assert (cublas.gemmEx, cublas.gemmStridedBatchedEx) == before


@gpu
def test_repeated_launches_are_counted():
    loop = run("gemm", size=4, batch=300, method="loop")["loop"]
    assert launches.count(loop) == 300
    assert len(loop.kernels) <= 2


@gpu
def test_cufft_is_listed_with_readable_names():
    (launch,) = run("fft", shape=1024, batch=64, method="cufft")["cufft"].kernels
    assert "fft" in launch.name
    assert not (sys.platform == "linux" and launch.name.startswith("_Z"))
    assert math.prod(launch.grid) <= 64


@gpu
def test_the_default_method_is_shown_before_it_is_listed():
    seen = []
    pipeline.execute("gemm", {"size": 64, "device": "cuda", "method": "cublas"}, seen.append)
    assert next(s for s in seen if s.default_done).result.methods[0].kernels == ()
    assert seen[-1].result.methods[0].kernels
    assert "cuBLAS launches" in str(seen[-1].result)


@gpu
def test_a_call_that_reads_a_value_back_sees_the_true_one():
    device, seen = open_device("cuda"), []
    a = device.to_device(np.full((8, 8), 2, np.float32))

    def work():
        out = device.empty((8, 8), a.dtype)
        device.blas.gemm(a, device.to_device(np.eye(8, dtype=np.float32) * (len(seen) + 1)), out)
        seen.append(to_host(out)[0, 0])
        device.blas.gemm(a, a, out)
        device.synchronize()

    work()
    listed, note = device.launches(work)
    assert (seen, sum(kernel.count for kernel in listed), note) == ([2, 4], 2, "")


@gpu
def test_a_method_that_synchronises_is_listed():
    method = run("expm_product", n=24, steps=64, method="taylor", check="none")["taylor"]
    assert launches.count(method) > 6
    assert "captured" not in method.kernels_note


def _on_default_stream(cupy, a, b):
    with cupy.cuda.Stream.null:
        return a @ b


@gpu
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda cupy, a, b: a.get() @ b.get(), "waits for the GPU"),
        (lambda cupy, a, b: cupy.asarray(np.eye(32, dtype="f")) @ a @ b, "waits for the GPU"),
        (lambda cupy, a, b: (a @ b, cupy.cuda.Device().synchronize())[0], "waits for the GPU"),
        (_on_default_stream, "default stream"),
    ],
)
def test_a_failed_capture_says_why_and_harms_nothing(function, cause):
    import cupy

    extra = {"awkward": lambda a, b: function(cupy, a, b), "later": lambda a, b: a @ b}
    found = run("gemm", size=32, method="cublas", extra=extra)
    assert [method.status for method in found.values()] == ["ok"] * 3
    assert cause in found["awkward"].kernels_note
    assert found["later"].kernels
    assert cupy.cuda.get_current_stream() is cupy.cuda.Stream.null
    assert cupy.asarray(np.arange(4.0)).get().tolist() == [0, 1, 2, 3]


@gpu
def test_listing_takes_no_memory_of_its_own():
    import cupy

    device, pool = open_device("cuda"), cupy.get_default_memory_pool()
    a = device.to_device(np.ones((2048, 2048), np.float32))

    def work():
        device.blas.gemm(a, a, device.empty(a.shape, a.dtype))

    totals = []
    for _ in range(4):
        work()
        device.launches(work)
        totals.append(pool.total_bytes())
    assert totals[-1] == totals[1]
