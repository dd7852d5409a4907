"""Detects, from a table's first rows, which rows and columns hold names rather than values.

A cell that could be a value is skipped only on firm evidence. An ambiguous file is rejected, with a message that
names the read option to give.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from explorer.core.errors import ReadError
from explorer.io.matrices import cells
from explorer.io.matrices.base import ReadLog, quoted
from explorer.io.matrices.cells import CellKind
from explorer.io.matrices.options import ReadOptions

_YEAR = re.compile(r"(1[89]|2[01])\d\d")
_PLAIN_NUMBER = re.compile(r"-?\d+([.,]\d+)?")


@dataclass(frozen=True)
class TableRow:
    number: int
    line: str
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @cached_property
    def kinds(self) -> list[CellKind]:
        return cells.kinds(self.cells)

    def kind(self, column: int) -> CellKind:
        return self.kinds[column] if column < len(self.cells) else "empty"


@dataclass(frozen=True)
class TableLayout:
    start: int  # the number of the first line of values
    width: int  # cells in a row, skipped ones included
    margin: int = 0  # empty columns on the left
    index: int = 0  # columns of row names after the margin, whatever they hold
    text: tuple[int, ...] = ()  # further columns, which hold no number

    @cached_property
    def skipped(self) -> set[int]:
        return {*range(self.margin + self.index), *self.text}


def find_layout(rows: Sequence[TableRow], options: ReadOptions, unit: str, log: ReadLog) -> TableLayout:
    """Detects the layout of these non-empty rows, some with numbers. `unit` is "line" or "row", for messages."""
    first = _first_values(rows, options)
    above, body = list(rows[:first]), list(rows[first:])
    margin = min(next(at for at, cell in enumerate(row.cells) if cell) for row in [*above[-1:], *body])
    headed = bool(above) and len(above[-1].cells) == len(body[0].cells)
    if options.header is None and _is_numeric_header(body, margin, headed, options, unit):
        above.append(body.pop(0))
    width = _width(above, body)
    index = _index_columns(above, body, margin, width) if options.index is None else options.index
    text = _text_columns(body, margin + index, width, bool(above))
    if margin + index + len(text) >= width:
        raise ReadError("no column of numbers is left beside the row names. Check the read option index.")
    if options.index is None and not index and width - margin > 1:
        _check_counting_column(body, margin, bool(above), log)
    layout = TableLayout(body[0].number, width, margin, index, text)
    if options.header is None:
        _check_header(above, body, layout, options, unit, log)
    return layout


def _first_values(rows: Sequence[TableRow], options: ReadOptions) -> int:
    """The position of the first row that is not a title, export metadata or column names."""
    if options.header is not None:
        return next(at for at, row in enumerate(rows) if row.number > options.header_end)
    numeric = [at for at, row in enumerate(rows) if "number" in row.kinds]
    usual = Counter(_outline(rows[at]) for at in reversed(numeric)).most_common(1)[0][0]
    last = numeric[-1]
    return next(at for at, row in enumerate(rows) if at == last or not _is_heading(row, usual, rows[last]))


def _outline(row: TableRow) -> tuple[int, int]:
    return len(row.cells), row.kinds.index("number")


def _is_heading(row: TableRow, usual: tuple[int, int], sample: TableRow) -> bool:
    width, first_number = usual
    opening = next(at for at, cell in enumerate(row.cells) if cell)
    if width == 1 and row.number > 1 and re.fullmatch(r"[^\W\d]+ -?\d+[.,]\d+", row.line):
        return False  # "about 1.5" below a single column's name
    if "number" not in row.kinds:
        # Names may begin with a digit (1st, 5 kg), but a row of malformed numbers is not a header.
        values = row.cells[first_number:]
        named = any(kind == "name" for kind in row.kinds[first_number:]) or not values
        if len(row.cells) != width and any(char.isalpha() for char in row.line):
            return True
        return named or (len(values) > 1 and all(re.match(r"\d+[^\W\d]", cell) for cell in values))
    if row.kinds[opening] != "name":
        return False
    if row.cells[opening].endswith((":", "=")) and opening >= first_number:
        return True
    names = sum(kind == "name" and sample.kind(at) == "number" for at, kind in enumerate(row.kinds))
    if len(row.cells) != width:
        return names > 0 or (len(row.cells) == 2 and row.cells[0].endswith(":"))
    return names > 1 and names >= row.kinds.count("number")


def _is_counting(texts: Sequence[str], starts: Sequence[int] = (0, 1)) -> bool:
    """Whether these cells are written as 0, 1, 2… or 1, 2, 3…"""
    return bool(texts) and any(all(text == str(at) for at, text in enumerate(texts, start)) for start in starts)


def _as_pandas_writes(rows: Sequence[TableRow], columns: range) -> bool:
    """Whether there are fractions, and no column mixes 1 with 1.5, as pandas writes 1.0."""
    forms = [{row.cell(column).lstrip("-").isdigit() for row in rows} for column in columns]
    return {False} in forms and all(len(form) == 1 for form in forms)


def _is_numeric_header(body: list[TableRow], margin: int, headed: bool, options: ReadOptions, unit: str) -> bool:
    """Whether the first numeric row holds column numbers, as pandas and spreadsheets write them."""
    top, *rest = body
    if not rest or "number" not in rest[0].kinds:
        return False
    names, side = top.cells[margin:], [row.cell(margin) for row in rest]
    named_rows, width = _is_text(rest, margin), len(rest[0].cells) - margin
    ambiguity = ReadError(header_or_values(top, options, unit))
    if len(names) == width - 1 and _is_counting(names) and (named_rows or _is_counting(side)):
        return True  # printed with no cell above the row names
    if len(names) != width:
        return False
    if not names[0]:
        after = [name for name in names if name]
        counted_rows = len(after) == width - 1 and _is_counting(side) and (len(side) > 1 or _is_counting(after))
        return named_rows or counted_rows or _is_counting(after, [0])
    if top.kind(margin) == "name":
        if not named_rows:
            return _is_counting(names[1:], [0]) and (width > 2 or _is_counting(side))
        if _looks_like_labels(names[1:], rest, margin + 1) and not headed:
            if _is_counting(names[1:], [0]) and width > 3:
                return True
            raise ambiguity
        return False
    if headed or not _is_counting(names, [0]) or side[0] == str(width):
        return False
    from_pandas = _as_pandas_writes(rest, range(margin, margin + width))
    if from_pandas and width > 2:
        return True
    if from_pandas or width > 2:
        raise ambiguity
    return False


def _looks_like_labels(names: list[str], rest: list[TableRow], column: int) -> bool:
    """Whether a row is consecutive whole numbers, such as years, above rows of another sort."""
    if len(names) < 2 or not re.fullmatch(r"\d{1,4}", names[0]) or not _is_counting(names, [int(names[0])]):
        return False
    return names[0] == "0" or len(names[0]) == 4 or not all(row.cell(column).isdigit() for row in rest)


def header_or_values(row: TableRow, options: ReadOptions, unit: str) -> str:
    return (
        f"{unit} {row.number}, {quoted(row.line.strip())}, can be column names or values. Give the read option "
        f"{options.header_to(row.number)} to skip it, or {options.header_to(row.number - 1)} to keep it."
    )


def may_name_columns(row: TableRow, below: TableRow, headed: bool) -> bool:
    """Whether a row's numbers are like column names: years, or numbers in order, unlike those in the row below.

    `headed` says that a row of names stands above it.
    """
    labels, values = ([cell for at, cell in enumerate(one.cells) if one.kind(at) == "number"] for one in (row, below))
    corner = next(cell for cell in row.cells if cell)
    named = cells.kind(corner) == "name" and not re.search(r"\d", corner)  # a date or 'run 1' names a row of values
    if labels and all(map(_YEAR.fullmatch, labels)) and not all(map(_YEAR.fullmatch, values)):
        return len(labels) > 1 or not headed
    if headed or len(labels) < 2 or not all(map(_PLAIN_NUMBER.fullmatch, labels)):
        return False
    numbers, whole = [float(label.replace(",", ".")) for label in labels], all(map(str.isdigit, labels))
    if numbers not in (sorted(set(numbers)), sorted(set(numbers), reverse=True)):
        return False
    if named:
        return whole or len(labels) > 2
    counts = _is_counting(labels, [0]) and row.cells[0] == corner and values[:1] != [str(len(labels))]
    return counts or (whole and not any(value.lstrip("-").isdigit() for value in values))


def _check_header(
    above: list[TableRow], body: list[TableRow], layout: TableLayout, options: ReadOptions, unit: str, log: ReadLog
) -> None:
    """Warns if the last row that is skipped may be values, or the first row that is read may be names."""
    headed = bool(above) and len(above[-1].cells) == layout.width
    if headed and "number" in above[-1].kinds and above[-1].cell(layout.margin) and not layout.index:
        log.warnings.append(f"The first numbers are skipped, but {header_or_values(above[-1], options, unit)}")
    elif len(body) > 1 and may_name_columns(body[0], body[1], headed or bool(above and layout.index)):
        log.warnings.append(f"The first numbers are read as values, but {header_or_values(body[0], options, unit)}")


def _width(above: list[TableRow], body: list[TableRow]) -> int:
    """The usual number of cells. An empty column with a name counts, so that its missing values are reported."""
    width = Counter(len(row.cells) for row in body).most_common(1)[0][0]
    widest = max(len(row.cells) for row in body)
    if above and len(above[-1].cells) > width:
        named = len(above[-1].cells)
        padded = len(re.findall(r"[,;\t|]", body[0].line)) >= named - 1 and re.search(r"[,;\t|] *$", body[0].line)
        return named if padded or widest == named else width
    return width


def _is_text(body: Sequence[TableRow], column: int) -> bool:
    kinds = Counter(row.kind(column) for row in body)
    return not kinds["number"] and kinds["name"] > kinds["malformed"]


def _text_columns(body: list[TableRow], first: int, width: int, headed: bool) -> tuple[int, ...]:
    if len(body) == 1 and not headed:  # a word among one row's numbers is more likely a typo than a column
        width = min(width, first + 1)
    top = body[0].kinds[first:width]
    if top.count("number") == width - first:
        return ()
    return tuple(at for at in range(first, width) if body[0].kind(at) != "number" and _is_text(body, at))


def _corner(names: list[str]) -> int:
    """Counts the unnamed cells at the start of a header. pandas calls such a column 'Unnamed: 0'."""
    return next((at for at, name in enumerate(names) if name and not name.startswith("Unnamed: ")), 0)


def _index_columns(above: list[TableRow], body: list[TableRow], margin: int, width: int) -> int:
    """Counts the columns of row names, which may look like numbers. The header or the quoting identifies them."""
    headers = [row for row in above if len(row.cells) == width]
    if corner := min((_corner(row.cells[margin:]) for row in headers), default=0):
        return corner
    side = [row.cell(margin) for row in body]
    short_header = bool(above) and len(above[-1].cells) == width - 1
    quoted_alone = width > 1 and all(re.fullmatch(r'"[^",.]*"[^"]+', row.line) for row in body)
    if quoted_alone and (short_header or _is_counting(side)):
        return 1  # R's write.table
    if short_header and _is_counting(side):
        header = above[-1]
        spaced_words = " ".join(header.cells) == header.line and not _is_counting(header.cells)
        return int(not spaced_words or header.cells[0] == "V1")  # otherwise it may be a title
    if headers and _is_counting(side) and headers[-1].kind(margin) == "name":
        return int(_is_counting(headers[-1].cells[margin + 1 :], [0]) or headers[-1].cells[margin] == "index")
    return 0


def _check_counting_column(body: list[TableRow], margin: int, has_header: bool, log: ReadLog) -> None:
    side = [row.cell(margin) for row in body]
    if len(side) < 2 or not _is_counting(side):
        return
    from_pandas = side[0] == "0" and _as_pandas_writes(body, range(margin + 1, len(body[0].cells)))
    if len(side) == 2 and not from_pandas:
        return
    if len(side) > 2 and from_pandas and not has_header:
        raise ReadError(
            "its first column counts 0, 1, 2…, and can be row numbers or values. Give the read option "
            "index=1 to skip it, or index=0 to keep it."
        )
    log.warnings.append(
        "The first column counts the rows, and is read as values. Give the read option index=1 to skip it, or "
        "index=0 to keep it."
    )
