"""Writes a user's file whole or not at all, and tells beforehand whether that can work."""

import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from explorer.core import units
from explorer.core.dtypes import BFLOAT16
from explorer.core.errors import ExplorerError

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def reporting_write_errors(path: Path, kept: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or str(error)
        hint = "Make room, or choose" if error.errno in _FULL else "Choose"
        raise ExplorerError(f"{path} cannot be written ({cause}). {kept}{hint} another path.") from None


def require_writable(path: Path, nbytes: int = 0) -> None:
    """Rejects, before any work is done, a path that could not take `nbytes`. Changes nothing."""
    with reporting_write_errors(path):
        folder = Path(os.path.realpath(path)).parent
        if not folder.is_dir():
            raise ExplorerError(f"{path} cannot be written: there is no folder {path.parent}. Create it first.")
        if path.exists() and not path.is_file():
            raise ExplorerError(f"{path} is {'a folder' if path.is_dir() else 'not an ordinary file'}. Name a file.")
        if path.exists():
            path.open("ab").close()
        tempfile.TemporaryFile(dir=folder).close()
        if nbytes > (free := shutil.disk_usage(folder).free):
            raise ExplorerError(
                f"{path} needs {units.size(nbytes)}, and its disk has {units.size(free)} free. "
                "Make room, or choose another path."
            )


@contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    with reporting_write_errors(path):
        try:
            with draft.open("xb") as file:
                yield file
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def npy_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """.npy has no bfloat16, and would store it as raw bytes. float32 holds each of its values exactly."""
    return np.dtype(np.float32) if dtype == BFLOAT16 else dtype


def write_npy(file: IO[bytes], array: Any) -> None:
    np.save(file, array.astype(npy_dtype(array.dtype), copy=False), allow_pickle=False)
