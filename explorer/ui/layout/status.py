"""The run bar and the notices: how much memory the settings need, what is running, and what went wrong."""

from collections.abc import Sequence
from functools import partial

from ipywidgets import Button, Checkbox
from markupsafe import Markup

from explorer.core import units
from explorer.core.options import memory_limit
from explorer.report.html import join, tag
from explorer.ui.settings.description import listed
from explorer.ui.state.model import QuestionMode, State
from explorer.ui.state.session import LIVE_LIMIT_S, Session
from explorer.ui.state.task_runner import TaskRunner
from explorer.ui.widgets.basic import Input, box, button, html, new, progress_bar, set_class
from explorer.ui.widgets.clickable_html import ClickableHtml

# By Failure.code. Any other code means that the settings were rejected.
_TITLES = {
    "exception": "The job failed",
    "out_of_memory": "Out of memory",
    "killed": "The worker process ended",
    "crashed": "The worker process ended",
    "hung": "No response",
    "context_lost": "GPU fault",
}


class RunBar:
    """The Cancel button stops the run, and every task that is queued in `runners`."""

    def __init__(self, session: Session, runners: Sequence[TaskRunner]) -> None:
        self._session, self._runners = session, runners
        self._cancelled: State | None = None  # the state just after Cancel was pressed
        self.estimate, self.status = html("gx-estimate"), html("gx-status")
        tooltip = "Run whenever a setting changes"
        self.live = Input(Checkbox, session.set_live, description="Live", indent=False, tooltip=tooltip)
        self.run = new(Button, description="Run", _dom_classes=["gx-primary"])
        self.cancel = new(Button, description="Cancel")
        self.run.on_click(lambda _: session.run())
        self.cancel.on_click(lambda _: self._cancel())
        buttons = box("gx-buttons", self.live.widget, self.cancel, self.run)
        self.widget = box("gx-stack gx-run", self.estimate, buttons, self.status)

    def show(self, state: State) -> None:
        self.live.show(state.live)
        self.estimate.value = _memory(state)
        self.run.disabled = state.phase == "starting" or (state.props is not None and not _can_run(state))
        queued = [task for runner in self._runners for task in runner.queue]
        self.cancel.disabled = state.phase != "running" and not queued
        text = "Cancelled." if state is self._cancelled and not state.busy else _status(state)
        if queued:
            self._cancelled, text = None, text if state.busy else f"{queued[0].label}…"
        bar = progress_bar(state.progress.fraction if state.phase == "running" else 0.0)
        self.status.value = join([bar, tag("div", "gx-stage", text, role="status")])
        set_class(self.widget, "gx-busy", state.busy)

    def _cancel(self) -> None:
        with self._session.lock:
            if self.cancel.disabled:  # the job ended before the click arrived
                return
            for runner in self._runners:
                runner.cancel_all()
            self._session.cancel()
            self._cancelled = self._session.state
            self._session.publish()


class Notice:
    """A banner above the dimmed results that says why nothing is running."""

    def __init__(self) -> None:
        self.widget = html("gx-notice")

    def show(self, state: State) -> None:
        self.widget.value = _notice(state)
        set_class(self.widget, "gx-hidden", not self.widget.value)


class SetAsideNotice:
    """Says that the user's operands or functions are not in the job on screen, and offers them back."""

    def __init__(self, session: Session) -> None:
        self._actions = {name: partial(session.close_set_aside, name == "restore") for name in ("restore", "dismiss")}
        self.widget = ClickableHtml("gx-notice gx-set-aside")

    def show(self, state: State) -> None:
        hidden = state.set_aside is None or isinstance(state.mode, QuestionMode)  # an answer has its own way back
        set_class(self.widget, "gx-hidden", hidden)
        if hidden:
            return self.widget.fill()
        operands, functions = state.left_out
        parts = ["your matrices"] * bool(operands)
        parts += [f"your function{'s' * (len(functions) > 1)} {listed(functions)}"] if functions else []
        buttons = button("gx-link", "restore", "Go back to your job"), " · ", button("gx-link", "dismiss", "Discard it")
        lead = "Running these settings would leave out" if state.shows_stored else "This job leaves out"
        self.widget.fill(_banner("warn", f"{lead} {listed(parts)}", *buttons), actions=self._actions)


def _can_run(state: State) -> bool:
    """A question can always run, because its sizes are reduced to fit."""
    return bool(state.estimate and state.estimate.fits) or isinstance(state.mode, QuestionMode)


def _memory(state: State) -> Markup:
    if state.estimate is None:
        return join([tag("div", "gx-between", tag("span", "", "Memory"), tag("span", "", "–")), progress_bar(0.0)])
    needs, free = state.estimate.device_bytes, state.estimate.device_free_bytes
    limit = memory_limit(state.arguments)
    free, word = (limit, "limit") if limit and limit < free else (free, "usable")
    figures = tag("span", "", tag("b", "", units.size(needs)), f" of {units.size(free)} {word}")
    line = tag("div", "gx-between", tag("span", "", "Needs"), figures)
    return tag("div", "" if state.estimate.fits else "gx-over", line, progress_bar(needs / max(free, 1)))


def _status(state: State) -> str:
    if state.phase == "running":
        return f"{state.progress.stage}…"
    if state.phase != "idle":
        return {"starting": "Opening the device…", "stopping": "Stopping…"}.get(state.phase, "Cancelled.")
    if state.shows_stored:
        operands = state.result.operands if state.result and not isinstance(state.mode, QuestionMode) else ()
        if any(operand.source != "generated" for operand in operands):
            return "The operands were not saved, so Run uses generated ones."
        return "Press Run to measure this job here."
    if (state.failure and state.estimate) or not _can_run(state):
        return "Failed." if _can_run(state) else "Not run."
    return "Press Run." if state.outdated else "Done."


def _notice(state: State) -> Markup:
    asking, estimate = isinstance(state.mode, QuestionMode), state.estimate
    if state.shows_stored or (asking and state.busy):
        return Markup()
    if state.unresolved and all(value.pending for value in state.unresolved.values()):
        return _banner("info", "Nothing is running", next(iter(state.unresolved.values())).reason)
    if failure := state.failure:
        details = tag("details", "", tag("summary", "", "Details"), tag("pre", "", failure.details))
        title = _TITLES.get(failure.code, "These settings cannot run")
        return _banner("bad", title, failure.message, details if failure.details else "")
    if asking or estimate is None:  # a question's answer says what did not fit
        return Markup()
    if not estimate.fits:
        return _banner("bad", "The job does not fit in memory", estimate.reason)
    if state.phase == "idle" and state.outdated and estimate.seconds > LIVE_LIMIT_S:
        duration = units.seconds(float(f"{estimate.seconds:.1g}"))
        return _banner("info", "Press Run to start this job", f"It is estimated to take about {duration}.")
    return Markup()


def _banner(tone: str, title: str, *content: str) -> Markup:
    return tag("div", f"gx-banner gx-{tone}", tag("b", "", f"{title}. "), *content, role="alert")
