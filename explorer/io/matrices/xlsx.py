"""Excel workbooks. A sheet is converted to a text table, so both follow the same rules."""

import zipfile
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import openpyxl
from openpyxl.utils import get_column_letter

from explorer.core import units
from explorer.core.arrays import HostArray
from explorer.core.errors import ReadError
from explorer.core.progress import advance
from explorer.io.matrices import cells
from explorer.io.matrices.base import ReadLog, Variable, no_matrix, require_memory
from explorer.io.matrices.input_file import InputFile
from explorer.io.matrices.text import read_table

_LOOK_ROWS = 200  # a sheet must have a number within this many non-empty rows
_MAX_COMPRESSION = 200  # a sheet of zeros compresses only about 15 times, because each cell stores its address
_MAX_EMPTY_CELLS = 10_000_000
_LAST_ROW = 1_048_576


def entries(source: InputFile) -> Iterator[Variable]:
    with zipfile.ZipFile(source.path) as archive:
        unpacked = sum(info.file_size for info in archive.infolist())
    require_memory(2 * unpacked, "unpacking it")
    if unpacked > max(_MAX_COMPRESSION * source.size, 1 << 24):
        raise ReadError(
            f"it unpacks to {units.size(unpacked)}, far more than a real workbook of its size. Save it again."
        )
    for sheet in _open(source, formulas=True).worksheets:
        filled = islice(filter(None, _rows(sheet)), _LOOK_ROWS)
        if any(_is_numeric(value) for row in filled for value in row):
            yield Variable(sheet.title, partial(_load, source, sheet))
        else:
            yield no_matrix(sheet.title, "a sheet without numbers")


def _open(source: InputFile, formulas: bool) -> Any:
    book = openpyxl.load_workbook(source.open(), read_only=True, data_only=not formulas, keep_links=False)
    source.callback(book.close)
    return book


def _rows(sheet: Any) -> Iterator[list[Any]]:
    """Every row from the first, without the empty cells at its end."""
    sheet.reset_dimensions()  # some programs declare too few rows, and openpyxl would stop there
    empty = 0
    for number, stored in enumerate(sheet.iter_rows(values_only=True), 1):
        row = list(stored)
        empty += row.count(None)
        if empty > _MAX_EMPTY_CELLS or number > _LAST_ROW:
            raise ReadError(f"sheet {sheet.title!r} spans a vast, empty range. Copy the table to a new workbook.")
        while row and row[-1] is None:
            row.pop()
        yield row


def _is_formula(value: Any) -> bool:
    return value.startswith("=") if isinstance(value, str) else type(value).__name__.endswith("Formula")


def _is_numeric(value: Any) -> bool:
    is_number_text = isinstance(value, str) and cells.kind(value.strip()) == "number"
    return is_number_text or isinstance(value, int | float) or _is_formula(value)


def _load(source: InputFile, sheet: Any, log: ReadLog) -> Array:
    declared, rows = sheet.max_row or 0, []
    for row in _rows(sheet):
        rows.append(row)
        advance(min(len(rows), declared), declared)
    if any(_is_formula(value) for row in rows for value in row):
        _evaluate(rows, _open(source, formulas=False)[sheet.title])
        log.notes.append("Formulas are read as the values that were last saved.")
    texts = ((f"row {at}", value.strip()) for at, row in enumerate(rows, 1) for value in row if isinstance(value, str))
    decimal = source.options.decimal or cells.decimal_mark(texts, "") or "."
    if decimal == ",":
        log.notes.append("Numbers that are stored as text have decimal commas.")
    width = max(map(len, rows))
    blocks = (
        (top + 1, [_line(row, width, decimal) for row in rows[top : top + 256]]) for top in range(0, len(rows), 256)
    )
    options = source.options.replace(separator="\t", decimal=".")
    return read_table(blocks, options, log, column_name=lambda column: get_column_letter(column + 1))


def _evaluate(rows: list[list[Any]], saved: Any) -> None:
    """Replaces each formula with its saved value."""
    for number, (row, values) in enumerate(zip(rows, _rows(saved), strict=True), 1):
        for column in (at for at, value in enumerate(row) if _is_formula(value)):
            if column >= len(values) or values[column] is None:
                raise ReadError(
                    f"the formula in cell {get_column_letter(column + 1)}{number} has no saved value. "
                    "Open the workbook in a spreadsheet program, and save it."
                )
            row[column] = values[column]


def _line(row: list[Any], width: int, decimal: str) -> str:
    return "\t".join(_cell(value, decimal) for value in row) + "\t" * (width - len(row))


def _cell(value: Any, decimal: str) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        return str(value)
    text = " ".join(value.replace('"', "'").replace("\t", " ").splitlines()).strip()
    if decimal == "," and cells.kind(text) == "number":
        number = cells.number(text, decimal)
        return f"'{text}'" if number is None else str(number)  # in quotes, so that 1.5 is reported
    return text
