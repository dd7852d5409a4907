"""The gallery of questions, and the answer to the question that was asked."""

from functools import partial
from itertools import groupby

from markupsafe import Markup

from explorer import questions
from explorer.analysis import metrics
from explorer.questions import recording
from explorer.report.html import tag
from explorer.ui.state.model import QuestionMode, RunState, State
from explorer.ui.state.session import Session
from explorer.ui.widgets.basic import button, pill, render, set_class
from explorer.ui.widgets.clickable_html import ClickableHtml


class Gallery:
    """A button in the side bar that opens the questions in a dialog. The recording is read only when chosen."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.widget = ClickableHtml("gx-gallery")
        self._has_recording = recording.SHIPPED.exists()
        self._recorded = False  # the next answer comes from the recording
        self._shown: tuple[object, ...] = ()

    def recording_button(self, classes: str, label: str) -> Markup:
        """A button that opens the gallery. Its widget must map the action "recording" to `use_recording`."""
        return button(classes, "recording", label, data_opens="1") if self._has_recording else Markup()

    def use_recording(self, recorded: bool = True) -> None:
        with self._session.lock:
            self._recorded = recorded
            self.show(self._session.state)

    def show(self, state: State) -> None:
        asked = state.mode.question if isinstance(state.mode, QuestionMode) else None
        kind = state.props.info.kind if state.props else ""
        key = (asked, kind, bool(state.gpus), self._recorded)
        if key == self._shown:
            return
        self._shown, gallery = key, questions.gallery()
        here = {"cpu": "the CPU", "cuda": "this GPU", "": "this machine"}[kind]
        available = list(recording.load()) if self._recorded else [question.name for question in gallery]
        about = f"One click sets up the experiment, runs it on {here}, and writes the answer from the measurements."
        if self._recorded:
            about = recording.label(recording.load()[available[0]].results[0]) if available else "Nothing is recorded."
        content = render(
            "gallery.html",
            topics=groupby(gallery, lambda question: question.topic),
            count=len(gallery),
            asked=asked,
            available=available,
            about=about,
            here=here,
            recorded=self._recorded,
            has_recording=self._has_recording,
            recording_link=self.recording_button("gx-link", "No GPU? See a recording") * bool(kind and not state.gpus),
        )
        actions = {f"ask:{name}": partial(self._session.ask, name, self._recorded) for name in available}
        if self._has_recording:
            actions |= {"recording": partial(self.use_recording, True), "here": partial(self.use_recording, False)}
        self.widget.fill(content, actions=actions)


class AnswerPanel:
    """Replaces the headline while a question is on screen, and has a button for each of the question's runs."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.widget = ClickableHtml("gx-answer gx-panel gx-hidden")

    def show(self, state: State) -> None:
        mode = state.mode
        set_class(self.widget, "gx-hidden", not isinstance(mode, QuestionMode))
        if not isinstance(mode, QuestionMode):
            return self.widget.fill()
        set_class(self.widget, "gx-recorded", mode.recorded)
        actions = {f"run:{i}": partial(self._session.select_run, i) for i, r in enumerate(mode.runs) if r.displayable}
        runs = [_run_button(run, i, i == mode.selected) for i, run in enumerate(mode.runs) if len(mode.runs) > 1]
        waiting = "Measuring. The answer appears here after the last run."
        pending = tag("p", "gx-muted", waiting if state.busy else "The runs did not finish. Press Run to ask again.")
        self.widget.fill(
            tag("h2", "", mode.question.text),
            button("gx-close", "close", "×", title="Back to your settings", aria_label="Back to your settings"),
            tag("p", "gx-answer-text", mode.answer.text) if mode.answer else pending,
            tag("footer", "", *runs, *_notes(mode)),
            actions={**actions, "close": partial(self._session.restore, mode.previous)},
        )


def _notes(mode: QuestionMode) -> list[Markup]:
    """A recording's label has an element of its own, which is hidden on a wide page because the header shows it."""
    label = recording.label(mode.answer.results[0]) if mode.answer else ""
    notes = " ".join(note for note in mode.answer.notes if note != label) if mode.answer else mode.note
    return [
        tag("span", f"gx-notes {kind}", text) for kind, text in (("gx-recording-label", label), ("", notes)) if text
    ]


def _run_button(run: RunState, position: int, selected: bool) -> Markup:
    method = metrics.primary_method(run.result) if run.result and run.done else None
    time = "not run" if run.done else "…"
    if method and method.time:
        time = f"{method.title or method.name}, {metrics.duration(method.time)}"
    return pill(f"run:{position}", selected, run.label, tag("small", "", time), disabled=not run.displayable)
