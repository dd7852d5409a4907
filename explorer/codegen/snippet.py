"""A snippet of generated code, and the functions by which an experiment writes its snippets."""

import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, Literal

from explorer.core.text import printable, sanitize
from explorer.experiments.common.method import P, Problem

Layout = Literal["row-major", "column-major"]
LAYOUTS: tuple[Layout, ...] = ("row-major", "column-major")

# Takes a problem and the array module's alias, "np" or "cp". Returns statements that put the result in `out`.
Statements = Callable[[Problem[P], str], str]


@dataclass(frozen=True)
class Snippet:
    """One whole source file. The title and the note are plain text, and the note may contain the user's text."""

    title: str
    language: Literal["python", "c", "cuda"]
    text: str
    note: str = ""

    def __str__(self) -> str:
        """A valid source file. The note comes last, because Python would obey a "coding:" in an opening comment."""
        mark = "#" if self.language == "python" else "//"
        note = "".join(f"{mark} {line}\n" for line in textwrap.wrap(sanitize(self.note), 100))
        return printable(f"{mark} ---- {self.title} ----\n{self.text}\n{note}")


@dataclass(frozen=True)
class Code(Generic[P]):
    """The functions that write an experiment's code. All are optional: the `compute` snippet needs none."""

    plain: Statements[P] | None = None
    methods: Mapping[str, Statements[P]] = field(default_factory=dict)  # code for particular methods
    c: Callable[[Problem[P], str, Layout], list[Snippet]] = lambda problem, method, layout: []
    # For an experiment with a `generate` of its own: each operand's expression, after any that they depend on.
    operands: Callable[[Problem[P], str], dict[str, str]] = lambda problem, xp: {}
    # The call of a NumPy-style function, such as explorer.matmul, if one does the whole job; otherwise "".
    function: Callable[[Problem[P]], str] = lambda problem: ""
