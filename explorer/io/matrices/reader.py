"""From a path to a matrix: tell the format, pick the variable, check its size, read it, and describe it."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import numpy as np

from explorer.core import units
from explorer.core.arrays import Array
from explorer.core.errors import ExplorerError, InsufficientMemoryError, unknown
from explorer.io.matrices.base import AmbiguousVariable, Loaded, Unreadable, Variable, counted, listed, require_memory
from explorer.io.matrices.formats import identify
from explorer.io.matrices.input_file import InputFile, locate
from explorer.io.matrices.options import ReadOptions


def read_matrix(
    path: str | os.PathLike[str], options: ReadOptions | None = None, variable: str | None = None
) -> Loaded:
    """The matrix in a file, or in its variable or sheet 'file.mat:name'. Raises only ExplorerError.

    A name that came from a file goes in `variable`, where it can never be taken for part of a path.
    """
    return _read(path, options, False, variable)


def read_header(path: str | os.PathLike[str], options: ReadOptions | None = None) -> Loaded:
    """Like `read_matrix`, but where the file declares shape and dtype, a stand-in that takes no memory."""
    return _read(path, options, True, None)


def variables(path: str | os.PathLike[str]) -> list[str]:
    """The names of a file's matrices, or [] where its format holds one matrix without a name."""
    with _opened(path, None) as (_, entries, _):
        return [entry.name for entry in entries if entry.name and not entry.non_matrix]


def _read(path: str | os.PathLike[str], options: ReadOptions | None, header_only: bool, variable: str | None) -> Loaded:
    with _opened(path, options) as (file, entries, wanted):
        wanted = variable or wanted
        entry = _choose(file, entries, wanted)
        name = f"{file}:{entry.name}" if entry.name else file
        notes: list[str] = []
        if wanted is None and len(entries) > 1:
            notes.append(f"Skipped what is not a matrix: {_others(entries)}.")
        with _naming_the_file(name):
            if header_only and entry.spec:
                array = np.broadcast_to(np.zeros((), entry.spec.dtype), entry.spec.shape)
            else:
                array = _load(entry, notes)
    vector = array.ndim == 1 or (array.ndim == 2 and 1 in array.shape)
    return Loaded(array, name, tuple(notes), vector, entry.signal_axes)


@contextmanager
def _opened(
    path: str | os.PathLike[str], options: ReadOptions | None
) -> Iterator[tuple[str, list[Variable], str | None]]:
    file, wanted = locate(path)
    with _naming_the_file(file.name):
        source = InputFile(file, options or ReadOptions())
    with source:
        with _naming_the_file(file.name):
            source.estimate_size()
            # Imported on demand, since SciPy, h5py and openpyxl take longer to load than most files.
            entries = list(import_module(f"{__package__}.{identify(source)}").entries(source))
        yield file.name, entries, wanted


@contextmanager
def _naming_the_file(name: str) -> Iterator[None]:
    """Names the file in a rejection. The libraries raise errors of every class on damaged files."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (Unreadable, InsufficientMemoryError) as error:
        kind = InsufficientMemoryError if isinstance(error, InsufficientMemoryError) else ExplorerError
        raise kind(f"Cannot read {name}: {error}") from None
    except MemoryError:
        raise InsufficientMemoryError(f"Cannot read {name}: memory ran out. Save a smaller part of it.") from None
    except PermissionError:
        raise ExplorerError(
            f"Cannot read {name}: permission was denied. Check its rights, or close the program that has it."
        ) from None
    except ImportError as error:
        raise ExplorerError(f"Cannot read {name}: {error}. Install that package.") from error
    except Exception as error:
        cause = " ".join(str(error).split())[:120] or type(error).__name__
        raise ExplorerError(
            f"Cannot read {name}: it is damaged or cut short ({cause}). Save or copy it again."
        ) from error


def _choose(file: str, entries: list[Variable], wanted: str | None) -> Variable:
    if len(entries) == 1 and not entries[0].name:
        if wanted is not None:
            raise ExplorerError(f"{file} holds one matrix and no variables. Leave out {':' + wanted!r}.")
        return entries[0]
    for entry in entries:
        if entry.name == wanted:
            return entry
    matrices = [entry for entry in entries if not entry.non_matrix]
    names = [entry.name for entry in matrices]
    if not matrices:
        only = f", only {_others(entries)}" if entries else ""
        raise ExplorerError(f"{file} holds no matrix of numbers{only}. Save the matrix as a plain array.")
    if wanted is not None:
        raise ExplorerError(f"{file}: {unknown('variable', wanted, names)}")
    if len(matrices) > 1:
        sized = [f"{one.name} ({units.shape(one.spec.shape)})" if one.spec else one.name for one in matrices]
        raise AmbiguousVariable(
            f"{file} holds {len(names)} matrices: {listed(sized, 40)}. Name one, as in {file}:{names[0]}.",
            names,
        )
    return matrices[0]


def _others(entries: list[Variable]) -> str:
    return listed([f"{entry.name} ({entry.non_matrix})" for entry in entries if entry.non_matrix])


def _load(entry: Variable, notes: list[str]) -> Array:
    if spec := entry.spec:
        require_memory(spec.nbytes * entry.copies, f"its dense {units.shape(spec.shape)} {spec.dtype} array")
    array = entry.load(notes)
    if not array.dtype.isnative:
        notes.append("Converted to this machine's byte order.")
        array = array.byteswap(inplace=array.flags.writeable).view(array.dtype.newbyteorder("="))
    notes.extend(not_finite(array))
    return array


def not_finite(array: Array) -> list[str]:
    """Notes on the NaN and infinite values of a NumPy array."""
    if array.dtype.kind not in "fc":
        return []
    nans = infinities = 0
    for part in np.nditer(array, flags=["external_loop", "buffered", "zerosize_ok"], buffersize=1 << 16):
        if bad := int(np.count_nonzero(~np.isfinite(part))):
            found = int(np.count_nonzero(np.isnan(part)))
            nans, infinities = nans + found, infinities + bad - found
    counts = ((nans, "NaN value"), (infinities, "infinite value"))
    return [f"Holds {counted(count, noun)}." for count, noun in counts if count]
