"""Hands points to a concurrent.futures.Executor. Placing them, and replacing lost workers, is the executor's job."""

import os
import pickle
import sys
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from explorer.core import host
from explorer.core.errors import ExplorerError, ParameterError
from explorer.core.records import DeviceInfo
from explorer.core.result import Result
from explorer.devices import open_device
from explorer.sweeps import run_point
from explorer.sweeps.grid import Point

T = TypeVar("T")
Report = Callable[[str], None]

_POLL_S = 0.2
_CRASH_REASON = "This point killed its worker, even when run alone: a crash, or too little host memory."


def as_executor(executor: Any) -> Executor:
    pool = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
    if not isinstance(pool, Executor):
        what = type(executor).__name__
        raise ParameterError(
            f"executor must be a concurrent.futures.Executor or a Dask Client, not {what}.", "executor"
        )
    return pool


def query_device(pool: Executor, device: str, report: Report) -> DeviceInfo:
    """The device that one of the workers opens under this name."""
    future = _submit(pool, _describe, device)
    try:
        _wait([future], report, "Waiting for a worker")
        return _outcome(future)
    finally:
        future.cancel()


def run_points(
    pool: Executor, points: Sequence[Point], report: Report, save: Callable[[Result], None]
) -> Generator[Result, None, None]:
    """Yields results as they finish. If it is stopped, `rescue` gets those that were finished but not yielded."""
    waiting, suspects = deque(points), deque[Point]()
    running: dict[Future[Result], Point] = {}
    limit = max_in_flight(max((point.user_bytes for point in points), default=0), host.free_memory())
    try:
        while waiting or running or suspects:
            while waiting and len(running) < limit:
                running[_submit(pool, _measure, waiting[0])] = waiting[0]
                waiting.popleft()
            # Dask blames every task that a dead worker held, so only a point that dies alone is guilty.
            if alone := not running:
                running[_submit(pool, _measure, suspects[0])] = suspects[0]
                suspects.popleft()
            done = _wait(running, report, f"Waiting for the workers: {len(running) + len(waiting)} to go")
            for future in [future for future in running if future in done]:
                point = running.pop(future)
                if not _killed_its_worker(future):
                    yield _outcome(future)
                elif alone:
                    device = query_device(pool, point.arguments.get("device", "auto"), report)
                    yield run_point.not_run(point, _unidentified(device), "failed", _CRASH_REASON)
                else:
                    suspects.append(point)
    finally:
        _save_and_cancel(running, save)


def max_in_flight(user_bytes: int, free_bytes: int) -> int:
    """How many points to submit at a time. Each carries a copy of the own operands, which a scheduler holds.

    Up to 128 within half a gigabyte; or up to 16, to keep a machine's GPUs at work, within a quarter of memory.
    """
    each = max(user_bytes, 1)
    return max(1, min(128, (512 << 20) // each, free_bytes // 4 // each), min(16, free_bytes // 4 // each))


def _save_and_cancel(futures: Iterable[Future[Result]], save: Callable[[Result], None]) -> None:
    finished = [future for future in futures if future.done() and not future.cancelled() and not future.exception()]
    with suppress(ExplorerError):  # a full disk is what stopped the sweep
        for future in finished:
            save(future.result())
    for future in futures:
        future.cancel()


def _unidentified(device: DeviceInfo) -> DeviceInfo:
    """A dead worker cannot say which GPU it had."""
    return device.replace(uuid="", note="The worker was lost, so this is the model of another worker's device.")


def _submit(pool: Executor, task: Callable[[Any, str], T], argument: Any) -> Future[T]:
    # Bound into the callable, since Dask rewrites arguments; with a nonce, since it may reuse an equal call's outcome.
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # Dask's advice is for those who write the tasks
            return pool.submit(partial(task, argument, uuid.uuid4().hex))
    except Exception as error:
        raise _explained(error) from None


def _wait(futures: Collection[Future[T]], report: Report, stage: str) -> set[Future[T]]:
    while True:
        wait(futures, _POLL_S, FIRST_COMPLETED)  # which misses a future that a pool cancelled as it shut down
        if done := {future for future in futures if future.done()}:
            return done
        report(stage)


def _killed_its_worker(future: Future[Any]) -> bool:
    distributed = sys.modules.get("distributed")
    return bool(distributed and not future.cancelled() and isinstance(future.exception(), distributed.KilledWorker))


def _outcome(future: Future[T]) -> T:
    try:
        return future.result()
    except ExplorerError:
        raise
    except Exception as error:
        raise _explained(error) from None


def _explained(error: Exception) -> ExplorerError:
    if isinstance(error, BrokenExecutor):
        hint = "It cannot replace a lost worker, as a Dask cluster does. Start a new one."
    elif isinstance(error, CancelledError):
        hint = "It was shut down, or its scheduler was lost."
    elif isinstance(error, pickle.PicklingError) or "pickle" in str(error) or "serialize" in str(error):
        hint = "A function of your own must be one that it can send: define it at the top of a module."
    else:
        hint = "Check that it is running, and that its workers have this version of GPU Explorer."
    cause = f"{type(error).__name__}: {error}".rstrip(": .")
    return ExplorerError(f"The executor could not run the sweep ({cause}). {hint}")


def _describe(device: str, nonce: str) -> DeviceInfo:
    return open_device(device).info


def _measure(point: Point, nonce: str) -> Result:
    if not run_point.device_of(point).healthy() and _has_nanny():
        os._exit(1)  # an earlier point poisoned the CUDA context: only a new process recovers, and Dask retries
    return run_point.measure(point)


def _has_nanny() -> bool:
    """Whether this process is a Dask worker that will be started again if it ends."""
    try:
        return bool(sys.modules["distributed"].get_worker().nanny)
    except (KeyError, ValueError):
        return False
