"""One control for each kind of parameter. A control passes on what was entered; the plan judges it."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets

from explorer.experiments.common.params import Field
from explorer.ui.widgets.basic import Input, Widget, box, dispose, html, join, new, set_class, tag

MOST_SLIDERS = 6  # for the dimensions of one shape
SCALARS = tuple(step / 20 for step in range(-40, 41))

Changed = Callable[[Any], None]


class Control:
    """A labelled row, with room beneath for a refusal. `changed` gets None for a box that was emptied."""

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
        self.slider = _slider(field, changed)
        self.box = _text_box(field, changed)
        super().__init__(field, self.slider.widget, self.box.widget)

    def show(self, value: Any) -> None:
        self.box.show(_as_text(value, ", "))
        _point_at(self.slider, value)


class ShapeControl(Control):
    """A box for the whole shape, and a slider for each of its dimensions."""

    def __init__(self, field: Field, changed: Changed, linked: Callable[[], bool]) -> None:
        self.box = _text_box(field, changed)
        self.sliders: list[Input] = []
        self.dims: tuple[int, ...] = ()
        self._changed, self._linked = changed, linked
        self._rack = box("gx-sliders")
        super().__init__(field, self.box.widget, self._rack)

    def show(self, value: Any) -> None:
        self.box.show(_as_text(value, "×"))
        self.dims = sizes_in(value) or self.dims
        count = len(self.dims) if len(self.dims) <= MOST_SLIDERS else 0
        if count != len(self.sliders):
            old, self.sliders = self.sliders, [self._slider(place) for place in range(count)]
            self._rack.children = [slider.widget for slider in self.sliders]
            for slider in old:
                dispose(slider.widget)
        for slider, dim in zip(self.sliders, self.dims, strict=False):
            _point_at(slider, dim)

    def lock(self, locked: bool) -> None:
        for part in (self.box, *self.sliders):
            part.widget.disabled = locked

    def _slider(self, place: int) -> Input:
        def moved(size: int) -> None:
            dims = enumerate(self.dims)
            self._changed(tuple(size if self._linked() or index == place else dim for index, dim in dims))

        return _slider(self.field, moved)


class Menu(Control):
    def __init__(self, field: Field, changed: Changed) -> None:
        self.menu = Input(new(ipywidgets.Dropdown, options=field.choices, tooltip=field.help), changed)
        super().__init__(field, self.menu.widget)

    def show(self, value: Any) -> None:
        self.menu.show(value if value in self.field.choices else None)


class Toggle(Control):
    def __init__(self, field: Field, changed: Changed) -> None:
        self.tick = Input(new(ipywidgets.Checkbox, indent=False, tooltip=field.help), changed)
        super().__init__(field, self.tick.widget)

    def show(self, value: Any) -> None:
        self.tick.show(bool(value))


def control_for(field: Field, changed: Changed, linked: Callable[[], bool]) -> Control:
    if field.kind == "shape":
        return ShapeControl(field, changed, linked)
    kinds = {"size": Slider, "count": Slider, "scalar": Slider, "choice": Menu, "flag": Toggle}
    control: Control = kinds.get(field.kind, TextBox)(field, changed)
    return control


def slider_stops(largest: int) -> tuple[int, ...]:
    """Round sizes at even steps of the logarithm: four to each doubling."""
    rungs = {(quarters << power) // 4 for power in range(largest.bit_length()) for quarters in (4, 5, 6, 7)}
    return tuple(sorted({rung for rung in rungs if rung < largest} | {largest}))


def sizes_in(value: Any) -> tuple[int, ...]:
    """The sizes in a number, a shape, or the text of either; none if it is anything else."""
    parts = re.split(r"\s*[x×,]\s*", _as_text(value, "x").strip())
    return tuple(map(int, parts)) if all(part.isdecimal() and len(part) < 19 for part in parts) else ()


def _slider(field: Field, changed: Changed) -> Input:
    stops = SCALARS if field.kind == "scalar" else slider_stops(field.largest)
    return Input(new(ipywidgets.SelectionSlider, options=stops, readout=False, tooltip=field.help), changed)


def _text_box(field: Field, changed: Changed) -> Input:
    widget = new(ipywidgets.Text, continuous_update=False, tooltip=field.help, placeholder="default")
    return Input(widget, lambda text: changed(text.strip() or None))


def _point_at(slider: Input, value: Any) -> None:
    try:
        number = complex(value).real
    except (TypeError, ValueError, OverflowError):
        return
    if math.isfinite(number):
        stops: Sequence[float] = slider.widget.options
        number = min(max(number, stops[0]), stops[-1])
        slider.show(min(stops, key=lambda stop: abs(stop - number)))


def _as_text(value: Any, separator: str) -> str:
    if isinstance(value, tuple | list):
        return separator.join(map(str, value))
    if isinstance(value, complex | float):
        return str(value).strip("()").removesuffix(".0")
    return "" if value is None else str(value)
