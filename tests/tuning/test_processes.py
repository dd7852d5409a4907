"""Tuning in several processes."""

import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
import pytest

from explorer import tuning
from explorer.core.errors import Cancelled, DeviceError
from explorer.devices import open_device
from explorer.experiments import find
from explorer.tuning import processes, survey
from tests.gpu_specs import gpu


@pytest.fixture
def two_processes(monkeypatch, quick_peaks):
    monkeypatch.setattr(processes, "count_for", lambda props: 2)
    monkeypatch.setattr(tuning, "_SHARED_FROM_S", 0)
    monkeypatch.setattr(survey.problems, "families", lambda: [("scale", "matrices")])
    monkeypatch.setattr(survey, "_MOST_PROBLEMS", 24)


def children():
    return {child.pid for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE}


def test_the_workers_measure_and_learn_and_then_end(device, two_processes, monkeypatch):
    # So that no problem is skipped because the machine is slow, a worker waits for its turn and has ample time.
    monkeypatch.setattr(survey, "Share", partial(survey.Share, room_timeout_s=3600))
    before, during = children(), set()
    profile = tuning.tune(lambda event: during.update(children()), device, 3600)
    (family,) = profile.families
    # On a GPU, half are skipped unless their kernel is compiled already.
    assert (24 if device == "cpu" else 12) <= family.problems <= 24
    assert profile.models["scale"].networks.count == 6
    assert len(during - before) == 2
    assert children() <= before


def test_cancelling_ends_the_workers_and_stores_nothing(two_processes, data_folder):
    def cancel(event):
        if event.stage.startswith("Checked"):
            raise Cancelled

    before = children()
    with pytest.raises(Cancelled):
        tuning.tune(cancel, "cpu", 200)
    assert children() <= before
    assert list(data_folder.rglob("*.json")) == []


def test_a_worker_that_is_killed_stops_the_tuning_with_the_cause(two_processes, monkeypatch, data_folder):
    monkeypatch.setattr(survey, "_measure_batch", lambda *arguments: os._exit(3))
    with pytest.raises(DeviceError, match=r"Tuning stopped, and changed nothing. The worker crashed \(exit status 3\)"):
        tuning.tune(None, "cpu", 200)
    assert list(data_folder.rglob("*.json")) == []


def test_if_other_processes_cannot_open_the_device_this_one_does_the_work(monkeypatch):
    monkeypatch.setattr(processes, "device_name", lambda info: "cuda:9999")
    with processes.started(2, open_device("cpu").properties) as pool:
        assert pool.submit(os.getpid).result() == os.getpid()


def test_only_one_process_at_a_time_takes_samples(tmp_path):
    def take_turns(share):
        turns = []
        for _ in range(20):
            with share.timing():
                start = time.monotonic()
                time.sleep(0.005)
                turns.append((start, time.monotonic()))
        return turns

    props = open_device("cpu").properties
    with processes.started(2, props) as pool:
        futures = [pool.submit(take_turns, survey.Share(tmp_path, 2, props)) for _ in range(2)]
        times = [time for turn in sorted(futures[0].result() + futures[1].result()) for time in turn]
    assert pool.size == 2
    assert times == sorted(times)


def test_a_large_problem_is_skipped_only_while_another_has_the_room(tmp_path):
    cpu = open_device("cpu")
    props = replace(cpu.query(), free_bytes=1 << 20)
    mine, other = (survey.Share(tmp_path, 2, props, room_timeout_s=0) for _ in range(2))
    small, large = (find("gram").describe({"rows": rows, "cols": 3}, {}) for rows in (50, 50_000))

    def measured(problem):
        return [found.problem for found in survey._try_to_measure(problem, cpu, mine, compiles=True)]

    with other.room_for(large):
        assert measured(large) == []
        assert measured(small) == [small]
    assert measured(large) == [large]


@pytest.mark.parametrize(("free_gib", "expected"), [(1, 1), (7, 2), (15, 6), (78, 16)])
def test_a_gpu_with_little_memory_gets_few_processes(free_gib, expected, monkeypatch):
    monkeypatch.setattr(processes.host, "cores", lambda: 64)
    monkeypatch.setattr(processes.host, "free_memory", lambda: 1 << 40)
    assert processes.count_for(gpu(free_bytes=free_gib << 30)) == expected
    assert processes.count_for(open_device("cpu").query()) == 1


def test_if_no_process_can_be_started_this_one_does_the_work(monkeypatch):
    monkeypatch.setattr(processes, "_START_S", 0.5)
    monkeypatch.setattr(processes.Worker, "submit", lambda worker, task: None)
    with processes.started(2, open_device("cpu").properties) as pool:
        assert pool.size == 1


@pytest.mark.parametrize(("error", "faults"), [("no such instruction", 1), ("CUBLAS_STATUS_ALLOC_FAILED", 0)])
def test_a_kernel_that_cannot_be_made_is_a_fault_of_its_method_unless_memory_ran_out(
    error, faults, monkeypatch, tmp_path
):
    def fail(*arguments):
        raise RuntimeError(error)

    cpu, gram = open_device("cpu"), find("gram")
    broken = replace(gram.methods[0], name="broken", prepare=lambda problem, device: device.kernel(Path("a.cu"), "a"))
    monkeypatch.setattr(gram, "methods", (*gram.methods, broken))
    monkeypatch.setattr(type(cpu), "is_compiled", lambda *arguments: False, raising=False)
    for name in ("compile", "kernel"):
        monkeypatch.setattr(type(cpu), name, fail, raising=False)
    problem, share = gram.describe({"rows": 50}, {}), survey.Share(tmp_path, 1, cpu.query())
    assert survey._try_to_measure(problem, cpu, share, compiles=False) == []
    (found,) = survey._try_to_measure(problem, cpu, share, compiles=True)
    assert list(found.faults) == ["broken"] * faults
    assert found.seconds["gemm"] < found.seconds["broken"]
