"""Text tables with any extension: detects the separator and the layout, reads the values, and writes notes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from explorer.core.arrays import HostArray
from explorer.core.errors import ReadError
from explorer.io.matrices import cells, hints
from explorer.io.matrices.base import ReadLog, Variable, counted, listed, quoted
from explorer.io.matrices.cell_range import column_letters
from explorer.io.matrices.input_file import InputFile, LineBlock
from explorer.io.matrices.layout import TableRow, find_layout
from explorer.io.matrices.options import SEPARATORS, ReadOptions
from explorer.io.matrices.separators import find_separator
from explorer.io.matrices.table import TableReader

# The layout is detected from this many lines, or from fewer if they are long. A hint looks ten times as far.
_SAMPLE_LINES, _CHARS_PER_LINE, _MIN_LINES = 200, 500, 5
_MAX_BLANK_LINES = 1_000_000


def entries(source: InputFile) -> Iterator[Variable]:
    yield Variable("", lambda log: read_table(TableText(source.blocks, source.options), log, source.size))


@dataclass
class TableText:
    """The lines of a text table or a sheet that are inside the options' range, and above their footer."""

    source: Callable[[], Iterator[LineBlock]]  # starts from the first line at each call
    options: ReadOptions
    is_sheet: bool = False  # a sheet's lines hold only the range's columns already
    crop_at: str = ""  # the separator, once the lines are to be cut down to the range's columns

    @property
    def unit(self) -> str:
        return "row" if self.is_sheet else "line"

    def column_name(self, column: int) -> str:
        number = self.options.cells.left + column
        return column_letters(number) if self.is_sheet else str(number)

    @cached_property
    def end(self) -> int:
        """The number of the range's last line that is not empty, from which a footer is counted."""
        end, filler = 0, (self.options.separator or "") + ',;| \t\xa0\x0c\x1a"'
        for first, lines in self._down_to(self.options.cells.bottom):
            end = next((first + at for at in reversed(range(len(lines))) if lines[at].strip(filler)), end)
        return end

    def blocks(self) -> Iterator[LineBlock]:
        bottom = self.end - self.options.footer if self.options.footer else self.options.cells.bottom
        for first, lines in self._down_to(bottom):
            columns = self.options.cells.columns
            yield first, [cells.crop(line, self.crop_at, columns) for line in lines] if self.crop_at else lines

    def _down_to(self, bottom: int | None) -> Iterator[LineBlock]:
        top = self.options.cells.top
        for first, lines in self.source():
            if bottom is not None and first > bottom:
                return
            if kept := lines[max(0, top - first) : None if bottom is None else bottom - first + 1]:
                yield max(first, top), kept

    def sample(self, limit: int = _SAMPLE_LINES) -> tuple[list[tuple[int, str]], list[int]]:
        """Returns the first lines that have content, with their numbers, and the numbers of the comments among them."""
        sample: list[tuple[int, str]] = []
        comments: list[int] = []
        count, chars, header_end = 0, 0, self.options.header_end
        for first, lines in self.blocks():
            for number, line in enumerate(lines, first):
                if cells.is_comment(line):
                    comments.append(number)
                elif line.strip():
                    sample.append((number, line))
                    if number > header_end:
                        count, chars = count + 1, chars + len(line)
                if count >= limit or (count >= _MIN_LINES and chars > limit * _CHARS_PER_LINE):
                    return sample, comments
            if first > _MAX_BLANK_LINES + header_end:
                break
        return sample, comments

    def below_header(self, sample: list[tuple[int, str]]) -> list[tuple[int, str]]:
        header_end = self.options.header_end
        if below := [(number, line) for number, line in sample if number > header_end]:
            return below
        given = [f"{key}={value!r}" for key in ("range", "header", "footer") if (value := getattr(self.options, key))]
        raise ReadError("it holds no numbers" + (f" with {' and '.join(given)}." if given else ". Save it again."))


