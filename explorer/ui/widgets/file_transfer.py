"""Files to and from the browser, in chunks: Jupyter silently drops a message of over 10 MiB.

The receiver asks for each chunk in turn, so a transfer never queues up in front of the page's other messages.
"""

import io
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import anywidget
import traitlets

from explorer.core import units
from explorer.core.errors import ExplorerError
from explorer.core.text import sanitize
from explorer.report.html import static

CHUNK = 2 << 20
LIMIT = 512_000_000


@dataclass(frozen=True)
class UploadedFile:
    path: Path  # a generated name that keeps only the suffix, from which the readers tell the format
    name: str  # the user's name for it: text to show, never a path
    size: int


class TempFolder:
    """A folder that only this user can read, made on first use and removed by `close` or at exit."""

    def __init__(self) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def new_path(self, suffix: str) -> Path:
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="gpu-explorer-", ignore_cleanup_errors=True)
        return Path(self._folder.name) / f"{uuid.uuid4().hex}{suffix}"

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()
        self._folder = None


class Upload(anywidget.AnyWidget):  # type: ignore[misc]
    """A button that files can also be dropped on, with its own progress and messages.

    `received` gets each whole file, which stays until it is unlinked or the widget is closed. If `received` raises
    ExplorerError, the message is shown and the file is removed. `hint` says what to do with a file over `limit`.
    """

    _esm = static("file_transfer.js", "explorer.ui")
    _css = static("file_transfer.css", "explorer.ui")
    role = traitlets.Unicode("upload").tag(sync=True)
    label = traitlets.Unicode().tag(sync=True)
    accept = traitlets.Unicode().tag(sync=True)  # suffixes that the file dialog suggests: ".npy,.csv"
    limit = traitlets.Int().tag(sync=True)
    too_large = traitlets.Unicode().tag(sync=True)
    message = traitlets.Unicode().tag(sync=True)  # an error, shown as text

    def __init__(
        self, label: str, received: Callable[[UploadedFile], None], hint: str, *, accept: str = "", limit: int = LIMIT
    ) -> None:
        self._temp = TempFolder()
        self._received = received
        self._file: UploadedFile | None = None  # the one that is arriving
        self._ticket: object = None
        self._offset = 0
        too_large = f"The page accepts files of up to {units.size(limit)}. {hint}"
        super().__init__(label=label, accept=accept, limit=limit, too_large=too_large, _dom_classes=["gx-upload"])
        self.on_msg(self._on_message)

    def close(self) -> None:
        self._temp.close()
        super().close()

    def _on_message(self, _: object, content: object, buffers: Sequence[Any]) -> None:
        if not isinstance(content, dict):
            return
        try:
            if content.get("kind") == "begin":
                self._begin(content)
            elif self._file and content.get("ticket") == self._ticket:
                self._continue(self._file, content, buffers)
        except ExplorerError as error:
            self._end(str(error))
        except OSError as error:
            self._end(f"The file cannot be stored ({error.strerror}). Free some space in the temporary folder.")

    def _begin(self, content: dict[str, Any]) -> None:
        self._discard()
        self._ticket, self._offset, self.message = content.get("ticket"), 0, ""
        name, size = sanitize(str(content.get("name"))[-200:]), content.get("size")
        if type(size) is not int or size > self.limit:
            raise ExplorerError(f"{name} is too large. {self.too_large}")
        if size <= 0:
            raise ExplorerError(f"{name} is empty. Choose another file.")
        suffix = re.search(r"(\.[a-z0-9]{1,8}){0,2}\Z", name.lower())
        self._file = UploadedFile(self._temp.new_path(suffix[0] if suffix else ""), name, size)
        if size > (free := shutil.disk_usage(self._file.path.parent).free):
            raise ExplorerError(f"{name} needs {units.size(size)}, and the temporary folder has {units.size(free)}.")
        self._request_chunk(size)

    def _continue(self, file: UploadedFile, content: dict[str, Any], buffers: Sequence[Any]) -> None:
        if content.get("kind") == "cancel":
            return self._end("")
        chunk = bytes(buffers[0]) if len(buffers) == 1 else b""
        if content.get("offset") != self._offset or not 0 < len(chunk) <= file.size - self._offset:
            raise ExplorerError(f"{file.name} could not be read to its end. Choose it again.")
        with file.path.open("ab") as stored:
            self._offset += stored.write(chunk)
        if self._offset < file.size:
            return self._request_chunk(file.size)
        self._received(file)
        self._file = None
        self._end("")

    def _request_chunk(self, size: int) -> None:
        end = min(self._offset + CHUNK, size)
        self.send({"kind": "next", "ticket": self._ticket, "offset": self._offset, "end": end})

    def _end(self, message: str) -> None:
        self._discard()
        self.message = message
        self.send({"kind": "end", "ticket": self._ticket})

    def _discard(self) -> None:
        if self._file:
            self._file.path.unlink(missing_ok=True)
        self._file = None


class Download(anywidget.AnyWidget):  # type: ignore[misc]
    """Sends files to the browser to save. It shows nothing but the progress of a long transfer."""

    _esm = static("file_transfer.js", "explorer.ui")
    _css = static("file_transfer.css", "explorer.ui")
    role = traitlets.Unicode("download").tag(sync=True)

    def __init__(self) -> None:
        self._pending: dict[str, tuple[IO[bytes], Path | None, dict[str, Any]]] = {}
        super().__init__(_dom_classes=["gx-download"])
        self.on_msg(self._on_message)

    def save(self, name: str, content: bytes | Path) -> None:
        """If `content` is a path, the file is removed once it has been sent."""
        ticket = uuid.uuid4().hex
        file: IO[bytes] = content.open("rb") if isinstance(content, Path) else io.BytesIO(content)
        offer = {"kind": "offer", "ticket": ticket, "name": name, "size": file.seek(0, io.SEEK_END)}
        file.seek(0)
        self._pending[ticket] = (file, content if isinstance(content, Path) else None, offer)
        self.send(offer)

    def close(self) -> None:
        for ticket in list(self._pending):
            self._remove(ticket)
        super().close()

    def _on_message(self, _: object, content: object, buffers: object) -> None:
        if content == "ready":  # a new view has missed the earlier offers
            for _file, _path, offer in list(self._pending.values()):
                self.send(offer)
        if not isinstance(content, str) or content not in self._pending:
            return
        chunk = self._pending[content][0].read(CHUNK)
        if not chunk:
            self._remove(content)
        self.send({"kind": "chunk" if chunk else "end", "ticket": content}, [chunk] if chunk else [])

    def _remove(self, ticket: str) -> None:
        file, path, _ = self._pending.pop(ticket)
        file.close()
        if path:
            path.unlink(missing_ok=True)
