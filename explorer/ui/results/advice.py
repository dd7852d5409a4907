"""Changes that are worth trying, and what the last one gained."""

from collections.abc import Callable
from functools import partial

from explorer.analysis import advice
from explorer.core.records import Advice
from explorer.ui.state.model import AdviceMode, State
from explorer.ui.state.session import Session
from explorer.ui.widgets.basic import Markup, set_class, tag
from explorer.ui.widgets.clickable_html import ClickableHtml, button

_AWAITED = "Changes that are worth trying appear here when a run has finished."
_NONE = (
    "Nothing to suggest for this run. Advice appears for a misaligned size, an awkward FFT length, "
    "transfers that outweigh the gain, or a cheaper dtype."
)
_SAVED = "A gain is measured on one device, so run these settings here before you try a change."


class AdvicePanel:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.widget = ClickableHtml("gx-pane gx-advice")

    def show(self, state: State) -> None:
        run = state.run
        result = run.result if run and run.done else None
        stored = bool(run and run.stored)
        tips = result.advice if result and not (state.attempt and state.outdated) else ()
        usable = not (stored or state.outdated)
        actions: dict[str, Callable[[], None]] = {
            f"try:{tip.kind}": partial(self._session.try_advice, tip) for tip in tips if usable
        }
        parts = [_tip(tip, usable) for tip in tips]
        if state.attempt:
            parts.insert(0, _attempt(state.attempt, state))
            actions["undo"] = partial(self._session.restore, state.attempt.back)
        elif not tips or stored:
            parts.append(tag("p", "gx-muted", _SAVED if tips else _NONE if result else _AWAITED))
        self.widget.fill(*parts, actions=actions)
        set_class(self.widget, "gx-outdated", state.outdated and bool(tips))


def _tip(tip: Advice, usable: bool) -> Markup:
    trying = button("gx-button gx-primary", f"try:{tip.kind}", tip.label, disabled="" if usable else "disabled")
    return tag("div", "gx-tip", tag("p", "", tip.text), trying)


def _attempt(attempt: AdviceMode, state: State) -> Markup:
    run = state.run
    if run and run.result and run.done and not state.outdated:
        words = tag("p", "gx-gain", advice.gain(attempt.before, run.result))
    elif state.busy:
        words = tag("p", "gx-muted", "Measuring the change…")
    else:
        why = state.failure.message if state.failure else state.plan.reason if state.plan else ""
        words = tag("p", "gx-muted", f"The change was not measured. {why}")
    told = tag("div", "", tag("div", "gx-eyebrow", attempt.advice.label), words, role="status")
    return tag("div", "gx-tip gx-trial", told, button("gx-button", "undo", "Undo"))
