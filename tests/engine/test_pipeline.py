"""A run from start to end: its snapshots, what it leaves behind, and a new experiment."""

import gc
import os
import subprocess
import sys

import numpy as np
import pytest

import explorer
from explorer import experiments
from explorer.core.errors import Cancelled
from explorer.core.records import Conditions, Time
from explorer.devices import open_device
from explorer.devices.cuda import availability
from explorer.engine import baseline, method_run, peaks, pipeline, timing
from explorer.report.headline import headline
from tests.harness import assert_all, statuses


def test_the_default_method_is_shown_first(device):
    seen = []
    result = pipeline.execute("gemm", {"m": 300, "n": 20, "k": 9, "device": device}, seen.append, thumbnails=True)
    first = next(snapshot for snapshot in seen if snapshot.default_done)
    assert [(m.name, m.status) for m in first.result.methods] == [(result.default, "ok")]
    assert first.result.methods[0].time is not None
    assert first.result.baseline is None
    assert [s.finished for s in seen] == [False] * (len(seen) - 1) + [True]
    assert seen[-1].result.to_dict() == result.to_dict()
    assert all(0 <= snapshot.fraction <= 1 for snapshot in seen)
    (thumbnail,) = (snapshot.thumbnail for snapshot in seen if snapshot.thumbnail)
    assert thumbnail.values.shape == (1, 100, 20)
    np.testing.assert_allclose(abs(thumbnail.values[0]), abs(result.output).reshape(100, 3, 20).max(axis=1), atol=1e-5)
    assert {name for snapshot in seen for name in snapshot.error_maps} == set(statuses(result))


@pytest.mark.parametrize("stage", ["Preparing", "Checking", "Timing"])
def test_an_observer_can_cancel(device, stage):
    def observe(snapshot):
        if snapshot.stage.startswith(stage):
            raise Cancelled

    with pytest.raises(Cancelled):
        pipeline.execute("gemm", {"size": 16, "device": device}, observe)


def test_an_unchecked_run_has_an_output_but_no_best(device):
    result = explorer.run("gemv", a=np.eye(3), x=[1, 2, 3], check="none", cache="warm", device=device)
    assert_all(result, "unchecked")
    assert (result.best, result.output.tolist(), result.conditions.cache) == (None, [1, 2, 3], "warm")


def test_a_slow_alternative_does_a_part_and_is_labelled(device, monkeypatch):
    monkeypatch.setattr(method_run, "_SLOW_METHOD_S", 0.01)
    monkeypatch.setattr(method_run, "_PART_S", 0.002)
    result = explorer.run("gemm", size=3, batch=2000, device=device)
    loop = next(method for method in result.methods if method.name == "loop")
    assert (loop.status, loop.time.estimate) == ("ok", True)
    assert loop.error.coverage == pytest.approx(0.05, 0.1)
    assert "estimate" in loop.note
    assert result.output.shape == (2000, 3, 3)


def test_numpy_is_timed_on_a_part_of_a_long_job(device, monkeypatch):
    gemm = experiments.find("gemm")
    job = gemm.describe({"size": 200, "dtype": "float16"}, {})
    monkeypatch.setattr(baseline, "_BASELINE_S", gemm.numpy_seconds(job, open_device("cpu").query()) / 3.99)
    monkeypatch.setattr(baseline.timing, "wall", lambda device, work: 1.0)  # a fast warm-up would enlarge the part
    found = baseline.numpy_baseline(gemm, job, gemm.generate(job, open_device(device)), check=True)
    assert (found.dtype, found.time.estimate) == ("float32", True)
    assert found.error.coverage == pytest.approx(0.25, 0.05)
    assert 1e-4 < found.error.relative < 5e-4


def test_memory_that_runs_out_after_the_methods_loses_no_result(monkeypatch):
    def starve(*arguments):
        raise MemoryError

    monkeypatch.setattr(pipeline.peaks, "limit_of", starve)
    result = explorer.run("gemm", size=8, device="cpu")
    assert_all(result)
    assert result.limit is None


