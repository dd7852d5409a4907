"""The "Your own matrices" section of the settings. Its slots are made when it is first opened."""

from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets

from explorer.core import units
from explorer.ui.inputs.model import UserInputs
from explorer.ui.inputs.picker import OperandPicker
from explorer.ui.inputs.slots import OperandInput
from explorer.ui.state.model import State
from explorer.ui.state.session import Session
from explorer.ui.widgets.basic import box, dispose, html, new, tag
from explorer.ui.widgets.clickable_html import ClickableHtml, pill
from explorer.ui.widgets.file_transfer import LIMIT

TITLE = "Your own matrices"
_FORMATS = f".npy, .npz, .mat, .mtx, .h5, .xlsx, .wav or a text table, of up to {units.size(LIMIT)} each."


class InputsPanel:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.operands = UserInputs(session, lambda: self.show(session.state))
        self.views: dict[OperandInput, OperandPicker] = {}
        self.switch: ClickableHtml | None = None
        self._body = box("gx-stack")
        self._stack: Any = None
        self.widget = new(ipywidgets.Accordion, [self._body], titles=[TITLE], _dom_classes=["gx-inputs"])
        if session.state.operands:
            self.open()
        self.widget.observe(self.locked(self._on_toggle), "selected_index")

    def open(self) -> None:
        self.widget.selected_index = 0

    def take(self, operands: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        if operands:
            self.open()
            self.locked(self.operands.take)(operands, options)

    def view(self, name: str) -> OperandPicker:
        return self.views[self.operands.slots[name]]

    def locked(self, action: Callable[..., None]) -> Callable[..., None]:
        def call(*arguments: Any, **named: Any) -> None:
            with self._session.runner.lock:
                action(*arguments, **named)

        return call

    def show(self, state: State) -> None:
        self.operands.follow(state)
        self.widget.titles = [f"{TITLE} · in use" if state.operands else TITLE]
        if self.widget.selected_index is None:
            return
        slots, optional = self.operands.slots, self.operands.optional
        self._lay_out(list(slots.values()))
        culprit = _culprit(state, slots, self.operands.touched)
        for name, slot in slots.items():
            rejection = state.failure.message if state.failure and slot is culprit else ""
            self.views[slot].show(name, name in optional, _remarks(state, name), rejection)
        self._show_switch(state)

    def close(self) -> None:
        self.locked(self.operands.close)()

    def _on_toggle(self, _: object) -> None:
        self.operands.reader.start()  # so that it is ready by the time a file is
        self.show(self._session.state)

    def _lay_out(self, slots: list[OperandInput]) -> None:
        if self.switch is None:
            self.switch, self._stack = ClickableHtml("gx-switch"), box("gx-stack")
            self._body.children = [self.switch, self._stack, html("gx-formats", _FORMATS)]
        if slots != list(self.views):
            old = self.views
            self.views = {slot: old.get(slot) or OperandPicker(self.operands, slot, self.locked) for slot in slots}
            self._stack.children = [view.widget for view in self.views.values()]
            for slot in old.keys() - self.views.keys():
                dispose(old[slot].widget)

    def _show_switch(self, state: State) -> None:
        assert self.switch is not None
        missing, mine = self.operands.missing, bool(state.operands)
        if not any(slot.choice for slot in self.views):
            return self.switch.fill()
        ready = {"disabled": "disabled"} if missing and not mine else {}
        pills = tag("div", "gx-pair", pill("generate", not mine, "Generated"), pill("use", mine, "Yours", **ready))
        waiting = f"Yours run once {' and '.join(missing)} {'are' if len(missing) > 1 else 'is'} ready."
        actions = {"generate": self.locked(self.operands.generate), "use": self.locked(self.operands.use)}
        self.switch.fill(pills, tag("p", "", waiting) if missing else "", actions=actions)


def _culprit(state: State, slots: dict[str, OperandInput], touched: OperandInput | None) -> OperandInput | None:
    """The slot beside which a refusal belongs: the one that it names, or the newest of those whose shape it gives."""
    failure = state.failure
    if not (failure and failure.kind == "rejected" and state.operands):
        return None
    if failure.parameter in slots:
        return slots[failure.parameter]
    filled = {name: slot for name, slot in slots.items() if slot.value is not None}
    suspects = [
        slot
        for name, slot in filled.items()
        if failure.message.startswith(f"{name} ") or f" {units.shape(slot.array.shape)}" in failure.message
    ]
    suspects = suspects or ([] if failure.parameter else list(filled.values()))
    return touched if touched in suspects else next(reversed(suspects), None)


def _remarks(state: State, name: str) -> list[str]:
    """What the job does to the operand: a cast, and how much that rounded it."""
    if not (state.operands and state.plan):
        return []
    remarks = [note for note in state.plan.notes if note.startswith(f"{name} ")]
    result = state.run.result if state.run and not state.outdated else None
    for operand in result.operands if result else ():
        if operand.name == name and operand.rounding:
            remarks.append(f"That rounded it by {units.error(operand.rounding)}, apart from the error shown.")
    return remarks
