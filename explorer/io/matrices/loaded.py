"""What the readers return and raise, and the wording that they share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from explorer.core.arrays import Array, Spec
from explorer.core.errors import ExplorerError


@dataclass(frozen=True)
class Loaded:
    """A NumPy array in native byte order, and what was understood on the way to it."""

    array: Array
    source: str  # the file's name without its folders, and ":variable" where it holds named ones
    notes: tuple[str, ...] = ()
    vector: bool = False  # a single row or column, which may serve as a vector
    signal_axes: tuple[int, ...] | None = None  # the axes along which a recording's samples run


class AmbiguousVariable(ExplorerError):
    """The file holds several matrices, and none was named."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = list(names)


class Unreadable(ExplorerError):
    """A reader's rejection. The file's name is put before the message on the way out."""


@dataclass(frozen=True)
class Entry:
    """One thing in a file, listed before any of its values is read. A file's only matrix has no name."""

    name: str
    load: Callable[[list[str]], Array]  # appends what it understood to the list of notes
    spec: Spec | None = None  # of what `load` returns, where the file declares it
    copies: float = 1  # the peak memory of `load`, in units of the array's size
    signal_axes: tuple[int, ...] | None = None
    instead: str = ""  # what this is, if it is no matrix: "text", "empty"


def no_matrix(name: str, instead: str) -> Entry:
    def reject(notes: list[str]) -> Array:
        raise Unreadable(f"it is {instead}, not a matrix of numbers.")

    return Entry(name, reject, instead=instead)


def quoted(text: str) -> str:
    """A piece of a file, short and printable, for a message."""
    return repr(text if len(text) <= 40 else text[:39] + "…")


def listed(items: Sequence[object], most: int = 5) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