def test_disturbances_become_warnings(monkeypatch):
    states = iter([Conditions(sm_clock_mhz=900, throttle=("power cap",)), Conditions(busy=True)])
    monkeypatch.setattr(open_device("cpu"), "conditions", lambda cold: next(states))
    result = explorer.run("gemm", size=8, device="cpu")
    assert (result.conditions.sm_clock_mhz, result.conditions.busy) == (900, True)
    assert "busy with another process" in result.warnings[0]
    assert "power cap" in result.warnings[1]


def test_a_gpu_that_was_busy_only_for_a_middle_method_is_reported(monkeypatch):
    turns = [None]
    monkeypatch.setattr(open_device("cpu"), "conditions", lambda cold: Conditions(busy=turns[-1] == "middle"))
    extra = {name: lambda a, b, name=name: turns.append(name) or a @ b for name in ("middle", "last")}
    assert explorer.run("gemm", size=8, device="cpu", extra=extra).conditions.busy


@pytest.mark.parametrize("busy", [False, True])
def test_busy_cores_are_reported(monkeypatch, busy):
    monkeypatch.setattr("explorer.core.host.CoreWatch.busy", lambda self: busy)
    warnings = explorer.run("gemm", size=8, device="cpu").warnings
    assert warnings == ("The CPU was busy with another process, so these times may be too long.",) * busy


SPIN = """
import cupy, select, sys
a = cupy.ones((2048, 2048))
(a @ a).get()
print(flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    for _ in range(50):
        a @ a
    cupy.cuda.Device().synchronize()
"""


@pytest.mark.gpu
def test_a_busy_gpu_is_reported():
    explorer.run("gemm", size=64, method="cublas", device="cuda")  # compiles, so that the neighbour's stay is short
    with subprocess.Popen([sys.executable, "-c", SPIN], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as neighbour:
        assert neighbour.stdout.readline()
        result = explorer.run("gemm", size=64, method="cublas", device="cuda")
    assert result.conditions.busy
    assert "busy" in result.warnings[0]


@pytest.mark.gpu
@pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="needs the GPU to itself: run it without -n")
def test_an_idle_process_on_the_gpu_does_not_make_it_busy():
    idle = "import cupy, sys; cupy.ones(9).get(); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", idle], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as neighbour:
        assert neighbour.stdout.readline()
        assert sum(open_device("cuda").conditions(cold=True).busy for _ in range(20)) <= 2


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["gemm", "fft"])
def test_results_hold_no_gpu_memory(name):
    pool = open_device("cuda").xp.get_default_memory_pool()
    explorer.run(name, size=64, device="cuda")
    gc.collect()
    gc.disable()  # nothing may wait for the collector
    try:
        before = pool.used_bytes()
        result = pipeline.execute(name, {"size": 256, "device": "cuda"}, lambda snapshot: None, thumbnails=True)
        assert (pool.used_bytes(), type(result.output)) == (before, np.ndarray)
    finally:
        gc.enable()


def test_a_gpu_that_was_asked_for_is_never_replaced(monkeypatch):
    monkeypatch.setattr(availability, "unavailable_reason", lambda: "No driver.")
    with pytest.raises(explorer.ExplorerError, match="No driver"):
        explorer.run("gemm", device="cuda")
    device = explorer.run("gemm", size=4).device
    assert (device.kind, device.note) == ("cpu", "Running on the CPU. No driver.")


MODULE = """
from explorer.core.arrays import Spec
from explorer.core.dtypes import PRECISIONS
from explorer.experiments.common.experiment import SampledExperiment
from explorer.experiments.common.library_methods import array_api_methods
from explorer.experiments.common.method import Problem
from explorer.experiments.common.params import FullDtype, Params, Size, dtype_param, param
from explorer.accuracy.matmul_reference import Product
from explorer.core.dtypes import FULL_DTYPES


class SquareParams(Params):
    side: Size = param(64, "Rows and columns of A.")
    dtype: FullDtype = dtype_param()


def expression(xp, job):
    return lambda a: a @ a


class Square(SampledExperiment):
    name, title, formula, operand_names = "square", "Matrix square", "A·A", ("a",)
    params, methods, expression = SquareParams, array_api_methods(expression, FULL_DTYPES), staticmethod(expression)

    def infer(self, p, user_shapes):
        return {"side": user_shapes["a"][0]}

    def problem(self, p, user_shapes):
        spec = Spec((p.side, p.side), PRECISIONS[p.dtype].storage)
        return Problem(p, {"a": spec}, spec, 2 * p.side**3)

    def reference(self, job, operands):
        return Product(job.precision, [operands[0]] * 2)


EXPERIMENT = Square()
"""


