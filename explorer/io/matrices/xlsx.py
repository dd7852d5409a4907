"""Excel workbooks. A sheet is converted to a text table, so both follow the same rules."""

import zipfile
from collections.abc import Iterator
from functools import partial
from itertools import count, islice
from typing import Any

import openpyxl

from explorer.core import units
from explorer.core.arrays import HostArray
from explorer.core.errors import ReadError
from explorer.core.progress import advance
from explorer.io.matrices import cells
from explorer.io.matrices.base import ReadLog, Variable, no_matrix, require_memory
from explorer.io.matrices.cell_range import CellRange, column_letters
from explorer.io.matrices.input_file import InputFile, LineBlock
from explorer.io.matrices.text import TableText, read_table

_LOOK_ROWS = 2000  # a sheet must have a number within this many non-empty rows
# How many times its packed size a group of parts may unpack to, and the size that is always allowed. A sheet of zeros
# compresses only about 15 times, because each cell stores its address. Strings and styles take longer to parse.
_SHEET_LIMITS, _OTHER_LIMITS = (200, 4_000_000), (50, 1_000_000)
_MAX_EMPTY_CELLS = 10_000_000
_MAX_CELL_CHARS = 255  # longer text is cut, because every cell can refer to one huge shared string
_LAST_ROW = 1_048_576


def entries(source: InputFile) -> Iterator[Variable]:
    _check_unpacked_size(source)
    spanned = count()  # shared by the sheets, since each of a thousand could span a million empty rows
    for sheet in _open(source, formulas=True).worksheets:
        filled = islice(filter(None, _rows(sheet, CellRange(), spanned)), _LOOK_ROWS + source.options.header_end)
        if any(_is_numeric(value) for row in filled for value in row):
            yield Variable(sheet.title, partial(_load, source, sheet))
        else:
            yield no_matrix(sheet.title, "a sheet without numbers")


def _check_unpacked_size(source: InputFile) -> None:
    with zipfile.ZipFile(source.path) as archive:
        parts = archive.infolist()
    require_memory(2 * sum(part.file_size for part in parts), "unpacking it")
    others = [part for part in parts if not part.filename.startswith(("xl/worksheets/", "xl/media/", "xl/drawings/"))]
    for what, group, (ratio, allowed) in (
        ("it", parts, _SHEET_LIMITS),
        ("the part with its text and formatting", others, _OTHER_LIMITS),
    ):
        unpacked = sum(part.file_size for part in group)
        if unpacked > max(ratio * min(source.size, sum(part.compress_size for part in group)), allowed):
            raise ReadError(
                f"{what} unpacks to {units.size(unpacked)}, past the limit of {ratio} times the packed size. "
                "Copy the table to a new workbook, or save it as CSV."
            )


def _open(source: InputFile, formulas: bool) -> Any:
    book = openpyxl.load_workbook(source.open(), read_only=True, data_only=not formulas, keep_links=False)
    source.callback(book.close)
    return book


def _rows(sheet: Any, area: CellRange, spanned: Iterator[int]) -> Iterator[list[Any]]:
    """Every row from the first, with only its cells in `area`, and without the empty cells at its end."""
    sheet.reset_dimensions()  # some programs declare too few rows, and openpyxl would stop there
    empty = 0
    for number, stored in enumerate(islice(sheet.iter_rows(values_only=True), area.bottom), 1):
        empty += stored.count(None)
        if empty > _MAX_EMPTY_CELLS or number > _LAST_ROW or next(spanned) > 3 * _LAST_ROW:
            raise _vast(sheet)
        row = [_shortened(value) for value in stored[area.columns]] if stored and number >= area.top else []
        while row and row[-1] is None:
            row.pop()
        yield row


def _shortened(value: Any) -> Any:
    return value[:_MAX_CELL_CHARS] + "…" if isinstance(value, str) and len(value) > _MAX_CELL_CHARS else value


def _vast(sheet: Any) -> ReadError:
    return ReadError(
        f"sheet {sheet.title!r} spans a vast, empty range, past the limit of {_MAX_EMPTY_CELLS:,} empty cells. Copy "
        "the table to a new workbook, or give its cells with the read option range, as in range='A1:D9'."
    )


def _is_formula(value: Any) -> bool:
    return value.startswith("=") if isinstance(value, str) else type(value).__name__.endswith("Formula")


def _is_numeric(value: Any) -> bool:
    is_number_text = isinstance(value, str) and cells.kind(value.strip()) == "number"
    return is_number_text or isinstance(value, int | float) or _is_formula(value)


def _load(source: InputFile, sheet: Any, log: ReadLog) -> HostArray:
    declared, rows = sheet.max_row or 0, []
    area = source.options.cells
    for row in _rows(sheet, area, count()):
        rows.append(row)
        advance(min(len(rows), declared), declared)
    width, height = max(map(len, rows)), next((at for at in range(len(rows), 0, -1) if rows[at - 1]), 0)
    del rows[height:]
    if width * (height - area.top + 1) - sum(map(len, rows)) > _MAX_EMPTY_CELLS:
        raise _vast(sheet)
    if any(_is_formula(value) for row in rows for value in row):
        _evaluate(rows, _open(source, formulas=False)[sheet.title], area)
        log.notes.append("Formulas are read as the values that were last saved.")
    texts = ((f"row {at}", value.strip()) for at, row in enumerate(rows, 1) for value in row if isinstance(value, str))
    decimal = source.options.decimal or cells.decimal_mark(texts, "", log) or "."
    if decimal == ",":
        log.notes.append("Numbers that are stored as text have decimal commas.")

    def blocks() -> Iterator[LineBlock]:
        for top in range(0, height, 256):
            yield top + 1, [_line(row, width, decimal) if row else "" for row in rows[top : top + 256]]

    options = source.options.replace(separator="\t", decimal=".")
    return read_table(TableText(blocks, options, is_sheet=True), log)


def _evaluate(rows: list[list[Any]], saved: Any, area: CellRange) -> None:
    """Replaces each formula with its saved value."""
    for number, (row, values) in enumerate(zip(rows, _rows(saved, area, count()), strict=False), 1):
        for column in (at for at, value in enumerate(row) if _is_formula(value)):
            if column >= len(values) or values[column] is None:
                raise ReadError(
                    f"the formula in cell {column_letters(area.left + column)}{number} has no saved value. "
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
