"""One worker process, and the threads that keep its pipes from blocking the caller."""

import contextlib
import os
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import IO, Any

from explorer.worker.messages import read, write


class Process:
    """Calls `receive(self, message)` from a thread for each message, and last with "exited".

    On Linux, the process is killed when the thread that created it ends.
    """

    def __init__(self, receive: Callable[["Process", Any], None]) -> None:
        self.ready = False
        self.cached: set[str] = set()
        self._receive = receive
        self._outbox: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._output: deque[bytes] = deque(maxlen=30)
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "explorer.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
            # A separate process group, so that interrupting a notebook cell does not interrupt the worker.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self.pid = self._child.pid
        self._drain = _thread(self._collect, self._child.stderr)
        _thread(self._write, self._child.stdin)
        _thread(self._read, self._child.stdout)

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    def send(self, message: object) -> None:
        self._outbox.put(message)

    def kill(self) -> int:
        """Ends the process if it still runs, and returns its exit status."""
        self._child.kill()
        self._outbox.put(None)
        with contextlib.suppress(subprocess.TimeoutExpired):  # the GPU driver can delay the exit by seconds
            return self._child.wait(0.5)
        return -9

    def last_output(self) -> str:
        self._drain.join(0.2)
        return b"".join(self._output.copy()).decode(errors="replace").strip()

    def _collect(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in iter(lambda: pipe.readline(1000), b""):
                self._output.append(line)

    def _write(self, pipe: IO[bytes]) -> None:
        with contextlib.suppress(OSError), pipe:
            for message in iter(self._outbox.get, None):
                write(pipe, message)
                del message  # it may hold the user's arrays

    def _read(self, pipe: IO[bytes]) -> None:
        try:
            with contextlib.suppress(EOFError, OSError), pipe:
                while True:
                    self._receive(self, read(pipe))
        finally:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(2)
            self._receive(self, "exited")


def _thread(target: Callable[[IO[bytes]], None], pipe: IO[bytes] | None) -> threading.Thread:
    thread = threading.Thread(target=target, args=(pipe,), name="explorer-pipe", daemon=True)
    thread.start()
    return thread
