"""Matrix Market files.

The values go through numpy.loadtxt rather than scipy.io.mmread, which silently reads 1.5D+02 as 1.5 and 2,5
as 2, and fills a symmetric array that was cut short with zeros.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from explorer.core.arrays import HostArray, Spec
from explorer.core.errors import ReadError
from explorer.io.matrices.base import ReadLog, Variable, counted, quoted, require_memory
from explorer.io.matrices.input_file import InputFile
from explorer.io.matrices.layout import TableLayout
from explorer.io.matrices.matlab_arrays import to_complex
from explorer.io.matrices.table import TableReader

# Each field's dtype, and the cells that one value takes.
_FIELDS = {
    "real": (np.float64, 1),
    "double": (np.float64, 1),
    "integer": (np.int64, 1),
    "unsigned-integer": (np.uint64, 1),
    "complex": (np.complex128, 2),
    "pattern": (np.float64, 0),
}
_MIRRORS = {"general": None, "symmetric": np.positive, "skew-symmetric": np.negative, "hermitian": np.conjugate}


@dataclass(frozen=True)
class _MtxHeader:
    sparse: bool
    field: str
    symmetry: str
    shape: tuple[int, int]
    stored: int
    end: int  # the number of the header's last line


def entries(source: InputFile) -> Iterator[Variable]:
    header = _header(source)
    spec = Spec(header.shape, np.dtype(_FIELDS[header.field][0]))
    yield Variable("", lambda log: _load(source, header, log), spec)


def _header(source: InputFile) -> _MtxHeader:
    lines = (pair for first, block in source.blocks() for pair in enumerate(block, first) if pair[1].strip())
    _, banner = next(lines)
    match banner.lower().split()[1:]:
        case ["matrix", "coordinate" | "array" as form, field, symmetry] if field in _FIELDS and symmetry in _MIRRORS:
            sparse = form == "coordinate"
        case _:
            raise ReadError("its first line should be like '%%MatrixMarket matrix coordinate real general'.")
    end, line = next((pair for pair in lines if not pair[1].lstrip().startswith("%")), (0, ""))
    sizes = line.split()
    if len(sizes) != 2 + sparse or not all(size.isdecimal() for size in sizes):
        wanted = "rows, columns and entries" if sparse else "rows and columns"
        raise ReadError(f"the line after the comments should give the numbers of {wanted}, not {quoted(line)}.")
    rows, cols, *stored = map(int, sizes)
    if symmetry != "general" and rows != cols:
        raise ReadError(f"line {end} declares {rows}×{cols}, but a {symmetry} matrix is square.")
    triangle = rows * (rows + (-1 if symmetry == "skew-symmetric" else 1)) // 2
    count = stored[0] if sparse else rows * cols if symmetry == "general" else triangle
    return _MtxHeader(sparse, field, symmetry, (rows, cols), count, end)


def _load(source: InputFile, header: _MtxHeader, log: ReadLog) -> HostArray:
    dtype, parts = _FIELDS[header.field]
    width = 2 * header.sparse + parts
    require_memory(8 * header.stored * (width + 4), f"its list of {header.stored:,} entries")
    reader = TableReader(TableLayout(header.end + 1, width), log, suggest_options=False)
    table = reader.read(source.blocks(), source.size, max_rows=header.stored)
    if len(table) != header.stored:
        found = "more" if len(table) > header.stored else f"{len(table):,}"
        raise ReadError(
            f"line {header.end} declares {counted(header.stored, 'value')}, and {found} follow, "
            "so it is cut short or damaged. Save or copy it again."
        )
    if table.dtype.kind == "c":
        raise ReadError("its complex values should each be written as two plain numbers.")
    values = to_complex(table[:, -2], table[:, -1]) if parts == 2 else table[:, -1] if parts else np.ones(len(table))
    if np.dtype(dtype).kind in "iu" and (values.astype(dtype) != values).any():
        raise ReadError("it declares integers, and holds other numbers. Change 'integer' to 'real' in line 1.")
    values = values.astype(dtype, copy=False)
    if not header.sparse and header.symmetry == "general":
        return values.reshape(header.shape, order="F")
    if header.sparse:
        rows, cols = _coordinates(table[:, :2], header)
        log.notes.append(f"Made dense from a sparse matrix of {counted(header.stored, 'stored value')}.")
    else:
        cols, rows = np.triu_indices(header.shape[0], int(header.symmetry == "skew-symmetric"))
    if not parts:
        log.notes.append("It stores only a pattern: each entry is read as 1.")
    return _assemble(values, rows, cols, header, log)


def _coordinates(pairs: HostArray, header: _MtxHeader) -> HostArray:
    inside = ((pairs >= 1) & (pairs <= header.shape) & (pairs == pairs.round())).all(axis=1)
    if not inside.all():
        at = int(inside.argmin())
        raise ReadError(
            f"entry {at + 1} is at row {pairs[at, 0]:g}, column {pairs[at, 1]:g}, outside its "
            f"{header.shape[0]}×{header.shape[1]}. Rows and columns count from 1."
        )
    return pairs.T.astype(np.int64) - 1


def _assemble(values: HostArray, rows: HostArray, cols: HostArray, header: _MtxHeader, log: ReadLog) -> HostArray:
    matrix = scipy.sparse.coo_array((values, (rows, cols)), shape=header.shape)
    matrix.sum_duplicates()
    if matrix.nnz < len(values):
        log.warnings.append("Entries with the same row and column were summed.")
    array: HostArray = matrix.toarray()
    if mirror := _MIRRORS[header.symmetry]:
        rows, cols = rows[rows != cols], cols[rows != cols]
        if array[cols, rows].any():
            raise ReadError(f"it is declared {header.symmetry}, but stores both triangles. Declare it general.")
        array[cols, rows] = mirror(array[rows, cols])
        log.notes.append(f"It is {header.symmetry}: the other triangle was filled in.")
    return array
