"""The options that say how to read an ambiguous file. They are public: `read={...}` and `--read key=value`."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, ValidationError, field_validator

from explorer.core.errors import ParameterError, unknown
from explorer.core.records import Record
from explorer.io.matrices.cell_range import CellRange

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "}
_WORDS = {"comma": ",", "point": ".", "dot": ".", "true": 1, "yes": 1, "false": 0, "no": 0}


class ReadOptions(Record):
    """How to read a text table or a sheet. An option left at None is detected from the file."""

    separator: str | None = Field(
        None, min_length=1, max_length=1, description="one character, or comma, semicolon, tab, bar or space"
    )
    decimal: Literal[".", ","] | None = Field(None, description="'.' or ','")
    header: int | None = Field(None, ge=0, description="the number of lines above the numbers, such as 0 or 1")
    index: int | None = Field(None, ge=0, description="the number of columns of row names, such as 0 or 1")
    encoding: str | None = Field(None, description="a name such as 'cp1252' or 'shift-jis'")
    footer: int | None = Field(None, ge=0, description="the number of lines below the numbers, such as 0 or 1")
    range: str | None = Field(None, description="the cells to read, such as 'B2:D9', 'B:D' or '2:9'")

    @property
    def cells(self) -> CellRange:
        return CellRange() if self.range is None else CellRange.parse(self.range)

    @property
    def header_end(self) -> int:
        """The number of the last line that `header` skips. `header` counts from the first line of the range."""
        return self.cells.top - 1 + (self.header or 0)

    def header_to(self, line: int) -> str:
        """The option that skips everything up to this line, as a message gives it."""
        return f"header={line - self.cells.top + 1}"

    @field_validator("range")
    @classmethod
    def _valid_range(cls, value: str | None) -> str | None:
        return None if value is None else str(CellRange.parse(value))

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str | None) -> str | None:
        try:
            "0".encode(value or "utf-8")
        except LookupError:
            raise ValueError("no such text encoding") from None
        return value

    @field_validator("separator", mode="before")
    @classmethod
    def _named_separator(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        mark = {**SEPARATORS, "\\t": "\t"}.get(value.lower(), value)
        if mark.isalnum() or mark in '.+-"\r\n':
            raise ValueError("it can be part of a cell")
        return mark

    @field_validator("decimal", "header", "index", "footer", mode="before")
    @classmethod
    def _named_value(cls, value: object) -> object:
        return _WORDS.get(str(value).lower(), value)

    @classmethod
    def parse(cls, given: "Mapping[str, Any] | ReadOptions | None") -> "ReadOptions":
        """Validates a user's options, whose values may all be text."""
        if given is None or isinstance(given, ReadOptions):
            return given or cls()
        if not isinstance(given, Mapping):
            raise ParameterError(f"read must be a dict such as {{'decimal': ','}}, not {given!r}.", "read")
        for key in given:
            if key not in cls.model_fields:
                raise unknown("read option", key, cls.model_fields, "read")
        try:
            return cls(**given)
        except ValidationError as error:
            key = str(error.errors()[0]["loc"][0])
            wanted = cls.model_fields[key].description
            raise ParameterError(f"The read option {key} must be {wanted}, not {given[key]!r}.", "read") from None
