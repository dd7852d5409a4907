"""While the default method's kernel compiles, a run that is being watched shows the library's result first."""

import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from explorer.core.errors import Cancelled
from explorer.devices.cpu import CpuDevice
from explorer.engine import pipeline, planner
from explorer.experiments import find


@pytest.fixture
def compiler(monkeypatch):
    """Gives fft a method "slow" on the CPU, whose kernel is compiled once the returned event is set."""
    fft, finish = find("fft"), threading.Event()
    library = replace(next(method for method in fft.methods if method.name == "scipy"), tunable=True)

    def prepare(problem, device):
        device.kernel(Path("slow.cu"), "slow")
        return library.prepare(problem, device)

    monkeypatch.setattr(fft, "methods", (replace(library, name="slow", prepare=prepare, sources=(Path(),)), library))
    monkeypatch.setattr(CpuDevice, "compile", lambda *arguments: finish.wait(20), raising=False)
    monkeypatch.setattr(CpuDevice, "is_compiled", lambda *arguments: finish.is_set(), raising=False)
    monkeypatch.setattr(CpuDevice, "kernel", lambda *arguments: finish.wait(20))
    yield finish
    finish.set()


def watch(methods, device, on_first_result=lambda: None, **arguments):
    """Checks the final result, and returns the methods that had been timed when the first result was shown."""
    events = []

    def observe(event):
        events.append(event)
        if event.default_done:
            on_first_result()

    arguments |= {"device": device, "method": methods, "x": np.arange(331.0)}
    result = pipeline.execute("fft", arguments, observe, thumbnails=True, baselines=False)
    first = next(i for i, event in enumerate(events) if event.default_done)
    assert [(m.name, m.status) for m in result.methods] == [(name, "ok") for name in methods]
    np.testing.assert_allclose(result.output, np.fft.fft(arguments["x"]), atol=1e-9)
    assert any(event.thumbnail for event in events[: first + 1])
    return [method.name for method in events[first].result.methods if method.time]


def test_the_library_runs_while_the_default_compiles(compiler):
    assert watch(["slow", "scipy"], "cpu", compiler.set) == ["scipy"]


def test_a_default_that_is_compiled_already_runs_first(compiler):
    compiler.set()
    assert watch(["slow", "scipy"], "cpu") == ["slow"]


def test_a_run_can_be_cancelled_while_it_waits_for_the_compiler(compiler):
    def observe(event):
        if event.stage.startswith("Compiling") and event.result is None:
            raise Cancelled

    with pytest.raises(Cancelled):
        pipeline.execute("fft", {"device": "cpu", "method": ["slow", "scipy"], "shape": 8}, observe)


@pytest.mark.gpu
def test_cufft_runs_while_a_real_kernel_compiles(monkeypatch, tmp_path):
    monkeypatch.setenv("GPU_EXPLORER_CACHE", str(tmp_path))
    monkeypatch.setattr(planner, "select", lambda problem, props, able: next(m for m in able if m.name == "kernel"))
    assert watch(["kernel", "cufft"], "cuda") == ["cufft"]
