"""The gallery of questions, and the answer to the one that was asked."""

from collections.abc import Callable
from functools import partial
from itertools import groupby

from explorer import questions
from explorer.analysis import metrics
from explorer.questions import Question, recording
from explorer.ui.state.model import QuestionMode, QuestionRun, State
from explorer.ui.state.session import Session
from explorer.ui.widgets.basic import Markup, join, set_class, tag
from explorer.ui.widgets.clickable_html import ClickableHtml, button, pill


class Gallery:
    """A button in the side bar, which opens the questions in a dialog. The recording is read only when chosen."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.widget = ClickableHtml("gx-gallery")
        self._has_recording = recording.SHIPPED.exists()
        self._recorded = False  # where the next answer comes from
        self._shown: tuple[object, ...] = ()

    def invitation(self, classes: str, words: str) -> Markup:
        """A button that opens the gallery on the recording, for a board whose "recording" action is `prefer`."""
        return button(classes, "recording", words, data_opens="1") if self._has_recording else Markup()

    def prefer(self, recorded: bool = True) -> None:
        with self._session.runner.lock:
            self._recorded = recorded
            self.show(self._session.state)

    def show(self, state: State) -> None:
        asked = state.inquiry.question if state.inquiry else None
        device = state.props.info if state.props else None
        wanted = (asked, device and device.kind, bool(state.gpus), self._recorded)
        if wanted == self._shown:
            return
        self._shown = wanted
        gallery = questions.gallery()
        words = asked.text if asked else f"Choose one of {len(gallery)}…"
        opener = button(
            f"gx-gallery-button {'' if asked else 'gx-muted'}", "", words, data_opens="1", aria_haspopup="dialog"
        )
        no_gpu = device is not None and not state.gpus
        link = self.invitation("gx-link", "No GPU? See a recording") if no_gpu else ""
        here = "the CPU" if device and device.kind == "cpu" else "this GPU" if device else "this machine"
        offered = recording.load() if self._recorded else [question.name for question in gallery]
        topics = [
            tag("section", "", tag("h3", "", topic), *(_card(q, q is asked, q.name in offered) for q in members))
            for topic, members in groupby(gallery, lambda question: question.topic)
        ]
        sheet = tag("div", "gx-sheet", self._head(here), tag("div", "gx-topics", *topics))
        actions: dict[str, Callable[[], None]] = {
            f"ask:{name}": partial(self._session.ask, name, self._recorded) for name in offered
        }
        if self._has_recording:
            actions |= {"recording": self.prefer, "here": partial(self.prefer, False)}
        top = tag("div", "gx-between", tag("span", "gx-eyebrow", "Question"), link)
        self.widget.fill(top, opener, tag("dialog", "", sheet, **{"aria-label": "Questions"}), actions=actions)

    def _head(self, here: str) -> Markup:
        about = f"One click sets up the experiment, runs it on {here}, and words the answer from what was measured."
        if self._recorded:
            first = next(iter(recording.load().values()), None)
            about = recording.label(first.results[0]) if first else "The recording is empty."
        sources = [
            pill("here", not self._recorded, f"Run on {here}"),
            pill("recording", self._recorded, "GPU recording"),
        ]
        return tag(
            "header",
            "",
            tag("div", "", tag("h2", "", "What would you like to know?"), tag("p", "gx-muted", about)),
            tag("div", "gx-answer-sources", *sources) if self._has_recording else "",
            button("gx-close", "", "×", data_closes="1", aria_label="Close"),
        )


class AnswerPanel:
    """In the headline's place while a question is on screen, with a button for each of its runs."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.widget = ClickableHtml("gx-answer gx-panel gx-hidden")

    def show(self, state: State) -> None:
        inquiry = state.inquiry
        set_class(self.widget, "gx-hidden", inquiry is None)
        if inquiry is None:
            return self.widget.fill()
        set_class(self.widget, "gx-recorded", inquiry.recorded)
        ready = [position for position, leg in enumerate(inquiry.runs) if leg.run.displayable]
        actions = {f"run:{position}": partial(self._session.select_run, position) for position in ready}
        runs = [_leg(leg, position, inquiry) for position, leg in enumerate(inquiry.runs)]
        about = "Back to your own settings"
        self.widget.fill(
            tag("h2", "", inquiry.question.text),
            button("gx-close", "close", "×", title=about, aria_label=about),
            _answer(inquiry, state.busy),
            tag("footer", "", *(runs if len(runs) > 1 else []), *_notes(inquiry)),
            actions={**actions, "close": partial(self._session.restore, inquiry.back)},
        )


def _card(question: Question, chosen: bool, offered: bool) -> Markup:
    return button(
        "gx-question",
        f"ask:{question.name}",
        question.text,
        data_closes="1",
        data_scrolls="1",
        aria_current="true" if chosen else "",
        disabled="" if offered else "disabled",
    )


def _answer(inquiry: QuestionMode, busy: bool) -> Markup:
    if inquiry.answer:
        return tag("p", "gx-answer-text", inquiry.answer.text)
    waiting = "Measuring. The answer appears here after the last run."
    return tag("p", "gx-muted", waiting if busy else "The runs did not finish. Press Run to ask again.")


def _notes(inquiry: QuestionMode) -> list[Markup]:
    """The label of a recording stands apart, since the header shows it too where the page is wide."""
    answer = inquiry.answer
    label = recording.label(answer.results[0]) if answer else ""
    notes = " ".join(note for note in answer.notes if note != label) if answer else inquiry.note
    return [
        tag("span", f"gx-notes {kind}", words) for kind, words in (("gx-recording-label", label), ("", notes)) if words
    ]


def _leg(leg: QuestionRun, position: int, inquiry: QuestionMode) -> Markup:
    run = leg.run
    primary_method = metrics.primary_method(run.result) if run.result and run.done else None
    time = "not run" if run.done else "…"
    if primary_method and primary_method.time:
        time = f"{primary_method.title or primary_method.name}, {metrics.duration(primary_method.time)}"
    label = join([leg.label, tag("small", "", time)])
    return pill(f"run:{position}", position == inquiry.shown, label, disabled="" if run.displayable else "disabled")
