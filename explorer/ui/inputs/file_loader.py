"""Reads the slots' files, one at a time, in a worker of its own: no run interrupts a reading, or waits for one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from threading import RLock

from explorer.core.text import sanitize
from explorer.io.matrices import Loaded
from explorer.ui.inputs.slots import InputChoice, OperandInput
from explorer.ui.state.task_runner import TaskRunner
from explorer.worker import Done, Event, Failure, Update, Worker, reading

CANCELLED = "The reading was cancelled."
_TIMEOUT_S = 900.0  # only text reports its progress


class FileLoader:
    """`finished(slot)` and `redraw()` are called under `lock`, under which every method must be called too."""

    def __init__(self, lock: RLock, finished: Callable[[OperandInput], None], redraw: Callable[[], None]) -> None:
        self._lock, self._finished, self._redraw = lock, finished, redraw
        self.changed: Callable[[], None] = lambda: None  # a reading began or ended
        self._runner: TaskRunner | None = None
        self._queue: list[OperandInput] = []

    @property
    def doing(self) -> str:
        choice = self._queue[0].choice if self._queue else None
        return f"Reading {sanitize(choice.source.name)}" if choice else ""

    def start(self) -> TaskRunner:
        """The worker opens no device, and starts only for a user who has files."""
        if self._runner is None:
            self._runner = TaskRunner(Worker(), self._redraw)
            self._runner.lock = self._lock
        return self._runner

    def update(self, slot: OperandInput) -> None:
        """Stops reading the slot's earlier choice, and reads its new one if that needs it."""
        was_first = self._queue[:1] == [slot]
        self._queue = [other for other in self._queue if other is not slot] + [slot] * (slot.progress is not None)
        if was_first or self._queue == [slot]:
            self._next()
        self.changed()

    def cancel_all(self) -> None:
        """Each slot keeps its file, which can be read again."""
        stopped, self._queue = self._queue, []
        if stopped:
            self._next()
        for slot in stopped:
            slot.progress, slot.problem = None, CANCELLED
        for slot in stopped:
            self._finished(slot)

    def wait(self, timeout: float) -> None:
        """The exception: call it without the lock."""
        if self._runner:
            self._runner.wait(lambda: not self._queue, timeout)

    def close(self) -> None:
        self._queue.clear()
        if self._runner:
            self._runner.close()

    def _next(self) -> None:
        if not self._queue:
            return self.start().abandon(urgent=True)
        slot = self._queue[0]
        assert slot.choice is not None
        arguments = (slot.choice.source.path, slot.choice.variable, slot.choice.options)
        self.start().start(reading.read, arguments, partial(self._hear, slot, slot.choice), timeout_s=_TIMEOUT_S)

    def _hear(self, slot: OperandInput, choice: InputChoice, event: Event) -> None:
        if isinstance(event, Update):
            slot.progress = event.value
            return
        slot.progress = None
        if isinstance(event, Failure):
            lost = f"Cannot read {choice.source.name}. " * (event.kind not in ("rejected", "memory"))
            slot.problem = lost + _named(event.message, choice)
        elif isinstance(event, Done) and isinstance(event.value, Loaded):
            slot.hold(replace(event.value, source=_named(event.value.source, choice)))
        elif isinstance(event, Done):
            slot.variables = tuple(event.value)
        self.update(slot)
        self._finished(slot)


def _named(text: str, choice: InputChoice) -> str:
    """With the user's name for an upload in place of ours."""
    path, name = choice.source.path, choice.source.name
    if path and choice.source.uploaded:
        text = text.replace(str(path), path.name).replace(path.name, name)
    return sanitize(text)
