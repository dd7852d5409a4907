"""The controls of a sweep: one parameter and its values, and optionally a second; or else a table of jobs."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import ipywidgets

from explorer.core.errors import ExplorerError, ParameterError
from explorer.core.rows import Row
from explorer.devices import device_name
from explorer.engine.request import CACHES
from explorer.experiments import Experiment
from explorer.io import points
from explorer.report.html import join
from explorer.sweeps.grid import sweepable
from explorer.ui.state.model import State
from explorer.ui.state.session import Session
from explorer.ui.sweep import defaults
from explorer.ui.sweep.defaults import Spacing, ValueRange
from explorer.ui.widgets.basic import Input, box, html, set_class
from explorer.ui.widgets.file_transfer import Upload, UploadedFile

_SPACINGS = (("Geometric", "geometric"), ("Linear", "linear"), ("List", "list"))
_BOXES = {"start": "From", "end": "To", "step": "Step", "listed": "Values, comma-separated"}


class AxisRow:
    def __init__(self, session: Session, title: str, changed: Callable[[], None]) -> None:
        self._session, self._changed = session, changed
        self.range = ValueRange("")
        self.name = Input(ipywidgets.Dropdown, self._on_name, description=title)
        self.spacing = Input(ipywidgets.Dropdown, self._on_spacing, options=_SPACINGS, description=f"{title}: Spacing")
        self.boxes = {
            part: Input(ipywidgets.Text, partial(self._on_text, part), description=f"{title}: {label}")
            for part, label in _BOXES.items()
        }
        inputs = {"name": self.name, "spacing": self.spacing, **self.boxes}
        labels = {"name": title, "spacing": "Spacing", **_BOXES}
        self._labels = {part: html("gx-eyebrow", labels[part]) for part in inputs}
        self._cells = {part: box(f"gx-axis-{part}", self._labels[part], inputs[part].widget) for part in inputs}
        self.widget = box("gx-axis", *self._cells.values())

    def set_options(self, options: list[tuple[str, str]], name: str) -> None:
        self.name.show(name, options)
        self._propose(name, None)

    def _propose(self, name: str, spacing: Spacing | None) -> None:
        state = self._session.state
        self.range = ValueRange(name)
        if name and state.props:
            others = defaults.fixed_arguments(state.experiment, state.arguments, state.params, [name])
            self.range = defaults.propose(state.experiment, name, others, state.params.get(name), state.props, spacing)
        self.spacing.show(self.range.spacing)
        self.spacing.widget.disabled = not defaults.has_ranges(state.experiment, name)
        step = "Factor" if self.range.spacing == "geometric" else "Step"
        self._labels["step"].value = join([step])
        self.boxes["step"].widget.description = f"{self.name.widget.description}: {step}"
        set_class(self._cells["spacing"], "gx-hidden", not name)
        for part, entry in self.boxes.items():
            entry.show(getattr(self.range, part))
            set_class(self._cells[part], "gx-hidden", not name or (part == "listed") != (self.range.spacing == "list"))

    def _on_name(self, name: str | None) -> None:
        self._propose(name or "", None)
        self._changed()

    def _on_spacing(self, spacing: Spacing | None) -> None:
        self._propose(self.range.name, spacing)
        self._changed()

    def _on_text(self, part: str, text: str) -> None:
        self.range = replace(self.range, **{part: text})  # type: ignore[arg-type]
        self._changed()


def _read_table(file: UploadedFile, experiment: Experiment[Any]) -> list[Row] | str:
    """The rows, or the reason why there are none, so that a cache keeps both."""
    try:
        return points.read_file(file.path, file.name, experiment)
    except ExplorerError as error:
        return str(error)


class SweepForm:
    def __init__(self, session: Session, changed: Callable[[], None]) -> None:
        self._session = session
        self._built_for: object = None
        self._values = lru_cache(2)(ValueRange.values)  # `axes` is called at each redraw, for up to 10,000 values
        self.rows = (AxisRow(session, "Parameter", changed), AxisRow(session, "Second parameter", changed))
        self.widget = box("gx-axes", *(row.widget for row in self.rows))
        self._changed = changed
        self._read_table = lru_cache(1)(_read_table)
        self.table: UploadedFile | None = None
        hint = "Keep only the rows and columns that describe the jobs."
        self.upload = Upload(
            "Open a table of jobs…", self._open_table, hint, accept=".csv,.tsv,.txt", limit=points.MAX_BYTES
        )

    def close_table(self) -> None:
        if self.table:
            self.table.path.unlink(missing_ok=True)
        self.table = None
        set_class(self.widget, "gx-hidden", False)

    def _open_table(self, file: UploadedFile) -> None:
        with self._session.lock:
            self.close_table()
            self.table = file
            set_class(self.widget, "gx-hidden", True)
            self._changed()

    def show(self, state: State) -> None:
        """Proposes new values when the experiment, the device or the operands change."""
        key = (state.experiment.name, state.props and state.props.info, tuple(state.operands))
        if key == self._built_for:
            return
        self._built_for, on_gpu = key, state.props is not None and state.props.info.kind == "cuda"
        titles = {"size": "size (all sizes)"} | {field.name: field.label for field in state.experiment.fields}
        excluded = {"device", *(() if on_gpu else ("cache",)), *(("size",) if state.operands else ())}
        options = [(titles.get(name, name), name) for name in sweepable(state.experiment) if name not in excluded]
        self.rows[0].set_options(options, "dtype" if state.operands else "size")
        self.rows[1].set_options([("None", ""), *options, *[("device", "device")] * on_gpu], "")

    def axes(self) -> dict[str, list[Any]]:
        """Raises ExplorerError for values that cannot be read. A table is read for the current experiment."""
        if self.table:
            rows = self._read_table(self.table, self._session.state.experiment)
            if isinstance(rows, str):
                raise ExplorerError(rows)
            return {"points": rows}
        first, second = (row.range for row in self.rows)
        if not first.name or first.name == second.name:
            raise ParameterError("Choose two different parameters, or None for the second.")
        state = self._session.state
        axes = {axis.name: self._values(axis, state.experiment) for axis in (first, second) if axis.name}
        devices = ("auto", "cpu", "cuda", *map(device_name, state.gpus))
        for name, choices in (("cache", CACHES), ("device", devices)):
            if wrong := [value for value in axes.get(name, ()) if value not in choices]:
                raise ParameterError(f"{name} must be one of {', '.join(choices)}; got {wrong[0]!r}.", name)
        return axes
