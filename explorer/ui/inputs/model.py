"""The state of "Your own matrices", with no widgets. Once every operand has a value, the session gets the set."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from explorer.core.text import sanitize
from explorer.engine.conversion import as_array
from explorer.engine.inputs import UserArray, flatten, with_loaded_operands
from explorer.experiments import find
from explorer.io.matrices import AmbiguousVariable, Loaded
from explorer.io.matrices.input_file import locate
from explorer.io.matrices.reader import not_finite
from explorer.server.allowed_files import offered
from explorer.ui.inputs.rejections import fitting_changes
from explorer.ui.state.model import State, Unresolved
from explorer.ui.state.session import Session
from explorer.ui.state.task_runner import TaskRunner
from explorer.ui.widgets.file_transfer import TempFolder, UploadedFile
from explorer.worker import Done, Event, Failure, Task, Update, tasks

SPARE_UPLOADS = 4  # the number of uploads that stay on disk while no operand uses them
_FIX = "Replace or remove it in “Your own matrices”, which gives the cause."


@dataclass(frozen=True, eq=False)
class InputSource:
    """A file or an array that can be an operand. The browser picks one from a list, and never names a path."""

    name: str  # the user's name for it
    path: Path | None = None
    value: Any = None  # in place of a path: an operand that was passed to the dashboard
    uploaded: bool = False

    def with_user_name(self, text: str) -> str:
        """Replaces the file's path in `text` by the name that the menu shows, if that is not the file's own name."""
        if self.path and self.name != self.path.name:
            text = text.replace(str(self.path), self.path.name).replace(self.path.name, self.name)
        return sanitize(text)


@dataclass(frozen=True)
class InputChoice:
    """A source, and how to read it."""

    source: InputSource
    variable: str | None = None
    options: dict[str, str] = field(default_factory=dict)


@dataclass(eq=False)
class OperandInput:
    """What the user has chosen for one operand, and what has been read from it."""

    choice: InputChoice | None = None
    variables: tuple[str, ...] = ()  # the names in a file that holds several matrices
    value: Any = None  # a Loaded or an array, once there is one
    array: Any = None
    notes: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()  # the reader's warnings, and the counts of NaN and infinite values
    error: str = ""
    rejected: bool = False  # the reader rejected the file's content or the options, so other options may help
    cancelled: bool = False
    progress: float | None = None  # the fraction read, or None unless the file is being read or waiting to be
    task: Task | None = None  # the last task that was started to read the file

    def set_choice(self, choice: InputChoice | None, value: Any) -> None:
        if not (choice and self.choice and choice.source is self.choice.source):
            self.variables = ()
        self.choice, self.error, self.rejected, self.cancelled = choice, "", False, False
        self.progress = 0.0 if choice and value is None else None
        self.set_value(value)

    def set_value(self, value: Any) -> None:
        self.value, self.array, self.notes, self.cautions = value, None, (), ()
        if isinstance(value, Loaded | UserArray):
            self.array, self.notes, self.cautions = value.array, value.notes, value.warnings
        elif value is not None:
            self.array = as_array("operand", value)
        if isinstance(self.array, np.ndarray):
            self.cautions += tuple(not_finite(self.array))
            self.notes = tuple(note for note in self.notes if note not in self.cautions)


@dataclass
class OperandSet:
    """The last complete set of one experiment's operands, and the settings that were made for it."""

    sources: dict[str, tuple[InputSource, str | None]]  # with the variable, by operand
    settings: dict[str, Any] = field(default_factory=dict)  # saved here while generated operands run


