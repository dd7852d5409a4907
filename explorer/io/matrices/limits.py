"""Sizes are held against free memory before anything of that size is allocated."""

from explorer.core import host, units
from explorer.core.errors import InsufficientMemoryError


def require_memory(nbytes: float, what: str, hint: str = "Save a smaller part of it.") -> None:
    free = host.free_memory()
    if nbytes > free:
        raise InsufficientMemoryError(
            f"{what} needs {units.size(nbytes)} of memory, and {units.size(free)} is free. {hint}"
        )
