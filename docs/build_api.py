"""Builds api.md from the NumPy-style docstrings of `explorer.__all__`. Run it after changing one of them:

python docs/build_api.py
"""

import inspect
import re
from operator import attrgetter
from pathlib import Path
from typing import Any

import explorer

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
<!-- Generated from the docstrings by docs/build_api.py. Do not edit. -->

# Python API

`help(explorer.run)` shows the same text as this page. See also [the parameters and operands of each
experiment](experiments.md), [the fields of a result](result-format.md) and [the error codes](error-codes.md).
"""


def public_names() -> list[str]:
    """The functions, and then the classes. A public module stands for those of its names that are not at the top."""
    names = [name for name in explorer.__all__ if not inspect.ismodule(find(name))]
    modules = set(explorer.__all__) - set(names)
    names += [f"{module}.{name}" for module in modules for name in find(module).__all__ if name not in names]
    return sorted(names, key=lambda name: (name[0].isupper(), name))


def find(name: str) -> Any:
    return attrgetter(name)(explorer)


def sections(value: Any) -> dict[str, str]:
    """A docstring's sections by title. The text before the first section has the title ""."""
    parts = re.split(r"^(\w+)\n-+\n", inspect.getdoc(value) or "", flags=re.MULTILINE)
    return {title: body.strip() for title, body in zip(["", *parts[1::2]], parts[::2], strict=True)}


def signature(function: Any) -> str:
    """Leaves out the annotations, and the parameter that only serves to reject positional arguments."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.annotation != "Never"]))


def bullets(body: str) -> str:
    """Turns each "name : type" line, with the indented description below it, into a list item."""
    items = []
    for entry in re.split(r"\n(?=\S)", body):
        heading, *description = (line.strip() for line in entry.splitlines())
        name, _, kind = heading.partition(" : ")
        items.append("\n  ".join([f"- `{name}` ({kind}):" if kind else f"- `{name}`:", *description]))
    return "\n".join(items)


def entry(name: str) -> str:
    value = find(name)
    parts = [f"## {name}", f"`explorer.{name}{signature(value) if inspect.isfunction(value) else ''}`"]
    for title, body in sections(value).items():
        if title:
            parts += [f"**{title}**", f"```pycon\n{body}\n```" if title == "Examples" else bullets(body)]
        else:
            parts.append(body)
    return "\n\n".join(parts) + "\n"


def build() -> str:
    names = public_names()
    summaries = {name: sections(find(name))[""].splitlines()[0] for name in names}
    index = "".join(
        f"| [`{name}`](#{name.lower().replace('.', '')}) | {summary} |\n" for name, summary in summaries.items()
    )
    return "\n".join([INTRODUCTION, f"| Name | Summary |\n|---|---|\n{index}", *map(entry, names)])


if __name__ == "__main__":
    PAGE.write_text(build(), encoding="utf-8")
