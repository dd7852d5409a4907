"""The record of one row in a table of jobs, such as the layers of a model."""

from typing import Any

from pydantic import Field

from explorer.core.records import Record

MAX_COUNT = 10**15


class Row(Record):
    """A job as the user's table lists it. A sweep over the table stores the row in the job's result."""

    number: int = Field(ge=1, le=MAX_COUNT)  # its line in the file, or its place in the list
    name: str = ""
    count: int = Field(1, ge=0, le=MAX_COUNT)  # how many times the job occurs
    settings: dict[str, Any] = Field(default_factory=dict)  # the parameters that the row sets
    error: str = ""  # why the row is not a valid job, if it is not
    source: str = ""  # the file's name; empty for a list
    warnings: tuple[str, ...] = ()  # what was left out of the table; only the first row holds them
    table: str = ""  # a digest that all the results of one sweep over one version of the table share
    rows: int = Field(1, ge=1, le=MAX_COUNT)  # the number of rows in the table

    @property
    def place(self) -> str:
        return f"{'line' if self.source else 'row'} {self.number}"

    @property
    def title(self) -> str:
        return self.name or self.place

    @property
    def full_title(self) -> str:
        """Such as "line 3 (qkv)", for a message about the row."""
        return f"{self.place} ({self.name})" if self.name else self.place
