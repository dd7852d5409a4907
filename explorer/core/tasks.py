"""Short calls that waiting threads share out. A ThreadPoolExecutor's futures would add a fifth to a transfer's time."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Self

Call = Callable[[], object]


class Helpers:
    """Threads that take requests in the order in which those were made."""

    def __init__(self, name: str, count: int, set_up: Call = lambda: None) -> None:
        self.count = count
        self.requests: SimpleQueue[Call] = SimpleQueue()
        for _ in range(count):
            threading.Thread(target=self._serve, args=(set_up,), name=name, daemon=True).start()

    def _serve(self, set_up: Call) -> None:
        set_up()
        while True:
            self.requests.get()()


class Tasks:
    """Calls that the helpers and the caller take in turn. Leaving it as a context cancels those that are left.

    Nobody waits for a helper that has not started on them, since it may be busy with others, or be short of a core.
    """

    def __init__(self, calls: Sequence[Call], helpers: Helpers) -> None:
        self._calls, self._requests, self._unasked = list(calls), helpers.requests, min(len(calls), helpers.count)
        self._left = iter(self._calls)
        self._working: list[threading.RLock] = []  # each is held while its helper takes calls
        self._error: deque[Exception] = deque(maxlen=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._stop()

    def start(self) -> Self:
        """If the calls write to the user's memory, enter the context first, so that Ctrl-C always stops them."""
        while self._unasked:
            self._unasked -= 1
            self._requests.put(self._help)
        return self

    def finish(self) -> None:
        """Starts if need be, makes the calls that are left, waits for the others, and raises any call's error."""
        with self:
            self.start()._take_calls()
            self._stop()  # if Ctrl-C interrupts this wait, leaving the context waits again
        if self._error:
            raise self._error.pop()

    def _help(self) -> None:
        lock = threading.RLock()  # reentrant, because Ctrl-C can leave it held by the caller
        with lock:
            self._working.append(lock)
            try:
                self._take_calls()
            except Exception as error:
                self._error.append(error)

    def _take_calls(self) -> None:
        for call in self._left:
            call()

    def _stop(self) -> None:
        self._calls.clear()
        for lock in self._working:
            with lock:
                pass
