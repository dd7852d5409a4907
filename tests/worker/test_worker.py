"""The worker process, and each way in which it can be lost."""

import os
import queue
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

from explorer.worker import Cached, Done, Stopped, Task, Update, Worker, client, tasks

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture(scope="module")
def worker():
    worker = Worker()
    yield worker
    worker.close()


class Submission:
    def __init__(self, worker, function, *arguments, **options):
        self.events = queue.SimpleQueue()
        self.updates = []
        worker.submit(Task(function, arguments, self.events.put, **options))

    def next(self):
        return self.events.get(timeout=120)

    def ending(self):
        while isinstance(event := self.next(), Update):
            self.updates.append(event.value)
        return event


def cooperative():
    def job(observe):
        while True:
            observe("working")
            time.sleep(0.01)

    return job


def unresponsive():
    return lambda observe: (observe("working"), time.sleep(600))


def assert_next_job_works(worker):
    assert Submission(worker, lambda observe, x: x + 1, 41).ending() == Done(42)


def gone(pid, timeout=20):
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


def test_updates_arrive_in_order_whatever_the_job_prints(worker):
    def job(observe, count):
        for step in range(count):
            print("noise" * 20_000, flush=True)
            observe(step)
        return os.getpid()

    call = Submission(worker, job, 5)
    assert call.ending() == Done(worker.pid)
    assert call.updates == [0, 1, 2, 3, 4]
    assert worker.pid != os.getpid()


def test_a_run_streams_progress_and_returns_its_result(worker, device):
    call = Submission(worker, tasks.run, "gemm", {"size": 32, "device": device}, False)
    result, props = call.ending().value
    assert result.device.kind == props.info.kind == device
    assert result.best is not None
    assert any(event.default_done for event in call.updates)
    assert sum(event.thumbnail is not None for event in call.updates) == 1


def test_a_rejection_names_its_parameter(worker):
    failure = Submission(worker, tasks.run, "gemm", {"m": -3, "device": "cpu"}, False).ending()
    assert (failure.code, failure.rejected, failure.parameter) == ("invalid_parameter", True, "m")


def test_the_newest_job_wins(worker):
    first = Submission(worker, cooperative())
    assert first.next() == Update("working")
    pid = worker.pid
    between = [Submission(worker, cooperative()) for _ in range(50)]
    assert_next_job_works(worker)
    assert {call.ending() for call in [first, *between]} == {Stopped()}
    assert worker.pid == pid


@pytest.mark.parametrize(("job", "restarted"), [(cooperative, False), (unresponsive, True)])
def test_cancel_replaces_the_process_only_when_it_must(worker, job, restarted):
    call = Submission(worker, job())
    call.next()
    pid = worker.pid
    worker.cancel()
    assert call.ending() == Stopped(restarted)
    assert psutil.pid_exists(pid) != restarted
    assert_next_job_works(worker)


def test_cancel_allows_a_job_well_under_two_seconds(worker, monkeypatch):
    """The deadline that is set; benchmarks/latency.py measures the time that it takes."""
    call, graces, supersede = Submission(worker, cooperative()), [], worker._supersede
    call.next()
    monkeypatch.setattr(worker, "_supersede", lambda job, grace_s: (graces.append(grace_s), supersede(job, grace_s)))
    worker.cancel()
    assert call.ending() == Stopped()
    assert 0 < max(graces) <= 1.5


@posix
def test_a_killed_worker_is_reported_and_replaced(worker):
    call = Submission(worker, unresponsive())
    call.next()
    os.kill(worker.pid, signal.SIGKILL)
    assert call.ending().code == "killed"
    assert_next_job_works(worker)


@posix
def test_a_job_sent_to_a_dying_worker_goes_to_the_next(worker):
    assert_next_job_works(worker)
    pid = worker.pid
    os.kill(pid, signal.SIGSTOP)
    call = Submission(worker, lambda observe: 42)
    time.sleep(0.3)  # until the job is in the pipe
    os.kill(pid, signal.SIGKILL)
    assert call.ending() == Done(42)


