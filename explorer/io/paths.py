"""Where the user's own data is kept. Free of NumPy, which the servers start without."""

import os
from pathlib import Path

from platformdirs import user_data_path

from explorer.core.errors import ExplorerError


def data_folder() -> Path:
    """Holds `history/` and `notebooks/`."""
    return Path(os.environ.get("GPU_EXPLORER_DATA") or user_data_path("gpu-explorer", appauthor=False)).absolute()


def as_path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in str(value):
        raise ExplorerError(f"{value!r} is not a file's path.")
    return Path(os.path.expanduser(value))  # noqa: PTH111 - Path's own raises on an unknown ~user
