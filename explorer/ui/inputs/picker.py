"""The controls for one operand: where it comes from, how it is read, and a preview of what was read."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from ipywidgets import Dropdown, Text
from markupsafe import Markup

from explorer.core import units
from explorer.core.arrays import to_host
from explorer.core.text import sanitize
from explorer.io.matrices import ReadOptions
from explorer.io.matrices.options import SEPARATORS
from explorer.report.html import tag
from explorer.ui.inputs.model import InputChoice, InputSource, OperandInput, UserInputs
from explorer.ui.widgets.basic import Input, box, button, html, progress_bar, set_class
from explorer.ui.widgets.clickable_html import ClickableHtml
from explorer.ui.widgets.file_transfer import Upload

PREVIEW_SIDE = 4  # the most rows or columns in a preview, counting the ellipsis
_BINARY = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".nc", ".wav", ".mtx", ".mtx.gz")
_MENUS = {"separator": list(SEPARATORS), "decimal": ["point", "comma"]}
_LARGE_FILE_HINT = "For a larger file, start with gpu-explorer --files FILE, or give its path to gpu-explorer run."

Locked = Callable[[Callable[..., None]], Callable[..., None]]  # makes a callback hold the session's lock


class OperandPicker:
    def __init__(self, model: UserInputs, operand: OperandInput, locked: Locked) -> None:
        self._model, self._operand, self._locked = model, operand, locked
        self._shown: tuple[object, ...] = ()
        self._expanded: InputSource | None = None  # the file whose read options are open
        self.head, self.facts = ClickableHtml("gx-operand-head"), ClickableHtml("gx-operand-facts")
        self.upload = Upload("Upload…", locked(partial(model.add_upload, operand)), _LARGE_FILE_HINT)
        self.source = Input(Dropdown, locked(self._on_source), tooltip="A file or array that is already available")
        self.variable = Input(Dropdown, locked(self._on_variable), description="Variable or sheet")
        self.options: dict[str, Input] = {}
        self._options = box("gx-stack gx-read gx-hidden")
        self._variable_row = box("gx-row gx-variable", html("gx-label", "variable"), self.variable.widget)
        chooser = box("gx-chooser", self.upload, self.source.widget)
        self.widget = box("gx-stack gx-operand", self.head, chooser, self._variable_row, self.facts, self._options)

    def show(self, name: str, optional: bool, notes: list[str], rejection: str) -> None:
        operand, choice, sources = self._operand, self._operand.choice, tuple(self._model.sources)
        read = (id(operand.value), operand.error, operand.progress)
        key = (name, optional, notes, rejection, sources, choice, read)
        if key == self._shown:
            return
        self._shown = key
        clear = self._locked(partial(self._model.choose, operand, None))
        self.head.fill(*_head(name, optional, operand), actions={"clear": clear})
        menu = [("or choose…", ""), *((sanitize(source.name), source) for source in sources)]
        self.source.widget.description = f"Source of {name}"
        self.source.show(choice.source if choice else "", menu)
        set_class(self.source.widget, "gx-hidden", not sources)
        names = [("choose one…", ""), *((sanitize(variable), variable) for variable in operand.variables)]
        self.variable.show(choice.variable if choice and choice.variable in operand.variables else "", names)
        set_class(self._variable_row, "gx-hidden", not operand.variables)
        if choice and (choice.options or (operand.rejected and _is_text(choice.source))):
            self._expanded = choice.source
        self._show_options()
        closed = choice and choice.source is not self._expanded and operand.progress is None and _is_text(choice.source)
        link = button("gx-link", "options", "Read options") if closed else ""
        fixes = self._model.suggested_fixes() if rejection else {}
        actions = {"options": self._locked(partial(self._expand, name, optional, notes, rejection))}
        actions["reread"] = self._locked(partial(self._model.reread, operand))
        self.facts.fill(*_facts(operand, notes, rejection, list(fixes)), link, actions=actions | fixes)
        set_class(self.widget, "gx-has-error", bool(operand.error or rejection))

    def _show_options(self) -> None:
        choice = self._operand.choice
        shown = choice is not None and choice.source is self._expanded
        set_class(self._options, "gx-hidden", not shown)
        if choice is None or not shown:
            return
        if not self.options:
            self.options = {key: self._option(key) for key in ReadOptions.model_fields}
            rows = [box(f"gx-row gx-read-{key}", html("gx-label", key), v.widget) for key, v in self.options.items()]
            self._options.children = rows
        for key, control in self.options.items():
            value = str(choice.options.get(key, ""))
            menu = [("auto", ""), *((word, word) for word in dict.fromkeys([*_MENUS.get(key, ()), value]) if word)]
            control.show(value, menu if key in _MENUS else None)

    def _option(self, key: str) -> Input:
        changed, tooltip = self._locked(partial(self._on_option, key)), ReadOptions.model_fields[key].description
        if key in _MENUS:
            return Input(Dropdown, changed, description=key, tooltip=tooltip)
        return Input(Text, changed, continuous_update=False, placeholder="auto", description=key, tooltip=tooltip)

    def _expand(self, *shown: Any) -> None:
        self._expanded, self._shown = self._operand.choice.source if self._operand.choice else None, ()
        self.show(*shown)

    def _on_source(self, source: object) -> None:
        self._model.choose(self._operand, InputChoice(source) if isinstance(source, InputSource) else None)

    def _on_variable(self, variable: str | None) -> None:
        self._model.reread(self._operand, variable=variable or None)

    def _on_option(self, key: str, text: str) -> None:
        options = {**(self._operand.choice.options if self._operand.choice else {}), key: text.strip()}
        self._model.reread(self._operand, options={key: value for key, value in options.items() if value != ""})


def preview(array: Any) -> Markup:
    """The top left corner of an array, or of a batch's first matrix, as a table. Only those cells are read."""
    if array.size == 0:
        return Markup()
    matrix = array[(0,) * (array.ndim - 2)] if array.ndim >= 2 else array.reshape(1, -1)
    height, width = (side if side <= PREVIEW_SIDE else PREVIEW_SIDE - 1 for side in matrix.shape)
    width = min(width, 2) if array.dtype.kind == "c" else width
    more = [tag("td", "gx-more", "…")] * (matrix.shape[1] > width)
    rows = [
        tag("tr", "", *(tag("td", "", _number(value), title=str(value)) for value in row), *more)
        for row in to_host(matrix[:height, :width]).tolist()
    ]
    if matrix.shape[0] > height:
        rows.append(tag("tr", "gx-more", *[tag("td", "", "⋮")] * width))
    return tag("table", "gx-preview", *rows)