@pytest.fixture
def square(tmp_path, monkeypatch):
    (tmp_path / "square.py").write_text(MODULE, "utf-8")
    monkeypatch.setattr(experiments, "__path__", [*experiments.__path__, str(tmp_path)])
    experiments.catalog.cache_clear()
    yield experiments.find("square")
    monkeypatch.undo()
    del sys.modules["explorer.experiments.square"], experiments.square
    experiments.catalog.cache_clear()


def test_a_new_experiment_is_one_module(device, square):
    assert_all(explorer.run("square", size=20, dtype="complex64", device=device))
    assert explorer.compute("square", a=[[1, 2], [3, 4]], device=device).tolist() == [[7, 10], [15, 22]]
    assert explorer.plan("square", side="10", device=device).flops == 2000
    assert [(field.name, field.kind) for field in square.fields[:2]] == [("side", "size"), ("dtype", "choice")]
    with pytest.raises(explorer.ExplorerError, match="side must be a whole number"):
        explorer.run("square", side=1.5)


@pytest.mark.parametrize(
    "options", [{"method": ["loop"]}, {"method": "mine", "extra": {"mine": np.matmul}}], ids=["built-in", "user"]
)
def test_the_default_is_what_compute_uses_even_if_it_does_not_run(device, options):
    job = {"size": 64, "batch": 4, "device": device}
    result = explorer.run("gemm", **job, **options)
    assert result.default == explorer.plan("gemm", **job).default == explorer.plan("gemm", **job, **options).default
    assert result.default not in [method.name for method in result.methods]
    assert result.output.shape == (4, 64, 64)


@pytest.mark.parametrize(
    ("later", "best", "words"), [([3, 2], "numpy", "1.5× faster"), (None, "blas", "too noisy to rank")]
)
def test_noisy_times_are_sampled_more(monkeypatch, later, best, words):
    first = [[1e-3, 1e-3, 2e-3, 9e-3, 9e-3], [1e-3, 1e-3, 3e-3, 9e-3, 9e-3]]
    scripted = iter(first + ([[seconds / 1e3] * 50 for seconds in later] if later else first * 2))
    monkeypatch.setattr(timing, "sample", lambda *_: iter([Time.of(next(scripted))]))
    monkeypatch.setattr(peaks, "limit_of", lambda *_: None)
    result = explorer.run("gemm", size=200, device="cpu")
    assert next(scripted, None) is None
    assert (result.best, len(result.methods[0].time.samples_s)) == (best, 55 if later else 15)
    assert words in headline(result)
    assert result.output.shape == (200, 200)


@pytest.mark.parametrize(("seconds", "floor_s"), [(32e-6, 0), (117e-6, 117e-6), (500e-6, 120.46e-6)])
def test_no_lower_bound_is_above_a_measured_time(monkeypatch, seconds, floor_s):
    for measure, value in (("bandwidth_of", 2e10), ("rate_of", 1e12), ("launch_of", 1e-6)):
        monkeypatch.setattr(peaks, measure, lambda *_, value=value: value)
    monkeypatch.setattr(timing, "sample", lambda *_: iter([Time.of([seconds] * 9)]))
    result = explorer.run("gemv", m=300, n=2000, device="cpu")
    assert result.limit.floor_s == pytest.approx(floor_s)
    assert ("no bound here" in result.limit.verdict) == ("% of the peak" not in result.limit.verdict) == (floor_s == 0)
    assert ("%" in repr(result).partition("blas *")[2].splitlines()[0].partition("B/s")[2]) == (floor_s > 0)
