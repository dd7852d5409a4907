"""The `sweep` command."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from explorer.analysis import crossovers
from explorer.cli import terminal
from explorer.cli.flags import ExperimentGroup, SectionOption, json_flag
from explorer.cli.run import exit_status, output_path
from explorer.cli.sweep_table import SweepTable
from explorer.core.errors import ExplorerError
from explorer.core.progress import Progress
from explorer.core.result import Result
from explorer.experiments import Experiment
from explorer.io import csv_export, output_files, paths, store
from explorer.sweeps import clusters, grid, runner

_LISTS = """\b
Any parameter, --device and --cache take a list, and lists cross:
  256,512,1024             commas separate points
  2048x2048,4096x4096      x joins a shape
  100:200:10  64:4096:x2   ranges, with their ends"""


def _sweep(
    experiment: Experiment[Any],
    arguments: dict[str, Any],
    as_json: bool,
    out: str | None,
    csv: str | None,
    scheduler: str | None,
    all_gpus: bool,
) -> int:
    table = None if csv is None else output_path(csv, ".csv", experiment, arguments)
    if all_gpus:
        arguments = _for_all_gpus(arguments, scheduler)
    results: list[Result] = []
    resumed, finished = 0, False

    def observe(step: Progress) -> None:
        nonlocal resumed
        resumed += step.resumed
        bar.update(f"{step.done}/{step.total}  {step.stage}", step.fraction)

    with ExitStack() as stack:
        bar = stack.enter_context(terminal.ProgressBar("Starting"))
        swept = grid.expand(experiment.name, arguments)
        if out is not None:  # refused before a cluster is started for nothing
            store.prepare(paths.as_path(out))
        client = stack.enter_context(_cluster(scheduler, all_gpus, bar))
        stream = stack.enter_context(closing(runner.execute(swept, observe, out=out, executor=client)))
        rows = None if as_json else SweepTable(experiment, swept, show_gpus=client is not None)
        try:
            for result in stream:
                results.append(result)
                if rows:
                    with bar.hidden():
                        rows.add(result)
            finished = True
        finally:  # a sweep that was stopped still shows and exports what it has
            with bar.hidden():
                try:
                    _conclude(results, rows)
                finally:
                    _export(results, table)
                if out is not None and results:
                    terminal.warn(_saved_message(out, finished, resumed, len(swept)))
    return exit_status(results)


def _conclude(results: list[Result], rows: SweepTable | None) -> None:
    if rows:
        rows.finish(crossovers.sentences(results))
    else:
        terminal.echo_json([result.to_dict() for result in results])


def _saved_message(out: str, finished: bool, resumed: int, total: int) -> str:
    if not finished:
        return f"The sweep stopped before all {total} points were saved. The same command resumes from {out}."
    return f"The results are in {out}" + (f"; {resumed} of {total} were there already." if resumed else ".")


def _for_all_gpus(arguments: dict[str, Any], scheduler: str | None) -> dict[str, Any]:
    if scheduler is not None:
        raise ExplorerError("--all-gpus starts a cluster and --scheduler joins one. Give only one of them.")
    if arguments.get("device", "cuda") not in ("auto", "cuda"):
        raise ExplorerError("--all-gpus uses every card. Leave out --device, or choose with CUDA_VISIBLE_DEVICES.")
    return arguments | {"device": "cuda"}


@contextmanager
def _cluster(scheduler: str | None, all_gpus: bool, bar: terminal.ProgressBar) -> Iterator[Any]:
    if scheduler is None and not all_gpus:
        yield None
        return
    bar.update("Starting the workers" if scheduler is None else "Joining the cluster", 0.0)
    with clusters.on_all_gpus() if scheduler is None else clusters.connect(scheduler) as client:
        with bar.hidden():
            for warning in clusters.cluster_warnings(client):
                terminal.warn(warning)
        yield client


def _export(results: list[Result], table: Path | None) -> None:
    if table and results:
        with output_files.open_atomic(table) as file:
            file.write(csv_export.to_csv(results))
        terminal.warn(f"Wrote {table}.")


sweep = ExperimentGroup(
    "sweep",
    "Run a job over lists and ranges of its parameters.",
    _sweep,
    [
        json_flag("the list of results"),
        SectionOption(
            "Output", "out", "Add each point to this file. Run again, the sweep resumes.", metavar="FILE.jsonl"
        ),
        SectionOption("Output", "csv", "Write a row for each method at each point.", metavar="FILE.csv"),
        SectionOption("Several GPUs", "scheduler", "Run the points on this Dask cluster.", metavar="ADDRESS"),
        SectionOption("Several GPUs", "all_gpus", "Run the points on all of this machine's cards.", is_flag=True),
    ],
    _LISTS,
)
