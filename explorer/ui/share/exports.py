"""What the page can save: results as CSV, JSON Lines or a report, and a run's output as .npy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from explorer.analysis import metrics
from explorer.analysis.comparison import ResultGroup
from explorer.core import units
from explorer.core.errors import ExplorerError
from explorer.core.result import Result
from explorer.engine.request import parse
from explorer.io import csv_export, output_files
from explorer.io.history import to_jsonl
from explorer.ui.history.recorder import HistoryRecorder
from explorer.ui.state.model import State
from explorer.ui.sweep.controller import SweepController

LARGEST_OUTPUT = 1_000_000_000  # bytes; a browser holds a download in memory


@dataclass(frozen=True)
class ResultSet:
    title: str
    about: str
    gather: Callable[[], Sequence[ResultGroup]]


def _flat(sources: Sequence[ResultGroup]) -> list[Result]:
    return [result for source in sources for result in source.results]


def _report(sources: Sequence[ResultGroup]) -> bytes:
    from explorer.report.html_report import report

    return report(sources).encode("utf-8", "replace")


# By suffix: the label, and the writer.
FORMATS: dict[str, tuple[str, Callable[[Sequence[ResultGroup]], bytes]]] = {
    "html": ("Report", _report),
    "csv": ("CSV", lambda sources: csv_export.to_csv(_flat(sources))),
    "jsonl": ("JSONL", lambda sources: to_jsonl(_flat(sources))),
}


def scopes(state: State, controller: SweepController, recorder: HistoryRecorder) -> dict[str, ResultSet]:
    """The sets of results that there are to save now."""
    found: dict[str, ResultSet] = {}

    def offer(name: str, title: str, *sources: ResultGroup, about: str = "") -> None:
        found[name] = ResultSet(title, about or sources[0].title, lambda: sources)

    if state.run and state.run.result:
        offer("run", "This run", ResultGroup("", [state.run.result]))
    if state.inquiry and (answer := state.inquiry.answer):
        offer("question", "This question", ResultGroup(answer.question, answer.results, answer.text))
    if controller.series:
        offer("sweep", "The sweep", ResultGroup("", controller.series.results))
    if len(compared := list(recorder.compared().values())) > 1:
        offer("comparison", "The comparison", *compared, about=f"{len(compared) - 1} against {compared[0].title}")
    if entries := recorder.history.entries()[::-1]:
        about = f"{len(entries):,} entr{'ies' if len(entries) > 1 else 'y'}"
        found["history"] = ResultSet(
            "The whole history", about, lambda: [ResultGroup("History", [r for e in entries for r in recorder.read(e)])]
        )
    return found


def file_name(what: str, suffix: str) -> str:
    return f"gpu-explorer-{what}-{datetime.now():%Y%m%d-%H%M%S}.{suffix}"


def output_job(state: State) -> tuple[dict[str, Any], str]:
    """The arguments that give the output of the run on screen again, and that output in words.

    Raises ExplorerError, with the reason, where there is none to save.
    """
    run = state.run
    if not (run and run.result and run.done):
        raise ExplorerError("It can be saved when a run has finished.")
    result, method = run.result, metrics.primary_method(run.result)
    if run.stored:
        raise ExplorerError("A saved result holds no output. Run it here first.")
    if method is None or method.status in ("wrong", "failed", "skipped"):
        raise ExplorerError("No method gave an answer that can be trusted.")
    device = "cpu" if result.device.kind == "cpu" else f"cuda:{result.device.index or 0}"
    extra = {name: f for name, f in (run.arguments.get("extra") or {}).items() if name == method.name}
    arguments = {**run.arguments, "method": method.name, "extra": extra, "device": device}
    request = parse(result.experiment, arguments, header_only=True)
    if not request.user_arrays and any(operand.source != "generated" for operand in result.operands):
        raise ExplorerError("This question makes its own operands, and keeps no output.")
    dtype = output_files.npy_dtype(request.problem.output.dtype)
    size = request.problem.output.size * dtype.itemsize
    if size > LARGEST_OUTPUT:
        raise ExplorerError(f"At {units.size(size)} it is too large for a browser. Use: gpu-explorer run … --save")
    flag = f" · {method.status}" * (method.status != "ok")
    return arguments, f"{units.shape(request.problem.output.shape)} {dtype} · {units.size(size)}{flag}"
