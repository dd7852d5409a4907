"""Splits a line of a table into cells, and parses a cell as a number."""

import csv
import re
from collections.abc import Iterable
from functools import cache
from typing import Literal

from explorer.core.errors import ReadError
from explorer.io.matrices.base import ReadLog, quoted

CellKind = Literal["number", "name", "empty", "malformed"]

_END_CELLS = 500
_REAL = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[ed]?[-+]\d+|[ed]\d+)?|nan|inf(?:inity)?)"
_PAIR = re.compile(rf"\(\s*({_REAL})\s*,\s*({_REAL})\s*\)", re.IGNORECASE)  # Fortran's and Octave's complex
_SPACED_COMPLEX = re.compile(r"(?<=[\d.fnN]) +([-+]) +(?=(?:[\d.,]+(?:[eE][-+]?\d+)?|NaN|Inf)[ij]\b)")
_SPREADSHEET_ERROR = r"#(?:N/A|NV\b|[A-ZÀ-Ý¡¿/0]+[!?]|#+(?=[,;\t|]|$))"
_COMMENT = re.compile(rf"\s*(?:(?!{_SPREADSHEET_ERROR})#|[%!]|//|```)")
_END_COMMENT = re.compile(r"(?<=\d) +[#!] .*")
_WORDS = re.compile(r'"([^"]*)"|([^ \t]+)')

_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(?:[,'’\xa0\u202f]\d{3})+(?:\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(?:(?:[.'’\xa0\u202f]\d{3})+(?:,\d+)?|(?: \d{3})+,\d+)"),
}
_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[-+]?\d)|(?<=\.\d)(?=[-+]\d{3}$)|(?<=\d{3})(?=[-+]\d{3}$)")
_TYPOGRAPHIC = str.maketrans("−–－＋．", "---+.")
_NAMED = {"NA": float("nan"), "true": 1.0, "false": 0.0}
_DATE = re.compile(r"\d{1,4}([-/])\d{1,2}\1\d{1,4}|\d\d?\.\d\d?\.\d{4}\b|\d{4}-(?:\d\d$|Q\d)|\d\d?:\d\d")
# A cell that starts like a number, or marks a missing one. It is never treated as a name, so it is never skipped.
_MALFORMED = re.compile(
    rf"(?!\[\d*,\d*\]$)[-+−–(\[{{<>~=$€£¥\ufffd'.,\s]*\d|{_SPREADSHEET_ERROR}|\*+$|(?i:n/a|null|none|<na>|\?)$"
)


def is_comment(line: str) -> bool:
    return _COMMENT.match(line) is not None


def _normalized(line: str) -> str:
    """Writes each complex number as one word, and drops a comment at the end."""
    if "(" in line:
        line = _PAIR.sub(r"\1+\2j", line)
    if "i" in line or "j" in line:
        line = _SPACED_COMPLEX.sub(r"\1", line)
    return _END_COMMENT.sub("", line) if "#" in line or "!" in line else line


def crop(line: str, separator: str, columns: slice) -> str:
    """A line with only these columns, whose cells keep their quotes."""
    line, mark = _normalized(line), re.escape(separator)
    if separator == " ":
        return " ".join([word[0] for word in _WORDS.finditer(line)][columns])
    return separator.join(re.findall(rf'((?: *"[^"]*")*[^{mark}]*){mark}', line + separator)[columns])


def split(line: str, separator: str) -> list[str]:
    """A line's cells, without quotes, padding, or empty cells at the end. The separator " " means any whitespace."""
    line = _normalized(line)
    if separator == " " and '"' not in line and line.isascii():
        return line.split()
    if separator == " ":
        cells = [inner or word for inner, word in _WORDS.findall(line)]
    elif '"' in line:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(separator)
    cells = list(map(str.strip, cells))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def number(cell: str, decimal: str) -> float | complex | None:
    """Parses a cell with the given decimal mark. Returns None if the cell is not a number."""
    if "_" in cell:  # Python would read 1_2 as 12
        return None
    if decimal == "." or "." not in cell:
        try:
            return float(cell if decimal == "." or cell.endswith(",") else cell.replace(",", "."))
        except ValueError:
            pass
    return _unusual(cell, decimal)


def _unusual(cell: str, decimal: str) -> float | complex | None:
    if (named := _NAMED.get(cell, _NAMED.get(cell.lower()))) is not None:
        return named
    cell = cell.translate(_TYPOGRAPHIC)
    if _GROUPED[decimal].fullmatch(cell):
        cell = "".join(char for char in cell if char in "+-" + decimal or char.isdecimal())
    if decimal == ",":
        if "." in cell or cell.endswith(","):
            return None
        cell = cell.replace(",", ".")
    if "." in cell:
        cell = _EXPONENT.sub("e", cell)
    try:
        if cell.rstrip(")").endswith(("i", "j")):
            return complex(re.sub(r"i(?=\)?$)", "j", cell).replace("+-", "-").replace("++", "+"))
        return float(cell)
    except ValueError:
        return None


def kind(cell: str) -> CellKind:
    """Classifies a cell, before the decimal mark is known."""
    if not cell:
        return "empty"
    if cell not in ("i", "j") and (number(cell, ".") is not None or number(cell, ",") is not None):
        return "number"
    return "malformed" if _MALFORMED.match(cell) and not _DATE.match(cell) else "name"


def kinds(row: list[str]) -> list[CellKind]:
    """Classifies each cell. The middle of a long row is assumed to be like its ends, and is checked when it is read."""
    if len(row) <= 2 * _END_CELLS:
        return [kind(cell) for cell in row]
    start, end = kinds(row[:_END_CELLS]), kinds(row[-_END_CELLS:])
    if start[-1] == end[0] == "number":
        return start + start[-1:] * (len(row) - 2 * _END_CELLS) + end
    return list(map(cache(kind), row))


def is_grouped(cell: str, decimal: str) -> bool:
    return _GROUPED[decimal].fullmatch(cell) is not None


def decimal_mark(cells: Iterable[tuple[str, str]], usual: str, log: ReadLog) -> str | None:
    """Returns the decimal mark that these (location, cell) pairs use, or None if no cell has one.

    If every such cell is ambiguous, as 1,234 is, raises unless its mark is one of the `usual` ones, and warns
    unless a point is the only usual mark.
    """
    ambiguous = None
    for location, cell in cells:
        if "," in cell or "." in cell:
            fits = [mark for mark in ".," if number(cell, mark) is not None]
            if len(fits) == 1:
                return fits[0]
            if fits and (ambiguous is None or ("," in cell and "," not in ambiguous[1])):
                ambiguous = location, cell
    if ambiguous is None:
        return None
    location, cell = ambiguous
    mark, other = ",." if "," in cell else ".,"
    ambiguity = (
        f"{quoted(cell)} in {location} can be a fraction or a number of thousands. Give the read option "
        f"decimal={mark!r} for a fraction, or decimal={other!r} for thousands."
    )
    if mark not in usual:
        raise ReadError(ambiguity)
    if usual != ".":
        log.warnings.append(f"{ambiguity} It is read as a fraction.")
    return mark
