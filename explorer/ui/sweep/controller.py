"""The state of the sweep on the page, with no widgets. It was either started here or opened from the history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from explorer.analysis.grouping import SweepSeries, device_key, series_of
from explorer.core.progress import Progress
from explorer.core.result import Result
from explorer.experiments import find
from explorer.ui.history.recorder import HistoryRecorder
from explorer.ui.state.model import STARTING, JobSettings
from explorer.ui.state.session import Session
from explorer.ui.sweep import defaults
from explorer.ui.widgets.file_transfer import TempFolder
from explorer.worker import Cached, Done, Event, Failure, Task, Update, tasks

_LIVE_POINTS = 50  # after this many points, the History tab rereads the sweep's file only when the sweep ends


@dataclass(frozen=True)
class _SweepJob:
    fixed: JobSettings  # the settings that are the same at every point
    task: Task
    axis_names: tuple[str, ...]  # x first


class SweepController:
    """The worker saves each point to the history, and an interrupted sweep resumes from there.

    Hold the session's lock when calling it.
    """

    def __init__(self, session: Session, recorder: HistoryRecorder, temp: TempFolder) -> None:
        self._session, self._recorder, self._temp = session, recorder, temp
        self.phase: Literal["none", "running", "done", "cancelled", "failed", "stored"] = "none"
        self.progress = STARTING
        self.failure: Failure | None = None
        self.series: SweepSeries | None = None  # replaced whenever a point arrives
        self.source = ""  # where a stored sweep came from
        self._job: _SweepJob | None = None
        self._other_devices: Sequence[Result] = ()  # stored points that are drawn beside the new ones
        self._points: dict[str, Result] = {}
        self._axes: Mapping[str, Sequence[Any]] = {}

    @property
    def paused(self) -> bool:
        """Whether the sweep is waiting for another task to finish."""
        return self.phase == "running" and not (self._job and self._session.runner.is_running(self._job.task))

    @property
    def resumable(self) -> bool:
        stopped = self.phase in ("cancelled", "failed") and self.progress.done < self.progress.total
        return stopped and self._job is not None and self._job.fixed.device == self._session.state.device

    def start(self, axes: Mapping[str, Sequence[Any]]) -> None:
        """Sweeps the current settings over these values. The first axis is x."""
        state = self._session.state
        fixed = defaults.fixed_arguments(state.experiment, state.arguments, state.params, list(axes))
        self._begin(JobSettings(state.experiment.name, fixed, state.device), axes, ())

    def repeat(self) -> None:
        """Runs the stored sweep on this device, and keeps the curves of other devices beside the new ones."""
        state = self._session.state
        if self.series and self.phase == "stored" and state.props:
            experiment, fixed, axes = defaults.from_series(self.series)
            others = [r for r in self.series.results if device_key(r.device) != device_key(state.props.info)]
            self._begin(JobSettings(experiment, fixed, state.device), axes, others)

    def resume(self) -> None:
        if self._job and self.resumable:
            self.phase, self.failure = "running", None
            self._session.runner.enqueue(self._job.task, first=True)

    def cancel(self) -> None:
        self._session.runner.cancel(self._job.task if self._job else None)

    def open(self, series: SweepSeries, source: str) -> None:
        self.cancel()
        self.phase, self.series, self.source, self.failure = "stored", series, source, None
        self._job, self._points = None, {}

    def load(self, result: Result) -> None:
        """Puts a point in the controls. A point that was measured here runs again; a stored point is only shown."""
        if self._job and result.sweep and any(result is point for point in self._points.values()):
            fixed = self._job.fixed
            point = {name: tuple(v) if isinstance(v, list) else v for name, v in result.sweep.point.items()}
            device = str(point.pop("device", fixed.device))
            self._session.restore(JobSettings(fixed.experiment, {**fixed.arguments, **point}, device))
        else:
            self._session.view(result)

    def _begin(self, fixed: JobSettings, axes: Mapping[str, Sequence[Any]], others: Sequence[Result]) -> None:
        self.cancel()
        operands = find(fixed.experiment).operand_names
        arguments = {name: Cached(value) if name in operands else value for name, value in fixed.arguments.items()}
        # The last argument changes fastest. With x last, each curve is finished before the next begins.
        swept = {name: list(values) for name, values in reversed(list(axes.items()))}
        arguments = ({} if "device" in axes else {"device": fixed.device}) | arguments | swept
        task = Task(tasks.sweep, (fixed.experiment, arguments, self._new_file()), self._on_event, label="Sweeping")
        self._job = _SweepJob(fixed, task, tuple(name for name in axes if name != "device"))
        self._other_devices, self._points = others, {}
        self.phase, self.failure, self.progress = "running", None, STARTING
        self.series = self.series if others else None
        self._session.runner.enqueue(task, first=True)

    def _new_file(self) -> Path:
        with self._recorder.catching_errors():
            self._recorder.latest = self._recorder.history.new("sweep")
            return self._recorder.latest.path
        return self._temp.new_path(".jsonl")

    def _on_event(self, event: Event) -> None:
        if not isinstance(event, Update):
            self.failure = event if isinstance(event, Failure) else None
            self.phase = "done" if isinstance(event, Done) else "failed" if self.failure else "cancelled"
            self._recorder.version += 1
        elif isinstance(event.value, Progress):
            self._advance(event.value)
        elif self._job:
            self._axes = {name: [point[name] for point in event.value] for name in self._job.axis_names}
            self.progress = replace(self.progress, done=len(self._points), total=len(event.value))

    def _advance(self, event: Progress) -> None:
        """After an interruption the worker counts from zero again, but the progress shown must not go backwards."""
        if event.result and event.result.sweep:
            self._points[repr(event.result.sweep.point)] = event.result
            self.series = series_of([*self._other_devices, *self._points.values()], self._axes)
            self._recorder.version += len(self._points) <= _LIVE_POINTS
        done = len(self._points)
        self.progress = replace(event, fraction=max(event.fraction, done / event.total), done=done)
