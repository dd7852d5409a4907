"""The worker process: runs one job at a time, and exits as soon as its standard input closes."""

import contextlib
import ctypes
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from typing import IO, Any

from explorer.core.errors import Cancelled, ExplorerError, InsufficientMemoryError
from explorer.worker import failures, jobs
from explorer.worker.messages import Done, Event, Failure, Stopped, TaskMessage, Update, read, unpack, write

_PR_SET_PDEATHSIG = 1


class TaskServer:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._requests: queue.SimpleQueue[TaskMessage] = queue.SimpleQueue()
        self._stop = threading.Event()
        self._kept: dict[str, Any] = {}

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        jobs.preload()
        write(self._outgoing, "ready")
        while True:
            request = self._requests.get()
            write(self._outgoing, "begun")
            ending = self._attempt(request)
            del request  # it may hold the user's arrays
            write(self._outgoing, ending if jobs.healthy() else failures.CONTEXT_LOST)

    def _listen(self) -> None:
        try:
            while True:
                message = read(self._incoming)
                if message == "stop":
                    self._stop.set()
                else:
                    self._stop.clear()
                    self._requests.put(message)
        finally:
            os._exit(0)  # whatever the main thread is in the middle of

    def _observe(self, value: object) -> None:
        if self._stop.is_set():
            raise Cancelled
        write(self._outgoing, Update(value))

    def _attempt(self, request: TaskMessage) -> Event:
        try:
            function, arguments = self._load(request)
            return Done(function(self._observe, *arguments))
        except Cancelled:
            return Stopped()
        except InsufficientMemoryError as error:
            return Failure("memory", str(error))
        except ExplorerError as error:
            return Failure("rejected", str(error), getattr(error, "parameter", ""))
        except MemoryError as error:  # CuPy's OutOfMemoryError is one too
            return failures.out_of_memory(error)
        except (Exception, SystemExit) as error:
            message = f"{type(error).__name__}: {error}"
            return Failure("error", message, details=traceback.format_exc())

    def _load(self, request: TaskMessage) -> Any:
        """The call, seeing the modules and the relative paths that its sender sees."""
        sys.path[:] = request.path
        with contextlib.suppress(OSError):
            os.chdir(request.folder)
        if request.kept:
            self._kept = {key: value for key, value in self._kept.items() if key in request.kept}
        while request.kept:
            key, data = request.kept.popitem()
            if data is not None:
                self._kept[key] = pickle.loads(data)
        return unpack(request.call, self._kept)


def _private_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Takes over standard input and output, so that a job's print or a kernel's printf cannot garble them."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return incoming, outgoing


if __name__ == "__main__":
    if sys.platform == "linux":
        # A call that holds the GIL would keep the listener from seeing the pipe close.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    TaskServer(*_private_pipes()).serve()