class UserInputs:
    """Keeps a separate set of operands for each experiment. Hold the session's lock when calling it.

    Files are read by `loader`, in a second worker that opens no device. A slow or damaged file therefore cannot
    freeze the page, and runs neither interrupt a read nor wait for one.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._temp = TempFolder()
        self._operands: dict[str, list[OperandInput]] = {}
        self._replaced: dict[str, dict[str, Any]] = {}  # the settings that the generated operands had
        self._sets: dict[str, OperandSet] = {}
        self._synced: dict[str, dict[str, Any]] = {}  # the session's operands, as `sync` last saw them
        self.sources = [InputSource(name, path) for name, path in offered().items()]
        self.reset: list[str] = []  # the settings that went with an earlier set of operands
        self.last_changed: OperandInput | None = None
        self.loader = TaskRunner(session.lock, session.publish)

    @property
    def operands(self) -> dict[str, OperandInput]:
        """The current experiment's operands, by name. A variable-length list always ends with an empty one."""
        experiment = self._session.state.experiment
        operands = self._operands.setdefault(experiment.name, [OperandInput() for _ in experiment.operand_names])
        if not experiment.variadic:
            return dict(zip(experiment.operand_names, operands, strict=True))
        while len(operands) > 2 and not (operands[-1].choice or operands[-2].choice):
            operands.pop()
        while len(operands) < 2 or all(operand.choice for operand in operands[-2:]):
            operands.append(OperandInput())
        return {f"{experiment.operand_names[0]}[{index}]": operand for index, operand in enumerate(operands)}

    @property
    def optional(self) -> list[str]:
        experiment, names = self._session.state.experiment, list(self.operands)
        return names[max(len(names) - 1, 2) :] if experiment.variadic else list(experiment.optional)

    @property
    def missing(self) -> list[str]:
        """The operands that still need a value. An optional operand needs one too, once a file is chosen for it."""
        optional = self.optional
        return [name for name, o in self.operands.items() if o.value is None and (o.choice or name not in optional)]

    def sync(self, state: State) -> None:
        """Picks up operands that reached the session in another way, such as from a notebook."""
        if waiting := [value for name, value in state.unresolved.items() if name in state.operands]:
            if waiting[0] != self.obstacle():  # a file was read while another job was on screen
                self._update_session()
            return
        given = flatten(state.experiment, state.operands)
        before = self._synced.get(state.experiment.name, {})
        self._synced[state.experiment.name] = given
        if not given or (given.keys() == before.keys() and all(given[name] is before[name] for name in given)):
            return
        for name in dict.fromkeys([*given, *self.operands]):
            operand, value = self.operands.get(name), given.get(name)
            is_path = isinstance(value, str | os.PathLike)
            if operand and operand.value is not value and operand.progress is None and not is_path:
                operand.set_choice(None if value is None else InputChoice(self._source_of(name, value)), value)
        self._sets[state.experiment.name] = OperandSet(self._sources_in_use())

    def add_arguments(self, operands: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        """Takes operands from a notebook that cannot run yet, because a file's variable is still to be chosen."""
        for name, value in flatten(self._session.state.experiment, operands).items():
            if isinstance(value, str | os.PathLike):
                path, variable = locate(value)
                self.sources.append(InputSource(path.name, path.absolute()))
                self.choose(self.operands[name], InputChoice(self.sources[-1], variable, dict(options)))
            else:
                self.choose(self.operands[name], InputChoice(self._source_of(name, value)))

    def add_upload(self, operand: OperandInput, file: UploadedFile) -> None:
        path = file.path.replace(self._temp.new_path("".join(file.path.suffixes)))
        self.sources.append(InputSource(file.name, path, uploaded=True))
        self.choose(operand, InputChoice(self.sources[-1]))
        used = {other.choice.source for others in self._operands.values() for other in others if other.choice}
        for age, source in enumerate([s for s in reversed(self.sources) if s.uploaded and s not in used]):
            if source.path and (age >= SPARE_UPLOADS or source.name == file.name):
                self.sources.remove(source)
                with suppress(OSError):  # on Windows the loader may have it open; it is removed with its folder
                    source.path.unlink()
        self._session.publish()

    def choose(self, operand: OperandInput, choice: InputChoice | None) -> None:
        """None clears the operand. A file is always read again, since a file on the server may have changed."""
        operand.set_choice(choice, choice.source.value if choice else None)
        self.loader.remove(operand.task)
        experiment = self._session.state.experiment
        if choice and operand.value is None:
            call, listener = (choice.source.path, choice.variable, choice.options), partial(self._on_read, operand)
            operand.task = Task(tasks.read_file, call, listener, label=f"Reading {sanitize(choice.source.name)}")
            self.loader.enqueue(operand.task, first=False)
        elif choice is None and experiment.variadic and operand in self._operands[experiment.name]:
            self._operands[experiment.name].remove(operand)
        self._on_change(operand if choice else None)

    def reread(self, operand: OperandInput, **changes: Any) -> None:
        """Reads the operand's file again, perhaps with another variable or other options."""
        if operand.choice:
            self.choose(operand, replace(operand.choice, **changes))

    def use_inputs(self) -> None:
        """Gives a complete set to the session. The sizes, and at first the dtype, then come from the operands."""
        state, experiment = self._session.state, self._session.state.experiment
        if self.missing:
            return
        values = {name: operand.value for name, operand in self.operands.items() if operand.value is not None}
        operands = {experiment.operand_names[0]: list(values.values())} if experiment.variadic else values
        inferred = _sizes(state)
        hidden, sources = _hidden_settings(state), self._sources_in_use()
        previous = self._sets.get(experiment.name)
        same = previous is None or all(sources.get(name, old) == old for name, old in previous.sources.items())
        if not state.operands:
            self._remember_generated()
            inferred.append("dtype")
        if same:
            settings = hidden | (previous.settings if previous else {})
        else:
            generated = self._replaced.get(experiment.name, {})
            settings = {name: generated[name] for name in hidden if name in generated}
        self.reset += [name for name in hidden if settings.get(name) != hidden[name] and not same]
        self._sets[experiment.name] = OperandSet(sources)
        self._session.change(*inferred, *hidden, *experiment.operand_names, **settings, **operands)

    def use_generated(self) -> None:
        """Goes back to generated operands, with their earlier settings. The user's choices are kept."""
        state, name = self._session.state, self._session.state.experiment.name
        if state.operands:
            hidden, self.reset = _hidden_settings(state), []
            if name in self._sets:
                self._sets[name].settings = hidden | self._sets[name].settings
            self._session.change(*state.experiment.operand_names, *hidden, **self._replaced.get(name, {}))

    def suggested_fixes(self) -> dict[str, Callable[[], None]]:
        """An action for each change of settings with which the operands' shapes would fit, by its button's label."""
        actions: dict[str, Callable[[], None]] = {}
        for changes in fitting_changes(self._session.state):
            label = " and ".join(f"{name} to {choice}" for name, choice in changes.items())
            actions[f"Set {label}"] = partial(self._session.change, **changes)
        return actions

    def close(self) -> None:
        with self._session.lock:
            self.loader.close()
            for held in (self._operands, self._sets, self._synced, self.sources):
                held.clear()
            self._temp.close()

    def _on_read(self, operand: OperandInput, event: Event) -> None:
        assert operand.choice is not None
        if isinstance(event, Update):
            operand.progress = event.value
            return
        source, operand.progress = operand.choice.source, None
        if isinstance(event, Failure):
            context = "" if event.rejected or event.code == "out_of_memory" else f"Cannot read {source.name}. "
            operand.error, operand.rejected = context + source.with_user_name(event.message), event.rejected
        elif not isinstance(event, Done):
            operand.cancelled = True
        elif isinstance(event.value, Loaded):
            operand.set_value(replace(event.value, source=source.with_user_name(event.value.source)))
        else:
            operand.variables = tuple(event.value)
        self._on_change(operand)

    def _on_change(self, operand: OperandInput | None) -> None:
        operands = self.operands.values()
        if operand is None or operand in operands:
            self.last_changed = operand
            self._update_session()
        else:  # the user has left its experiment; on return, show the operands that the experiment runs with
            self._synced.clear()
        self._session.publish()

    def _update_session(self) -> None:
        """Generated operands never take the place of a file that failed, or of a part of the user's set."""
        state, operands = self._session.state, self.operands.values()
        if not any(operand.choice for operand in operands):
            self.use_generated()
            self._sets.pop(state.experiment.name, None)
        elif (obstacle := self.obstacle()) is None:
            self.use_inputs()
        elif state.operands:
            self._session.change(**dict.fromkeys(state.operands, obstacle))
        else:
            self._remember_generated()
            self._session.change("dtype", **{state.experiment.operand_names[0]: obstacle})

    def obstacle(self) -> Unresolved | None:
        """Why the user's operands cannot run yet."""
        for name, operand in self.operands.items():
            if operand.choice and operand.error:
                return Unresolved(f"The file for {name}, {sanitize(operand.choice.source.name)}, was not read. {_FIX}")
        if missing := self.missing:
            names = f"{' and '.join(missing)} {'are' if len(missing) > 1 else 'is'}"
            return Unresolved(f"Your matrices will run once {names} ready.", pending=True)
        return None

    def _remember_generated(self) -> None:
        state = self._session.state
        visible = {name: state.params[name] for name in (*_sizes(state), "dtype") if name in state.params}
        self._replaced[state.experiment.name] = visible | _hidden_settings(state)

    def _sources_in_use(self) -> dict[str, tuple[InputSource, str | None]]:
        return {name: (o.choice.source, o.choice.variable) for name, o in self.operands.items() if o.choice}

    def _source_of(self, name: str, value: Any) -> InputSource:
        for source in self.sources:
            if source.value is value:
                return source
        label = value.source if isinstance(value, Loaded | UserArray) else f"your array {name}"
        self.sources.append(InputSource(label, value=value))
        return self.sources[-1]


def load_arguments(name: str, arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Reads the files among a dashboard's arguments, so that moving a slider does not read them again.

    If a file holds several matrices, the operands are returned separately, for `UserInputs.add_arguments`.
    """
    experiment, given = find(name), {key: value for key, value in arguments.items() if value is not None}
    try:
        return with_loaded_operands(experiment, given), {}
    except AmbiguousVariable:
        operands = {key: given.pop(key) for key in experiment.operand_names if key in given}
        return given, operands


def _sizes(state: State) -> list[str]:
    return [field.name for field in state.experiment.fields if field.kind in ("size", "count", "shape")]


def _hidden_settings(state: State) -> dict[str, Any]:
    """The parameters that were set in the collapsed section. They belong to the operands that they were set for."""
    return {
        f.name: state.arguments[f.name] for f in state.experiment.fields if f.advanced and f.name in state.arguments
    }
