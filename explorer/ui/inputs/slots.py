"""What the user has put in the place of an operand: a file and the way to read it, or an array."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from explorer.core.arrays import Array
from explorer.engine.inputs import UserArray, as_array
from explorer.io.matrices import Loaded
from explorer.io.matrices.reader import not_finite


@dataclass(frozen=True, eq=False)
class InputSource:
    """Something that can fill a slot. A page chooses among these by position, and never names a path."""

    name: str  # the user's name for it
    path: Path | None = None
    value: Any = None  # in place of a path: an operand that was passed to the dashboard
    uploaded: bool = False


@dataclass(frozen=True)
class InputChoice:
    source: InputSource
    variable: str | None = None
    options: dict[str, str] = field(default_factory=dict)


@dataclass(eq=False)
class OperandInput:
    choice: InputChoice | None = None
    variables: tuple[str, ...] = ()  # of a file that holds several
    value: Any = None  # a Loaded or an array, once there is one
    array: Array = None
    notes: tuple[str, ...] = ()
    problem: str = ""
    progress: float | None = None  # while it waits to be read, or is being read

    def fill(self, choice: InputChoice | None, value: Any = None) -> None:
        if not (choice and self.choice and choice.source is self.choice.source):
            self.variables = ()
        self.choice, self.problem = choice, ""
        self.progress = 0.0 if choice and value is None else None
        self.hold(value)

    def hold(self, value: Any) -> None:
        self.value, self.array, self.notes = value, None, ()
        if isinstance(value, Loaded | UserArray):
            self.array, self.notes = value.array, value.notes
        elif value is not None:
            self.array = as_array("operand", value)
            self.notes = tuple(not_finite(self.array)) if isinstance(self.array, np.ndarray) else ()
