"""Text tables with any extension: detects the separator and the layout, reads the values, and writes notes."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

from explorer.core.arrays import HostArray
from explorer.core.errors import ReadError
from explorer.io.matrices import cells
from explorer.io.matrices.base import ReadLog, Variable, counted, listed, quoted
from explorer.io.matrices.input_file import InputFile, LineBlock
from explorer.io.matrices.layout import TableRow, find_layout
from explorer.io.matrices.options import SEPARATORS, ReadOptions
from explorer.io.matrices.separators import find_separator
from explorer.io.matrices.table import TableReader

# The layout is detected from this many lines, or from fewer if they are long.
_SAMPLE_LINES, _SAMPLE_CHARS, _MIN_LINES = 200, 100_000, 5
_MAX_BLANK_LINES = 1_000_000
_TOTAL = re.compile(r"\W*((?:grand )?totals?|sum|mean|average)\b", re.IGNORECASE)


def entries(source: InputFile) -> Iterator[Variable]:
    yield Variable("", lambda log: read_table(source.blocks(), source.options, log, source.size))


def read_table(
    blocks: Iterator[LineBlock],
    options: ReadOptions,
    log: ReadLog,
    size: int = 0,
    column_name: Callable[[int], str] | None = None,
) -> HostArray:
    """A table's values as rows × columns. `column_name` is given for a sheet, whose lines are called rows."""
    unit = "row" if column_name else "line"
    seen, sample, comments = _sample(blocks, options)
    below = [(number, line) for number, line in sample if number > (options.header or 0)]
    if not below:
        raise ReadError("it holds no numbers" + (" below its header." if options.header else ". Save it again."))
    separator = find_separator(below, options, log)
    rows = [row for number, line in sample if (row := TableRow(number, line, cells.split(line, separator))).cells]
    layout = find_layout(rows, options, unit, log)
    above = [row for row in rows if row.number < layout.start]
    if layout.width == 1:  # pandas writes a missing value of a single column as "", even the first
        missing = [at for at, line in below if line == '""' and (not above or at > above[-1].number)]
        layout = replace(layout, start=min([layout.start, *missing]))
    table = TableReader(layout, separator, options.decimal, unit, column_name or (lambda column: str(column + 1)))
    table.comments = sum(number < layout.start for number in comments)
    array = table.read(chain(seen, blocks), size)
    if layout.width - layout.margin == 1 and 0 < table.empty_count < len(array) - 1:
        # Empty lines after every value are only spacing.
        raise ReadError(
            f"{unit} {table.empty[0]} is empty, which in a single column is a missing value. Put a number or "
            f"NaN there, or delete the {unit}."
        )
    if separator != " " and rows[-1].line.rstrip(" ").endswith(separator):
        log.notes.append("Skipped the empty cells at the ends of the rows.")
    log.notes[:0] = _notes(table, above, column_name is None)
    return array


def _sample(
    blocks: Iterator[LineBlock], options: ReadOptions
) -> tuple[list[LineBlock], list[tuple[int, str]], list[int]]:
    """Returns the blocks consumed, their first lines that have content, and the line numbers of the comments."""
    seen: list[LineBlock] = []
    sample: list[tuple[int, str]] = []
    comments: list[int] = []
    count = chars = 0
    for block in blocks:
        seen.append(block)
        for number, line in enumerate(block[1], block[0]):
            if cells.is_comment(line):
                comments.append(number)
            elif line.strip():
                sample.append((number, line))
                if number > (options.header or 0):
                    count, chars = count + 1, chars + len(line)
            if count >= _SAMPLE_LINES or (count >= _MIN_LINES and chars > _SAMPLE_CHARS):
                return seen, sample, comments
        if block[0] > _MAX_BLANK_LINES + (options.header or 0):
            break
    return seen, sample, comments


def _notes(table: TableReader, above: list[TableRow], is_text: bool) -> Iterator[str]:
    layout, unit = table.layout, table.unit
    if is_text and layout.width > 1:
        names = {mark: f"{name}s" for name, mark in SEPARATORS.items()}
        yield f"Cells are separated by {names.get(table.separator, repr(table.separator))}."
    if table.decimal == ",":
        yield "The decimal mark is a comma."
    if table.grouped:
        yield f"Marks between thousands, as in {quoted(table.grouped)}, were dropped."
    if above:
        shown = [f"{unit} {row.number} ({quoted(' '.join(row.cells[:20]).strip())})" for row in above]
        yield f"Skipped as title or header: {listed(shown)}."
    if names_at := sorted(layout.skipped - set(range(layout.margin))):
        yield f"Skipped as row names or text: column {listed([table.column_name(at) for at in names_at])}."
    if total := _TOTAL.match(table.last_line):
        yield f"The last {unit} is named {quoted(total[1])}, and is kept. Delete it if it is not part of the matrix."
    if layout.margin:
        yield f"Skipped {counted(layout.margin, 'empty column')} on the left."
    if table.comments:
        yield f"Skipped {counted(table.comments, 'comment line')}."
    if table.empty:
        more = "…" if table.empty_count > len(table.empty) else "."
        count = counted(table.empty_count, f"empty {unit}")
        yield f"Skipped {count} between the values: {listed(table.empty)}{more}"
