"""What the settings will cost, what is running, and what went wrong."""

from collections.abc import Callable, Sequence
from typing import Protocol

import ipywidgets

from explorer.core import units
from explorer.ui.state.model import State
from explorer.ui.state.session import LIVE_LIMIT_S, Session
from explorer.ui.widgets.basic import Input, Markup, box, html, join, new, progress_bar, set_class, tag

_TITLES = {
    "rejected": "These settings cannot run",
    "error": "The job failed",
    "memory": "Out of memory",
    "killed": "Worker lost",
    "crashed": "Worker lost",
    "hung": "No response",
    "context_lost": "Fault on the GPU",
}


class Chores(Protocol):
    """Jobs besides the session's own run."""

    changed: Callable[[], None]

    @property
    def doing(self) -> str:
        """Empty when there is none."""

    def cancel_all(self) -> None: ...


class RunBar:
    """Its Cancel stops the run and all the chores."""

    def __init__(self, session: Session, chores: Sequence[Chores]) -> None:
        self._session, self._chores = session, chores
        self._cancelled: State | None = None  # as Cancel left it
        for chore in chores:
            chore.changed = lambda: self.show(session.state)
        self.estimate = html("gx-estimate")
        self.status = html("gx-status")
        about = "Run whenever a setting changes"
        self.live = Input(new(ipywidgets.Checkbox, description="Live", indent=False, tooltip=about), session.set_live)
        self.run = new(ipywidgets.Button, description="Run", _dom_classes=["gx-primary"])
        self.cancel = new(ipywidgets.Button, description="Cancel")
        self.run.on_click(lambda _: session.run())
        self.cancel.on_click(lambda _: self._cancel())
        buttons = box("gx-buttons", self.live.widget, self.cancel, self.run)
        self.widget = box("gx-stack gx-run", self.estimate, buttons, self.status)

    def show(self, state: State) -> None:
        self.live.show(state.live)
        self.estimate.value = _estimate(state)
        self.run.disabled = state.phase == "starting" or (state.props is not None and not _startable(state))
        doing = next((chore.doing for chore in self._chores if chore.doing), "")
        self.cancel.disabled = state.phase != "running" and not doing
        words = "Cancelled." if state is self._cancelled and not state.busy else _status(state)
        if doing:
            self._cancelled, words = None, words if state.busy else f"{doing}…"
        progress = progress_bar(state.fraction if state.phase == "running" else 0.0)
        self.status.value = join([progress, tag("div", "gx-stage", words, role="status")])
        set_class(self.widget, "gx-busy", state.busy)

    def _cancel(self) -> None:
        with self._session.runner.lock:
            if self.cancel.disabled:  # the job ended while the click was on its way
                return
            for chore in self._chores:  # first, since a slot that is left empty can start a run
                chore.cancel_all()
            self._session.cancel()
            self._cancelled = self._session.state
            self._session.publish()


class Notice:
    """Why nothing is running, above the results that it leaves dimmed."""

    def __init__(self) -> None:
        self.widget = html("gx-notice")

    def show(self, state: State) -> None:
        self.widget.value = _notice(state)
        set_class(self.widget, "gx-hidden", not self.widget.value)


def _startable(state: State) -> bool:
    """A question shrinks to fit, whatever the controls show."""
    return state.runnable or state.inquiry is not None


def _estimate(state: State) -> Markup:
    if state.plan is None:
        return join([tag("div", "gx-between", tag("span", "", "Memory"), tag("span", "", "–")), progress_bar(0.0)])
    needs, free = state.plan.device_bytes, state.plan.device_free_bytes
    figures = tag("span", "", tag("b", "", units.size(needs)), f" of {units.size(free)} usable")
    line = tag("div", "gx-between", tag("span", "", "Needs"), figures)
    return tag("div", "" if state.plan.fits else "gx-over", line, progress_bar(needs / max(free, 1)))


def _status(state: State) -> str:
    if state.phase == "running":
        return f"{state.stage}…"
    if state.phase != "idle":
        return {"starting": "Opening the device…", "stopping": "Stopping…"}.get(state.phase, "Cancelled.")
    if state.viewing:
        return "Press Run to measure it here."
    if (state.failure and state.plan) or not _startable(state):
        return "Failed." if _startable(state) else "Not run."
    return "Press Run." if state.outdated else "Done."


def _notice(state: State) -> Markup:
    if state.viewing or (state.inquiry and state.busy):
        return Markup()
    if failure := state.failure:
        details = tag("details", "", tag("summary", "", "Details"), tag("pre", "", failure.details))
        return _banner("bad", _TITLES[failure.kind], failure.message, details if failure.details else "")
    if state.inquiry:  # its answer says what did not fit
        return Markup()
    if state.plan and not state.plan.fits:
        return _banner("bad", "It does not fit", state.plan.reason)
    if state.plan and state.phase == "idle" and state.outdated and state.plan.seconds > LIVE_LIMIT_S:
        estimate = f"It may take about {units.seconds(float(f'{state.plan.seconds:.1g}'))} (an estimate)."
        return _banner("info", "Press Run to start this job", estimate)
    return Markup()


def _banner(tone: str, title: str, *words: str) -> Markup:
    return tag("div", f"gx-banner gx-{tone}", tag("b", "", f"{title}. "), *words, role="alert")
