"""A rectangle of cells, written as in a spreadsheet: B2:D9. Whatever is left out, as in B:D or 2:9, is unbounded."""

import re
from dataclasses import dataclass

_RANGE = re.compile(r"([A-Z]{0,5})([1-9]\d*)?:([A-Z]{0,5})([1-9]\d*)?")


@dataclass(frozen=True)
class CellRange:
    """Rows and columns count from 1, and both ends are included."""

    top: int = 1
    left: int = 1
    bottom: int | None = None
    right: int | None = None

    @classmethod
    def parse(cls, text: str) -> "CellRange":
        match = _RANGE.fullmatch(text.strip().upper().replace("$", ""))
        if not match or not any(match.groups()):
            raise ValueError("it is not a range")
        top, left = int(match[2] or 1), _column_number(match[1]) or 1
        bottom, right = int(match[4] or 0) or None, _column_number(match[3]) or None
        if (bottom or top) < top or (right or left) < left:
            raise ValueError("it ends before it starts")
        return cls(top, left, bottom, right)

    @property
    def columns(self) -> slice:
        return slice(self.left - 1, self.right)

    def __str__(self) -> str:
        top = self.top if self.top > 1 or self.bottom else ""
        return f"{column_letters(self.left)}{top}:{column_letters(self.right or 0)}{self.bottom or ''}"


def column_letters(number: int) -> str:
    """A for 1, AA for 27, and no letters for 0."""
    return column_letters((number - 1) // 26) + chr(ord("A") + (number - 1) % 26) if number else ""


def _column_number(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))
