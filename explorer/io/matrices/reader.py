"""Reads a matrix from a path: identifies the format, picks the variable, checks its size, and loads it."""

import os
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module

import numpy as np

from explorer.core import units
from explorer.core.arrays import HostArray
from explorer.core.errors import InsufficientMemoryError, ReadError, unknown
from explorer.io.matrices.base import AmbiguousVariable, Loaded, ReadLog, Variable, counted, listed, require_memory
from explorer.io.matrices.input_file import InputFile, locate
from explorer.io.matrices.options import ReadOptions

_PICKLE = "it is a Python pickle, which could run code and is never opened. Save the array with numpy.save."
_ARCHIVE = "it is an archive. Unpack it first."
_REJECTED = {
    rb"\x80[\x02-\x05]": _PICKLE,
    rb"\xd0\xcf\x11\xe0": "it is an old or password-protected workbook. Save it as a plain .xlsx or CSV.",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar": _ARCHIVE,
    rb"PAR1|ARROW1": "it is a Parquet or Arrow table. Save it as .npy or CSV.",
    rb"CDF[\x01\x02\x05]": "it is classic netCDF, and only netCDF-4 is read. Convert it with nccopy -k nc4.",
    rb"\x0e\x03\x13\x01": "it is HDF4, and only HDF5 is read. Convert it with h4toh5.",
    rb"RD[XA]\d\n|X\n\0\0": "it is in R's native format. Save the matrix with write.csv.",
    rb"Octave-1-[LB]": "it is in Octave's binary format. Save it with save -v7.",
    rb"ID3[\x02-\x04]|fLaC|OggS": "it is compressed audio. Convert it to WAV.",
    rb"\x89PNG|\xff\xd8\xff|%PDF-": "it is a picture or a document. Save the numbers as .npy or CSV.",
    rb"(?i)\s*<(!doctype|html|\?xml)": "it is a web page or XML. If it was downloaded, fetch the raw file.",
    rb"version https://git-lfs": "it is a Git LFS pointer. Fetch the data with git lfs pull.",
}
_BINARY = {
    rb"\x93NUMPY": "numpy_files",
    rb"\x89HDF\r\n\x1a\n|MATLAB 7\.3 MAT|MATLAB.{118}(\0\x02IM|\x02\0MI)": "hdf5",
    rb"MATLAB 5\.0 MAT|.{124}(\0\x01IM|\x01\0MI)": "matlab",
    rb"(RIFF|RIFX|RF64)....WAVE": "wav",
}


def read_matrix(
    path: str | os.PathLike[str],
    options: ReadOptions | None = None,
    variable: str | None = None,
    *,
    header_only: bool = False,
) -> Loaded:
    """Reads the matrix in a file, or in one variable or sheet of it, as in 'file.mat:name'.

    Pass a name that came from a file as `variable`, so that it cannot be mistaken for part of the path.
    With `header_only`, a file that declares its shape and dtype gives a placeholder array that takes no memory.
    Raises only ReadError and InsufficientMemoryError.
    """
    location, wanted = locate(path)
    file, wanted = location.name, variable or wanted
    with ExitStack() as stack:
        with _naming_the_file(file):
            source = stack.enter_context(InputFile(location, options or ReadOptions()))
            # Imported on demand, because importing SciPy, h5py or openpyxl takes longer than reading most files.
            entries = list(import_module(f"{__package__}.{_identify(source)}").entries(source))
        entry = _choose(file, entries, wanted)
        name = f"{file}:{entry.name}" if entry.name else file
        log = ReadLog()
        if wanted is None and len(entries) > 1:
            log.notes.append(f"Skipped what is not a matrix: {_others(entries)}.")
        with _naming_the_file(name):
            spec = entry.spec if header_only else None
            array = np.broadcast_to(np.zeros((), spec.dtype), spec.shape) if spec else _load(entry, log)
    vector = array.ndim == 1 or (array.ndim == 2 and 1 in array.shape)
    return Loaded(array, name, tuple(log.notes), vector, entry.signal_axes, tuple(log.warnings), log.sample_rate)


read_header = partial(read_matrix, header_only=True)


@contextmanager
def _naming_the_file(name: str) -> Iterator[None]:
    """Adds the file's name to a reader's error. On a damaged file, the libraries raise errors of any class."""
    prefix = f"Cannot read {name}:"
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (ReadError, InsufficientMemoryError) as error:
        raise type(error)(f"{prefix} {error}") from None
    except MemoryError:
        raise InsufficientMemoryError(f"{prefix} memory ran out. Save a smaller part of it.") from None
    except PermissionError:
        raise ReadError(f"{prefix} permission was denied. Check its permissions, or close any app using it.") from None
    except ImportError as error:
        raise ReadError(f"{prefix} {error}. Install that package.") from error
    except Exception as error:
        cause = " ".join(str(error).split())[:120] or type(error).__name__
        raise ReadError(f"{prefix} it is damaged or cut short ({cause}). Save or copy it again.") from error


