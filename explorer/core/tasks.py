"""Short calls that waiting threads share out. A ThreadPoolExecutor's futures would add a fifth to a transfer's time."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Self

Call = Callable[[], object]


class Tasks:
    """Calls that any number of threads take in turn. Leaving it as a context cancels those that are left.

    Nobody waits for a thread that has not started on them, since it may be busy with others, or be short of a core.
    """

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls = list(calls)
        self._left = iter(self._calls)
        self._helpers: list[threading.Lock] = []  # each is held while its thread takes calls
        self._error: deque[Exception] = deque(maxlen=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._stop()

    def help(self) -> None:
        lock = threading.Lock()
        with lock:
            self._helpers.append(lock)
            try:
                self._take_calls()
            except Exception as error:
                self._error.append(error)

    def finish(self) -> None:
        """Makes the calls that are left, waits for the others, and raises the error of any that failed."""
        with self:  # even after Ctrl-C, no thread may go on writing to the user's array
            self._take_calls()
            self._stop()
        if self._error:
            raise self._error.pop()

    def _take_calls(self) -> None:
        for call in self._left:
            call()

    def _stop(self) -> None:
        self._calls.clear()
        for lock in self._helpers:
            with lock:
                pass


class Helpers:
    """Threads that help with one set of tasks after another, in the order in which those were started."""

    def __init__(self, name: str, count: int, set_up: Call = lambda: None) -> None:
        self._count = count
        self._requests: SimpleQueue[Tasks] = SimpleQueue()
        for _ in range(count):
            threading.Thread(target=self._serve, args=(set_up,), name=name, daemon=True).start()

    def start(self, calls: Sequence[Call]) -> Tasks:
        tasks = Tasks(calls)
        for _ in range(min(len(calls), self._count)):
            self._requests.put(tasks)
        return tasks

    def _serve(self, set_up: Call) -> None:
        set_up()
        while True:
            self._requests.get().help()