@posix
def test_a_worker_killed_while_idle_costs_no_job(worker):
    assert_next_job_works(worker)
    pid = worker.pid
    os.kill(pid, signal.SIGKILL)
    assert gone(pid)
    assert_next_job_works(worker)


def test_a_crash_comes_with_the_last_output(worker):
    failure = Submission(worker, lambda observe: (print("last words", flush=True), os._exit(7))).ending()
    assert failure.code == "crashed"
    assert "exit status 7" in failure.message
    assert "last words" in failure.details
    assert_next_job_works(worker)


def test_a_silent_job_is_reported_as_hung(worker):
    assert Submission(worker, unresponsive(), timeout_s=0.3).ending().code == "hung"
    assert_next_job_works(worker)


def test_running_out_of_memory_is_named(worker, device):
    def job(observe, name):
        from explorer.devices import open_device

        open_device(name).xp.empty(1 << 58, "uint8")

    assert Submission(worker, job, device).ending().code == "out_of_memory"
    assert_next_job_works(worker)


@pytest.mark.gpu
def test_an_illegal_access_is_named_and_the_next_run_works(worker):
    def stray(a, b):
        import cupy

        source = 'extern "C" __global__ void stray(float* p) { p[1LL << 44] = 1; }'
        cupy.RawKernel(source, "stray")((1,), (1,), (a,))
        return a @ b

    arguments = {"size": 32, "device": "cuda"}
    failure = Submission(worker, tasks.run, "gemm", {**arguments, "extra": {"stray": stray}}, False).ending()
    assert failure.code == "context_lost"
    result, _ = Submission(worker, tasks.run, "gemm", arguments, False).ending().value
    assert result.best is not None


def test_an_exception_keeps_its_traceback_and_the_process(worker):
    assert_next_job_works(worker)
    pid = worker.pid
    failure = Submission(worker, lambda observe: 1 / 0).ending()
    assert failure.code == "exception"
    assert "ZeroDivisionError" in failure.message
    assert "Traceback" in failure.details
    assert worker.pid == pid


def test_a_job_that_cannot_be_pickled_is_rejected(worker):
    lock = threading.Lock()
    failure = Submission(worker, lambda observe: lock).ending()
    assert failure.code == "unpicklable"
    assert "explorer.run" in failure.message
    assert_next_job_works(worker)


def test_a_cached_value_is_sent_once_and_again_after_a_restart(worker):
    def bump(observe, arrays):
        arrays["a"][0] += 1
        return int(arrays["a"][0])

    kept = {"a": Cached(np.zeros(3))}
    assert [Submission(worker, bump, kept).ending() for _ in range(2)] == [Done(1), Done(2)]
    worker.restart()
    assert Submission(worker, bump, kept).ending() == Done(1)


def test_an_idle_process_is_ended_and_the_next_task_gets_its_arrays_again(worker, monkeypatch):
    kept = Cached(np.arange(3))
    monkeypatch.setattr(client, "IDLE_S", 0.0)
    slow = Submission(worker, lambda observe, a: (time.sleep(2), os.getpid())[1], kept)  # busy, though silent
    assert gone(slow.ending().value)
    assert Submission(worker, lambda observe, a: a.sum(), kept).ending() == Done(3)


def test_closing_ends_the_job_and_the_process():
    worker = Worker()
    call = Submission(worker, unresponsive())
    call.next()
    pid = worker.pid
    worker.close()
    assert call.ending() == Stopped()
    assert not psutil.pid_exists(pid)


@pytest.mark.skipif(sys.platform != "linux", reason="calls the C library's sleep")
def test_the_worker_dies_with_its_owner_even_while_it_holds_the_gil():
    script = """
import ctypes, time
from explorer.worker import Task, Worker
worker = Worker()
job = lambda observe: (observe(0), ctypes.PyDLL(None).sleep(600))
worker.submit(Task(job, (), lambda event: print(worker.pid, flush=True)))
time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as owner:
        try:
            pid = int(owner.stdout.readline())
        finally:
            owner.kill()
    assert gone(pid)
