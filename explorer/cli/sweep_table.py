"""Prints a row for each point of a sweep, as it arrives."""

from collections.abc import Mapping, Sequence
from typing import Any

from explorer.analysis import metrics
from explorer.analysis.grouping import is_bad_row
from explorer.analysis.ranking import rank
from explorer.cli import terminal
from explorer.core import units
from explorer.core.records import MethodResult
from explorer.core.result import Result
from explorer.core.rows import Row
from explorer.experiments import Experiment
from explorer.report import plain_text
from explorer.sweeps.grid import Point


class SweepTable:
    """Column widths are fixed in advance, so that each row can be printed as soon as its point finishes."""

    def __init__(self, experiment: Experiment[Any], points: Sequence[Point], show_gpus: bool) -> None:
        self._points, self._show_gpus = points, show_gpus
        names = max(len(method.name) for method in experiment.methods)
        self._jobs = [point for point in points if not (point.row and point.rejection)]
        self._widths = {"row": 3} if points[0].row else {}
        for point in self._jobs:
            for name, cell in _cells(point.values, point.row).items():
                self._widths[name] = max(self._widths.get(name, len(name)), len(cell))
        self._swept = list(self._widths)
        self._widths |= {"best": names, "time": 8, "throughput": 12, "error": 7}
        self._last = {"runner-up": names + 20} | ({"ran on": 0} if show_gpus else {})
        self._notes: dict[str, None] = {}
        self._started = False

    def add(self, result: Result) -> None:
        if is_bad_row(result):  # it was named before the sweep began
            return None
        if not self._started:
            self._start(result)
        point = result.sweep.point if result.sweep else {}
        blank = {name: result.params.get(name, "") for name in self._swept}  # a row need not set every column
        cells = _cells(blank | point, result.row)
        method = metrics.primary_method(result)
        if method is None or metrics.was_skipped(result):
            first = result.methods[0]
            return terminal.echo("  ".join(filter(None, [self._line(cells), f"{first.status}: {first.reason}"])))
        ran_on = f"{result.device.name} {result.device.uuid[:12]}"
        terminal.echo(self._line(cells | _figures(result, method) | {"ran on": ran_on}))
        for other in result.methods:
            if other.status not in ("ok", "skipped", "unchecked"):
                terminal.echo(f"    {other.name}: {other.status}. {other.reason}")
        notes = [*(f"Warning: {warning}" for warning in result.warnings), result.device.note]
        notes += [f"Rows with an empty error column were not checked. {method.reason}"] * (method.status == "unchecked")
        self._notes |= dict.fromkeys(filter(None, notes))

    def finish(self, sentences: Sequence[str]) -> None:
        for block in (sentences, list(self._notes)):
            if block:
                terminal.echo("\n" + "\n".join(block))

    def finish_ranked(self, rankings: Sequence[str]) -> None:
        """A ranking repeats the warnings of its rows, so only the other notes are printed."""
        self._notes = {note: None for note in self._notes if not note.startswith("Warning: ")}
        self.finish(["\n\n".join(rankings)] if rankings else [])

    def _start(self, result: Result) -> None:
        self._started = True
        one_device = not self._show_gpus and "device" not in self._swept
        if result.device.kind == "cuda" or not one_device:
            self._widths |= {"vs NumPy": 8, "with transfers": 14}
        self._widths |= self._last
        varied = {*self._swept, *(name for point in self._jobs for name in point.record.sized)}
        fixed = {name: value for name, value in plain_text.effective(result).items() if name not in varied}
        where = f" on {result.device.name}{' (CPU)' * (result.device.kind == 'cpu')}" * one_device
        count = len(self._points)
        terminal.echo(f"{result.experiment}{where}: {count:,} point{'s' * (count > 1)}\n{units.settings(fixed)}\n")
        terminal.echo(self._line({name: name for name in self._widths}))

    def _line(self, cells: dict[str, str]) -> str:
        return "  ".join(
            (str.ljust if name in ("row", "best", "runner-up", "ran on") else str.rjust)(cells[name], width)
            for name, width in self._widths.items()
            if name in cells
        ).rstrip()


def _cells(values: Mapping[str, Any], row: Row | None) -> dict[str, str]:
    return {name: units.setting(value) for name, value in values.items()} | ({"row": row.title} if row else {})


def _figures(result: Result, method: MethodResult) -> dict[str, str]:
    about = "~" if result.baseline and result.baseline.time.estimate else ""
    alone, total = (about + units.times(speedup) if speedup else "" for speedup in metrics.speedups(result, method))
    return {
        "best": method.name,
        "time": units.seconds(method.time.median_s) if method.time else "",
        "throughput": metrics.throughput(result, method),
        "error": units.error(method.error.relative) if method.error else "",
        "vs NumPy": alone,
        "with transfers": total,
        "runner-up": _runner_up(result, method),
    }


def _runner_up(result: Result, method: MethodResult) -> str:
    alternatives = metrics.alternatives(result, method)
    if not alternatives or method.time is None or method.time.median_s <= 0:
        return ""
    second, time = alternatives[0]
    ranking = rank(time, method.time)
    return f"{second.name} ({'tie' if ranking.outcome == 'tie' else ranking.words})"
