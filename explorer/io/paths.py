"""Where the user's own data is kept. Free of NumPy, which the servers start without."""

import os
from pathlib import Path

from platformdirs import user_data_path


def data_folder() -> Path:
    """Holds `history/` and `notebooks/`."""
    return Path(os.environ.get("GPU_EXPLORER_DATA") or user_data_path("gpu-explorer", appauthor=False)).absolute()
