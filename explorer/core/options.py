"""The run options that can be written in more than one way, in one form. The engine validates them."""

from collections.abc import Mapping
from typing import Any

from explorer.core import units
from explorer.core.errors import ExplorerError


def chosen_methods(arguments: Mapping[str, Any]) -> tuple[str, ...]:
    """The names in `method`, which may be one name or several. Empty if all the methods run."""
    chosen = arguments.get("method") or ()
    return (chosen,) if isinstance(chosen, str) else tuple(chosen)


def check_mode(arguments: Mapping[str, Any]) -> Any:
    """The value of `check`, with "none" for False, and "auto" for True or if it is not given."""
    check = arguments.get("check")
    return "none" if check is False else "auto" if check is True or check is None else check


def memory_limit(arguments: Mapping[str, Any]) -> int | None:
    """In bytes. None if there is no limit, or if it is invalid."""
    try:
        return units.parse_size(arguments.get("memory_limit"), "memory_limit")
    except ExplorerError:
        return None
