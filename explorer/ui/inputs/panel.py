"""The "Your own matrices" section of the form. Its pickers are created when it is first opened."""

from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets

from explorer.core import units
from explorer.experiments.common.experiment import cast_note
from explorer.report.html import tag
from explorer.ui.inputs.model import OperandInput, UserInputs
from explorer.ui.inputs.picker import OperandPicker
from explorer.ui.inputs.rejections import operand_at_fault
from explorer.ui.settings.description import listed
from explorer.ui.state.model import State
from explorer.ui.state.session import Session
from explorer.ui.widgets.basic import box, dispose, html, new, pill
from explorer.ui.widgets.clickable_html import ClickableHtml
from explorer.ui.widgets.file_transfer import LIMIT

TITLE = "Your own matrices"
_FORMATS = f"Accepts .npy, .npz, .mat, .mtx, .h5, .xlsx, .wav and text tables, of up to {units.size(LIMIT)} each."


class InputsPanel:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.model = UserInputs(session)
        self.pickers: dict[OperandInput, OperandPicker] = {}
        self.switch: ClickableHtml  # between generated operands and the user's
        self._body, self._list = box("gx-stack"), box("gx-stack")
        self.widget = new(ipywidgets.Accordion, [self._body], titles=[TITLE], _dom_classes=["gx-inputs"])
        if session.state.operands:
            self.open()
        self.widget.observe(self._locked(self._on_toggle), "selected_index")

    def open(self) -> None:
        self.widget.selected_index = 0

    def add_arguments(self, operands: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        if operands:
            self.open()
            self._locked(self.model.add_arguments)(operands, options)

    def show(self, state: State) -> None:
        self.model.sync(state)
        state = self._session.state  # which `sync` may have changed
        use = "not ready" if state.unresolved.keys() & state.operands.keys() else "in use"
        self.widget.titles = [f"{TITLE} · {use}" if state.operands else TITLE]
        if self.widget.selected_index is None:
            return
        operands, optional = self.model.operands, self.model.optional
        self._lay_out(list(operands.values()))
        filled = [name for name, operand in operands.items() if operand.value is not None]
        last = next((name for name in filled if operands[name] is self.model.last_changed), None)
        at_fault = operand_at_fault(state, filled, last)
        for name, operand in operands.items():
            rejection = state.failure.message if state.failure and name == at_fault else ""
            self.pickers[operand].show(name, name in optional, _cast_notes(state, name, operand.array), rejection)
        self._show_switch(state)

    def _locked(self, action: Callable[..., None]) -> Callable[..., None]:
        def call(*arguments: Any) -> None:
            with self._session.lock:
                action(*arguments)

        return call

    def _on_toggle(self, _: object) -> None:
        self.model.loader.worker()  # so that the worker is ready by the time a file is chosen
        self.show(self._session.state)

    def _lay_out(self, operands: list[OperandInput]) -> None:
        if not self._body.children:
            self.switch = ClickableHtml("gx-switch")
            self._body.children = [self.switch, self._list, html("gx-formats", _FORMATS)]
        if operands != list(self.pickers):
            old = self.pickers
            self.pickers = {o: old.get(o) or OperandPicker(self.model, o, self._locked) for o in operands}
            self._list.children = [picker.widget for picker in self.pickers.values()]
            for operand in old.keys() - self.pickers.keys():
                dispose(old[operand].widget)

    def _show_switch(self, state: State) -> None:
        missing, in_use = self.model.missing, bool(state.operands)
        if not any(operand.choice for operand in self.pickers):
            return self.switch.fill()
        yours = pill("use", in_use, "Yours", disabled=bool(missing) and not in_use)
        obstacle = self.model.obstacle()
        reset = [
            f.label for f in state.experiment.fields if f.name in self.model.reset and f.name not in state.arguments
        ]
        self.switch.fill(
            tag("div", "gx-pair", pill("generate", not in_use, "Generated"), yours),
            tag("p", "", obstacle.reason) if obstacle and obstacle.pending else "",
            tag("p", "", f"Your setting of {listed(reset)} was for earlier matrices, so it was reset.")
            if reset
            else "",
            actions={"generate": self._locked(self.model.use_generated), "use": self._locked(self.model.use_inputs)},
        )


def _cast_notes(state: State, name: str, array: Any) -> list[str]:
    """Says whether the job casts the operand to another dtype, and how much that rounded it."""
    if not (state.operands and state.estimate and name in state.inputs) or array is None:
        return []
    note = cast_note(name, array.dtype.name, state.inputs[name].dtype.name, "dtype" in state.arguments)
    notes = [note] if note and name not in state.experiment.indices else []
    for operand in state.result.operands if state.result and not state.outdated else ():
        if operand.name == name and operand.rounding:
            notes.append(f"The cast rounded it by {units.error(operand.rounding)}. The error shown excludes this.")
    return notes
