"""Submits points to a concurrent.futures.Executor, which assigns them to workers and replaces lost workers."""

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
from explorer.sweeps.grid import Point

T = TypeVar("T")
Report = Callable[[str], None]

_POLL_S = 0.2
_CRASH_REASON = "This point killed its worker, even when run alone. It crashed, or ran out of host memory."
_LOST_DEVICE_NOTE = "The worker was lost, so the device shown is that of another worker."


def as_executor(executor: Any) -> Executor:
    pool = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
    if not isinstance(pool, Executor):
        message = f"executor must be a concurrent.futures.Executor or a Dask Client, not {type(executor).__name__}."
        raise ParameterError(message, "executor")
    return pool


def query_device(pool: Executor, device: str, report: Report) -> DeviceInfo:
    """Asks one of the workers which device it opens for this name."""
    future = _submit(pool, _describe, device)
    try:
        _wait([future], report, "Waiting for a worker")
        return _outcome(future)
    finally:
        future.cancel()


def run_points(
    pool: Executor, points: Sequence[Point], report: Report, save: Callable[[Result], None]
) -> Generator[Result, None, None]:
    """Yields results as they finish. If it is stopped early, finished results not yet yielded go to `save`."""
    waiting, suspects = deque(points), deque[Point]()
    running: dict[Future[Result], Point] = {}
    limit = max_in_flight(max((point.user_bytes for point in points), default=0), host.free_memory())
    try:
        while waiting or running or suspects:
            while waiting and len(running) < limit:
                running[_submit(pool, _measure, waiting[0])] = waiting[0]
                waiting.popleft()
            # Dask fails every task that a dead worker held. Those points are rerun one at a time to find the cause.
            if alone := not running:
                running[_submit(pool, _measure, suspects[0])] = suspects[0]
                suspects.popleft()
            done = _wait(running, report, f"Waiting for the workers: {len(running) + len(waiting)} to go")
            for future in [future for future in running if future in done]:
                point = running.pop(future)
                if not _killed_its_worker(future):
                    yield _outcome(future)
                elif alone:
                    device = query_device(pool, point.device, report)
                    yield point.not_run(device.replace(uuid="", note=_LOST_DEVICE_NOTE), _CRASH_REASON)
                else:
                    suspects.append(point)
    finally:
        _save_and_cancel(running, save)


def max_in_flight(user_bytes: int, free_bytes: int) -> int:
    """How many points to submit at a time. The scheduler holds a copy of the user's operands for each.

    Up to 128 are submitted while the copies fit in 512 MiB, and otherwise 16, to keep a machine's GPUs busy.
    The copies never take more than a quarter of the free memory, unless a single one does.
    """
    each = max(user_bytes, 1)
    return max(1, min(128, max(16, (512 << 20) // each), free_bytes // 4 // each))


def _save_and_cancel(futures: Iterable[Future[Result]], save: Callable[[Result], None]) -> None:
    finished = [future for future in futures if future.done() and not future.cancelled() and not future.exception()]
    with suppress(ExplorerError):  # the sweep may have stopped because the disk is full
        for future in finished:
            save(future.result())
    for future in futures:
        future.cancel()


def _submit(pool: Executor, task: Callable[[Any, str], T], argument: Any) -> Future[T]:
    # `partial` stops Dask from rewriting the argument, and the nonce stops it from reusing an equal call's result.
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # a user cannot act on this advice
            return pool.submit(partial(task, argument, uuid.uuid4().hex))
    except Exception as error:
        raise _executor_error(error) from None


def _wait(futures: Collection[Future[T]], report: Report, stage: str) -> set[Future[T]]:
    while True:
        wait(futures, _POLL_S, FIRST_COMPLETED)  # does not return futures that a pool cancelled as it shut down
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
        raise _executor_error(error) from None


def _executor_error(error: Exception) -> ExplorerError:
    if isinstance(error, BrokenExecutor):
        hint = "Unlike a Dask cluster, it cannot replace a lost worker. Start a new executor."
    elif isinstance(error, CancelledError):
        hint = "It was shut down, or its scheduler was lost."
    elif isinstance(error, pickle.PicklingError) or "pickle" in str(error) or "serialize" in str(error):
        hint = "Your function must be picklable: define it at the top of a module."
    else:
        hint = "Check that it is running, and that its workers have this version of GPU Explorer."
    cause = f"{type(error).__name__}: {error}".rstrip(": .")
    return ExplorerError(f"The executor could not run the sweep ({cause}). {hint}")


def _describe(device: str, nonce: str) -> DeviceInfo:
    return open_device(device).info


def _measure(point: Point, nonce: str) -> Result:
    if not open_device(point.device).healthy() and _has_nanny():
        os._exit(1)  # an earlier point broke the CUDA context; Dask starts a new process and retries
    return point.run()


def _has_nanny() -> bool:
    """Whether this process is a Dask worker that will be started again if it ends."""
    try:
        return bool(sys.modules["distributed"].get_worker().nanny)
    except (KeyError, ValueError):
        return False
