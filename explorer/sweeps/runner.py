"""Runs a sweep in this process or on an executor. Saves each point as it finishes, and resumes from saved points."""

import warnings
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import partial

from explorer.core.errors import ExplorerError, ParameterError
from explorer.core.progress import Observer, Progress
from explorer.core.records import DeviceInfo
from explorer.core.result import Result
from explorer.devices import open_device
from explorer.engine import planner
from explorer.io import paths
from explorer.sweeps import executors
from explorer.sweeps.grid import Point
from explorer.sweeps.saved import SavedPoints


def execute(
    points: Sequence[Point],
    observe: Observer | None = None,
    *,
    out: object = None,
    executor: object = None,
    fresh: bool = False,
) -> Generator[Result, None, None]:
    """Validates the sweep at once, and returns a generator of results. Those already saved in `out` come first.

    With `fresh`, every point is measured again, and is appended after the results that `out` holds already.
    `observe` is called often, and may raise Cancelled to stop the sweep.
    """
    saved = None if out is None else SavedPoints(paths.as_path(out), points)
    pool = None if executor is None else executors.as_executor(executor)
    if pool is None:
        _require_runnable(points)
    return _Sweep(points, observe or (lambda step: None), saved, pool, fresh).results()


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
    def __init__(
        self, points: Sequence[Point], observe: Observer, saved: SavedPoints | None, pool: Executor | None, fresh: bool
    ) -> None:
        self._points, self._observe, self._saved, self._pool = points, observe, saved, pool
        self._fresh, self._done = fresh, 0
        self._devices: dict[str, DeviceInfo] = {}

    def results(self) -> Generator[Result, None, None]:
        self._report("Starting")
        found = list(map(self._find_saved, self._points))
        resumed = [result for result in found if result]
        left = [point for point, result in zip(self._points, found, strict=True) if not result]
        if left and self._saved and self._saved.write_error:
            raise self._saved.write_error
        self._warn_of_unconfirmed(resumed)
        for result in resumed:
            yield self._reuse(result)
        yield from self._run_here(left) if self._pool is None else self._run_on(self._pool, left)

    def _run_here(self, points: Sequence[Point]) -> Iterator[Result]:
        measured: dict[object, Result] = {}
        for point in points:
            if point.job in measured:
                yield from self._save_and_finish(point.relabel(measured[point.job]))
            elif late := self._find_saved(point):  # another process has run it meanwhile
                yield self._reuse(late)
            else:
                result = point.run(partial(self._report_run, point))
                measured |= {point.job: result} if point.row else {}
                yield from self._save_and_finish(result)

    def _run_on(self, pool: Executor, points: Sequence[Point]) -> Iterator[Result]:
        alike: dict[object, list[Point]] = {}
        for point in points:
            alike.setdefault(point.job, []).append(point)
        repeats = {repr(first.values): others for first, *others in alike.values()}
        firsts = [group[0] for group in alike.values()]
        with closing(executors.run_points(pool, firsts, self._report, self._save)) as results:
            for result in results:
                yield from self._save_and_finish(result)
                for point in repeats[repr(result.sweep and result.sweep.point)]:
                    yield from self._save_and_finish(point.relabel(result))

    def _reuse(self, result: Result) -> Result:
        if self._saved and not self._saved.write_error and not self._saved.has_row(result):
            self._save(result, always=True)
        return self._finish(result, resumed=True)

    def _find_saved(self, point: Point) -> Result | None:
        if self._saved is None or self._fresh:
            return None
        self._saved.refresh()
        return self._saved.reusable(point, lambda old: self._is_same_device(point.device, self._device(point), old))

    def _warn_of_unconfirmed(self, resumed: Sequence[Result]) -> None:
        names = ", ".join(map(repr, self._points[0].record.functions))
        count = sum(result.sweep is not None and not result.sweep.functions for result in resumed)
        if self._saved and names and count:
            warnings.warn(
                f"{self._saved.path} has no fingerprint of {names} at {count:,} of this sweep's points, because an "
                "earlier release saved them. Their results are reused, but they are out of date if you have edited "
                "your code since. To measure them again, use fresh=True.",
                stacklevel=3,
            )

    def _device(self, point: Point) -> DeviceInfo:
        if (name := point.device) not in self._devices:
            pool = self._pool
            self._devices[name] = executors.query_device(pool, name, self._report) if pool else open_device(name).info
        return self._devices[name]

    def _is_same_device(self, name: str, now: DeviceInfo, saved: DeviceInfo) -> bool:
        """Any device of the same model matches, or on an executor any of the same kind, unless `name` has an index."""
        same_model = saved.kind == now.kind and (self._pool is not None or saved.name == now.name)
        return same_model and (":" not in name or saved.index == now.index)

    def _save_and_finish(self, result: Result) -> Iterator[Result]:
        try:
            self._save(result)
        except ExplorerError:  # the disk is full, but the caller still gets the finished point
            yield self._finish(result)
            raise
        yield self._finish(result)

    def _report_run(self, point: Point, now: Progress) -> None:
        if not now.finished:  # cancelling at the last event would lose a finished point
            self._report(": ".join(filter(None, [point.title, now.stage])), now.fraction)

    def _save(self, result: Result, always: bool = False) -> None:
        if self._saved and result.sweep:
            name = result.sweep.point.get("device", self._points[0].device)
            self._saved.save(result, partial(self._is_same_device, name, result.device), always or self._fresh)

    def _report(self, stage: str, within: float = 0.0) -> None:
        total = len(self._points)
        self._observe(Progress(stage, (self._done + within) / total, done=self._done, total=total))

    def _finish(self, result: Result, resumed: bool = False) -> Result:
        self._done, total = self._done + 1, len(self._points)
        stage = "Done" if self._done == total else f"Finished {self._done} of {total}"
        self._observe(Progress(stage, self._done / total, result, done=self._done, total=total, resumed=resumed))
        return result
