"""Pieces of C source. A snippet is one function, which also compiles as C++."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

LARGEST_INT = 2**31 - 1


class CCall(NamedTuple):
    routine: str
    lines: Sequence[str]  # of arguments

    def after(self, prefix: str = "") -> str:
        opening = f"{prefix}{self.routine}("
        return opening + f",\n{' ' * len(opening)}".join(self.lines) + ")"


def listed(*items: object) -> str:
    return ", ".join(str(item) for item in items if item != "")


def packed(items: Sequence[str], each: int = 4) -> list[str]:
    return [listed(*items[start : start + each]) for start in range(0, len(items), each)]


def constants(c_type: str, values: Mapping[str, object]) -> str:
    lines = packed([f"{name} = {value}" for name, value in values.items()], 6)
    return "\n".join(f"const {c_type} {line};" for line in lines)


def until_failure(calls: Sequence[CCall], status_type: str) -> list[str]:
    """Statements that return the first status that is not 0."""
    *earlier, last = calls
    checked = (f"{call.after('status = ')};\nif (status) return status;" for call in earlier)
    return [*[f"{status_type} status;"] * bool(earlier), *checked, f"{last.after('return ')};"]


def source(header: str, comment: Iterable[str], signature: CCall, body: Iterable[str]) -> str:
    comments = "".join(f"// {line}\n" for line in comment)
    statements = textwrap.indent("\n".join(body), "    ")
    return f"#include <{header}>\n\n{comments}{signature.after()}\n{{\n{statements}\n}}\n"
