"""Each way to lose a job, as the page's user meets it: told which, nothing lost, and the next run works."""

import os
import subprocess
import sys
import time

import psutil
import pytest

from explorer.devices import open_device
from explorer.ui.state import session
from explorer.worker import Task

OWNER = """
import sys, explorer
from explorer.worker import Task
def hold(observe, size):
    import builtins, cupy
    builtins.held = cupy.empty(size, "uint8")
ui = explorer.dashboard("gemm", size=16, device="cuda", method="cublas")
ui.wait()
worker = ui.session.runner.worker()
worker.submit(Task(hold, (int(sys.argv[1]),), lambda event: print(worker.pid, type(event).__name__, flush=True)))
input()
ui.close()
input()
"""


@pytest.fixture
def history(ui):
    """Every entry so far is unchanged at the end of the test, when a new run has been added."""
    recorder = ui.page.recorder
    ui.session.change(method=ui.result.default, seed=1)  # not a slider, so the run before it is kept
    ui.wait()
    before = {entry: entry.read() for entry in recorder.history.entries()[:5]}
    assert before

    def check_whole_and_working():
        ui.session.change("extra", seed=2, m=24)
        result = ui.wait()
        assert (result.params["m"], result.methods[0].status) == (24, "ok")
        assert not ui.page.notice.widget.value
        assert {entry: entry.read() for entry in before} == before
        assert recorder.latest.read()[0].params == result.params

    return check_whole_and_working


def fail_in(ui, function):
    """The page's notice, once `function` has failed after the default method. The page and the history hold both."""
    ui.session.change(extra={"mine": function, "later": lambda a, b: a @ b})
    first, mine, later = ui.wait().methods
    assert (first.status, first.time is not None, ui.session.state.outdated) == ("ok", True, False)
    assert (mine.name, mine.status, mine.time) == ("mine", "failed", None)
    assert (later.status, later.skip_code) in (
        [("skipped", "not_reached"), ("skipped", "device_lost")] if ui.session.state.failure else [("ok", "")]
    )
    assert "mine: failed" in ui.page.summary.warnings.value
    assert ui.page.recorder.latest.read()[0].to_dict() == ui.result.to_dict()
    return ui.page.notice.widget.value


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize(("number", "words"), [(9, "was killed"), (11, "crashed (SIGSEGV)")])
def test_a_worker_that_dies(ui, history, number, words):
    assert words in fail_in(ui, lambda a, b: os.kill(os.getpid(), number))
    assert words in ui.result.methods[1].reason
    history()


def test_a_crash_is_charged_to_the_function_that_ran_and_not_to_a_method_with_the_same_title(ui, history):
    ui.session.change("method")
    ran = [method for method in ui.wait().methods if method.time]
    slower = next(method for method in reversed(ran) if method.name != ui.result.best)
    for name in dict.fromkeys(["BLAS", slower.title]):
        ui.session.change(extra={name: lambda a, b: os._exit(7), "later": lambda a, b: a @ b})
        methods = {method.name: method for method in ui.wait().methods}
        assert ui.session.state.failure.code == "crashed"
        assert [method.name for method in methods.values() if method.status == "failed"] == [name]
        assert all(methods[method.name].time for method in ran)
        assert methods["later"].skip_code == "not_reached"
    ui.session.change("extra", method=ui.result.default)
    history()


def test_a_worker_that_hangs(ui, history, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(session, "RUN_TIMEOUT_S", 4.0)
        assert "The job hung" in fail_in(ui, lambda a, b: time.sleep(600))
    history()


def test_a_method_that_leaves_its_device_unusable(ui, history, device):
    def spoil(a, b):
        type(open_device(device)).healthy = lambda self: False
        raise RuntimeError("spoilt")

    assert "illegal memory access" in fail_in(ui, spoil)
    assert "illegal memory access (RuntimeError: spoilt)" in ui.result.methods[1].reason
    assert not any("cut short" in warning for warning in ui.result.warnings)
    history()


def test_a_worker_that_is_lost_after_the_methods_blames_none(ui, history):
    def doom(a, b):
        sys.modules["explorer.engine.peaks"].limit_of = lambda *_: os._exit(7)
        return a @ b

    ui.session.change(extra={"mine": doom})
    ui.wait()
    (kept,) = ui.page.recorder.latest.read()
    assert [method.status for method in kept.methods] == ["ok", "ok"]
    assert "The run was cut short. The worker crashed (exit status 7)." in kept.warnings
    history()


def test_a_method_that_runs_out_of_memory(ui, history, device):
    def greedy(a, b):
        return sys.modules["cupy" if device == "cuda" else "numpy"].empty(1 << 58, "uint8")

    fail_in(ui, greedy)
    assert "memory" in ui.result.methods[1].reason.lower()
    history()


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_gpu_memory_that_is_gone_by_the_time_the_job_starts(ui, history):
    def limit(observe, size):
        import cupy

        cupy.get_default_memory_pool().set_limit(size)

    def set_limit(size):
        endings = []
        ui.session.runner.worker().submit(Task(limit, (size,), endings.append))
        ui.session.wait(lambda _: bool(endings), 60)

    set_limit(1 << 20)
    try:
        ui.session.change(m=1 << 18)
        ui.wait()
        assert "Out of memory" in ui.page.notice.widget.value
    finally:
        set_limit(0)
    history()


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_an_illegal_memory_access(ui, history):
    def stray(a, b):
        import cupy

        cupy.RawKernel('extern "C" __global__ void stray(float* p) { p[1LL << 44] = 1; }', "stray")((1,), (1,), (a,))
        return a @ b

    assert "illegal memory access" in fail_in(ui, stray)
    history()


@pytest.mark.gpu
@pytest.mark.parametrize("ending", ["killed", "closed"])
def test_the_gpus_memory_comes_back_when_the_page_ends(ending):
    import cupy

    def free():
        return cupy.cuda.runtime.memGetInfo()[0]

    size = free() // 8  # enough to tell from what other programs do meanwhile
    command = [sys.executable, "-c", OWNER, str(size)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as owner:
        try:
            pid, event = owner.stdout.readline().split()
            assert event == "Done"
            worker, wanted, deadline = psutil.Process(int(pid)), free() + 0.75 * size, time.monotonic() + 30
            owner.kill() if ending == "killed" else print(file=owner.stdin, flush=True)
            while free() < wanted or _lives(worker):
                assert time.monotonic() < deadline
                time.sleep(0.05)
        finally:
            owner.kill()


def _lives(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
