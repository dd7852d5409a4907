"""One control for each kind of parameter. A control passes on what was entered, and the session validates it."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets

from explorer.experiments.common.params import Field
from explorer.report.html import join, tag
from explorer.ui.state.model import Unresolved
from explorer.ui.widgets.basic import Input, Widget, box, dispose, html, set_class

MAX_SLIDERS = 6  # for the dimensions of one shape
SCALARS = tuple(step / 20 for step in range(-40, 41))

Changed = Callable[[Any], None]


class Control:
    """A labelled row, with room beneath it for an error message. `changed` gets None for a box that was emptied."""

    def __init__(self, field: Field, *parts: Widget) -> None:
        self.field = field
        self._inputs = parts
        self._message = html("gx-message")
        label = html("gx-label", tag("span", "", field.label, title=field.help))
        self.widget = box(f"gx-row gx-{field.kind} gx-field-{field.name}", label, *parts, self._message)

    def show(self, value: Any) -> None:
        raise NotImplementedError

    def show_error(self, message: str) -> None:
        self._message.value = join([message])
        set_class(self.widget, "gx-invalid", bool(message))

    def lock(self, locked: bool) -> None:
        for part in self._inputs:
            part.disabled = locked


class TextBox(Control):
    def __init__(self, field: Field, changed: Changed) -> None:
        self.box = _text_box(field, changed)
        super().__init__(field, self.box.widget)

    def show(self, value: Any) -> None:
        self.box.show(_as_text(value, ", "))


class Slider(Control):
    """A slider over round values, and a box for an exact one."""

    def __init__(self, field: Field, changed: Changed) -> None:
        self.slider = _slider(field, changed, field.label)
        self.box = _text_box(field, changed)
        super().__init__(field, self.slider.widget, self.box.widget)

    def show(self, value: Any) -> None:
        self.box.show(_as_text(value, ", "))
        _move_to(self.slider, value)


class ShapeControl(Control):
    """A box for the whole shape, and a slider for each of its dimensions."""

    def __init__(self, field: Field, changed: Changed, linked: Callable[[], bool]) -> None:
        self.box = _text_box(field, changed)
        self.sliders: list[Input] = []
        self.dims: tuple[int, ...] = ()
        self._changed, self._linked = changed, linked
        self._slider_box = box("gx-sliders")
        super().__init__(field, self.box.widget, self._slider_box)

    def show(self, value: Any) -> None:
        self.box.show(_as_text(value, "×"))
        self.dims = sizes_in(value) or self.dims
        count = len(self.dims) if len(self.dims) <= MAX_SLIDERS else 0
        if count != len(self.sliders):
            old, self.sliders = self.sliders, [self._slider(axis) for axis in range(count)]
            self._slider_box.children = [slider.widget for slider in self.sliders]
            for slider in old:
                dispose(slider.widget)
        for slider, dim in zip(self.sliders, self.dims, strict=False):
            _move_to(slider, dim)

    def lock(self, locked: bool) -> None:
        for part in (self.box, *self.sliders):
            part.widget.disabled = locked

    def _slider(self, axis: int) -> Input:
        def moved(size: int) -> None:
            dims = enumerate(self.dims)
            self._changed(tuple(size if self._linked() or index == axis else dim for index, dim in dims))

        return _slider(self.field, moved, f"{self.field.label}, dimension {axis + 1}")


class Menu(Control):
    def __init__(self, field: Field, changed: Changed) -> None:
        self.menu = Input(
            ipywidgets.Dropdown, changed, options=field.choices, description=field.label, tooltip=field.help
        )
        super().__init__(field, self.menu.widget)

    def show(self, value: Any) -> None:
        self.menu.show(value if value in self.field.choices else None)


class Toggle(Control):
    def __init__(self, field: Field, changed: Changed) -> None:
        self.checkbox = Input(ipywidgets.Checkbox, changed, indent=False, description=field.label, tooltip=field.help)
        super().__init__(field, self.checkbox.widget)

    def show(self, value: Any) -> None:
        self.checkbox.show(bool(value))


def control_for(field: Field, changed: Changed, linked: Callable[[], bool]) -> Control:
    if field.kind == "shape":
        return ShapeControl(field, changed, linked)
    kinds = {"size": Slider, "count": Slider, "scalar": Slider, "choice": Menu, "flag": Toggle}
    control: Control = kinds.get(field.kind, TextBox)(field, changed)
    return control


def slider_stops(largest: int) -> tuple[int, ...]:
    """Round sizes, spaced roughly logarithmically: four for each doubling."""
    stops = {(quarters << power) // 4 for power in range(largest.bit_length()) for quarters in (4, 5, 6, 7)}
    return tuple(sorted({stop for stop in stops if stop < largest} | {largest}))


def sizes_in(value: Any) -> tuple[int, ...]:
    """The sizes in a number, a shape, or the text of either. Empty for anything else."""
    if isinstance(value, Unresolved):
        return ()
    parts = re.split(r"\s*[x×,]\s*", _as_text(value, "x").strip())
    return tuple(map(int, parts)) if all(part.isdecimal() and len(part) < 19 for part in parts) else ()


def _slider(field: Field, changed: Changed, name: str) -> Input:
    stops = SCALARS if field.kind == "scalar" else slider_stops(field.largest)
    return Input(ipywidgets.SelectionSlider, changed, options=stops, readout=False, description=name, tooltip="")


def _text_box(field: Field, changed: Changed) -> Input:
    traits = {"continuous_update": False, "description": field.label, "tooltip": field.help, "placeholder": "default"}
    return Input(ipywidgets.Text, lambda text: changed(_typed(field, text.strip())), **traits)


def _typed(field: Field, text: str) -> str | Unresolved | None:
    """Accepts commas or spaces between thousands, since the page prints sizes with commas."""
    if field.kind in ("size", "count", "integer", "shape") and re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", text):
        return Unresolved(f"{text} has a decimal point. If you mean {text.replace('.', '')}, leave it out.", text)
    if re.fullmatch(r"[1-9]\d{0,2}(\s\d{3})+", text):
        text = ",".join(text.split())
    if field.kind not in ("size", "count", "integer", "number", "shape") or "," not in text:
        return text or None
    parts = re.split(r"\s*[x×]\s*", text)
    if not all(re.fullmatch(r"\d+|[1-9]\d{0,2}(,\d{3})+", part) for part in parts):
        return text
    joined = text.replace(",", "")
    if field.kind == "shape" and len(parts) == 1 and ",0" not in text:  # in a shape, a comma also separates sizes
        choices = f"Type {joined} for one size, or {text.replace(',', 'x')} for {text.count(',') + 1} sizes."
        return Unresolved(f"Is {text} one size or several? {choices}", text)
    return joined


def _move_to(slider: Input, value: Any) -> None:
    try:
        number = complex(value).real
    except (TypeError, ValueError, OverflowError):
        return
    if math.isfinite(number):
        stops: Sequence[float] = slider.widget.options
        number = min(max(number, stops[0]), stops[-1])
        slider.show(min(stops, key=lambda stop: abs(stop - number)))
        # accessibility.js announces the tooltip, if there is one, in place of the nearest stop.
        slider.widget.tooltip = "" if value == slider.widget.value else _as_text(value, ", ")


def _as_text(value: Any, separator: str) -> str:
    if isinstance(value, tuple | list):
        return separator.join(map(str, value))
    if isinstance(value, complex | float):
        return str(value).strip("()").removesuffix(".0")
    return "" if value is None else str(value)
