"""Adds hints to the errors of library calls that pass valid values in the wrong form."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from explorer.core.errors import ExplorerError, ParameterError
from explorer.experiments import find


def needs_keywords(function: str, name: str) -> ExplorerError:
    """The error for operands or parameters that were passed by position."""
    experiment = find(name)
    value = "[…, …]" if experiment.variadic else "…"
    operands = ", ".join(f"{key}={value}" for key in experiment.operand_names if key not in experiment.optional)
    generated = (
        "" if function in ("compute", "prepare") else f", or {function}({name!r}, size=…) for generated operands"
    )
    others = ", ".join([*experiment.optional, *(field.name for field in experiment.fields)])
    return ExplorerError(
        f"{function} takes every argument after the experiment's name by keyword. "
        f"Write {function}({name!r}, {operands}){generated}. Other keywords: {others}."
    )


@contextmanager
def several_values(name: str, arguments: Mapping[str, Any], *, sweeping: bool = False) -> Iterator[None]:
    """When several values for one parameter are rejected, says how to sweep over them, if a sweep would work."""
    try:
        yield
    except ParameterError as error:
        value = arguments.get(error.parameter)
        if (sweeping and not isinstance(value, tuple)) or not _would_sweep(name, arguments, error.parameter):
            raise
        if sweeping:
            hint = f"A tuple is one value. To sweep, use a list: {error.parameter}=[…]."
        else:
            hint = f"For several values, use explorer.sweep{', with a list' * isinstance(value, tuple)}."
        raise type(error)(f"{error} {hint}", error.parameter) from None


def _would_sweep(name: str, arguments: Mapping[str, Any], parameter: str) -> bool:
    from explorer.sweeps import grid, ranges

    experiment = find(name)
    shapes = [field.name for field in experiment.fields if field.kind in ("shape", "axes")]

    def is_several(key: str, value: Any) -> bool:
        if isinstance(value, str):
            return ":" in value if key in shapes else ranges.is_list(value)
        if not (isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim)):
            return False
        return len(value[:2]) > 1 and (key not in shapes or np.iterable(value[0]))  # a flat list is one shape

    several = {k: v for k, v in arguments.items() if k in grid.sweepable(experiment) and is_several(k, v)}
    lists = {key: list(value) for key, value in several.items() if isinstance(value, tuple)}
    try:
        return parameter in several and len(grid.expand(name, {**arguments, **lists})) > 1
    except ExplorerError:
        return False
