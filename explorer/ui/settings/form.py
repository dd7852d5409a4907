"""The settings: an experiment, a control for each of its parameters, and the options of a run."""

from functools import partial
from typing import Any

import ipywidgets

from explorer.core.errors import ExplorerError
from explorer.engine.planner import plan_on
from explorer.experiments import catalog
from explorer.experiments.common.params import Field, parse_size
from explorer.ui.settings.controls import Control, control_for, sizes_in
from explorer.ui.settings.options import RunOptions
from explorer.ui.state.model import State
from explorer.ui.state.session import Session
from explorer.ui.widgets.basic import Input, Widget, box, dispose, html, join, new, set_class


class Form:
    def __init__(self, session: Session, operands: Widget) -> None:
        self._session = session
        names = [(experiment.title, name) for name, experiment in catalog().items()]
        self.experiment = Input(new(ipywidgets.Dropdown, options=names, tooltip="Experiment"), session.load)
        self._formula = html("gx-formula")
        self._slot = box("gx-stack")
        self._built: tuple[object, ...] = ()
        self.fields: ParameterControls
        picker = box("gx-stack gx-experiment", html("gx-eyebrow", "Experiment"), self.experiment.widget)
        self.widget = box("gx-stack gx-form", picker, self._formula, operands, self._slot)

    def show(self, state: State) -> None:
        key = (state.experiment.name, tuple(state.methods), tuple(state.operands))
        if key != self._built:
            self._built, old = key, self._slot.children
            self.fields = ParameterControls(self._session, state)
            self._slot.children = [self.fields.widget]
            for widget in old:
                dispose(widget)
            self.experiment.show(state.experiment.name)
            self._formula.value = join([state.experiment.formula])
        self.fields.show(state)


class ParameterControls:
    """The controls of one experiment."""

    def __init__(self, session: Session, state: State) -> None:
        self._session = session
        self._shown: tuple[object, ...] = (None, None, None)
        fields = state.experiment.fields
        self._sizes = [field.name for field in fields if field.kind in ("size", "shape")]
        self.square = Input(
            new(ipywidgets.Checkbox, description="Keep sizes equal", indent=False, _dom_classes=["gx-square"]),
            self._on_square,
        )
        self.controls: dict[str, Control] = {
            field.name: control_for(field, partial(self._on_field, field), lambda: self.square.widget.value)
            for field in fields
        }
        self.options = RunOptions(session, state)
        self.square.show(not state.operands)
        self._more = ipywidgets.Accordion(
            [
                box("gx-stack", *(self.controls[field.name].widget for field in fields if field.advanced)),
                self.options.widget,
            ],
            titles=["More parameters", "Methods and checking"],
        )
        main = [self.controls[field.name].widget for field in fields if not field.advanced]
        last = max((main.index(w) for n in self._sizes if (w := self.controls[n].widget) in main), default=-1)
        main.insert(last + 1, self.square.widget)
        self.widget = box("gx-stack", *main, self._more)

    def show(self, state: State) -> None:
        wanted = (state.params, state.plan, state.failure)
        if all(new is old for new, old in zip(wanted, self._shown, strict=True)):
            return
        self._shown = wanted
        for name, control in self.controls.items():
            control.show(_value(state, control.field))
            at_fault = state.failure is not None and state.failure.parameter == name
            control.show_error(state.failure.message if state.failure and at_fault else "")
            if at_fault and control.field.advanced:
                self._more.selected_index = 0
            if state.plan and state.operands:
                control.lock(_set_by_operands(state, control.field))
        self.options.show(state)
        dims = self._dims(state)
        set_class(self.square.widget, "gx-hidden", len(dims) < 2 or bool(state.operands))
        rejected = state.failure is not None and state.plan is None  # a slip of typing is no wish for unequal sizes
        if len(set(dims)) > 1 and not rejected:
            self.square.show(False)

    def _dims(self, state: State) -> list[int]:
        return [dim for name in self._sizes for dim in sizes_in(_value(state, self.controls[name].field))]

    def _on_field(self, field: Field, value: Any) -> None:
        linked = field.kind == "size" and self.square.widget.value
        if value is None:
            self._session.change(*self._sizes if linked else [field.name])
        elif linked and (size := _size(value)):
            self._resize(size)
        else:
            self._session.change(**{field.name: value})

    def _on_square(self, linked: bool) -> None:
        dims = self._dims(self._session.state)
        if linked and len(set(dims)) > 1:
            self._resize(next(filter(None, dims)))

    def _resize(self, size: int) -> None:
        state, changes = self._session.state, {}
        for name in self._sizes:
            field = self.controls[name].field
            changes[name] = size if field.kind == "size" else (size,) * len(sizes_in(_value(state, field)))
        self._session.change(**changes)


def _size(value: Any) -> int | None:
    """None for what is to be refused beside the box in which it was typed."""
    try:
        return parse_size(value)
    except ExplorerError:
        return None


def _value(state: State, field: Field) -> Any:
    """As the plan understood it, which may be from the user's operands; otherwise as it was entered."""
    if state.failure and not state.plan and field.name in state.arguments:
        return state.arguments[field.name]
    return state.params.get(field.name, field.default)


def _set_by_operands(state: State, field: Field) -> bool:
    """Whether the plan would refuse another value for this size."""
    dims = sizes_in(_value(state, field))
    if field.kind not in ("size", "count", "shape") or not dims or state.props is None:
        return False
    other = tuple(dim + 1 for dim in dims) if field.kind == "shape" else dims[0] + 1
    try:
        plan_on(state.props, state.experiment.name, {**state.arguments, field.name: other})
    except ExplorerError:
        return True
    return False
