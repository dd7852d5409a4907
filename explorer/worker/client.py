"""The caller's side of the worker: the newest job wins, and a lost process is replaced."""

import math
import pickle
import queue
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from explorer.worker import failures
from explorer.worker.messages import Done, Event, Failure, Stopped, TaskMessage, Update, pack
from explorer.worker.process import Process

CANCEL_GRACE_S = 1.0
# Longer, because a new process must load the libraries and open the GPU again.
SUPERSEDE_GRACE_S = 4.0
TIMEOUT_S = 120.0


@dataclass(frozen=True, eq=False)
class Task:
    """The call `function(observe, *arguments)`, made in the worker.

    Each `observe(value)` reaches `listener` as an Update, or raises Cancelled when the job should stop.
    `listener` is called from a thread. A job that stays silent for `patience_s` counts as hung.
    """

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    listener: Callable[[Event], None]
    timeout_s: float = TIMEOUT_S


class Worker:
    """Starts its process at once. Only `close` blocks; all the state belongs to one supervising thread."""

    def __init__(self) -> None:
        self._inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._process: Process | None = None
        self._running: Task | None = None
        self._waiting: Task | None = None
        self._begun = False  # the process has said that it has the running job
        self._resent: Task | None = None
        self._heard = 0.0
        self._stop_by = math.inf
        self._thread = threading.Thread(target=self._supervise, name="explorer-worker", daemon=True)
        self._thread.start()

    @property
    def pid(self) -> int | None:
        process = self._process
        return process.pid if process else None

    def submit(self, job: Task) -> None:
        """Runs `job` next, and stops any earlier one."""
        self._inbox.put(partial(self._supersede, job, SUPERSEDE_GRACE_S))

    def cancel(self, *, urgent: bool = True) -> None:
        """Asks the job to stop, and replaces the process if it has not: within a second, when urgent."""
        self._inbox.put(partial(self._supersede, None, CANCEL_GRACE_S if urgent else SUPERSEDE_GRACE_S))

    def restart(self) -> None:
        """Stops any job and replaces the process, which frees all that it holds on a GPU."""
        self._inbox.put(partial(self._supersede, None, 0.0))
        self._inbox.put(partial(self._replace, Stopped(restarted=True)))

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join(5)

    def _supervise(self) -> None:
        self._spawn()
        try:
            while (step := self._next_step()) is not None:
                step()
                self._dispatch()
        finally:
            self._supersede(None, 0.0)
            self._discard()
            self._finish(Stopped())

    def _next_step(self) -> Callable[[], None] | None:
        if self._running is None:
            return self._inbox.get()
        left = min(self._stop_by, self._heard + self._running.timeout_s) - time.monotonic()
        try:
            return self._inbox.get(timeout=max(left, 0.0))
        except queue.Empty:
            return self._overdue

    def _overdue(self) -> None:
        assert self._running is not None
        assert self._process is not None
        if self._stop_by < math.inf:
            self._replace(Stopped(restarted=True))
        else:
            self._replace(failures.hung(self._running.timeout_s, self._process.last_output()))

    def _supersede(self, job: Task | None, grace_s: float) -> None:
        if self._waiting:
            self._waiting.listener(Stopped())
        self._waiting = job
        if self._running and self._process:
            self._process.send("stop")
            self._stop_by = min(self._stop_by, time.monotonic() + grace_s)

    def _dispatch(self) -> None:
        if self._running or not self._waiting or not self._inbox.empty():
            return
        process = self._process or self._spawn()
        if not (process.ready and process.alive):
            return
        self._running, self._waiting, self._begun = self._waiting, None, False
        try:
            process.send(_request(self._running, process))
        except Exception as error:  # pickling runs the user's own code
            self._finish(failures.unsendable(error))
        self._heard = time.monotonic()

    def _receive(self, process: Process, message: Any) -> None:
        if process is not self._process:
            return
        self._heard = time.monotonic()
        if message == "ready":
            process.ready = True
        elif message == "begun":
            self._begun = True
        elif message == "ended":
            self._on_exit(process)
        elif isinstance(message, Update):
            if self._running and self._stop_by == math.inf:
                self._running.listener(message)
        elif isinstance(message, Failure) and message.restarted:
            self._replace(message)
        else:
            if isinstance(message, Failure) and message.kind != "rejected":
                process.kept.clear()  # it may have failed while it loaded them
            late = isinstance(message, Done) and self._stop_by < math.inf
            self._finish(Stopped() if late else message)

    def _on_exit(self, process: Process) -> None:
        failure = failures.ended(process.kill(), process.last_output())
        if process.ready:
            # A process that was already dying never saw the job. Once only: receiving it may be what kills.
            if self._running not in (None, self._resent) and not self._begun and self._stop_by == math.inf:
                self._resent = self._waiting = self._running
                self._running = None
            self._replace(failure)
        else:  # It may never be able to start, so only a new job tries again.
            self._process, self._running, self._waiting = None, self._waiting, None
            self._finish(failure)

    def _finish(self, ending: Event) -> None:
        job, self._running, self._stop_by = self._running, None, math.inf
        if job:
            self._resent = None
            job.listener(ending)

    def _replace(self, ending: Event) -> None:
        self._discard()
        self._spawn()
        self._finish(ending)

    def _discard(self) -> None:
        if self._process:
            self._process.kill()
        self._process = None

    def _spawn(self) -> Process:
        self._process = Process(lambda *report: self._inbox.put(partial(self._receive, *report)))
        return self._process


def _request(job: Task, process: Process) -> TaskMessage:
    call, kept = pack((job.function, job.arguments))
    values = {
        item.key: None if item.key in process.kept else pickle.dumps(item.value, pickle.HIGHEST_PROTOCOL)
        for item in kept
    }
    request = TaskMessage(call, values, list(map(str, sys.path)), str(Path.cwd()))
    if values:  # the process drops the others
        process.kept = set(values)
    return request
