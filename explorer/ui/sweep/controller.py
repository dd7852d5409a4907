"""The sweep on the page, with no widgets: one that is running or has run, or one from the history."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from explorer.analysis.grouping import SweepSeries, device_key, series_of
from explorer.core.progress import Progress
from explorer.core.result import Result
from explorer.experiments import find
from explorer.ui.history.recorder import HistoryRecorder
from explorer.ui.share import permalink
from explorer.ui.state.model import JobSettings
from explorer.ui.state.session import Session
from explorer.ui.state.task_queue import Background, Errand
from explorer.ui.sweep import defaults
from explorer.ui.widgets.file_transfer import TempFolder
from explorer.worker import Cached, Done, Event, Failure, Update, errands

Phase = Literal["none", "running", "done", "cancelled", "failed", "stored"]

_FOLLOWED = 50  # points; the History tab reads a longer sweep's file again only at its end


@dataclass(frozen=True)
class _Order:
    held: JobSettings
    errand: Errand
    names: tuple[str, ...]  # of the axes, x first


class SweepController:
    """The worker saves each point to the history, from which an interrupted sweep resumes."""

    def __init__(self, session: Session, background: Background, recorder: HistoryRecorder, temp: TempFolder) -> None:
        self._session, self._background, self._recorder, self._temp = session, background, recorder, temp
        self.progressed: Callable[[int], object] = lambda points: None  # those finished; 0 once it has ended
        self.phase: Phase = "none"
        self.step = Progress("Starting", 0.0, total=0)
        self.failure: Failure | None = None
        self.series: SweepSeries | None = None  # replaced whenever a point arrives
        self.source = ""  # where a stored sweep is from
        self._order: _Order | None = None
        self._stored: Sequence[Result] = ()
        self._points: dict[str, Result] = {}
        self._axes: Mapping[str, Sequence[Any]] = {}

    @property
    def waiting(self) -> bool:
        """Whether it has made way for a run."""
        return self.phase == "running" and not (self._order and self._background.is_running(self._order.errand))

    @property
    def resumable(self) -> bool:
        stopped = self.phase in ("cancelled", "failed") and self.step.done < self.step.total
        return stopped and self._order is not None and self._order.held.device == self._session.state.device

    def start(self, axes: Mapping[str, Sequence[Any]]) -> None:
        """Sweeps the current settings over these values; the first axis is x."""
        with self._session.runner.lock:
            state = self._session.state
            held = defaults.held(state.experiment, state.arguments, state.params, list(axes))
            self._begin(JobSettings(state.experiment.name, held, state.device), axes, ())

    def repeat(self) -> None:
        """Runs the stored sweep on this device, and keeps other cards' curves beside the new ones."""
        with self._session.runner.lock:
            state = self._session.state
            if self.series and self.phase == "stored" and state.props:
                experiment, held, axes = defaults.repeating(self.series)
                others = [r for r in self.series.results if device_key(r.device) != device_key(state.props.info)]
                self._begin(JobSettings(experiment, held, state.device), axes, others)

    def resume(self) -> None:
        with self._session.runner.lock:
            if self._order and self.resumable:
                self.phase, self.failure = "running", None
                self._background.add(self._order.errand)

    def cancel(self) -> None:
        with self._session.runner.lock:
            self._background.cancel(self._order.errand if self._order else None)

    def open(self, series: SweepSeries, source: str) -> None:
        with self._session.runner.lock:
            self.cancel()
            self.phase, self.series, self.source, self.failure = "stored", series, source, None
            self._order, self._points = None, {}

    def load(self, result: Result) -> None:
        """Puts a point in the sliders. One of this sweep's own runs again; a stored one is shown as it was."""
        with self._session.runner.lock:
            if self._order and result.sweep and any(result is point for point in self._points.values()):
                held = self._order.held
                point = {name: tuple(v) if isinstance(v, list) else v for name, v in result.sweep.point.items()}
                device = str(point.pop("device", held.device))
                self._session.restore(JobSettings(held.experiment, {**held.arguments, **point}, device))
            else:
                view_stored(self._session, result)

    def _begin(self, held: JobSettings, axes: Mapping[str, Sequence[Any]], beside: Sequence[Result]) -> None:
        self.cancel()
        inputs = find(held.experiment).operand_names
        arguments = {name: Cached(value) if name in inputs else value for name, value in held.arguments.items()}
        # The last argument changes fastest, and so each curve is finished before the next begins.
        swept = {name: list(values) for name, values in reversed(list(axes.items()))}
        arguments = ({} if "device" in axes else {"device": held.device}) | arguments | swept
        errand = Errand(errands.sweep, (held.experiment, arguments, self._new_file()), self._hear, "Sweeping")
        self._order = _Order(held, errand, tuple(name for name in axes if name != "device"))
        self._stored, self._points = beside, {}
        self.phase, self.failure, self.step = "running", None, Progress("Starting", 0.0, total=0)
        self.series = self.series if beside else None
        self._background.add(errand)

    def _new_file(self) -> Path:
        with self._recorder.noting_problems():
            self._recorder.latest = self._recorder.history.new("sweep")
            return self._recorder.latest.path
        return self._temp.new_path(".jsonl")

    def _hear(self, event: Event) -> None:
        if not isinstance(event, Update):
            self.failure = event if isinstance(event, Failure) else None
            self.phase = "done" if isinstance(event, Done) else "failed" if self.failure else "cancelled"
            self._recorder.version += 1
        elif isinstance(event.value, Progress):
            self._advance(event.value)
        elif self._order:
            self._axes = {name: [point[name] for point in event.value] for name in self._order.names}
            self.step = Progress(self.step.stage, self.step.fraction, done=len(self._points), total=len(event.value))
        self.progressed(self.step.done if self.phase == "running" else 0)

    def _advance(self, step: Progress) -> None:
        """After an interruption the worker counts its points again, and the page must not go backwards."""
        if step.result and step.result.sweep:
            self._points[repr(step.result.sweep.point)] = step.result
            self.series = series_of([*self._stored, *self._points.values()], self._axes)
            self._recorder.version += len(self._points) <= _FOLLOWED
        done = len(self._points)
        self.step = Progress(step.stage, max(step.fraction, done / step.total), done=done, total=step.total)


def view_stored(session: Session, result: Result) -> None:
    """Raises ExplorerError for a result whose settings this version could not run."""
    permalink.from_result(result)
    session.view(result)
