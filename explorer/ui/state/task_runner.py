"""Carries the latest job's events from the worker's thread to the page, at a pace that a browser can follow."""

import asyncio
import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from explorer.worker import Event, Task, Update, Worker
from explorer.worker.client import TIMEOUT_S

FRAME_S = 1 / 15

Handler = Callable[[Event], None]


class TaskRunner:
    """Events are buffered, then handed over in batches under `lock`, each followed by one call of `redraw`.

    That happens on the notebook's event loop, or on a private one where none is running.
    """

    def __init__(self, worker: Worker, redraw: Callable[[], None]) -> None:
        self.worker = worker
        # JupyterLab delivers widget messages on a thread other than the event loop's.
        self.lock = threading.RLock()
        self._redraw = redraw
        self._buffer: deque[tuple[int, Handler, Event]] = deque()
        self._latest = 0
        self._scheduled = False
        self._flushed = 0.0
        self._arrived = threading.Event()
        self._loop, self._own_loop = _event_loop()

    @property
    def latest(self) -> int:
        """Changes whenever a job is started or abandoned."""
        return self._latest

    def start(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        handler: Handler,
        *,
        milestone: Callable[[Any], bool] = lambda value: False,
        timeout_s: float = TIMEOUT_S,
    ) -> None:
        """Supersedes any earlier job. The first update that is a `milestone` is shown without delay."""
        self._latest += 1
        number, reached = self._latest, False

        def listen(event: Event) -> None:
            nonlocal reached
            urgent = not isinstance(event, Update)
            if isinstance(event, Update) and not reached:
                urgent = reached = milestone(event.value)
            self._buffer.append((number, handler, event))
            self._wake(urgent)

        self.worker.submit(Task(function, arguments, listen, timeout_s))

    def abandon(self, *, urgent: bool = False) -> None:
        """Stops the job, and drops whatever it still sends."""
        self._latest += 1
        self.worker.cancel(urgent=urgent)

    def flush(self) -> None:
        with self.lock:
            self._scheduled, self._flushed, changed = False, time.monotonic(), False
            for _ in range(len(self._buffer)):
                number, handler, event = self._buffer.popleft()
                if number == self._latest:
                    handler(event)
                    changed = True
            if changed:
                self._redraw()

    def wait(self, finished: Callable[[], bool], timeout: float) -> None:
        """Flushes from the calling thread, which may be blocking the event loop, until `finished()`."""
        deadline = time.monotonic() + timeout
        while True:
            self._arrived.clear()
            with self.lock:
                self.flush()
                if finished():
                    return
            if time.monotonic() > deadline:
                raise TimeoutError(f"The dashboard was still busy after {timeout:g} s.")
            self._arrived.wait(FRAME_S)

    def close(self) -> None:
        self._latest += 1
        self.worker.close()
        if self._own_loop:
            self._soon(self._loop.stop)

    def _wake(self, urgent: bool) -> None:
        if urgent:
            self._arrived.set()
            self._soon(self.flush)
        elif not self._scheduled:
            self._scheduled = True
            self._soon(self._loop.call_later, self._flushed + FRAME_S - time.monotonic(), self.flush)

    def _soon(self, callback: Callable[..., Any], *arguments: Any) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback, *arguments)


def _event_loop() -> tuple[asyncio.AbstractEventLoop, bool]:
    with contextlib.suppress(RuntimeError):
        return asyncio.get_running_loop(), False
    loop = asyncio.new_event_loop()

    def serve() -> None:
        loop.run_forever()
        loop.close()

    threading.Thread(target=serve, name="explorer-page", daemon=True).start()
    return loop, True
