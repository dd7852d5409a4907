"""What an experiment says about the code that does its job. The modules here help to write that code."""

import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, Literal

from explorer.core.text import printable, sanitize
from explorer.experiments.common.method import P, Problem

Layout = Literal["row-major", "column-major"]
LAYOUTS: tuple[Layout, ...] = ("row-major", "column-major")

# From a job and the array module's alias, "np" or "cp", to statements that leave the answer in `out`.
Statements = Callable[[Problem[P], str], str]


@dataclass(frozen=True)
class Snippet:
    """One whole source file. Title and note are plain text, and the note may quote the user's own words."""

    title: str
    language: Literal["python", "c", "cuda"]
    text: str
    note: str = ""

    def __str__(self) -> str:
        """Still a valid source file. The note comes last, since Python obeys a "coding:" in an opening comment."""
        mark = "#" if self.language == "python" else "//"
        note = "".join(f"{mark} {line}\n" for line in textwrap.wrap(sanitize(self.note), 100))
        return printable(f"{mark} ---- {self.title} ----\n{self.text}\n{note}")


@dataclass(frozen=True)
class Code(Generic[P]):
    """Every part is optional: the snippet that calls `compute` needs none of them."""

    plain: Statements[P] | None = None
    methods: Mapping[str, Statements[P]] = field(default_factory=dict)  # those that have a natural form of their own
    c: Callable[[Problem[P], str, Layout], list[Snippet]] = lambda problem, method, layout: []
    operands: Callable[[Problem[P], str], dict[str, str]] = lambda problem, xp: {}  # where normal numbers will not do
