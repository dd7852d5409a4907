"""Detects the character that separates a table's cells."""

import re
from collections.abc import Sequence
from statistics import median

from explorer.core.errors import ReadError
from explorer.io.matrices import cells
from explorer.io.matrices.base import ReadLog, quoted
from explorer.io.matrices.options import ReadOptions

_CANDIDATES = "\t;|, "  # most reliable first: a comma or a space is often part of a cell
_LINES, _LINE_CHARS = 40, 1000
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*', re.IGNORECASE)  # Excel's first line
_UNSPLIT = re.compile(r"[,;|][-+.]?\d")  # the 'mg,1,2' of '5 mg,1,2'
_SPACED = re.compile(r"^[-+]?\d{1,3}( \d{3})+$|\d [^\d\s.+-]|[^\W\d] \d")
_COMMA_NUMBER = re.compile(r"([-+]?\d[\d\xa0\u202f]*)(?:,(\d+)(?:[eE][-+]?\d+)?)?")


def find_separator(lines: Sequence[tuple[int, str]], options: ReadOptions, log: ReadLog) -> str:
    """The separator of these numbered lines, which are neither blank nor comments."""
    if options.separator:
        return options.separator
    if declared := _DECLARED.fullmatch(lines[0][1]):
        return declared[1]
    sample = [line for _, line in lines[-_LINES:]]
    separator = max(_CANDIDATES, key=lambda candidate: _fit(sample, candidate))
    if separator == " " and any(_has_spaced_cell(line[:_LINE_CHARS]) for line in sample):
        return "\t"
    if separator == "," and options.decimal != "." and _is_one_column(lines, options, log):
        return ";"
    return separator if any(separator in line for line in sample) else " "


def _fit(lines: Sequence[str], separator: str) -> tuple[int, bool, int]:
    """Scores a separator, for comparison as a tuple.

    The items are the count of lines that split cleanly into numbers and names, whether any line has several cells,
    and the count of numbers, which is used only if no line splits cleanly.
    """
    good = numbers = 0
    several = False
    for line in lines:
        row = cells.split(line[:_LINE_CHARS], separator)
        kinds = cells.kinds(row[:-1] if len(line) > _LINE_CHARS else row)
        unsplit = separator == " " and any(
            kind == "name" and _UNSPLIT.search(cell) for kind, cell in zip(kinds, row, strict=False)
        )
        good += "number" in kinds and "malformed" not in kinds and not unsplit
        several |= "number" in kinds and (len(row) > 1 or (separator != " " and line.endswith(separator)))
        numbers += kinds.count("number")
    return good, several, 0 if good else numbers


def _has_spaced_cell(line: str) -> bool:
    """Whether a row of numbers between tabs has a cell such as '5 mg' or '1 234', which must stay whole."""
    row = cells.split(line, "\t")
    return len(row) > 1 and "number" in cells.kinds(row) and any(map(_SPACED.search, row))


def _is_one_column(lines: Sequence[tuple[int, str]], options: ReadOptions, log: ReadLog) -> bool:
    """Whether lines such as 1,5 are one column with decimal commas, rather than two of whole numbers."""
    matches = [_COMMA_NUMBER.fullmatch(line.strip()) for _, line in lines]
    first = next((at for at, match in enumerate(matches) if match), len(matches))
    rows = [match for match in matches[first:] if match]
    pairs = [match for match in rows if match[2]]
    if not pairs or len(rows) < len(matches) - first:
        return False
    if options.decimal == ",":
        return True
    if first and len(cells.split(lines[first - 1][1], ",")) > 1:
        return False
    padded = [match for match in pairs if re.match(r"0\d", match[2])]
    if any(match[1] == "-0" or not match[1].isascii() for match in pairs) or any(len(m[2]) != 3 for m in padded):
        return True
    long_fractions = median(len(match[2]) for match in pairs) > max(2, *(len(match[1]) for match in pairs))
    example = f"{quoted(pairs[0][0])} in line {lines[matches.index(pairs[0])][0]}"
    if first or padded or long_fractions or len(pairs) < len(rows):
        raise ReadError(
            f"{example} can be one number or two. Give the read option decimal=',' for one column with "
            "decimal commas, or separator=',' for two columns."
        )
    log.warnings.append(
        f"{example} is read as two numbers. Give the read option decimal=',' if it is one, or separator=',' if not."
    )
    return False