def read_table(text: TableText, log: ReadLog, size: int = 0) -> HostArray:
    """A table's values as rows × columns. `size` is the length of the whole text, if that is known."""
    options, unit = text.options, text.unit
    sample, comments = text.sample()
    separator = find_separator(text.below_header(sample), options, log)
    if not text.is_sheet and options.cells.columns != slice(0, None):
        text.crop_at = separator
        sample, comments = text.sample()
    below, rows = text.below_header(sample), _rows(sample, separator)
    if not any("number" in row.kinds for row in rows if row.number >= below[0][0]):
        raise ReadError(
            f"it holds no numbers, only text, such as {quoted(below[0][1])} in {unit} {below[0][0]}."
            + (
                _header_hint(text, below[0][0], below[0][0])
                or " If there are some, check the read options separator and header."
            )
        )
    layout = find_layout(rows, options, unit, log)
    above = [row for row in rows if row.number < layout.start]
    if layout.width == 1:  # pandas writes a missing value of a single column as "", even the first
        missing = [at for at, line in below if line == '""' and (not above or at > above[-1].number)]
        layout = replace(layout, start=min([layout.start, *missing]))
    table = TableReader(layout, log, separator, options.decimal, unit, text.column_name)
    table.comments = sum(number < layout.start for number in comments)
    try:
        array = table.read(text.blocks(), 0 if options.range else size)
    except ReadError as error:
        raise ReadError(f"{error}{_hint(text, table, above, rows[len(above) :])}") from None
    if layout.width - layout.margin == 1 and 0 < table.gaps < len(array) - 1:
        # Empty lines after every value are only spacing.
        raise ReadError(
            f"{unit} {table.empty[0]} is empty, which in a single column is a missing value. Put a number or "
            f"NaN there, or delete the {unit}."
        )
    if separator != " " and rows[-1].line.rstrip(" ").endswith(separator):
        log.notes.append("Skipped the empty cells at the ends of the rows.")
    log.notes[:0] = _notes(text, table, above)
    if layout.index or layout.text:
        last = _rows(table.last_lines, separator)
        log.warnings += hints.total_rows(rows[len(above) :], last, lambda: text.end, options, unit)
    if above:
        log.warnings += hints.total_columns(above[-1], layout, options)
    return array


def _rows(lines: Iterable[tuple[int, str]], separator: str) -> list[TableRow]:
    return [row for number, line in lines if (row := TableRow(number, line, cells.split(line, separator))).cells]


def _header_hint(text: TableText, fault: int, start: int) -> str:
    lines = text.below_header(text.sample(10 * _SAMPLE_LINES)[0])
    return hints.header_hint(lines, fault, start, text.options, text.unit)


def _hint(text: TableText, table: TableReader, above: list[TableRow], first: list[TableRow]) -> str:
    """Names the read options that skip the line or the cell that was rejected, if it may be outside the values.

    `above` and `first` hold the sampled rows before and from the one at which reading began.
    """
    if table.fault is None:
        return ""
    (number, column), layout = table.fault, table.layout
    headed = bool(above) and len(above[-1].cells) == layout.width and "number" not in above[-1].kinds
    is_bad_value = headed and number == layout.start and column is not None and first[0].kind(column) != "name"
    hint = "" if is_bad_value else _header_hint(text, number, layout.start)
    lines = (pair for top, block in text.blocks() for pair in enumerate(block, top) if pair[0] >= number)
    rows = _rows(islice(lines, _SAMPLE_LINES), table.separator)
    if not rows or rows[0].number > number:
        return hint
    rows_read = sum(row.number < number and hints.holds_values(row, text.options) for row in first)
    may_end = rows_read > 1 or (rows_read and not hint)
    if not hint and column == layout.margin + layout.index:
        hint = hints.index_hint(rows[0], layout)
    if may_end and number > text.end - (text.options.footer or 0) - _SAMPLE_LINES:
        hint += hints.footer_hint(rows, layout, text.end, text.unit)
    return hint


def _notes(text: TableText, table: TableReader, above: list[TableRow]) -> Iterator[str]:
    layout, unit = table.layout, table.unit
    if text.options.range:
        yield f"Read only the range {text.options.range}."
    if not text.is_sheet and layout.width > 1:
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
    if footer := text.options.footer:
        yield f"Skipped as footer: {counted(footer, unit)}, from {unit} {text.end - footer + 1}."
    if layout.margin:
        yield f"Skipped {counted(layout.margin, 'empty column')} on the left."
    if table.comments:
        yield f"Skipped {counted(table.comments, 'comment line')}."
    if table.empty:
        more = "…" if table.empty_count > len(table.empty) else "."
        count = counted(table.empty_count, f"empty {unit}")
        yield f"Skipped {count} between the values: {listed(table.empty)}{more}"
