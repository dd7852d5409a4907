"""Names the read option that skips what is not part of a table: a header, row names, a footer, or totals.

Nothing here changes how a table is read. A hint gives the option's final value, so that one more attempt is enough.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from typing import TypeAlias

from explorer.io.matrices import cells
from explorer.io.matrices.base import listed, quoted
from explorer.io.matrices.layout import TableLayout, TableRow, header_or_values, may_name_columns
from explorer.io.matrices.options import SEPARATORS, ReadOptions

Pattern: TypeAlias = tuple[int, ...]  # a row's first column with anything in it, then its columns with numbers

_SUMMARY = r"(?:(?:grand|sub|row|column)[ _-]?)?(?:totals?|sum|mean|average|avg|median|std|overall|gesamt|summe)"
_STARTS_AS_SUMMARY = re.compile(rf"\W*(?:{_SUMMARY}\b|all$|.* total$)", re.IGNORECASE)  # pandas names its margins All
_IS_TOTAL = re.compile(r"\W*(?:(?:\w+ |sub-?)?totals?|sum)\W*$", re.IGNORECASE)


def header_hint(lines: Sequence[tuple[int, str]], fault: int, start: int, options: ReadOptions, unit: str) -> str:
    """Says where the values begin among these numbered lines, if the line `fault` may be above them.

    Reading began at the line `start`. The separator and the layout that were detected are not used, because a long
    header may have misled both.
    """
    rows = [row for number, line in lines if (row := _best_split(number, line, options)).cells]
    runs = [(pattern, list(run)) for pattern, run in groupby(rows, lambda row: _pattern(row, options))]
    numeric = [(pattern, run) for pattern, run in runs if pattern]
    if not numeric:
        return ""
    repeated = [(pattern, run) for pattern, run in numeric if len(run) > 1] or numeric[-1:]
    usual = repeated[-1][0]
    first, *rest = next(run for pattern, run in repeated if pattern == usual)
    if first.number < fault or first.number <= start or (first.number == fault and not rest):
        return ""
    above = rows[rows.index(first) - 1]
    is_names = len(above.cells) > 1 and "number" not in above.kinds
    earlier = [run[0] for pattern, run in numeric if pattern == usual and run[0].number < first.number]
    if not is_names and not all(may_name_columns(row, first, headed=False) for row in earlier):
        return ""  # the fault is among the values
    if rest and may_name_columns(first, rest[0], is_names and len(above.cells) == len(first.cells)):
        return f" If the table starts further down, {header_or_values(first, options, unit)}"
    where = f"{unit} {first.number}, {quoted(first.line.strip())}"
    return f" If the values begin in {where}, give the read option {options.header_to(first.number - 1)}."


def holds_values(row: TableRow, options: ReadOptions) -> bool:
    return bool(_pattern(row, options))


def _best_split(number: int, line: str, options: ReadOptions) -> TableRow:
    separators = [options.separator] if options.separator else [mark for mark in SEPARATORS.values() if mark in line]
    rows = [TableRow(number, line, cells.split(line, separator)) for separator in separators or " "]
    return max(rows, key=lambda row: (len(_pattern(row, options)), "number" in row.kinds, len(row.cells)))


def _pattern(row: TableRow, options: ReadOptions) -> Pattern:
    """Where a row of values has its numbers. Empty for any other row, such as a sentence that has a number in it."""
    kinds = row.kinds[options.index or 0 :]
    is_sentence = kinds.count("name") > kinds.count("number") and row.cells == row.line.split()
    if "number" not in kinds or "malformed" in kinds or is_sentence:
        return ()
    opening = next(at for at, cell in enumerate(row.cells) if cell)
    return opening, *(at for at, kind in enumerate(kinds) if kind == "number")


def index_hint(row: TableRow, layout: TableLayout) -> str:
    """Says how to skip the first column of values, if this row has a name there and a number beside it."""
    column = layout.margin + layout.index
    if row.kind(column) in ("empty", "number") or row.kind(column + 1) != "number" or _label(row, _IS_TOTAL):
        return ""
    return f" If that column holds row names, give the read option index={layout.index + 1}."


def footer_hint(rows: Sequence[TableRow], layout: TableLayout, end: int, unit: str) -> str:
    """Says how to skip these rows, which run from a fault to the last line `end`, unless any is a row of values."""
    columns = [column for column in range(layout.width) if column not in layout.skipped]
    if any(len(row.cells) <= layout.width and all(row.kind(at) == "number" for at in columns) for row in rows):
        return ""
    return f" If the table ends above that {unit}, give the read option footer={end - rows[0].number + 1}."


def total_rows(
    first: Sequence[TableRow], last: Sequence[TableRow], end: Callable[[], int], options: ReadOptions, unit: str
) -> Iterator[str]:
    """Warns of totals among a table's `first` and `last` rows of values. `end` finds the number of the last line."""
    if options.footer == 0 or options.cells.bottom:
        return
    closing = list(takewhile(lambda row: _label(row, _STARTS_AS_SUMMARY), reversed(last)))
    if closing and closing[-1].number > first[0].number:
        top = closing[-1]
        keep = ", or footer=0 to keep it" if options.footer is None else ""
        yield (
            f"{unit.capitalize()} {top.number} is named {quoted(_label(top, _STARTS_AS_SUMMARY))}, and is read as "
            f"values. Give the read option footer={end() - top.number + 1} to end the table above it{keep}."
        )
    others = {row.number: row for row in [*first, *last] if _label(row, _IS_TOTAL) and row not in closing}
    if others:
        named = listed([f"{unit} {number} ({quoted(_label(row, _IS_TOTAL))})" for number, row in others.items()])
        yield (
            f"Totals are read as values: {named}. Delete them, or give the read option "
            f"range='{replace(options.cells, bottom=end())}' to keep them."
        )


def _label(row: TableRow, pattern: re.Pattern[str]) -> str:
    """The name at the start of a row that matches the pattern, if there is one."""
    return next(filter(pattern.match, takewhile(lambda cell: cells.kind(cell) != "number", row.cells)), "")


def total_columns(header: TableRow, layout: TableLayout, options: ReadOptions) -> Iterator[str]:
    """Warns of totals among the columns of values that `header` names."""
    shift = layout.width - len(header.cells)  # R writes no name above the row names
    if options.cells.right or not 0 <= shift <= len(layout.skipped):
        return
    names = {at: name for at, name in enumerate(header.cells, shift) if at not in layout.skipped}
    closing = list(takewhile(lambda at: _STARTS_AS_SUMMARY.match(names[at]), reversed(names)))
    whole, without = (
        replace(options.cells, right=options.cells.left - 1 + width)
        for width in (layout.width, min(closing, default=layout.width))
    )
    if 0 < len(closing) < len(names):
        yield (
            f"The column named {quoted(names[closing[-1]])} is read as values. Give the read option "
            f"range='{without}' to end the table before it, or range='{whole}' to keep it."
        )
    if others := [quoted(name) for at, name in names.items() if at not in closing and _IS_TOTAL.match(name)]:
        yield (
            f"Columns of totals are read as values: {listed(others)}. Delete them, or give the read option "
            f"range='{whole}' to keep them."
        )
