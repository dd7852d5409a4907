"""Runs a sweep's points, here or on an executor, saving each as it finishes and resuming from what is saved."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor
from pathlib import Path

from explorer.core.errors import ExplorerError, ParameterError
from explorer.core.progress import Observer, Progress
from explorer.core.records import DeviceInfo
from explorer.core.result import Result
from explorer.engine import planner
from explorer.io import paths, store
from explorer.sweeps import executors, run_point
from explorer.sweeps.grid import Point


def execute(
    points: Sequence[Point], observe: Observer | None = None, *, out: object = None, executor: object = None
) -> Generator[Result, None, None]:
    """Rejects at once what cannot work, then yields each point's result: those found in `out` first.

    `observe` is called often, and may raise Cancelled to stop the sweep.
    """
    path = None if out is None else paths.as_path(out)
    saved = [] if path is None else store.prepare(path)
    pool = None if executor is None else executors.as_executor(executor)
    if pool is None:
        _require_runnable(points)
    return _Sweep(points, observe or (lambda step: None), path, pool).results(saved)


def _require_runnable(points: Sequence[Point]) -> None:
    """Rejects a device that is not there, and a method that can run at no point."""
    for point in points:
        run_point.device_of(point)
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
            found = [r for r in by_key.get(point.record.key, ()) if self._is_same_device(point, r.device)]
            if measured := [r for r in found if not run_point.was_skipped(r)]:
                yield self._finish(measured[-1].replace(sweep=point.record), resumed=True)
                continue
            if found:  # it may fit now, and finding out costs nothing
                self._known_skips.add(repr(point.record))
            left.append(point)
        yield from self._measure(left)

    def _is_same_device(self, point: Point, saved: DeviceInfo) -> bool:
        """Any GPU of the same model serves, unless one was named. On an executor, any of the same kind."""
        name = point.arguments.get("device", "auto")
        if self._pool is None:
            now = run_point.device_of(point).info
            return (saved.kind, saved.name) == (now.kind, now.name) and (":" not in name or saved.index == now.index)
        if name not in self._devices:
            self._devices[name] = executors.query_device(self._pool, name, self._report)
        return saved.kind == self._devices[name].kind and (":" not in name or saved.index == self._devices[name].index)

    def _measure(self, points: Sequence[Point]) -> Iterator[Result]:
        results = (
            self._run_locally(points)
            if self._pool is None
            else executors.run_points(self._pool, points, self._report, self._save)
        )
        try:
            for result in results:
                try:
                    self._save(result)
                except ExplorerError:  # the disk is full: the caller still gets the point that it waited for
                    yield self._finish(result)
                    raise
                yield self._finish(result)
        finally:
            results.close()

    def _run_locally(self, points: Sequence[Point]) -> Generator[Result, None, None]:
        for point in points:

            def observe(now: Progress, label: str = point.label) -> None:
                if not now.finished:  # a Cancel at that moment would lose a finished point
                    self._report(f"{label}: {now.stage}" if label else now.stage, now.fraction)

            yield run_point.measure(point, observe)

    def _save(self, result: Result) -> None:
        is_known = run_point.was_skipped(result) and repr(result.sweep) in self._known_skips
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
