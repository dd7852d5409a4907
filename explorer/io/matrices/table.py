"""Turns a table's lines into an array, a block at a time.

Each block goes to numpy.loadtxt. A block that NumPy rejects is read cell by cell, which accepts more number
formats and can name the line that has an error.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from explorer.core.arrays import HostArray
from explorer.core.errors import ReadError
from explorer.io.matrices import cells
from explorer.io.matrices.base import ReadLog, counted, quoted, require_memory, rounding_warning
from explorer.io.matrices.input_file import LineBlock
from explorer.io.matrices.layout import TableLayout

_FORTRAN_AND_MATLAB = str.maketrans("Ddi", "eej")
_CHECK_BYTES = 1 << 23  # bytes of values to read between checks of free memory
_LAST_LINES = 20


@dataclass
class TableReader:
    """Reads one table's values, and records what it skipped or interpreted, for the notes."""

    layout: TableLayout
    log: ReadLog
    separator: str = " "
    decimal: str | None = "."  # None until a cell shows it
    unit: str = "line"
    column_name: Callable[[int], str] = lambda column: str(column + 1)
    suggest_options: bool = True  # whether the read options apply, so that messages may name them
    empty: list[int] = field(default_factory=list)  # the first empty lines between rows
    empty_count: int = 0
    gaps: int = 0  # runs of empty lines between rows
    comments: int = 0
    grouped: str = ""  # the first number with thousands marks
    last_lines: deque[tuple[int, str]] = field(default_factory=lambda: deque(maxlen=_LAST_LINES))
    fault: tuple[int, int | None] | None = None  # the line that was rejected, and the column if one cell is to blame
    _missing: int = 0
    _rounded: str = ""  # the first number that is too large for float64 to hold exactly
    _gap: list[int] = field(default_factory=list)  # empty lines since the last row

    def read(self, blocks: Iterable[LineBlock], size: int = 0, max_rows: int | None = None) -> HostArray:
        """Returns rows × columns of float64 or complex128. `size`, the text's length, predicts the memory needed.

        Reading stops early once there are more than `max_rows` rows.
        """
        columns = self.layout.width - len(self.layout.skipped)
        # A bytearray grows in place, where joining the blocks would double the peak memory.
        store, checked = bytearray(), 0
        dtype: np.dtype[Any] = np.dtype(np.float64)
        for first, lines in blocks:
            skip = max(0, self.layout.start - first)
            values = self._block(first + skip, lines[skip:])
            self._rounded = self._rounded or self._find_rounded(lines[skip:], values)
            if values.dtype.kind == "c" and dtype.kind != "c":
                require_memory(4 * len(store), "it")
                store, dtype = bytearray(np.frombuffer(store).astype(values.dtype).data), values.dtype
            store += values.astype(dtype, copy=False).tobytes()
            if len(store) > checked + _CHECK_BYTES:
                checked = len(store)
                expected = size * values.nbytes / (sum(map(len, lines)) + len(lines))
                require_memory(max(expected - checked, _CHECK_BYTES), "judging by its start, the rest")
            if max_rows is not None and len(store) > max_rows * columns * dtype.itemsize:
                break
        if self._missing:
            self.log.warnings.append(f"Read {counted(self._missing, 'missing value')}, written NA, as NaN.")
        if self._rounded:
            self.log.warnings.append(rounding_warning(self._rounded))
        return np.frombuffer(store, dtype).reshape(-1, columns)

    def _find_rounded(self, lines: list[str], values: HostArray) -> str:
        """Finds an integer that lost digits in float64, or a number that became infinite."""
        parts = np.abs(np.concatenate([values.real, values.imag]) if values.dtype.kind == "c" else values)
        if not (large := set(parts[parts >= 2**53].tolist())):
            return ""
        mark = self.decimal or "."
        pattern = rf"(?<![\d{mark}])(?:\d{{16,}}+(?![{mark}eEdD])|\d[\d{mark}]*+[eEdD]\+?\d{{3,}})"
        for found in re.findall(pattern, "\n".join(lines)):
            text = str(found).replace(",", ".").translate(_FORTRAN_AND_MATLAB)
            if (value := float(text)) in large and (value == np.inf or (text.isdigit() and int(text) != value)):
                return text
        return ""

    def _block(self, first: int, lines: list[str]) -> HostArray:
        if self.decimal is None:
            self.decimal = self._find_decimal(first, lines)
        if not self._gap and (values := self._by_numpy(lines)) is not None:
            self.last_lines.extend(enumerate(lines[-_LAST_LINES:], first + max(0, len(lines) - _LAST_LINES)))
            return values
        numbered = list(self._content(first, lines))
        self.last_lines.extend(numbered[-_LAST_LINES:])
        ends = "" if self.separator == " " else self.separator + " "
        values = self._by_numpy([line.rstrip(ends) for _, line in numbered])
        return self._by_cell(numbered) if values is None else values

    def _content(self, first: int, lines: list[str]) -> Iterator[tuple[int, str]]:
        filler = self.separator + " \t\xa0\x0c\x1a" + ('"' if self.layout.width > 1 else "")
        for number, line in enumerate(lines, first):
            if not line.strip(filler):
                if len(self._gap) < 1000:
                    self._gap.append(number)
            elif cells.is_comment(line) and not self._opens_with_name(line):
                self.comments += 1
            else:
                self.gaps += bool(self._gap)
                self.empty_count += len(self._gap)
                self.empty += self._gap[: max(0, 5 - len(self.empty))]
                self._gap.clear()
                yield number, line

    def _opens_with_name(self, line: str) -> bool:
        """Whether a line such as '#1,2,3' is a row whose name begins like a comment."""
        if 0 not in self.layout.skipped:
            return False
        row = cells.split(line, self.separator)
        return len(row) == self.layout.width and cells.kind(row[-1]) == "number"

    def _by_numpy(self, lines: list[str]) -> HostArray | None:
        if not lines:
            return None
        if self.separator == " " and not all(map(str.isascii, lines)):  # NumPy splits at no-break spaces too
            return None
        if self.decimal == ",":
            text = "\n".join(lines)
            if "." in text or self.separator == ",":
                return None
            lines = text.replace(",", ".").split("\n")
        values = self._loadtxt(lines, np.float64)
        if values is not None or self.layout.text:
            return values
        text = "\n".join(lines).translate(_FORTRAN_AND_MATLAB)
        values = self._loadtxt(text.split("\n"), np.complex128 if "j" in text else np.float64)
        if values is not None and values.dtype.kind == "c" and self.layout.index and not values.imag.any():
            return None  # the i or j may have been in a row's name
        return values

    def _loadtxt(self, lines: list[str], dtype: type[Any]) -> HostArray | None:
        layout = self.layout
        converters: dict[Any, Any] = {column: self._skipper(column) for column in layout.skipped}
        try:
            values = np.loadtxt(
                lines,
                dtype,
                comments=None,
                delimiter=None if self.separator == " " else self.separator,
                converters=converters or None,
                quotechar='"',
                ndmin=2,
            )
        except (ValueError, IndexError):
            return None
        if values.shape != (len(lines), layout.width):
            return None
        return np.delete(values, list(layout.skipped), axis=1) if converters else values

    def _skipper(self, column: int) -> Callable[[str], float]:
        def skip(cell: str) -> float:
            if not self._may_skip(column, cell.strip()):
                raise ValueError(cell)
            return 0.0

        return skip

    def _may_skip(self, column: int, cell: str) -> bool:
        if column < self.layout.margin:
            return not cell
        return column < self.layout.margin + self.layout.index or cells.kind(cell) != "number"

    def _by_cell(self, numbered: Sequence[tuple[int, str]]) -> HostArray:
        return np.array([value for number, line in numbered for value in self._row(number, line)])

    def _find_decimal(self, first: int, lines: list[str]) -> str | None:
        text = "".join(lines)
        if self.separator == "," and '"' not in text:
            return "." if "." in text else None
        if "." not in text and "," not in text:
            return None

        def values() -> Iterator[tuple[str, str]]:
            for number, line in enumerate(lines, first):
                location, skipped = f"{self.unit} {number}", self.layout.skipped
                row = [] if cells.is_comment(line) else cells.split(line, self.separator)
                yield from ((location, cell) for at, cell in enumerate(row) if at not in skipped)

        # Where semicolons are used 1,234 is a fraction, and 1.234 beside plain integers may not be.
        if self.separator != ";":
            return cells.decimal_mark(values(), ".", self.log)
        return cells.decimal_mark(values(), "," if any(cell.isdigit() for _, cell in values()) else ".,", self.log)

    def _row(self, number: int, line: str) -> Iterator[float | complex]:
        row, width, decimal = cells.split(line, self.separator), self.layout.width, self.decimal or "."
        missing = [column for column in range(len(row), width) if column not in self.layout.text]
        padded = width == 1 or (self.separator != " " and line.count(self.separator) >= width - 1)
        if len(row) > width or (missing and not padded):
            self.fault = number, None
            raise ReadError(
                f"{self.unit} {number}, {quoted(line.strip())}, has {counted(len(row), 'cell')} where "
                f"the table has {width}. Fix or delete that {self.unit}."
            )
        for column, cell in enumerate(row + [""] * (width - len(row))):
            if column in self.layout.skipped:
                if not self._may_skip(column, cell):
                    self.fault = number, None
                    raise ReadError(
                        f"{self._location(number, column)} holds {quoted(cell)}, but the column began "
                        "without numbers. Fix it or, for row names, give the read option "
                        f"index={column + 1 - self.layout.margin}."
                    )
            elif (value := cells.number(cell, decimal)) is not None:
                if not self.grouped and len(cell) > 4 and cells.is_grouped(cell, decimal):
                    self.grouped = cell
                self._missing += cell == "NA"
                yield value
            else:
                self.fault = number, column
                raise ReadError(self._cell_error(number, column, cell))

    def _location(self, number: int, column: int) -> str:
        return f"{self.unit} {number}, column {self.column_name(column)}"

    def _cell_error(self, number: int, column: int, cell: str) -> str:
        location, other = self._location(number, column), "." if self.decimal == "," else ","
        if not cell:
            return f"{location} is empty. Put a number there, or NaN for a missing value."
        if self.suggest_options and cells.number(cell, other) is not None:
            return (
                f"{location} holds {quoted(cell)}, but the decimal mark is {self.decimal!r}. Use one mark "
                f"throughout, or give the read option decimal={other!r}."
            )
        return f"{location} holds {quoted(cell)}, which is not a number. Write it as a plain number, or as NaN."
