"""The dashboard's rules: when the settings are run, and how the worker's events change the State."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from explorer import questions
from explorer.analysis import advice
from explorer.core.errors import ExplorerError, ParameterError
from explorer.core.records import Advice
from explorer.core.result import Result
from explorer.engine.planner import schedule
from explorer.engine.request import parse
from explorer.experiments import find
from explorer.io.history import RunOptions
from explorer.ui.state import model
from explorer.ui.state.model import AdviceMode, JobSettings, QuestionMode, RunState, SettingsMode, State
from explorer.ui.state.partial_result import partial_result
from explorer.ui.state.task_runner import TaskRunner
from explorer.worker import Cached, Done, Event, Failure, Stopped, Task, Update, Worker, failures, tasks

LIVE_LIMIT_S = 5.0  # a run that is expected to take longer waits for the Run button
RUN_TIMEOUT_S = 120.0  # a run that reports no progress for this long, plus ten times its estimate, has hung
RECENT_RUNS = 24
SHARED_OPTIONS = ("check", "cache", "memory_limit")  # these are kept when the experiment changes


class Session:
    """Holds the State. Every change replaces `state`, and passes the new one to the subscribers."""

    def __init__(self, worker: Worker, experiment: str, arguments: Mapping[str, Any]) -> None:
        request = parse(experiment, arguments, header_only=True)  # rejects errors that no control could correct
        arguments = {name: value for name, value in arguments.items() if name != "device"}
        self.state = State(request.experiment, arguments, dict(request.problem.params), request.device)
        self.lock = threading.RLock()  # JupyterLab delivers widget messages on a thread other than the event loop's
        self.runner = TaskRunner(self.lock, self.publish, worker)
        self._subscribers: list[Callable[[State], None]] = []
        self._last_arguments: dict[str, Mapping[str, Any]] = {}  # by experiment
        self._cached: dict[str, Cached] = {}
        self._run = RunState(experiment, arguments)  # the latest run, which may not be on screen yet
        self._question_limit: object = None  # a memory_limit set by a question, which other experiments must not get
        self._held: list[Event] | None = None  # between `hold` and `release`, the device's reply
        self._closed = False
        with self.lock:
            self._open_device()

    def subscribe(self, show: Callable[[State], None]) -> None:
        with self.lock:
            self._subscribers.append(show)
            show(self.state)

    def publish(self) -> None:
        with self.lock:
            for show in self._subscribers:
                show(self.state)

    def hold(self) -> None:
        """Delays the first run until `release`, because the page's address may ask for another job."""
        with self.lock:
            if self.state.phase == "starting" and self._held is None:
                self._held = []

    def release(self) -> None:
        with self.lock:
            events, self._held = self._held or [], None
            for event in events:
                self._on_device(event)
                self.publish()

    def change(self, *unset: str, **arguments: Any) -> None:
        """Sets some arguments, and returns those named in `unset` to their defaults."""
        with self.lock:
            current = dict(self.state.arguments)
            if current.pop("size", None) is not None:  # from here on, each size is set by its own control
                sizes = list(self.state.experiment.dimensions)
                current = {name: self.state.params[name] for name in sizes if name in self.state.params} | current
            kept = {name: value for name, value in current.items() if name not in unset}
            self._set(arguments=kept | arguments, mode=SettingsMode())
            self._apply()

    def load(self, experiment: str, arguments: Mapping[str, Any] | None = None) -> None:
        """Switches to an experiment, with these arguments or else with the ones that it last had."""
        with self.lock:
            chosen, current = find(experiment), dict(self.state.arguments)
            if current.get("memory_limit") == self._question_limit:
                current.pop("memory_limit", None)
            mode = self.state.mode
            left = mode.previous if isinstance(mode, QuestionMode) else replace(self.state.settings, arguments=current)
            self._last_arguments[left.experiment] = left.arguments
            shared = {name: current[name] for name in SHARED_OPTIONS if name in current}
            if arguments is None:
                arguments = {**self._last_arguments.get(experiment, {}), **shared}
            self._last_arguments.pop(chosen.name, None)
            self._set(experiment=chosen, arguments={**shared, **arguments}, params={}, mode=SettingsMode())
            self._apply()

    def restore(self, settings: JobSettings, mode: model.Mode | None = None) -> None:
        """Replaces all the settings, the device included."""
        with self.lock:
            self._replace_job(settings)
            self._set(mode=mode or SettingsMode())
            self._apply()

    def close_set_aside(self, restore: bool) -> None:
        """Returns to the user's job that was set aside, or else forgets it."""
        with self.lock:
            if restore and self.state.set_aside:
                self.restore(self.state.set_aside)
            self._set(set_aside=None)
            self.publish()

    def ask(self, name: str, recorded: bool = False) -> None:
        """Answers a question of the gallery, by running it or from the recording."""
        with self.lock:
            previous = self.state.mode.previous if isinstance(self.state.mode, QuestionMode) else self.state.settings
            mode = QuestionMode(previous, questions.find(name), recorded)
            if recorded:
                self._show_question(mode.answered(questions.recording.replay(name)))
                self._stop()
                self.publish()
            else:
                self._set(mode=mode)
                self._apply()

    def select_run(self, position: int) -> None:
        """Shows one of the question's runs in the controls and the charts."""
        with self.lock:
            if isinstance(self.state.mode, QuestionMode):
                self._show_question(replace(self.state.mode, selected=position))
                self.publish()

    def view(self, result: Result, options: RunOptions | None = None) -> None:
        """Shows a stored result and its settings, without running it. Rejects a result that could not be run."""
        with self.lock:
            find(result.experiment).params.parse(result.params)  # so that a file cannot name a path as an operand
            run = RunState.from_stored(result, options)
            self._stop()
            self._set(mode=model.StoredResultMode(), run=run, outdated=False)
            self._show_settings(run)
            self.publish()

    def try_advice(self, tip: Advice) -> None:
        """Repeats the run on screen with the advised change, even if Live is off."""
        with self.lock:
            state, run = self.state, self.state.run
            if run and run.result and not (state.outdated or run.stored):
                arguments = advice.changed(run.arguments, run.result, tip)
                device = arguments.pop("device", state.device)
                mode = AdviceMode(state.settings, tip, run, state.mode if isinstance(state.mode, AdviceMode) else None)
                self.restore(JobSettings(run.experiment, arguments, device), mode)

    def undo_advice(self) -> None:
        """Goes back by one piece of advice, to the settings and the result from before it. Nothing is run."""
        with self.lock:
            if isinstance(mode := self.state.mode, AdviceMode):
                self._stop()
                self._replace_job(mode.previous)
                self._set(mode=mode.earlier or SettingsMode(), run=mode.before, outdated=False)
                self._estimate()
                self.publish()

    def use_device(self, device: str) -> None:
        """Runs the settings, or the question on screen, on another device."""
        with self.lock:
            self._switch_device(device)
            mode = self.state.mode
            self._set(mode=mode.restarted() if isinstance(mode, QuestionMode) else SettingsMode())
            self.publish()

    def set_live(self, live: bool) -> None:
        with self.lock:
            self._set(live=live)
            if live and not self.state.busy and (self.state.outdated or not self.state.run):
                self._apply()
            self.publish()

    def run(self) -> None:
        """Runs the settings, or the whole question if one is on screen."""
        with self.lock:
            if isinstance(self.state.mode, model.StoredResultMode):
                self._set(mode=SettingsMode())
            self._apply(forced=True)

    def cancel(self) -> None:
        with self.lock:
            if self.state.phase == "running":
                self.runner.worker().cancel()
                self._set(phase="stopping")
                self.publish()

    def wait(self, until: Callable[[State], bool], timeout: float) -> None:
        self.release()
        self.runner.wait(lambda: self._closed or until(self.state), timeout)

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self._subscribers.clear()
            self._cached.clear()
            self.runner.close()

    def _set(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)
        if self.state.set_aside and not any(self.state.left_out):
            self.state = replace(self.state, set_aside=None)

    def _replace_job(self, settings: JobSettings) -> None:
        """Every job that the user did not set up in the controls comes through here, so that theirs is never lost."""
        current, kept = self.state.settings, self.state.set_aside
        earlier = replace(settings, arguments=self._last_arguments.get(settings.experiment, {}))
        for job in [current] if settings.experiment == current.experiment else [earlier, current]:
            # Functions matter most, since uploads also stay in their slots.
            if job.functions or (job.operands and not (kept and kept.functions)):
                kept = job
        if settings.device != current.device:
            self._switch_device(settings.device)
        self._set(experiment=find(settings.experiment), arguments=settings.arguments, params={}, set_aside=kept)

    def _switch_device(self, device: str) -> None:
        if device != self.state.device:
            self.runner.cancel_all()
        self.runner.worker().restart()  # frees the previous GPU
        self._set(device=device, props=None, estimate=None, outdated=True)
        self._open_device()

    def _open_device(self) -> None:
        self._set(phase="starting", failure=None)
        if self._held:
            self._held.clear()
        self.runner.start(Task(tasks.query_device, (self.state.device,), self._on_device))

    def _on_device(self, event: Event) -> None:
        if self._held is not None:
            self._held.append(event)
        elif isinstance(event, Done):
            props, gpus = event.value
            self._set(props=props, gpus=gpus, phase="idle")
            if self.state.shows_stored or (self.state.run and not self.state.outdated):
                self._estimate()
            else:
                self._apply()
        elif isinstance(event, Failure):
            self._set(failure=event, phase="idle")

    def _apply(self, forced: bool = False) -> None:
        """Validates the settings and, if they fit, runs them: when forced, or when Live is on and they are quick."""
        mode = self.state.mode
        self._set(outdated=True, mode=mode.restarted() if isinstance(mode, QuestionMode) else mode)
        if self.state.props is None and self.state.phase != "starting":  # the device failed to open: try again
            self._open_device()
        self._estimate()
        state, forced = self.state, forced or isinstance(mode, AdviceMode)
        estimate = state.estimate
        if state.props and isinstance(mode, QuestionMode):
            self._set(phase="running", progress=model.STARTING, failure=None)
            self.runner.start(Task(tasks.ask, (mode.question.name, state.device), self._on_question))
        elif estimate and estimate.fits and (forced or (state.live and estimate.seconds <= LIVE_LIMIT_S)):
            self._start(estimate.seconds)
        else:
            self._stop()
        self.publish()

    def _estimate(self) -> None:
        state = self.state
        try:
            for name, value in state.unresolved.items():
                raise ParameterError(value.reason, name)
            request = parse(state.experiment.name, {**state.arguments, "device": state.device}, header_only=True)
            problem = request.problem
            self._set(params=dict(problem.params), inferred=problem.inferred, inputs=problem.inputs)
            planned = schedule(request, state.props, keep_output=bool(request.user_arrays)) if state.props else None
            self._set(estimate=planned.estimate() if planned else None, failure=None)
        except ExplorerError as error:
            self._set(estimate=None, failure=failures.from_error(error))

    def _stop(self) -> None:
        if self.state.phase != "starting":
            self.runner.abandon()
            self._set(phase="idle")

    def _start(self, expected_s: float) -> None:
        state = self.state
        self._cached = {
            name: cached if (cached := self._cached.get(name)) and cached.value is value else Cached(value)
            for name, value in state.operands.items()
        }
        call = (state.experiment.name, {**state.arguments, **self._cached, "device": state.device}, bool(self._cached))
        self._run = RunState(state.experiment.name, state.arguments)
        self._set(phase="running", progress=model.STARTING)
        task = Task(tasks.run, call, self._on_run, RUN_TIMEOUT_S + 10 * expected_s)
        self.runner.start(task, is_milestone=lambda event: event.default_done)

    def _on_run(self, event: Event) -> None:
        if isinstance(event, Update):
            self._set(progress=event.value)
            self._show_run(self._run.merged(event.value))
        elif isinstance(event, Done):
            result, props = event.value
            self._set(phase="idle", props=props)
            self._finish_run(result)
        else:
            if isinstance(event, Failure) and self._run.default_done and self._run.result:
                self._finish_run(partial_result(self._run.result, self.state, event))
            self._on_interrupted(event)

    def _finish_run(self, result: Result) -> None:
        self._set(recent=(*self.state.recent, result.replace())[-RECENT_RUNS:])  # the copy has no output
        self._show_run(replace(self._run, result=result, done=True))

    def _show_run(self, run: RunState) -> None:
        """The previous run stays on screen until this one has a time or a verdict."""
        self._run = run
        if run.displayable:
            self._set(run=run, outdated=False)

    def _on_question(self, event: Event) -> None:
        mode = self.state.mode
        assert isinstance(mode, QuestionMode)
        if isinstance(event, Update) and isinstance(event.value, tuple):
            self._show_question(mode.started(*event.value))
        elif isinstance(event, Update):
            self._set(progress=event.value)
            self._show_question(mode.merged(event.value))
        elif isinstance(event, Done):
            self._set(phase="idle")
            self._show_question(mode.answered(event.value))
        else:
            self._on_interrupted(event)

    def _show_question(self, mode: QuestionMode) -> None:
        run = mode.runs[mode.selected]
        self._set(mode=mode, outdated=True)
        self._show_run(run)
        if run.arguments is not self.state.arguments:
            self._question_limit = run.arguments.get("memory_limit")
            self._show_settings(run)

    def _on_interrupted(self, event: Stopped | Failure) -> None:
        stopped = isinstance(event, Stopped)
        cause, mode = "was cancelled" if stopped else "failed", self.state.mode
        if isinstance(mode, QuestionMode) and mode.runs:
            self._show_question(replace(mode, runs=tuple(run.interrupted(cause) for run in mode.runs)))
        elif not self.state.outdated:
            self._show_run(self._run.interrupted(cause))
        self._set(phase="cancelled" if stopped else "idle", failure=None if stopped else event)
        if event.restarted:  # the new worker opens the device while the user reads the message
            self.runner.start(Task(tasks.query_device, (self.state.device,), lambda event: None))

    def _show_settings(self, run: RunState) -> None:
        """Puts a run's settings in the controls, without starting anything."""
        self._replace_job(JobSettings(run.experiment, run.arguments, self.state.device))
        self._estimate()
