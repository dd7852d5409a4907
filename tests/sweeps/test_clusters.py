"""Sweeps on executors, and on real Dask clusters of separate processes on the loopback address."""

import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import psutil
import pytest

import explorer
from explorer.cli import main
from explorer.devices import list_gpus
from explorer.devices.cuda import availability
from explorer.sweeps import clusters, executors

QUICK = {"device": "cpu", "method": "blas"}
NO_DASK = 'The dask extra is not installed: pip install ".[dask]".'
needs_dask = pytest.mark.skipif(not all(map(find_spec, ("distributed", "cryptography"))), reason=NO_DASK)


def sizes(results):
    return sorted(result.sweep.point["size"] for result in results)


def worker_pids(client):
    client.wait_for_workers(2, timeout=60)
    return set(client.run(os.getpid).values())


@pytest.fixture(scope="module")
def client():
    for package in ("distributed", "cryptography"):
        pytest.importorskip(package, reason=NO_DASK)
    import dask

    # Dask gives up a worker that is slow to come back. Here it would give up every one, if our cluster let it.
    impatient = dask.config.set({"distributed.deploy.lost-worker-timeout": "10ms"})
    with impatient, clusters.start([{"WORKER_NAME": "first"}, {"WORKER_NAME": "second"}]) as client:
        yield client
        pids = worker_pids(client)
    assert not any(psutil.pid_exists(pid) for pid in pids)


def test_a_table_of_jobs_on_a_cluster_has_one_total(client, tmp_path):
    layers = [{"size": 4, "count": 2}, {"size": 5}, {"size": 4, "count": 3}]
    results = list(explorer.sweep("gemm", points=layers, executor=client, out=tmp_path / "r.jsonl", **QUICK))
    (ranking,) = explorer.rank_rows(tmp_path / "r.jsonl")
    assert sizes(results) == [4, 4, 5]
    assert ranking.total_s == pytest.approx(sum(r.row.count * r.methods[0].time.median_s for r in results))


def test_threads_take_turns():
    inside, most = [], []

    def mine(a, b):
        inside.append(None)
        time.sleep(0.001)
        most.append(len(inside))
        inside.pop()
        return a @ b

    with ThreadPoolExecutor(3) as pool:
        results = list(explorer.sweep("gemm", size=[4, 5, 6], extra={"mine": mine}, executor=pool, **QUICK))
    assert sizes(results) == [4, 5, 6]
    assert max(most) == 1


