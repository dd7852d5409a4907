"""A sweep's results file: finds the points that are saved already, and saves each new point once."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from explorer.analysis.metrics import was_skipped
from explorer.core.errors import ReadError, WriteError
from explorer.core.records import DeviceInfo
from explorer.core.result import Result
from explorer.io import output_files, store
from explorer.sweeps.grid import Point

DeviceTest = Callable[[DeviceInfo], bool]


class SavedPoints:
    """Holds only the results of this sweep's points. It also sees those that other processes append meanwhile."""

    def __init__(self, path: Path, points: Sequence[Point]) -> None:
        """Raises if the file is not a results file, or if it cannot be written and lacks one of the points."""
        self.path = path
        self.write_error: WriteError | None = None
        self._by_key: dict[str, list[Result]] = {point.record.key: [] for point in points}
        with store.locked(path):  # no line is half written, so the offset is the start of a line
            self._offset = self._size()
        self._add(store.prepare(path, self._is_wanted).results)
        try:
            output_files.require_writable(path)
        except WriteError as error:
            if not all(self._by_key.values()):
                raise
            self.write_error = error

    def reusable(self, point: Point, is_same_device: DeviceTest) -> Result | None:
        """The saved result that stands for this point, or None if the point must be run.

        A point that was skipped or has a failed method is tried again, unless the file cannot be written.
        """
        saved = self._latest(point.record.key, is_same_device)
        if saved is None or saved.sweep is None:
            return None
        functions = saved.sweep.functions  # the first release saved no fingerprints
        if functions and functions != point.record.functions:
            return None
        if not self.write_error and (was_skipped(saved) or any(m.status == "failed" for m in saved.methods)):
            return None
        return point.relabel(saved)

    def has_row(self, result: Result) -> bool:
        """False for a reused result that the file holds only under another row's name or count."""
        saved = self._by_key[result.sweep.key] if result.sweep else []
        return any(_is_same_row(result, old) and old.created == result.created for old in saved)

    def refresh(self) -> None:
        """Reads what has been appended since the last call."""
        if self._size() != self._offset:
            with store.locked(self.path):
                start, self._offset = self._offset, self._size()
                with suppress(ReadError):  # what was appended is not a result
                    self._add(store.read(self.path, keep=self._is_wanted, offset=start).results)

    def save(self, result: Result, is_same_device: DeviceTest, always: bool = False) -> None:
        """Appends the result. Without `always`, it does not if the file already has the same outcome for its point.

        That happens if another process ran the point at the same time, or if the point failed or was skipped again.
        """
        with store.locked(self.path):
            self.refresh()
            saved = result.sweep and self._latest(result.sweep.key, is_same_device, partial(_is_same_row, result))
            if always or not saved or _outcome(saved) != _outcome(result):
                store.append(self.path, result)
                self._offset = self._size()
                self._add([result])

    def _latest(self, key: str, is_same_device: DeviceTest, keep: store.Filter | None = None) -> Result | None:
        """A skip, which may be due to a busy GPU, counts only if the point has no other result."""
        found = [result for result in self._by_key[key] if is_same_device(result.device)]
        found = list(filter(keep, found))
        return max(reversed(found), key=lambda result: not was_skipped(result), default=None)

    def _is_wanted(self, result: Result) -> bool:
        return result.sweep is not None and result.sweep.key in self._by_key

    def _add(self, results: Sequence[Result]) -> None:
        for result in results:
            if result.sweep:
                self._by_key[result.sweep.key].append(result)

    def _size(self) -> int:
        with suppress(OSError):
            return self.path.stat().st_size
        return 0


def _is_same_row(result: Result, other: Result) -> bool:
    """Two rows with one job differ, because a table's totals need a result for each row."""
    return result.row == other.row


def _outcome(result: Result) -> object:
    return [(method.name, method.status) for method in result.methods], result.sweep and result.sweep.functions
