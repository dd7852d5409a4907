"""Reads a user's file in a worker, where a slow or damaged one can neither freeze a page nor end its kernel."""

from collections.abc import Mapping
from pathlib import Path

from explorer.core import progress
from explorer.io.matrices import AmbiguousVariable, Loaded, ReadOptions, read_matrix
from explorer.worker.messages import Observer


def read(observe: Observer, path: Path, variable: str | None, options: Mapping[str, str]) -> Loaded | list[str]:
    """The matrix, or the names to choose from where the file holds several. Observes the share that is read."""
    try:
        with progress.listening(observe):
            return read_matrix(path, ReadOptions.parse(options), variable)
    except AmbiguousVariable as error:
        return error.names
