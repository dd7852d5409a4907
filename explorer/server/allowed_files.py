"""The files named with `--files`: the only ones on the server that a page can read.

They reach each page's kernel through the server's environment, which no page can set.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from explorer.core.errors import ParameterError

_VARIABLE = "GPU_EXPLORER_FILES"
_MAX_LENGTH = 30_000  # Windows allows a variable 32,767 characters


def offer(names: Iterable[str]) -> None:
    """Offers these files, and no others, to the dashboards that this process starts."""
    listed = json.dumps(list(dict.fromkeys(str(_file(name)) for name in names)))
    if len(listed) > _MAX_LENGTH:
        raise ParameterError("--files names more files than the page can list. Name fewer.", "files")
    os.environ[_VARIABLE] = listed


def offered() -> list[Path]:
    return [Path(name) for name in json.loads(os.environ.get(_VARIABLE) or "[]")]


def _file(name: str) -> Path:
    path = os.path.expanduser(name)  # noqa: PTH111 (the Path method raises on an unknown user)
    if os.path.isdir(path):  # noqa: PTH112 (the Path method raises on a name that is too long)
        raise ParameterError(f"{name!r} is a folder. Name its files: --files {Path(name) / '*.npy'}", "files")
    if not os.path.isfile(path):  # noqa: PTH113
        hint = "Check the path. A variable is chosen on the page, not after a colon."
        raise ParameterError(f"There is no file {name!r}. {hint}", "files")
    return Path(path).absolute()
