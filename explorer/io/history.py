"""The dashboard's history: a folder with one ordinary results file for each run, sweep and opened file.

No two processes write to one file, so several dashboards can share the folder without a lock.
"""

import os
import re
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from explorer.core.result import Result
from explorer.io import output_files, store
from explorer.io.paths import data_folder

Kind = Literal["run", "sweep", "file"]

MAX_ENTRIES: dict[str, int] = {"run": 300, "sweep": 50, "file": 50}  # pinned entries are kept as well
_STAMP = "%Y%m%dT%H%M%S%f"
_NAME = re.compile(r"\d{8}T\d{12}-[0-9a-f]{8}\.(run|sweep|file)\.jsonl")


@dataclass(frozen=True, order=True)
class HistoryEntry:
    """One results file of the history.

    An empty `.pin` file beside it marks the entry as pinned. A `.name` file holds the name of an opened file.
    """

    path: Path

    @property
    def key(self) -> str:
        return self.path.stem

    @property
    def kind(self) -> str:
        return self.key.rpartition(".")[2]

    @property
    def made(self) -> datetime:
        return datetime.strptime(self.key.partition("-")[0], _STAMP).replace(tzinfo=UTC)

    @property
    def pinned(self) -> bool:
        return self.path.with_suffix(".pin").exists()

    @property
    def name(self) -> str:
        with suppress(OSError):
            return self.path.with_suffix(".name").read_text("utf-8", "replace")
        return ""

    def read(self) -> list[Result]:
        return store.read(self.path, allow_empty=False).results

    def write(self, results: Sequence[Result], name: str = "") -> None:
        if name:
            output_files.write(self.path.with_suffix(".name"), name.encode("utf-8", "replace"))
        output_files.write(self.path, to_jsonl(results))

    def pin(self, pinned: bool) -> None:
        marker = self.path.with_suffix(".pin")
        with output_files.reporting_write_errors(marker):
            marker.touch() if pinned else marker.unlink(missing_ok=True)

    def remove(self) -> None:
        for suffix in (".jsonl", ".pin", ".name"):
            with suppress(OSError):
                self.path.with_suffix(suffix).unlink()


class History:
    def __init__(self) -> None:
        self.folder = data_folder() / "history"

    def entries(self) -> list[HistoryEntry]:
        """Lists the entries, newest first. Other files in the folder are never listed or removed."""
        return [HistoryEntry(self.folder / name) for name in self._names()]

    def new(self, kind: Kind) -> HistoryEntry:
        """Returns a new entry, which is listed once written. Removes the oldest entries of its kind over the limit."""
        with output_files.reporting_write_errors(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
        output_files.require_writable(self.folder / "new")
        alike = [name for name in self._names() if name.endswith(f".{kind}.jsonl")]
        for old in (HistoryEntry(self.folder / name) for name in alike[MAX_ENTRIES[kind] - 1 :]):
            if not old.pinned:
                old.remove()
        return HistoryEntry(self.folder / f"{datetime.now(UTC):{_STAMP}}-{uuid.uuid4().hex[:8]}.{kind}.jsonl")

    def _names(self) -> list[str]:
        with suppress(OSError):
            return sorted(filter(_NAME.fullmatch, os.listdir(self.folder)), reverse=True)  # noqa: PTH208 (faster)
        return []


def to_jsonl(results: Sequence[Result]) -> bytes:
    return "".join(f"{result.model_dump_json()}\n" for result in results).encode()
