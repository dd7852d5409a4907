"""What the readers of all formats share: their types, the memory check, and helpers for messages.

A reader's error message starts in lower case, because `read_matrix` puts the file's name before it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from explorer.core import host, units
from explorer.core.arrays import HostArray, Spec
from explorer.core.errors import InsufficientMemoryError, ReadError


@dataclass(frozen=True)
class Loaded:
    """A NumPy array in native byte order, with notes on how the file was interpreted."""

    array: HostArray
    source: str  # the file's name without its folders, followed by ":variable" if the variable has a name
    notes: tuple[str, ...] = ()
    vector: bool = False  # a single row or column, which can be used as a vector
    signal_axes: tuple[int, ...] | None = None  # the axes along which a recording's samples run
    warnings: tuple[str, ...] = ()  # where data may have been lost or misread; none is repeated in `notes`
    sample_rate: float | None = None  # a recording's, in Hz


@dataclass
class ReadLog:
    """Collects a reader's routine notes, and its warnings that data may have been lost or misread."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    sample_rate: float | None = None  # in Hz, if the file states one


class AmbiguousVariable(ReadError):
    """The file holds several matrices, and none was named."""

    code = "ambiguous_variable"

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = list(names)


@dataclass(frozen=True)
class Variable:
    """A variable or sheet in a file, listed before its values are read. In a single-matrix format, `name` is empty."""

    name: str
    load: Callable[[ReadLog], HostArray]
    spec: Spec | None = None  # the shape and dtype that `load` returns, if the file declares them
    copies: float = 1  # the peak memory of `load`, in units of the array's size
    signal_axes: tuple[int, ...] | None = None
    non_matrix: str = ""  # what the variable holds, if not a matrix: "text", "empty"


def no_matrix(name: str, non_matrix: str) -> Variable:
    def reject(log: ReadLog) -> HostArray:
        raise ReadError(f"it is {non_matrix}, not a matrix of numbers.")

    return Variable(name, reject, non_matrix=non_matrix)


def quoted(text: str) -> str:
    """Shortens and escapes text from a file, for use in a message."""
    return repr(text if len(text) <= 40 else text[:39] + "…")


def listed(items: Sequence[object], limit: int = 5) -> str:
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rounding_warning(number: str) -> str:
    return (
        f"float64 cannot hold {quoted(number)}, which is read as {float(number):.17g}. Other values may be rounded too."
    )


def require_memory(nbytes: float, what: str, hint: str = "Save a smaller part of it.") -> None:
    """Call before allocating `nbytes`. Raises InsufficientMemoryError if that much is not free."""
    if nbytes > (free := host.free_memory()):
        sizes = f"needs {units.size(nbytes)} of memory, and {units.size(free)} is free"
        raise InsufficientMemoryError(f"{what} {sizes}. {hint}")


def dense(matrix: Any, log: ReadLog) -> HostArray:
    """Converts a SciPy sparse matrix to a dense array. The caller has checked that it fits."""
    if hasattr(matrix, "check_format"):
        # toarray trusts the indices, and would write outside the array if they were damaged.
        matrix.check_format(full_check=True)
        if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
            raise ValueError("the sparse index is out of order")
    log.notes.append(f"Made dense from a sparse matrix of {counted(matrix.nnz, 'stored value')}.")
    return np.asarray(matrix.toarray())