def test_points_that_finished_unseen_are_saved_when_the_caller_stops(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        stream = explorer.sweep("gemm", size=[4, 5, 6], out=tmp_path / "r.jsonl", executor=pool, **QUICK)
        next(stream)
    stream.close()
    assert sizes(explorer.load(tmp_path / "r.jsonl")) == [4, 5, 6]


def test_a_pool_that_cancels_its_futures_ends_the_sweep():
    with ThreadPoolExecutor(1) as pool:

        def mine(a, b):
            while pool._work_queue.qsize() < 2 and not pool._shutdown:
                time.sleep(0.01)
            pool.shutdown(wait=False, cancel_futures=True)
            return a @ b

        with pytest.raises(explorer.ExplorerError, match="It was shut down"):
            list(explorer.sweep("gemm", size=[4, 5, 6], extra={"mine": mine}, executor=pool, **QUICK))


@pytest.mark.parametrize(
    ("user_mb", "free_mb", "count"), [(0, 8000, 128), (8, 8000, 64), (200, 64_000, 16), (200, 4000, 5), (9000, 8000, 1)]
)
def test_large_operands_are_not_copied_for_every_point_at_once(user_mb, free_mb, count):
    assert executors.max_in_flight(user_mb << 20, free_mb << 20) == count


@pytest.mark.filterwarnings("error:Sending large graph")
def test_large_operands_reach_a_cluster_without_dasks_warning(client, monkeypatch):
    a, sizes_seen = np.ones((2000, 1000)), []
    monkeypatch.setattr(executors, "max_in_flight", lambda user_bytes, free_bytes: sizes_seen.append(user_bytes) or 1)
    results = explorer.sweep("scale", a=a, alpha=[2, 3], method="numpy", device="cpu", executor=client)
    assert [(r.params["alpha"], r.best) for r in results] == [(2, "numpy"), (3, "numpy")]
    assert sizes_seen == [a.nbytes]


class Fatal:
    """Ends the process that unpickles it."""

    def __call__(self, a, b):
        return a @ b

    def __reduce__(self):
        return os._exit, (1,)


def test_a_process_pool_runs_points_and_its_errors_are_explained(tmp_path):
    np.save(tmp_path / "a.npy", np.eye(3))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        stream = explorer.sweep("gemm", a=tmp_path / "a.npy", b=np.eye(3), alpha=[1, 2], executor=pool, **QUICK)
        assert sorted((r.params["alpha"], r.best) for r in stream) == [(1, "blas"), (2, "blas")]
        with pytest.raises(explorer.ExplorerError, match="at the top of a module"):
            list(explorer.sweep("gemm", size=[4], extra={"mine": lambda a, b: a @ b}, executor=pool, **QUICK))
        with pytest.raises(explorer.ExplorerError, match="cannot replace a lost worker"):
            list(explorer.sweep("gemm", size=[4], extra={"mine": Fatal()}, executor=pool, **QUICK))


def test_an_object_that_is_not_an_executor_is_rejected():
    with pytest.raises(explorer.ExplorerError, match=r"concurrent\.futures\.Executor"):
        explorer.sweep("gemm", size=[4], executor="tcp://127.0.0.1:8786")


def test_each_worker_is_a_process_with_one_thread_and_its_own_environment(client):
    assert len(worker_pids(client) - {os.getpid()}) == 2
    assert list(client.nthreads().values()) == [1, 1]
    assert sorted(client.run(lambda: os.environ["WORKER_NAME"]).values()) == ["first", "second"]
    assert all(address.startswith("tls://127.0.0.1:") for address in [client.scheduler.address, *client.nthreads()])


def test_a_client_without_the_keys_cannot_join(client):
    with pytest.raises(explorer.ExplorerError, match="No Dask scheduler"), clusters.connect(client.scheduler.address):
        pass


def test_a_cluster_sweep_saves_skips_and_resumes(client, tmp_path):
    out = tmp_path / "r.jsonl"
    first = list(explorer.sweep("gemm", size=[4, 5, 10**6], out=out, executor=client, **QUICK))
    assert {r.sweep.point["size"]: r.best for r in first} == {4: "blas", 5: "blas", 10**6: None}
    again = list(explorer.sweep("gemm", size=[4, 5, 6], out=out, executor=client.get_executor(), **QUICK))
    assert [r.to_dict() in [f.to_dict() for f in first] for r in again] == [True, True, False]
    assert sizes(explorer.load(out)) == [4, 5, 6, 10**6]


def test_the_points_of_a_killed_worker_are_run_again(client, tmp_path):
    note, pids = tmp_path / "pid", worker_pids(client)

    def mine(a, b):
        if len(a) == 6 and not note.exists():
            note.with_suffix(".draft").write_text(str(os.getpid()))
            note.with_suffix(".draft").rename(note)
            time.sleep(120)
        return a @ b

    def kill():
        for _ in range(1200):
            if note.exists():
                assert int(note.read_text()) in pids
                return psutil.Process(int(note.read_text())).kill()
            time.sleep(0.05)
        raise TimeoutError

    with ThreadPoolExecutor(1) as killer:
        killing = killer.submit(kill)
        results = list(explorer.sweep("gemm", size=range(4, 10), extra={"mine": mine}, executor=client, **QUICK))
        killing.result()
    assert sizes(results) == [4, 5, 6, 7, 8, 9]
    assert {method.status for result in results for method in result.methods} == {"ok"}
    assert len(worker_pids(client) - pids) == 1
    # The replacement, too, leaves Ctrl-C to the parent.
    assert set(client.run(signal.getsignal, signal.SIGINT).values()) == {signal.SIG_IGN}


def test_only_the_point_that_kills_its_worker_is_recorded_as_failed(client, tmp_path):
    def mine(a, b):
        return os._exit(1) if len(a) == 4 else a @ b

    out = tmp_path / "r.jsonl"
    arguments = {"size": range(4, 9), "extra": {"mine": mine}, "out": out, "executor": client, **QUICK}
    results = {r.sweep.point["size"]: r for r in explorer.sweep("gemm", **arguments)}
    statuses = {size: {method.status for method in result.methods} for size, result in results.items()}
    assert statuses == {4: {"failed"}, 5: {"ok"}, 6: {"ok"}, 7: {"ok"}, 8: {"ok"}}
    assert "killed its worker" in results[4].methods[0].reason
    assert (results[4].methods[0].skip_code, results[4].device.uuid) == ("", "")
    saved, pids = out.read_bytes(), worker_pids(client)
    assert sizes(explorer.sweep("gemm", **arguments)) == [4, 5, 6, 7, 8]
    assert worker_pids(client) != pids  # the failed point was tried again
    assert out.read_bytes() == saved


def test_the_command_joins_a_cluster_started_as_the_manual_says(tmp_path, capsys):
    pytest.importorskip("distributed", reason=NO_DASK)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    local = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    commands = [
        ["scheduler", "--host", address, *local],
        ["worker", address, "--nthreads", "1", "--memory-limit", "0", "--host", "127.0.0.1", *local],
    ]
    with (tmp_path / "log").open("w") as log:
        started = [subprocess.Popen([sys.executable, "-m", "dask", *c], stdout=log, stderr=log) for c in commands]
    try:
        for _ in range(600):
            if "Registered to" in (tmp_path / "log").read_text():
                break
            time.sleep(0.1)
        status = main(["sweep", "gemm", "--size", "4,8", "--device", "cpu", "--scheduler", address, "--json"])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        assert sorted(result["params"]["m"] for result in json.loads(printed.out)) == [4, 8]
        assert [process.poll() for process in started] == [None, None]
    finally:
        for process in reversed(started):
            process.terminate()
            process.wait(60)


@pytest.mark.parametrize(
    ("visible", "expected"), [(None, ["0", "1"]), ("3, 1", ["3", "1"]), ("GPU-a,GPU-b,bad", ["GPU-a", "GPU-b"])]
)
def test_each_worker_sees_one_of_the_visible_gpus(visible, expected):
    environment = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    assert [e["CUDA_VISIBLE_DEVICES"] for e in clusters.gpu_environments(2, environment)] == expected


def test_all_gpus_with_no_gpu_is_rejected(capsys):
    if not availability.unavailable_reason():
        pytest.skip("This machine has a GPU.")
    assert main(["sweep", "gemm", "--size", "4,8", "--all-gpus"]) == 2
    assert availability.unavailable_reason() in capsys.readouterr().err


@pytest.mark.gpu
@needs_dask
def test_all_gpus_names_the_gpu_that_ran_each_point(capsys):
    status = main(["sweep", "gemm", "--size", "32,64", "--method", "cublas", "--all-gpus", "--json"])
    printed = capsys.readouterr()
    assert status == 0, printed.err
    results = json.loads(printed.out)
    assert [result["best"] for result in results] == ["cublas", "cublas"]
    assert {result["device"]["uuid"] for result in results} <= {gpu.uuid for gpu in list_gpus()}


@pytest.mark.gpu
@needs_dask
def test_a_worker_whose_gpu_faulted_is_replaced():
    def mine(a, b):
        if len(a) == 32:
            kernel = 'extern "C" __global__ void stray() { *(volatile int*)8 = 1; }'
            sys.modules["cupy"].RawKernel(kernel, "stray")((1,), (1,), ())
        return a @ b

    arguments = {"device": "cuda", "method": "mine", "extra": {"mine": mine}}
    with clusters.start(clusters.gpu_environments(1, os.environ)) as client:
        (faulted,) = explorer.sweep("gemm", size=[32], executor=client, **arguments)
        (after,) = explorer.sweep("gemm", size=[64], executor=client, **arguments)
    assert [result.methods[-1].status for result in (faulted, after)] == ["failed", "ok"]
    assert after.device.kind == "cuda"