def _identify(source: InputFile) -> str:
    """Returns the name of the module that reads this file. Each such module defines `entries(source)`.

    The first bytes decide, because file extensions are often wrong.
    """
    start, suffix = source.open().read(512), source.path.suffix.lower()
    if not start:
        raise ReadError("it is empty. Save it again.")
    for mark, reason in _REJECTED.items():
        if re.match(mark, start, re.DOTALL):
            raise ReadError(reason)
    binary = next((module for mark, module in _BINARY.items() if re.match(mark, start, re.DOTALL)), None)
    zipped = start.startswith((b"PK\x03\x04", b"PK\x05\x06"))
    if source.gzipped and (binary or zipped):
        raise ReadError("only text tables and Matrix Market are read through gzip. Unpack it first.")
    if zipped:
        return _zipped(source)
    if binary:
        return binary
    if suffix == ".mat" and (start.startswith(b"MATLAB") or b"\0" in start[:4]):  # version 4 has no signature
        return "matlab"
    if suffix in (".npy", ".npz", ".xlsx", ".wav") and not start.isascii():
        raise ReadError(f"it does not begin as a {suffix} file does, so it is damaged or misnamed. Save it again.")
    return _textual(source)


def _zipped(source: InputFile) -> str:
    with zipfile.ZipFile(source.path) as archive:
        names = archive.namelist()
    if "xl/workbook.xml" in names:
        return "xlsx"
    if any(name.endswith(".npy") for name in names) or not names:
        return "numpy_files"
    if any(name.endswith(".pkl") for name in names):
        raise ReadError(_PICKLE)
    if "content.xml" in names or "xl/workbook.bin" in names:
        raise ReadError("it is an OpenDocument or binary workbook. Save it as .xlsx or CSV.")
    raise ReadError(_ARCHIVE)


def _textual(source: InputFile) -> str:
    _, lines = next(source.blocks(), (1, []))
    start = "\n".join(lines[:20])
    if re.match(r"\s*%+MatrixMarket", start, re.IGNORECASE):
        return "mtx"
    if re.search(r"^[#%] name: .*\n[#%] type: ", start, re.MULTILINE):
        return "octave"
    if source.path.name.lower().endswith((".mtx", ".mtx.gz")):
        # Read as a table, a list of coordinates would be mistaken for a matrix with three columns.
        raise ReadError("its first line is not '%%MatrixMarket …'. Restore it or, for a plain table, rename it .txt.")
    return "text"


def _choose(file: str, entries: list[Variable], wanted: str | None) -> Variable:
    if len(entries) == 1 and not entries[0].name:
        if wanted is not None:
            raise ReadError(f"{file} holds one matrix and no variables. Remove {':' + wanted!r}.")
        return entries[0]
    for entry in entries:
        if entry.name == wanted:
            return entry
    matrices = [entry for entry in entries if not entry.non_matrix]
    names = [entry.name for entry in matrices]
    if not matrices:
        only = f", only {_others(entries)}" if entries else ""
        raise ReadError(f"{file} holds no matrix of numbers{only}. Save the matrix as a plain array.")
    if wanted is not None:
        raise ReadError(f"{file}: {unknown('variable', wanted, names)}")
    if len(matrices) > 1:
        sized = [f"{one.name} ({units.shape(one.spec.shape)})" if one.spec else one.name for one in matrices]
        message = f"{file} holds {len(names)} matrices: {listed(sized, 40)}. Name one, as in {file}:{names[0]}."
        raise AmbiguousVariable(message, names)
    return matrices[0]


def _others(entries: list[Variable]) -> str:
    return listed([f"{entry.name} ({entry.non_matrix})" for entry in entries if entry.non_matrix])


def _load(entry: Variable, log: ReadLog) -> HostArray:
    if spec := entry.spec:
        require_memory(spec.nbytes * entry.copies, f"its dense {units.shape(spec.shape)} {spec.dtype} array")
    array = entry.load(log)
    if not array.dtype.isnative:
        log.notes.append("Converted to this machine's byte order.")
        array = array.byteswap(inplace=array.flags.writeable).view(array.dtype.newbyteorder("="))
    log.notes.extend(not_finite(array))
    return array


def not_finite(array: HostArray) -> list[str]:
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
