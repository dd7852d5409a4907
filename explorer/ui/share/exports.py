"""What the page can save: results as CSV, JSON Lines or a report, and a run's output as .npy, CSV or WAV."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from explorer.analysis import metrics
from explorer.analysis.comparison import ResultGroup
from explorer.core import units
from explorer.core.errors import ExplorerError
from explorer.core.result import Result
from explorer.devices import device_name
from explorer.engine.request import parse
from explorer.engine.saving import writer_for
from explorer.io import array_files, csv_export
from explorer.io.history import to_jsonl
from explorer.ui.state.history_recorder import HistoryRecorder
from explorer.ui.state.model import QuestionMode, State
from explorer.ui.sweep.controller import SweepController

MAX_OUTPUT_BYTES = 1_000_000_000  # a browser holds a download in memory
FORMATS = {"html": "Report", "csv": "CSV", "jsonl": "JSONL"}  # each button's label, by file suffix


@dataclass(frozen=True)
class ResultSet:
    """A row of the Export menu."""

    title: str
    about: str
    read: Callable[[], Sequence[ResultGroup]]


def encode(groups: Sequence[ResultGroup], suffix: str) -> bytes:
    if suffix == "html":
        from explorer.report.html_report import report

        return report(groups).encode("utf-8", "replace")
    results = [result for group in groups for result in group.results]
    return csv_export.to_csv(results) if suffix == "csv" else to_jsonl(results)


def result_sets(state: State, sweep: SweepController, recorder: HistoryRecorder) -> dict[str, ResultSet]:
    """The sets of results that can be saved now."""
    found: dict[str, ResultSet] = {}

    def add(name: str, title: str, *groups: ResultGroup, about: str = "") -> None:
        found[name] = ResultSet(title, about or groups[0].title, lambda: groups)

    if state.run and state.result and not state.outdated and (state.run.done or state.run.partial):
        add("run", "This partial run" if state.run.partial else "This run", ResultGroup("", [state.result]))
    if isinstance(state.mode, QuestionMode) and (answer := state.mode.answer):
        add("question", "This question", ResultGroup(answer.question, answer.results, answer.text))
    if sweep.series:
        note = sweep.unfinished and f"The sweep has run {sweep.unfinished}."
        add("sweep", "The sweep", ResultGroup(note and "Unfinished sweep", sweep.series.results, note))
    if len(compared := list(recorder.compared().values())) > 1:
        add("comparison", "The comparison", *compared, about=f"{len(compared) - 1} against {compared[0].title}")
    if entries := recorder.history.entries():
        about = f"{len(entries):,} entr{'ies' if len(entries) > 1 else 'y'}"
        found["history"] = ResultSet(
            "The whole history", about, lambda: [ResultGroup("History", recorder.all_results())]
        )
    return found


def file_name(what: str, suffix: str) -> str:
    return f"gpu-explorer-{what}-{datetime.now():%Y%m%d-%H%M%S}.{suffix}"


class OutputJob(NamedTuple):
    result: Result
    arguments: dict[str, Any]  # that compute its output again
    about: str
    suffixes: list[str]  # of the formats that can hold the output


def output_job(state: State) -> OutputJob:
    """The output of the result on screen.

    Raises ExplorerError, with the reason, if there is no output to save.
    """
    run = state.run
    if run and state.outdated and not state.busy:
        raise ExplorerError("The current settings have not run, so there is no output to save.")
    if not (run and run.result and run.done) or state.outdated:
        raise ExplorerError("The output can be saved when a run has finished.")
    result, method = run.result, metrics.primary_method(run.result)
    if run.stored:
        raise ExplorerError("A saved result holds no output. Press Run first.")
    if method is None or method.status in ("wrong", "failed", "skipped"):
        raise ExplorerError("No method produced an output that can be trusted.")
    device = device_name(result.device)
    extra = {name: f for name, f in (run.arguments.get("extra") or {}).items() if name == method.name}
    arguments = {**run.arguments, "method": method.name, "extra": extra, "device": device}
    request = parse(result.experiment, arguments, header_only=True)
    if not request.user_arrays and any(operand.source != "generated" for operand in result.operands):
        raise ExplorerError("This question builds special operands, and its output is not kept.")
    writer = writer_for(request)
    size = writer.nbytes(array_files.NPY)
    if size > MAX_OUTPUT_BYTES:
        raise ExplorerError(f"{units.size(size)} is too large for a browser download. Use: gpu-explorer run … --save")
    flag = f" · {method.status}" * (method.status != "ok")
    suffixes = [
        suffix
        for suffix, kind in array_files.FORMATS.items()
        if not writer.obstacle(kind) and writer.nbytes(kind) <= MAX_OUTPUT_BYTES
    ]
    about = f"{units.shape(request.problem.output.shape)} {writer.dtype} · {units.size(size)}{flag}"
    return OutputJob(result, arguments, about, suffixes)
