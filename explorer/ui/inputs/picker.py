"""One operand's card: where it comes from, how it is read, and what was understood."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets

from explorer.core import units
from explorer.core.text import sanitize
from explorer.io.matrices import ReadOptions
from explorer.io.matrices.options import SEPARATORS
from explorer.ui.inputs.file_loader import CANCELLED
from explorer.ui.inputs.model import UserInputs
from explorer.ui.inputs.preview import preview
from explorer.ui.inputs.slots import InputChoice, InputSource, OperandInput
from explorer.ui.widgets.basic import Input, Markup, box, html, new, progress_bar, set_class, tag
from explorer.ui.widgets.clickable_html import ClickableHtml, button
from explorer.ui.widgets.file_transfer import Upload

_BINARY = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".wav", ".mtx", ".mtx.gz")
_MENUS = {"separator": list(SEPARATORS), "decimal": ["point", "comma"]}
_INSTEAD = "Name it at launch instead, with gpu-explorer --files FILE, or give its path to gpu-explorer run."

Locked = Callable[[Callable[..., None]], Callable[..., None]]


class OperandPicker:
    def __init__(self, operands: UserInputs, slot: OperandInput, locked: Locked) -> None:
        self._operands, self._slot, self._locked = operands, slot, locked
        self._shown: tuple[object, ...] = ()
        self._unfolded: InputSource | None = None  # the file whose read options are open
        self.head, self.facts = ClickableHtml("gx-operand-head"), ClickableHtml("gx-operand-facts")
        self.upload = Upload("Upload…", locked(partial(operands.receive, slot)), instead=_INSTEAD)
        self.source = Input(new(ipywidgets.Dropdown, tooltip="A file that is already here"), locked(self._on_source))
        self.variable = Input(new(ipywidgets.Dropdown, tooltip="Variable or sheet"), locked(self._on_variable))
        self.options: dict[str, Input] = {}
        self._options = box("gx-stack gx-read gx-hidden")
        self._picker = box("gx-row gx-variable", html("gx-label", "variable"), self.variable.widget)
        self._intake = box("gx-chooser", self.upload, self.source.widget)
        self.widget = box("gx-stack gx-operand", self.head, self._intake, self._picker, self.facts, self._options)

    def show(self, name: str, optional: bool, remarks: list[str], rejection: str) -> None:
        slot, sources = self._slot, tuple(self._operands.sources)
        now = (name, optional, remarks, rejection, sources, slot.choice, id(slot.value), slot.problem, slot.progress)
        if now == self._shown:
            return
        self._shown, choice = now, slot.choice
        self.head.fill(*_head(name, optional, slot), actions={"empty": self._locked(self._empty)})
        self.source.show(
            choice.source if choice else "", [("or choose…", ""), *((sanitize(s.name), s) for s in sources)]
        )
        set_class(self.source.widget, "gx-hidden", not sources)
        names = [("choose one…", ""), *((sanitize(variable), variable) for variable in slot.variables)]
        self.variable.show(choice.variable if choice and choice.variable in slot.variables else "", names)
        set_class(self._picker, "gx-hidden", not slot.variables)
        if choice and (choice.options or "read option" in slot.problem):
            self._unfolded = choice.source
        self._show_options()
        offer = choice and choice.source is not self._unfolded and slot.progress is None and _is_text(choice.source)
        link = button("gx-link", "options", "Read options") if offer else ""
        actions = {"options": self._locked(partial(self._unfold, name, optional, remarks, rejection))}
        actions["again"] = self._locked(partial(self._operands.amend, slot))
        suggested_fixes = self._operands.suggested_fixes(rejection)
        self.facts.fill(
            *_facts(slot, remarks, rejection, list(suggested_fixes)), link, actions=actions | suggested_fixes
        )
        set_class(self.widget, "gx-has-error", bool(slot.problem or rejection))

    def _show_options(self) -> None:
        choice = self._slot.choice
        shown = choice is not None and choice.source is self._unfolded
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
        about = ReadOptions.model_fields[key].description
        if key in _MENUS:
            widget = new(ipywidgets.Dropdown, tooltip=about)
        else:
            widget = new(ipywidgets.Text, continuous_update=False, placeholder="auto", tooltip=about)
        return Input(widget, self._locked(partial(self._on_option, key)))

    def _unfold(self, *shown: Any) -> None:
        self._unfolded, self._shown = self._slot.choice.source if self._slot.choice else None, ()
        self.show(*shown)

    def _empty(self) -> None:
        self._operands.choose(self._slot, None)

    def _on_source(self, source: object) -> None:
        self._operands.choose(self._slot, InputChoice(source) if isinstance(source, InputSource) else None)

    def _on_variable(self, variable: str | None) -> None:
        self._operands.amend(self._slot, variable=variable or None)

    def _on_option(self, key: str, text: str) -> None:
        options = {**(self._slot.choice.options if self._slot.choice else {}), key: text.strip()}
        self._operands.amend(self._slot, options={key: value for key, value in options.items() if value != ""})


def _is_text(source: InputSource) -> bool:
    return source.path is not None and not source.name.lower().endswith(_BINARY)


def _head(name: str, optional: bool, slot: OperandInput) -> list[Markup]:
    if slot.value is not None:
        about = tag("span", "gx-shape", f"{units.shape(slot.array.shape)} {slot.array.dtype}")
    else:
        about = tag("span", "gx-muted", "optional" if optional and not slot.choice else "")
    empty = button("gx-close", "empty", "×", title="Remove", aria_label=f"Remove {name}")
    return [tag("b", "", name), about, *([empty] if slot.choice else [])]


def _facts(slot: OperandInput, remarks: list[str], rejection: str, suggested_fixes: list[str]) -> list[Markup]:
    if slot.progress is not None:
        return [tag("p", "", "Reading…", role="status"), progress_bar(slot.progress)]
    if slot.problem == CANCELLED:
        return [tag("p", "", CANCELLED, role="status"), button("gx-link", "again", "Read it again")]
    if slot.problem:
        return [tag("p", "gx-rejection", slot.problem, role="alert")]
    if slot.value is None:
        return [tag("p", "", f"It holds {len(slot.variables):,} matrices. Choose one.")] if slot.variables else []
    lines = [tag("p", "gx-caution" * note.startswith("Holds "), sanitize(note)) for note in (*slot.notes, *remarks)]
    alert = [tag("p", "gx-rejection", rejection, role="alert")] if rejection else []
    return [*alert, *(button("gx-link", hint, hint) for hint in suggested_fixes), preview(slot.array), *lines]
