"""Suggests the `sweep` command when `run` or `plan` is given a list or a range."""

import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from explorer.cli import terminal
from explorer.core.errors import ExplorerError, ParameterError
from explorer.experiments import Experiment
from explorer.sweeps import grid
from explorer.sweeps.ranges import is_list

_SIDES = re.compile(r"[-\d,()\[\] ]+")  # `run` reads 64,32 as one shape, but `sweep` reads it as two points


@contextmanager
def suggesting_sweep(experiment: Experiment[Any], arguments: Mapping[str, Any], as_json: bool) -> Iterator[None]:
    """When a list is rejected, adds the equivalent `sweep` command to the error, if that command is valid."""
    shapes = [field.name for field in experiment.fields if field.kind in ("shape", "axes") and field.name in arguments]
    given = dict(arguments)
    for name in shapes:
        if _SIDES.fullmatch(given[name]):
            given[name] = "x".join(re.findall(r"-?\d+", given[name]))
    listed = [name for name in grid.sweepable(experiment) if is_list(given.get(name, ""))]
    for name in listed:
        if name in shapes and ":" not in given[name] and (hint := _hint(experiment, given, as_json)):
            terminal.warn(f"Warning: --{name} {given[name]} is read as a single shape with all those axes. {hint}")
    try:
        yield
    except ParameterError as error:
        if error.parameter in listed and (hint := _hint(experiment, given, as_json)):
            raise type(error)(f"{error} {hint}", error.parameter) from None
        raise


def _hint(experiment: Experiment[Any], arguments: Mapping[str, Any], as_json: bool) -> str:
    try:
        count = len(grid.expand(experiment.name, arguments))
    except ExplorerError:
        return ""
    line = command_line("sweep", experiment, arguments) + " --json" * as_json
    return f"For several values, use sweep:\n  {line}" if count > 1 else ""


def command_line(command: str, experiment: Experiment[Any], arguments: Mapping[str, Any]) -> str:
    """The command with these flags, quoted for the shell."""
    words = ["gpu-explorer", command, experiment.name, *_flags(arguments)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _flags(arguments: Mapping[str, Any]) -> Iterator[str]:
    for name, value in arguments.items():
        if isinstance(value, dict):
            value = tuple(f"{key}={text}" for key, text in value.items())
        for text in value if isinstance(value, tuple) else [value]:
            flag = f"--{name.replace('_', '-')}"
            yield from [f"{flag}={text}"] if text.startswith("-") else [flag, text]
