"""What the readers return and raise, and the wording that they share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from explorer.core import host, units
from explorer.core.arrays import Array, Spec
from explorer.core.errors import ExplorerError, InsufficientMemoryError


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
class Variable:
    """One thing in a file, listed before any of its values is read. A file's only matrix has no name."""

    name: str
    load: Callable[[list[str]], Array]  # appends what it understood to the list of notes
    spec: Spec | None = None  # of what `load` returns, where the file declares it
    copies: float = 1  # the peak memory of `load`, in units of the array's size
    signal_axes: tuple[int, ...] | None = None
    non_matrix: str = ""  # what this is, if it is no matrix: "text", "empty"


def no_matrix(name: str, non_matrix: str) -> Variable:
    def reject(notes: list[str]) -> Array:
        raise Unreadable(f"it is {non_matrix}, not a matrix of numbers.")

    return Variable(name, reject, non_matrix=non_matrix)


def quoted(text: str) -> str:
    """A piece of a file, short and printable, for a message."""
    return repr(text if len(text) <= 40 else text[:39] + "…")


def listed(items: Sequence[object], limit: int = 5) -> str:
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def require_memory(nbytes: float, what: str, hint: str = "Save a smaller part of it.") -> None:
    free = host.free_memory()
    if nbytes > free:
        raise InsufficientMemoryError(
            f"{what} needs {units.size(nbytes)} of memory, and {units.size(free)} is free. {hint}"
        )


def dense(matrix: Any, notes: list[str]) -> Array:
    """A SciPy sparse matrix as an array. The caller has checked that it fits."""
    if hasattr(matrix, "check_format"):
        # toarray trusts the indices, and would write outside the array if they were damaged.
        matrix.check_format(full_check=True)
        if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
            raise ValueError("the sparse index is out of order")
    notes.append(f"Made dense from a sparse matrix of {counted(matrix.nnz, 'stored value')}.")
    return matrix.toarray()
