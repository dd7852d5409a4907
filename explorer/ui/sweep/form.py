"""The controls of a sweep: one parameter and its values, and perhaps a second."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import ipywidgets

from explorer.core.errors import ParameterError
from explorer.sweeps.grid import sweepable
from explorer.ui.state.model import State
from explorer.ui.state.session import Session
from explorer.ui.sweep import defaults
from explorer.ui.sweep.defaults import Spacing, ValueRange
from explorer.ui.widgets.basic import Input, box, html, join, new, set_class

_SPACINGS = (("Geometric", "geometric"), ("Linear", "linear"), ("List", "list"))
_BOXES = {"start": "From", "end": "To", "step": "Step", "listed": "Values, with commas"}


class AxisRow:
    def __init__(self, session: Session, title: str, changed: Callable[[], None]) -> None:
        self._session, self._changed = session, changed
        self.span = ValueRange("")
        self.name = Input(new(ipywidgets.Dropdown, tooltip=title), self._on_name)
        self.spacing = Input(new(ipywidgets.Dropdown, options=_SPACINGS, tooltip="Spacing"), self._on_spacing)
        self.boxes = {
            part: Input(new(ipywidgets.Text, tooltip=words), partial(self._on_text, part))
            for part, words in _BOXES.items()
        }
        inputs = {"name": self.name, "spacing": self.spacing, **self.boxes}
        words = {"name": title, "spacing": "Spacing", **_BOXES}
        self._labels = {part: html("gx-eyebrow", words[part]) for part in inputs}
        self._cells = {part: box(f"gx-axis-{part}", self._labels[part], inputs[part].widget) for part in inputs}
        self.widget = box("gx-axis", *self._cells.values())

    def offer(self, options: list[tuple[str, str]], name: str) -> None:
        self.name.show(name, options)
        self._propose(name, None)

    def _propose(self, name: str, spacing: Spacing | None) -> None:
        state = self._session.state
        self.span = ValueRange(name)
        if name and state.props:
            others = defaults.held(state.experiment, state.arguments, state.params, [name])
            self.span = defaults.propose(state.experiment, name, others, state.params.get(name), state.props, spacing)
        self.spacing.show(self.span.spacing)
        self.spacing.widget.disabled = not defaults.has_ranges(state.experiment, name)
        self._labels["step"].value = join(["Factor" if self.span.spacing == "geometric" else "Step"])
        set_class(self._cells["spacing"], "gx-hidden", not name)
        for part, entry in self.boxes.items():
            entry.show(getattr(self.span, part))
            set_class(self._cells[part], "gx-hidden", not name or (part == "listed") != (self.span.spacing == "list"))

    def _on_name(self, name: str | None) -> None:
        self._propose(name or "", None)
        self._changed()

    def _on_spacing(self, spacing: Spacing | None) -> None:
        self._propose(self.span.name, spacing)
        self._changed()

    def _on_text(self, part: str, text: str) -> None:
        self.span = replace(self.span, **{part: text})  # type: ignore[arg-type]
        self._changed()


class SweepForm:
    def __init__(self, session: Session, changed: Callable[[], None]) -> None:
        self._session = session
        self._built: object = None
        self.rows = (AxisRow(session, "Parameter", changed), AxisRow(session, "Second parameter", changed))
        self.widget = box("gx-axes", *(row.widget for row in self.rows))

    def show(self, state: State) -> None:
        """Proposes values afresh for another experiment, device or operands."""
        key = (state.experiment.name, state.props and state.props.info, tuple(state.operands))
        if key == self._built:
            return
        self._built, on_gpu = key, state.props is not None and state.props.info.kind == "cuda"
        titles = {"size": "size (all at once)"} | {field.name: field.label for field in state.experiment.fields}
        unfit = {"device", *(() if on_gpu else ("cache",)), *(("size",) if state.operands else ())}
        options = [(titles.get(name, name), name) for name in sweepable(state.experiment) if name not in unfit]
        self.rows[0].offer(options, "dtype" if state.operands else "size")
        self.rows[1].offer([("None", ""), *options, *[("device", "device")] * on_gpu], "")

    def axes(self) -> dict[str, list[str]]:
        """Raises ExplorerError for values that cannot be read."""
        first, second = (row.span for row in self.rows)
        if not first.name or first.name == second.name:
            raise ParameterError("Choose two different parameters, or None for the second.")
        return {span.name: span.values(self._session.state.experiment) for span in (first, second) if span.name}