def _number(value: complex, sign: str = "") -> str:
    """Formats a number with as many digits as a cell has room for."""
    if isinstance(value, complex):
        return f"{_number(value.real)}{_number(value.imag, '+')}j"
    spellings = [f"{float(value):{sign}.{digits}g}" for digits in (5, 4, 3, 2)]
    spellings = [re.sub(r"e\+?(-?)0?", r"e\1", text).replace("nan", "NaN") for text in spellings]
    return next((text for text in spellings if len(text.lstrip("+-")) <= 6), spellings[-1])


def _is_text(source: InputSource) -> bool:
    return source.path is not None and not source.name.lower().endswith(_BINARY)


def _head(name: str, optional: bool, operand: OperandInput) -> list[str]:
    if operand.value is not None:
        about = tag("span", "gx-shape", f"{units.shape(operand.array.shape)} {operand.array.dtype}")
    else:
        about = tag("span", "gx-muted", "optional" if optional and not operand.choice else "")
    clear = button("gx-close", "clear", "×", title="Remove", aria_label=f"Remove {name}")
    return [tag("b", "", name), about, clear if operand.choice else ""]


def _facts(operand: OperandInput, notes: list[str], rejection: str, fixes: list[str]) -> list[Markup]:
    if operand.progress is not None:
        return [tag("p", "", "Reading…", role="status"), progress_bar(operand.progress)]
    if operand.cancelled:
        return [tag("p", "", "Reading was cancelled.", role="status"), button("gx-link", "reread", "Read it again")]
    if operand.error:
        return [tag("p", "gx-rejection", operand.error, role="alert")]
    if operand.value is None:
        count = len(operand.variables)
        return [tag("p", "", f"The file holds {count:,} matrices. Choose one.")] if count else []
    lines = [tag("p", "gx-caution", sanitize(caution)) for caution in operand.cautions]
    lines += [tag("p", "", sanitize(note)) for note in (*operand.notes, *notes)]
    alert = [tag("p", "gx-rejection", rejection, role="alert")] if rejection else []
    return [*alert, *(button("gx-link", fix, fix) for fix in fixes), preview(operand.array), *lines]
