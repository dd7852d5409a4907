"""Sizes are held against free memory before anything of that size is allocated."""

from explorer.core import host, units
from explorer.core.errors import DoesNotFit


def require_memory(nbytes: float, what: str, mend: str = "Save a smaller part of it.") -> None:
    free = host.free_memory()
    if nbytes > free:
        raise DoesNotFit(f"{what} needs {units.size(nbytes)} of memory, and {units.size(free)} is free. {mend}")
