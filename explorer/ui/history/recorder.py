"""Keeps each finished run in the history, except those that a slider only passed through."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from explorer.analysis.comparison import ResultGroup
from explorer.core.errors import ExplorerError
from explorer.core.result import Result
from explorer.io.history import History, HistoryEntry, Kind
from explorer.ui.state.model import State

MIN_VIEW_S = 1.5  # a result whose sliders moved on sooner than this was not the one that the user wanted
_SLID = ("size", "count", "shape", "scalar")
_MOST_CACHED = 64


class HistoryRecorder:
    """A run is written at once, so that no crash can lose it, and is removed if the next one shows it was passed by."""

    def __init__(self) -> None:
        self.history = History()
        self.latest: HistoryEntry | None = None  # this dashboard's own last run or sweep
        self.baseline: HistoryEntry | None = None
        self.problem = ""
        self.version = 0  # changes with the history
        self._heard: object = None
        self._last: tuple[HistoryEntry, Result] | None = None
        self._finished_at = 0.0
        self._dwelt_s: float | None = None
        self._read: dict[HistoryEntry, tuple[int, list[Result]]] = {}

    def show(self, state: State) -> None:
        if self._dwelt_s is None and state.outdated:
            self._dwelt_s = time.monotonic() - self._finished_at
        answer = state.inquiry.answer if state.inquiry and not state.inquiry.recorded else None
        news = answer if state.inquiry else state.recent[-1] if state.recent else None
        if news is None or news is self._heard or (self._last and news is self._last[1]):
            return
        self._heard = news
        with self.noting_problems():
            if isinstance(news, Result):
                self._keep_run(news, state)
            else:
                self.latest = self.add("run", news.results, news.question)

    def add(self, kind: Kind, results: Sequence[Result], name: str = "") -> HistoryEntry:
        entry = self.history.new(kind)
        entry.write(results, name)
        self.problem, self.version = "", self.version + 1
        return entry

    def read(self, entry: HistoryEntry) -> list[Result]:
        """Empty for an entry that is gone or damaged."""
        try:
            size = entry.path.stat().st_size
            if self._read.get(entry, (None,))[0] != size:
                if len(self._read) >= _MOST_CACHED:
                    del self._read[next(iter(self._read))]
                self._read[entry] = (size, entry.read())
        except (OSError, ExplorerError):
            return []
        return self._read[entry][1]

    def compared(self) -> dict[HistoryEntry, ResultGroup]:
        """The pins and the latest run or sweep, with the baseline first: the oldest pin, unless another was chosen."""
        pinned = [entry for entry in reversed(self.history.entries()) if entry.pinned]
        chosen = [*pinned, *filter(None, [self.latest])] if pinned else []
        chosen.sort(key=lambda entry: entry != self.baseline)
        return {entry: ResultGroup(entry.name, results) for entry in chosen if (results := self.read(entry))}

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        """A history that cannot be written must not stop the runs."""
        try:
            yield
        except ExplorerError as error:
            self.problem = f"The history is not being kept. {error} GPU_EXPLORER_DATA names the folder."
        self.version += 1

    def _keep_run(self, result: Result, state: State) -> None:
        earlier, hurried = self._last, self._dwelt_s is not None and self._dwelt_s < MIN_VIEW_S
        self.latest = self.add("run", [result])
        self._last, self._finished_at, self._dwelt_s = (self.latest, result), time.monotonic(), None
        if earlier and hurried and _slid(earlier[1], result, state) and not earlier[0].pinned:
            earlier[0].remove()


def _slid(old: Result, new: Result, state: State) -> bool:
    """Whether sliders, and nothing else, were moved between two runs."""
    sliders = {field.name for field in state.experiment.fields if field.kind in _SLID}
    changed = {name for name in new.params if new.params[name] != old.params.get(name)}
    return (old.experiment, old.device) == (new.experiment, new.device) and bool(changed) and changed <= sliders
