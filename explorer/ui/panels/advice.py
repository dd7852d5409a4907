"""Changes that are worth trying, and what the last one gained."""

from collections.abc import Callable
from functools import partial

from explorer.analysis import advice
from explorer.core.records import Advice
from explorer.ui.board import Board, button
from explorer.ui.parts import Markup, mark, tag
from explorer.ui.session import Session
from explorer.ui.state import Attempt, State

_AWAITED = "Changes that are worth trying appear here when a run has finished."
_NONE = (
    "Nothing to suggest for this run. Advice appears for a misaligned size, an awkward FFT length, "
    "transfers that outweigh the gain, or a cheaper dtype."
)
_SAVED = "A gain is measured on one device, so run these settings here before you try a change."


class AdvicePanel:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.widget = Board("gx-pane gx-advice")

    def show(self, state: State) -> None:
        outcome = state.outcome
        result = outcome.result if outcome and outcome.done else None
        saved = bool(outcome and outcome.saved)
        tips = result.advice if result and not (state.attempt and state.stale) else ()
        usable = not (saved or state.stale)
        actions: dict[str, Callable[[], None]] = {
            f"try:{tip.kind}": partial(self._session.try_advice, tip) for tip in tips if usable
        }
        parts = [_tip(tip, usable) for tip in tips]
        if state.attempt:
            parts.insert(0, _attempt(state.attempt, state))
            actions["undo"] = partial(self._session.restore, state.attempt.back)
        elif not tips or saved:
            parts.append(tag("p", "gx-muted", _SAVED if tips else _NONE if result else _AWAITED))
        self.widget.fill(*parts, actions=actions)
        mark(self.widget, "gx-stale", state.stale and bool(tips))


def _tip(tip: Advice, usable: bool) -> Markup:
    trying = button("gx-button gx-primary", f"try:{tip.kind}", tip.label, disabled="" if usable else "disabled")
    return tag("div", "gx-tip", tag("p", "", tip.text), trying)


def _attempt(attempt: Attempt, state: State) -> Markup:
    outcome = state.outcome
    if outcome and outcome.result and outcome.done and not state.stale:
        words = tag("p", "gx-gain", advice.gain(attempt.before, outcome.result))
    elif state.busy:
        words = tag("p", "gx-muted", "Measuring the change…")
    else:
        why = state.failure.message if state.failure else state.plan.reason if state.plan else ""
        words = tag("p", "gx-muted", f"The change was not measured. {why}")
    told = tag("div", "", tag("div", "gx-eyebrow", attempt.advice.label), words, role="status")
    return tag("div", "gx-tip gx-tried", told, button("gx-button", "undo", "Undo"))
