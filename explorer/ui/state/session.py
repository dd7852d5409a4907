"""The dashboard's rules, with no widgets: settings become a plan, a plan a job, and a job's events a State."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from explorer import questions
from explorer.analysis import advice
from explorer.core.errors import ExplorerError
from explorer.core.records import Advice
from explorer.core.result import Result
from explorer.engine.planner import schedule
from explorer.engine.request import parse
from explorer.experiments import find
from explorer.ui.state.model import AdviceMode, JobSettings, QuestionMode, RunState, State
from explorer.ui.state.partial_result import partial_result
from explorer.ui.state.task_runner import TaskRunner
from explorer.worker import Cached, Done, Event, Failure, Stopped, Update, Worker, jobs
from explorer.worker.client import TIMEOUT_S

LIVE_LIMIT_S = 5.0  # a run that is expected to take longer waits for Run
RECENT_RUNS = 24
SHARED_OPTIONS = ("check", "cache", "memory_limit")  # these stay when the experiment changes


class Session:
    """Every change replaces `state` and shows it to the subscribers."""

    def __init__(self, worker: Worker, experiment: str, arguments: Mapping[str, Any]) -> None:
        settings = dict(arguments)
        request = parse(experiment, settings, header_only=True)  # refuses here what no control could mend
        settings.pop("device", None)
        self.state = State(request.experiment, settings, dict(request.problem.params), request.device)
        self._subscribers: list[Callable[[State], None]] = []
        self._remembered: dict[str, Mapping[str, Any]] = {}
        self._kept: dict[str, Cached] = {}
        self._growing: RunState | None = None
        self._lent_limit: object = None  # a question's own memory_limit, which other experiments must not inherit
        self._closed = False
        self.runner = TaskRunner(worker, self.publish)
        with self.runner.lock:
            self._open_device()

    def subscribe(self, show: Callable[[State], None]) -> None:
        with self.runner.lock:
            self._subscribers.append(show)
            show(self.state)

    def publish(self) -> None:
        """Call it under the runner's lock."""
        for show in self._subscribers:
            show(self.state)

    def change(self, *unset: str, **arguments: Any) -> None:
        """Sets some arguments, and returns those named in `unset` to their defaults."""
        with self.runner.lock:
            now = dict(self.state.arguments)
            if now.pop("size", None) is not None:  # from here on each size has its own control
                sizes = [field.name for field in self.state.experiment.fields if field.kind in ("size", "shape")]
                now = {name: self.state.params[name] for name in sizes if name in self.state.params} | now
            self._set(arguments={name: value for name, value in now.items() if name not in unset} | arguments)
            self._set(inquiry=None, attempt=None)
            self._react()

    def load(self, experiment: str, arguments: Mapping[str, Any] | None = None) -> None:
        """Switches to an experiment, with these arguments or else with those that it last had."""
        with self.runner.lock:
            chosen, now = find(experiment), self.state.arguments
            if now.get("memory_limit") == self._lent_limit:
                now = {name: value for name, value in now.items() if name != "memory_limit"}
            left = self.state.inquiry.back if self.state.inquiry else replace(self.state.settings, arguments=now)
            self._remembered[left.experiment] = left.arguments
            shared = {name: now[name] for name in SHARED_OPTIONS if name in now}
            if arguments is None:
                arguments = {**self._remembered.get(experiment, {}), **shared}
            self._set(experiment=chosen, arguments={**shared, **arguments}, params={}, inquiry=None, attempt=None)
            self._react()

    def ask(self, name: str, recorded: bool = False) -> None:
        """Answers a question of the gallery, by running it or from the recording."""
        with self.runner.lock:
            earlier = self.state.inquiry
            inquiry = QuestionMode(questions.find(name), recorded, earlier.back if earlier else self.state.settings)
            if recorded:
                self._set(inquiry=inquiry.answered(questions.recording.replay(name)), attempt=None)
                self._rest()
                self.select_run(0)
            else:
                self._set(inquiry=inquiry, attempt=None)
                self._react()

    def select_run(self, position: int) -> None:
        """Puts one of the question's runs in the controls and the charts."""
        with self.runner.lock:
            if self.state.inquiry:
                self._follow(replace(self.state.inquiry, shown=position))
                self.publish()

    def view(self, result: Result) -> None:
        """Shows a saved result, and its settings, without running it."""
        with self.runner.lock:
            run = RunState.from_stored(result)
            self._rest()
            self._set(inquiry=None, attempt=None, run=run, outdated=False)
            self._adopt(result.experiment, run.arguments)
            self.publish()

    def try_advice(self, tip: Advice) -> None:
        """Runs the result on screen again with the change, whether or not Live is on."""
        with self.runner.lock:
            state, run = self.state, self.state.run
            if run and run.result and not (state.outdated or run.stored):
                arguments = advice.changed(run.arguments, run.result, tip)
                device = arguments.pop("device", state.device)
                attempt = AdviceMode(tip, run.result, state.settings)
                self.restore(JobSettings(run.result.experiment, arguments, device), attempt)

    def restore(self, settings: JobSettings, attempt: AdviceMode | None = None) -> None:
        with self.runner.lock:
            self._set(experiment=find(settings.experiment), arguments=settings.arguments, params={})
            self._set(inquiry=None, attempt=attempt)
            if settings.device != self.state.device:
                self._switch(settings.device)
            self._react()

    def use_device(self, device: str) -> None:
        """A question is asked again there."""
        with self.runner.lock:
            self._unanswer()
            self._set(attempt=None)
            self._switch(device)
            self.publish()

    def set_live(self, live: bool) -> None:
        with self.runner.lock:
            self._set(live=live)
            if live and not self.state.busy and (self.state.outdated or not self.state.run):
                self._react()
            self.publish()

    def run(self) -> None:
        """While a question is on screen, it is the whole question that runs."""
        with self.runner.lock:
            self._unanswer()
            self._react(asked=True)

    def cancel(self) -> None:
        with self.runner.lock:
            if self.state.phase == "running":
                self.runner.worker.cancel()
                self._set(phase="stopping")
                self.publish()

    def wait(self, until: Callable[[State], bool], timeout: float) -> None:
        self.runner.wait(lambda: self._closed or until(self.state), timeout)

    def close(self) -> None:
        with self.runner.lock:
            self._closed = True
            self._subscribers.clear()
            self._kept.clear()
            self.runner.close()

    def _set(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)

    def _switch(self, device: str) -> None:
        self.runner.worker.restart()  # lets go of the other card
        self._set(device=device, props=None, plan=None, outdated=True)
        self._open_device()

    def _rest(self) -> None:
        if self.state.phase != "starting":
            self.runner.abandon()
            self._set(phase="idle")

    def _open_device(self) -> None:
        self._set(phase="starting", failure=None)
        self.runner.start(jobs.query_device, (self.state.device,), self._on_survey)

    def _on_survey(self, event: Event) -> None:
        if isinstance(event, Done):
            self._set(props=event.value.props, gpus=event.value.gpus, phase="idle")
            if self.state.viewing:
                self._plan()
            else:
                self._react()
        elif isinstance(event, Failure):
            self._set(failure=event, phase="idle")

    def _react(self, asked: bool = False) -> None:
        """Plans the current settings, and runs them if they fit and are quick, or if Run was pressed."""
        self._set(outdated=True)
        if self.state.props is None and self.state.phase != "starting":  # it failed to open: try again
            self._open_device()
        self._plan()
        if self.state.props is not None and self.state.inquiry:
            self._inquire(self.state.inquiry)
        elif self.state.props is not None:
            plan, asked = self.state.plan, asked or self.state.attempt is not None
            if plan and plan.fits and (asked or (self.state.live and plan.seconds <= LIVE_LIMIT_S)):
                self._start(plan.seconds)
            else:
                self._rest()
        self.publish()

    def _plan(self) -> None:
        state = self.state
        try:
            request = parse(state.experiment.name, {**state.arguments, "device": state.device}, header_only=True)
            self._set(params=dict(request.problem.params))
            plan = (
                schedule(request, state.props, keep_output=bool(request.user_arrays)).estimate()
                if state.props
                else None
            )
        except ExplorerError as error:
            self._set(plan=None, failure=Failure("rejected", str(error), getattr(error, "parameter", "")))
        else:
            self._set(plan=plan, failure=None)

    def _start(self, expected_s: float) -> None:
        state = self.state
        self._kept = {
            name: kept if (kept := self._kept.get(name)) and kept.value is value else Cached(value)
            for name, value in state.operands.items()
        }
        arguments = {**state.arguments, **self._kept, "device": state.device}
        self._growing = RunState.empty(state.experiment.name, state.arguments)
        self._set(phase="running", stage="Starting", fraction=0.0)
        self.runner.start(
            jobs.run,
            (state.experiment.name, arguments, bool(self._kept)),
            self._on_run,
            milestone=lambda snapshot: snapshot.default_done,
            timeout_s=TIMEOUT_S + 10 * expected_s,
        )

    def _on_run(self, event: Event) -> None:
        assert self._growing is not None
        if isinstance(event, Update):
            self._set(stage=event.value.stage, fraction=event.value.fraction)
            self._grow(self._growing.merged(event.value))
        elif isinstance(event, Done):
            result, props = event.value
            self._set(phase="idle", props=props)
            self._conclude(self._growing, result)
        else:
            if isinstance(event, Failure) and self._growing.default_done and self._growing.result:
                self._conclude(self._growing, partial_result(self._growing.result, self.state, event))
            self._cut_short(event)

    def _conclude(self, run: RunState, result: Result) -> None:
        self._set(recent=(*self.state.recent, result.replace())[-RECENT_RUNS:])
        self._grow(replace(run, result=result, done=True))

    def _cut_short(self, event: Stopped | Failure) -> None:
        stopped = isinstance(event, Stopped)
        self._set(phase="cancelled" if stopped else "idle", failure=None if stopped else event)
        if event.restarted:  # opens the card again while the user reads the message
            self.runner.start(jobs.query_device, (self.state.device,), lambda event: None)

    def _grow(self, run: RunState) -> None:
        """The last outcome stays on screen until this one has a time or a verdict to show."""
        self._growing = run
        if run.displayable:
            self._set(run=run, outdated=False)

    def _unanswer(self) -> None:
        if inquiry := self.state.inquiry:
            self._set(inquiry=QuestionMode(inquiry.question, False, inquiry.back))

    def _inquire(self, inquiry: QuestionMode) -> None:
        self._set(inquiry=QuestionMode(inquiry.question, False, inquiry.back), failure=None)
        self._set(phase="running", stage="Starting", fraction=0.0)
        self.runner.start(jobs.ask, (inquiry.question.name, self.state.device), self._on_inquiry)

    def _on_inquiry(self, event: Event) -> None:
        inquiry = self.state.inquiry
        assert inquiry is not None
        if isinstance(event, Update) and isinstance(event.value, tuple):
            self._follow(inquiry.started(*event.value))
        elif isinstance(event, Update):
            self._set(stage=event.value.stage, fraction=event.value.fraction)
            self._follow(inquiry.merged(event.value))
        elif isinstance(event, Done):
            self._set(phase="idle")
            self._follow(inquiry.answered(event.value))
        else:
            self._cut_short(event)

    def _follow(self, inquiry: QuestionMode) -> None:
        leg = inquiry.runs[inquiry.shown]
        self._set(inquiry=inquiry, outdated=not leg.run.displayable)
        if leg.run.displayable:
            self._set(run=leg.run)
        if leg.run.arguments is not self.state.arguments:
            self._lent_limit = leg.run.arguments.get("memory_limit")
            self._adopt(leg.experiment, leg.run.arguments)

    def _adopt(self, experiment: str, arguments: Mapping[str, Any]) -> None:
        """Sets the controls, and starts nothing."""
        self._set(experiment=find(experiment), arguments=arguments, params={})
        self._plan()
