"""GPUs that drive a display, and older ones: what can be tested from their specifications, or on any GPU."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import explorer
from explorer.core.dtypes import PRECISIONS
from explorer.core.records import DeviceInfo
from explorer.devices import DeviceProperties, open_device
from explorer.devices.cuda import architectures
from explorer.devices.cuda.layout import split_product
from explorer.engine.planner import plan_on
from tests.gpu_specs import small_gpu
from tests.harness import assert_all

INFO = DeviceInfo(kind="cuda", name="RTX 3060", memory_bytes=12 << 30, processors=28, capability="8.6")
RTX_3060 = DeviceProperties(INFO, 11 << 30, 3.6e11, 1.27e13, 2e11, 2.5e13, 86, 3 << 20, 99 << 10, watchdog=True)


@pytest.fixture(autouse=True)
def ample_host_memory(monkeypatch):
    monkeypatch.setattr("explorer.core.host.free_memory", lambda: 64 << 30)


@pytest.mark.parametrize(
    ("name", "arguments", "default"),
    [
        ("gram", {"rows": 8000, "cols": 6000}, "gemm"),
        ("gemm", {"size": 4096}, "cublas"),
        ("chain", {"size": 6000}, "cheapest"),
    ],
)
def test_a_long_job_runs_on_a_gpu_that_drives_a_display(name, arguments, default):
    estimate = plan_on(RTX_3060, name, {"dtype": "float64", **arguments})
    assert (estimate.fits, estimate.default) == (True, default)


def test_naming_a_method_overrides_the_watchdog():
    job = {"size": 4096, "dtype": "float64"}
    assert {m.name: m.skip_code for m in plan_on(RTX_3060, "gemm", job).methods}["cupy"] == "watchdog"
    assert [m.skip for m in plan_on(RTX_3060, "gemm", job | {"method": "cupy"}).methods] == [""]
    assert not plan_on(RTX_3060, "gemm", job | {"extra": {"mine": np.matmul}}).methods[-1].skip


sides = st.integers(1, 9) | st.just(300)


@given(
    sides,
    sides,
    st.integers(1, 5),
    st.sampled_from([((), ()), ((5,), ()), ((1,), (3,)), ((2, 1), (3,))]),
    st.integers(5, 500),
)
def test_a_split_product_is_the_product_in_short_pieces(m, n, k, batches, most_terms):
    rng, most_terms = np.random.default_rng(0), max(most_terms, m * n // 50)
    a, b = rng.integers(9, size=(*batches[0], m, k)), rng.integers(9, size=(*batches[1], k, n))
    out = np.zeros_like(a @ b)
    for left, right, piece in split_product(a, b, out, most_terms):
        assert piece.size * k <= most_terms
        piece += left @ right
    assert (out == a @ b).all()


@pytest.mark.gpu
@pytest.mark.parametrize("job", [{"size": 700}, {"size": 300, "batch": 7, "trans_a": "C", "dtype": "complex64"}])
def test_split_launches_give_the_product(job, monkeypatch):
    monkeypatch.setattr(open_device("cuda").blas, "most_terms", {p.storage: 2e7 for p in PRECISIONS.values()})
    result = explorer.run("gemm", device="cuda", method="cublas", beta=0.5, **job)
    assert_all(result)
    assert sum(kernel.count for kernel in result.methods[0].kernels) >= 10


def test_lanes_and_tensor_cores():
    assert [architectures.float32_lanes(c) for c in (52, 60, 61, 70, 75, 80, 86, 90)] == [
        128,
        64,
        128,
        64,
        64,
        64,
        128,
        128,
    ]
    names = ["NVIDIA GeForce GTX 1660 Ti", "NVIDIA T1000", "Quadro T600", "Tesla T4", "NVIDIA GeForce RTX 2060"]
    assert [bool(architectures.tensor_speedup(name, 75)) for name in names] == [False, False, False, True, True]
    gtx_16, half = small_gpu(tensor_flops_per_s=0), PRECISIONS["float16"]
    assert (gtx_16.has_tensor_cores(half), gtx_16.rate(half)) == (False, gtx_16.single_flops_per_s)
