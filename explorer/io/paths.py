"""Paths that users give, and the data folder. The servers import this, so it must not import NumPy."""

import os
from pathlib import Path

from platformdirs import user_data_path

from explorer.core.errors import ExplorerError


def data_folder() -> Path:
    """The folder that holds `history/` and `notebooks/`."""
    return Path(os.environ.get("GPU_EXPLORER_DATA") or user_data_path("gpu-explorer", appauthor=False)).absolute()


def as_path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in str(value):
        raise ExplorerError(f"{value!r} is not a file path.")
    return Path(os.path.expanduser(value))  # noqa: PTH111 - Path.expanduser raises on an unknown ~user
