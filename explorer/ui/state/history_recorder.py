"""Saves each finished run in the history, except runs at values that a slider only passed through."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

from explorer.analysis.comparison import ResultGroup
from explorer.core.errors import ExplorerError
from explorer.core.result import Result
from explorer.io.history import History, HistoryEntry, Kind, RunOptions
from explorer.ui.state.model import QuestionMode, RunState, State

MIN_VIEW_S = 1.5  # if a slider moves on sooner than this after a result, the result is not kept


class HistoryRecorder:
    """Writes each run at once, so that a crash cannot lose it, and removes it again if a slider soon moves on."""

    def __init__(self) -> None:
        self.history = History()
        self.latest: HistoryEntry | None = None  # the last run or sweep of this dashboard
        self.error = ""
        self.version = 0  # increases whenever the history changes
        self._recorded: object = None
        self._last_run: tuple[HistoryEntry, Result] | None = None
        self._finished_at = 0.0
        self._viewed_s: float | None = None  # how long the last run was on screen before the settings changed
        self._read = lru_cache(64)(lambda entry, size: entry.read())

    def record(self, state: State) -> None:
        if self._viewed_s is None and state.outdated:
            self._viewed_s = time.monotonic() - self._finished_at
        mode = state.mode
        answer = mode.answer if isinstance(mode, QuestionMode) and not mode.recorded else None
        finished = answer if isinstance(mode, QuestionMode) else next(reversed(state.recent), None)
        if finished is None or finished is self._recorded or (self._last_run and finished is self._last_run[1]):
            return
        self._recorded = finished
        with self.catching_errors():
            if isinstance(finished, Result):
                self._record_run(finished, state)
            elif isinstance(mode, QuestionMode):
                self.latest = self.add("run", finished.results, finished.question, mode.runs)

    def add(self, kind: Kind, results: Sequence[Result], name: str = "", runs: Sequence[RunState] = ()) -> HistoryEntry:
        entry = self.history.new(kind)
        entry.write(results, name, [RunOptions.of(run.arguments) for run in runs])
        self.error, self.version = "", self.version + 1
        return entry

    def read(self, entry: HistoryEntry) -> list[Result]:
        """An entry's results, cached until its file's size changes. Empty if the file is missing or damaged."""
        try:
            return list(self._read(entry, entry.path.stat().st_size))
        except (OSError, ExplorerError):
            return []

    def unfinished(self, entry: HistoryEntry) -> str:
        """Such as "2 of 5 points", for a sweep that has not run all of its points. Otherwise empty."""
        if (plan := entry.plan) is None:
            return ""
        done = len({repr(result.sweep.point) for result in self.read(entry) if result.sweep})
        return f"{done:,} of {plan.points:,} points" if done < plan.points else ""

    def all_results(self) -> list[Result]:
        """The whole history, oldest first. Each sweep is labelled with its entry, so that no two are drawn as one."""
        results = []
        for number, entry in enumerate(reversed(self.history.entries()), 1):
            made, count = entry.made, self.unfinished(entry)
            facts = [f"history entry {number}", entry.name, f"{made:%Y-%m-%d %H:%M}" if made else ""]
            facts.append(count and f"unfinished: {count}")
            for result in self.read(entry):
                sweep = result.sweep
                labelled = sweep and sweep.replace(label=", ".join(filter(None, [*facts, sweep.label])))
                results.append(result.replace(sweep=labelled))
        return results

    def compared(self) -> dict[HistoryEntry, ResultGroup]:
        """The pinned entries and the latest one, with the baseline first. By default that is the oldest pin."""
        pinned = [entry for entry in reversed(self.history.entries()) if entry.pinned]
        chosen = [*pinned, *filter(None, [self.latest])] if pinned else []
        baseline = self.history.baseline_key
        chosen.sort(key=lambda entry: entry.key != baseline)
        return {entry: ResultGroup(entry.name, results) for entry in chosen if (results := self.read(entry))}

    @contextmanager
    def catching_errors(self) -> Iterator[None]:
        """Puts a write error in `error`, because a history that cannot be written must not stop the runs."""
        try:
            yield
        except ExplorerError as error:
            self.error = f"The history is not being saved. {error} Set GPU_EXPLORER_DATA to use another folder."
        self.version += 1

    def _record_run(self, result: Result, state: State) -> None:
        earlier, brief = self._last_run, self._viewed_s is not None and self._viewed_s < MIN_VIEW_S
        self.latest = self.add("run", [result], runs=[state.run] if state.run else [])
        self._last_run, self._finished_at, self._viewed_s = (self.latest, result), time.monotonic(), None
        if earlier and brief and _only_sliders_moved(earlier[1], result, state) and not earlier[0].pinned:
            earlier[0].remove()


def _only_sliders_moved(old: Result, new: Result, state: State) -> bool:
    sliders = {field.name for field in state.experiment.fields if field.kind in ("size", "count", "shape", "scalar")}
    changed = {name for name in new.params if new.params[name] != old.params.get(name)}
    return (old.experiment, old.device) == (new.experiment, new.device) and bool(changed) and changed <= sliders
