"""The rules of "Your own matrices", with no widgets: slots are filled, and a full set goes to the session."""

import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from explorer.engine.inputs import UserArray, flatten, with_loaded_operands
from explorer.experiments import find
from explorer.io.matrices import AmbiguousVariable, Loaded
from explorer.io.matrices.input_file import locate
from explorer.server.allowed_files import offered
from explorer.ui.inputs.file_loader import FileLoader
from explorer.ui.inputs.slots import InputChoice, InputSource, OperandInput
from explorer.ui.state.model import State
from explorer.ui.state.session import Session
from explorer.ui.widgets.file_transfer import TempFolder, UploadedFile

SPARE_UPLOADS = 4  # kept on disk besides those that are in a slot


class UserInputs:
    """Each experiment keeps its own slots. Call it under the session's lock."""

    def __init__(self, session: Session, redraw: Callable[[], None]) -> None:
        self._session, self._redraw = session, redraw
        self._temp = TempFolder()
        self._slots: dict[str, list[OperandInput]] = {}
        self._generated: dict[str, dict[str, Any]] = {}  # the settings that the user's operands replaced
        self._followed: dict[str, dict[str, Any]] = {}
        self.sources = _server_files(offered())
        self.touched: OperandInput | None = None
        self.reader = FileLoader(session.runner.lock, self._changed, redraw)

    @property
    def slots(self) -> dict[str, OperandInput]:
        """The current experiment's, by name. A list of operands always ends with an empty one."""
        experiment = self._session.state.experiment
        slots = self._slots.setdefault(experiment.name, [OperandInput() for _ in experiment.operand_names])
        if not experiment.variadic:
            return dict(zip(experiment.operand_names, slots, strict=True))
        while len(slots) > 2 and not (slots[-1].choice or slots[-2].choice):
            slots.pop()
        while len(slots) < 2 or all(slot.choice for slot in slots[-2:]):
            slots.append(OperandInput())
        return {f"{experiment.operand_names[0]}[{place}]": slot for place, slot in enumerate(slots)}

    @property
    def optional(self) -> list[str]:
        experiment, slots = self._session.state.experiment, self.slots
        return list(slots)[max(len(slots) - 1, 2) :] if experiment.variadic else list(experiment.optional)

    @property
    def missing(self) -> list[str]:
        """The slots that keep the user's operands from running. One that was filled is never left out."""
        optional = self.optional
        return [n for n, slot in self.slots.items() if slot.value is None and (slot.choice or n not in optional)]

    def follow(self, state: State) -> None:
        """Puts in the slots any operands that came to the session in another way."""
        given = flatten(state.experiment, state.operands)
        before = self._followed.get(state.experiment.name, {})
        self._followed[state.experiment.name] = given
        if not given or (given.keys() == before.keys() and all(given[name] is before[name] for name in given)):
            return
        for name in dict.fromkeys([*given, *self.slots]):
            slot, value = self.slots.get(name), given.get(name)
            if slot and slot.value is not value and slot.progress is None and not isinstance(value, str | os.PathLike):
                slot.fill(None if value is None else InputChoice(self._source_of(name, value)), value)

    def take(self, operands: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        """Operands from the notebook, among them a file whose variable is still to be picked."""
        for name, value in flatten(self._session.state.experiment, operands).items():
            if isinstance(value, str | os.PathLike):
                path, variable = locate(value)
                self.sources.append(InputSource(path.name, path.absolute()))
                self.choose(self.slots[name], InputChoice(self.sources[-1], variable, dict(options)))
            else:
                self.choose(self.slots[name], InputChoice(self._source_of(name, value)))

    def receive(self, slot: OperandInput, file: UploadedFile) -> None:
        path = file.path.replace(self._temp.new_path("".join(file.path.suffixes)))
        self.sources.append(InputSource(file.name, path, uploaded=True))
        self.choose(slot, InputChoice(self.sources[-1]))
        used = {slot.choice.source for slots in self._slots.values() for slot in slots if slot.choice}
        spare = [source for source in self.sources if source.uploaded and source not in used]
        for source in [s for place, s in enumerate(spare[::-1]) if place >= SPARE_UPLOADS or s.name == file.name]:
            self.sources.remove(source)
            _remove(source.path)
        self._redraw()

    def choose(self, slot: OperandInput, choice: InputChoice | None) -> None:
        """None empties the slot. A file is read anew, since one on the server may have changed."""
        slot.fill(choice, choice.source.value if choice else None)
        self.reader.update(slot)
        experiment = self._session.state.experiment
        if choice is None and experiment.variadic and slot in self._slots[experiment.name]:
            self._slots[experiment.name].remove(slot)
        self._changed(slot if choice else None)

    def amend(self, slot: OperandInput, **changes: Any) -> None:
        if slot.choice:
            self.choose(slot, replace(slot.choice, **changes))

    def use(self) -> None:
        """Hands a full set to the session. The sizes, and at first the dtype, then come from the operands."""
        state, experiment = self._session.state, self._session.state.experiment
        if self.missing:
            return
        values = {name: slot.value for name, slot in self.slots.items() if slot.value is not None}
        operands = {experiment.operand_names[0]: list(values.values())} if experiment.variadic else values
        implied = [field.name for field in experiment.fields if field.kind in ("size", "count", "shape")]
        if not state.operands:
            implied.append("dtype")
            self._generated[experiment.name] = {name: state.params[name] for name in implied if name in state.params}
        self._session.change(*implied, *experiment.operand_names, **operands)

    def generate(self) -> None:
        """Goes back to generated operands, of the sizes that they had. The slots stay filled."""
        experiment = self._session.state.experiment
        if self._session.state.operands:
            self._session.change(*experiment.operand_names, **self._generated.get(experiment.name, {}))

    def suggested_fixes(self, rejection: str) -> dict[str, Callable[[], None]]:
        """The choices that a refusal suggests, such as trans_b='T', by their labels."""
        return {
            f"Set {field.name} to {choice}": partial(self._session.change, **{field.name: choice})
            for field in self._session.state.experiment.fields
            for choice in field.choices
            if f"{field.name}={choice!r}" in rejection and self._session.state.arguments.get(field.name) != choice
        }

    def close(self) -> None:
        self.reader.close()
        self._slots.clear()
        self._followed.clear()
        self.sources.clear()
        self._temp.close()

    def _changed(self, slot: OperandInput | None) -> None:
        slots = self.slots.values()
        if slot is None or slot in slots:  # and not of an experiment that the user has left since
            self.touched = slot
            if not self.missing:
                self.use()
            elif all(other.progress is None for other in slots):
                self.generate()
        else:
            self._followed.clear()  # so that its slots will show what it runs with
        self._redraw()

    def _source_of(self, name: str, value: Any) -> InputSource:
        for source in self.sources:
            if source.value is value:
                return source
        self.sources.append(
            InputSource(value.source if isinstance(value, Loaded | UserArray) else f"your array {name}", value=value)
        )
        return self.sources[-1]


def read_once(name: str, arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments with their files read, so that no slider reads them again, and the operands left for `take`."""
    experiment, given = find(name), {key: value for key, value in arguments.items() if value is not None}
    try:
        return with_loaded_operands(experiment, given), {}
    except AmbiguousVariable:
        operands = {key: given.pop(key) for key in experiment.operand_names if key in given}
        return given, operands


def _server_files(paths: list[Path]) -> list[InputSource]:
    """Files of the same name are told apart by their folders."""
    counts = Counter(path.name for path in paths)
    return [
        InputSource(path.name if counts[path.name] == 1 else f"{path.parent.name}/{path.name}", path) for path in paths
    ]


def _remove(path: Path | None) -> None:
    try:
        if path:
            path.unlink()
    except OSError:  # Windows, while the reader still has it open; it goes with its folder
        return
