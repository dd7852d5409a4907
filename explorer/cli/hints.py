"""Points to `sweep` when `run` or `plan` is given a list or a range."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from explorer.cli import terminal
from explorer.core.errors import ExplorerError, ParameterError
from explorer.core.text import sanitize
from explorer.experiments import Experiment
from explorer.sweeps import grid
from explorer.sweeps.ranges import is_list

_SIDES = re.compile(r"[-\d,()\[\] ]+")  # one shape to run, as 64,32, but two points to a sweep


@contextmanager
def suggesting_sweep(experiment: Experiment[Any], arguments: Mapping[str, Any], as_json: bool) -> Iterator[None]:
    """Adds the command to type to the refusal of a list, if that command would take it."""
    shapes = [field.name for field in experiment.fields if field.kind in ("shape", "axes") and field.name in arguments]
    given = dict(arguments)
    for name in shapes:
        if _SIDES.fullmatch(given[name]):
            given[name] = "x".join(re.findall(r"-?\d+", given[name]))
    listed = [name for name in grid.sweepable(experiment) if is_list(given.get(name, ""))]
    for name in listed:
        if name in shapes and ":" not in given[name] and (hint := _hint(experiment, given, as_json)):
            terminal.warn(
                sanitize(f"Warning: --{name} {given[name]} is read as one value, with all those axes. {hint}")
            )
    try:
        yield
    except ParameterError as error:
        if error.parameter in listed and (hint := _hint(experiment, given, as_json)):
            raise ParameterError(f"{error} {hint}", error.parameter) from None
        raise


def _hint(experiment: Experiment[Any], arguments: Mapping[str, Any], as_json: bool) -> str:
    try:
        count = len(grid.expand(experiment.name, arguments))
    except ExplorerError:
        return ""
    words = ["gpu-explorer", "sweep", experiment.name, *_flags(arguments), *["--json"] * as_json]
    line = subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
    return f"For several values, use sweep:\n  {line}" if count > 1 else ""


def _flags(arguments: Mapping[str, Any]) -> Iterator[str]:
    for name, value in arguments.items():
        if isinstance(value, dict):
            value = tuple(f"{key}={text}" for key, text in value.items())
        for text in value if isinstance(value, tuple) else [value]:
            flag = f"--{name.replace('_', '-')}"
            yield from [f"{flag}={text}"] if text.startswith("-") else [flag, text]
