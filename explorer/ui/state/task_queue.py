"""Lends the worker to longer jobs while the sliders have no use for it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from explorer.ui.state.model import State
from explorer.ui.state.session import Session
from explorer.ui.state.task_runner import Handler
from explorer.worker import Event, Stopped, Update

_TIMEOUT_S = 900.0  # these jobs may hold runs that the sliders would never start unasked


@dataclass(frozen=True, eq=False)
class Errand:
    """A worker job that is started again whenever a run interrupts it. `handler` hears one ending, at the end."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    handler: Handler
    doing: str  # for the status line: "Sweeping"


class Background:
    """The newest errand goes first. Choosing another device stops them all. Call it under the runner's lock."""

    def __init__(self, session: Session) -> None:
        self._session, self._runner = session, session.runner
        self.changed: Callable[[], None] = lambda: None  # an errand was added or cancelled
        self._errands: list[Errand] = []
        self._started: tuple[Errand | None, int] = (None, 0)
        self._device = session.state.device
        session.subscribe(self._resume)

    @property
    def doing(self) -> str:
        return self._errands[-1].doing if self._errands else ""

    def add(self, errand: Errand) -> None:
        self._errands.append(errand)
        self._resume(self._session.state)
        self.changed()

    def cancel(self, errand: Errand | None) -> None:
        if errand is None or errand not in self._errands:
            return
        if self.is_running(errand):
            self._runner.abandon(urgent=True)
        self._hear(errand, Stopped())
        self._resume(self._session.state)
        self.changed()

    def cancel_all(self) -> None:
        for errand in list(self._errands):  # the running one is last, so that none is started in its place
            self.cancel(errand)

    def is_running(self, errand: Errand | None) -> bool:
        return errand in self._errands and self._started == (errand, self._runner.latest)

    def _resume(self, state: State) -> None:
        if state.device != self._device:
            self._device = state.device
            for errand in list(self._errands):
                self._hear(errand, Stopped())
        if self._errands and not state.busy and not self.is_running(errand := self._errands[-1]):
            self._runner.start(errand.function, errand.arguments, partial(self._hear, errand), timeout_s=_TIMEOUT_S)
            self._started = (errand, self._runner.latest)

    def _hear(self, errand: Errand, event: Event) -> None:
        if not isinstance(event, Update):
            self._errands.remove(errand)
            if self._started[0] is errand:
                self._started = (None, 0)
        errand.handler(event)
