"""The processes among which tuning is shared.

Most of a measurement's time goes on the host: on compiling kernels, on cuFFT's planning, and on Python. Threads would
not help, because cuFFT plans one transform at a time.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, TypeVar

import threadpoolctl

from explorer.core import host
from explorer.core.errors import DeviceError
from explorer.devices import DeviceProperties, device_name, open_device
from explorer.worker import Done, Event, Failure, Task, Worker

T = TypeVar("T")

CONTEXT_BYTES = 768 << 20  # of GPU memory, for a process's CUDA context and its libraries' kernels
_POLL_S, _START_S = 0.2, 60
_MOST, _GPU_BYTES, _HOST_BYTES = 16, 5 << 29, 2 << 30  # the processes, and the free memory that each needs


class Pool:
    """Makes each call at once, in this process."""

    size = 1

    def __init__(self, on_wait: Callable[[], None] = lambda: None) -> None:
        self._on_wait = on_wait

    def first_done(self, futures: Collection[Future[T]], timeout_s: float = math.inf) -> set[Future[T]]:
        """Waits for at least one of the futures, or for the timeout. `on_wait` is called meanwhile, and may raise."""
        deadline = time.perf_counter() + timeout_s
        while not (done := wait(futures, _POLL_S, FIRST_COMPLETED).done) and time.perf_counter() < deadline:
            self._on_wait()
        return done

    def result(self, future: Future[T]) -> T:
        return self.first_done([future]).pop().result()

    def submit(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(function(*arguments))
        return future


class Workers(Pool):
    """Makes each call in the next worker process that is free. If a call fails, its future raises DeviceError."""

    def __init__(self, size: int, on_wait: Callable[[], None]) -> None:
        super().__init__(on_wait)
        self.size, self._workers = size, [Worker(uses_device=False) for _ in range(size)]
        self._idle, self._lock = deque(self._workers), threading.Lock()
        self._waiting: deque[tuple[Future[Any], tuple[object, ...]]] = deque()

    def submit(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        future: Future[T] = Future()
        self._waiting.append((future, (function, *arguments)))
        self._dispatch()
        return future

    def close(self) -> None:
        """Ends the processes, whatever they are doing."""
        with self._lock:
            self._waiting.clear()
        with ThreadPoolExecutor(self.size) as threads:
            list(threads.map(Worker.close, self._workers))

    def _dispatch(self) -> None:
        with self._lock:
            while self._idle and self._waiting:
                worker, (future, call) = self._idle.popleft(), self._waiting.popleft()
                worker.submit(Task(_without_observer, call, partial(self._finish, worker, future)))

    def _finish(self, worker: Worker, future: Future[Any], event: Event) -> None:
        self._idle.append(worker)
        self._dispatch()
        if isinstance(event, Done):
            future.set_result(event.value)
        elif isinstance(event, Failure):
            error = DeviceError(event.cause or event.message)
            error.add_note(event.details)
            future.set_exception(error)
        else:
            future.cancel()


def _without_observer(observe: object, function: Callable[..., T], *arguments: object) -> T:
    return function(*arguments)


def _set_up(name: str) -> None:
    open_device(name).query()
    threadpoolctl.threadpool_limits(1)


def count_for(props: DeviceProperties) -> int:
    """A CPU's times are right only if nothing else runs, so it gets one process."""
    most = _MOST if props.info.kind == "cuda" else 1
    return max(1, min(most, host.cores(), props.free_bytes // _GPU_BYTES, host.free_memory() // _HOST_BYTES))


@contextmanager
def started(size: int, props: DeviceProperties, on_wait: Callable[[], None] = lambda: None) -> Iterator[Pool]:
    """So many processes that have opened the device, or else only this one, as on a GPU in exclusive-process mode."""
    if size > 1:
        with closing(Workers(size, on_wait)) as workers:
            opening = [workers.submit(_set_up, device_name(props.info)) for _ in range(size)]
            if all(workers.first_done([future], _START_S) and not future.exception() for future in opening):
                yield workers
                return
    yield Pool(on_wait)
