"""Runs a sweep in this process or on an executor. Saves each point as it finishes, and resumes from saved points."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from pathlib import Path

from explorer.core import units
from explorer.core.errors import ExplorerError, ParameterError
from explorer.core.progress import Observer, Progress
from explorer.core.records import DeviceInfo
from explorer.core.result import Result
from explorer.devices import open_device
from explorer.engine import planner
from explorer.io import paths, store
from explorer.sweeps import executors
from explorer.sweeps.grid import Point, was_skipped


def execute(
    points: Sequence[Point], observe: Observer | None = None, *, out: object = None, executor: object = None
) -> Generator[Result, None, None]:
    """Validates the sweep at once, and returns a generator of results. Those already saved in `out` come first.

    `observe` is called often, and may raise Cancelled to stop the sweep.
    """
    path = None if out is None else paths.as_path(out)
    saved = [] if path is None else store.prepare(path)
    pool = None if executor is None else executors.as_executor(executor)
    if pool is None:
        _require_runnable(points)
    return _Sweep(points, observe or (lambda step: None), path, pool).results(saved)


def _require_runnable(points: Sequence[Point]) -> None:
    """Raises if a device is unavailable, or if the chosen methods cannot run at any point."""
    for point in points:
        open_device(point.device)
    rejections = []
    for point in (point for point in points if not point.rejection):
        try:
            planner.plan(point.experiment, point.arguments)
            return
        except ParameterError as error:
            rejections.append(error)
    raise rejections[0]


class _Sweep:
    def __init__(self, points: Sequence[Point], observe: Observer, path: Path | None, pool: Executor | None) -> None:
        self._points, self._observe, self._path, self._pool = points, observe, path, pool
        self._done = 0
        self._devices: dict[str, DeviceInfo] = {}
        self._known_skips: set[str] = set()

    def results(self, saved: Sequence[Result]) -> Generator[Result, None, None]:
        self._report("Starting")
        by_key: dict[str, list[Result]] = {}
        for result in saved:
            if result.sweep:
                by_key.setdefault(result.sweep.key, []).append(result)
        left = []
        for point in self._points:
            found = [r for r in by_key.get(point.record.key, ()) if self._is_same_device(point.device, r.device)]
            if measured := [r for r in found if not was_skipped(r)]:
                yield self._finish(measured[-1].replace(sweep=point.record), resumed=True)
                continue
            if found:  # it was skipped before; try it again, but do not save a second skip
                self._known_skips.add(repr(point.record))
            left.append(point)
        yield from self._measure(left)

    def _is_same_device(self, name: str, saved: DeviceInfo) -> bool:
        """Any device of the same model matches, or on an executor any of the same kind, unless `name` has an index."""
        if name not in self._devices:
            pool = self._pool
            self._devices[name] = executors.query_device(pool, name, self._report) if pool else open_device(name).info
        now = self._devices[name]
        same_model = saved.kind == now.kind and (self._pool is not None or saved.name == now.name)
        return same_model and (":" not in name or saved.index == now.index)

    def _measure(self, points: Sequence[Point]) -> Iterator[Result]:
        if self._pool is None:
            results = (point.run(partial(self._report_run, point)) for point in points)
        else:
            results = executors.run_points(self._pool, points, self._report, self._save)
        with closing(results):
            for result in results:
                try:
                    self._save(result)
                except ExplorerError:  # the disk is full, but the caller still gets the finished point
                    yield self._finish(result)
                    raise
                yield self._finish(result)

    def _report_run(self, point: Point, now: Progress) -> None:
        if not now.finished:  # cancelling at the last event would lose a finished point
            self._report(": ".join(filter(None, [units.settings(point.values), now.stage])), now.fraction)

    def _save(self, result: Result) -> None:
        is_known = was_skipped(result) and repr(result.sweep) in self._known_skips
        if self._path and not is_known:
            store.append(self._path, result)

    def _report(self, stage: str, within: float = 0.0) -> None:
        total = len(self._points)
        self._observe(Progress(stage, (self._done + within) / total, done=self._done, total=total))

    def _finish(self, result: Result, resumed: bool = False) -> Result:
        self._done, total = self._done + 1, len(self._points)
        stage = "Done" if self._done == total else f"Finished {self._done} of {total}"
        self._observe(Progress(stage, self._done / total, result, done=self._done, total=total, resumed=resumed))
        return result
