"""The worker's longer jobs. Each can be interrupted, and started again without harm."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from explorer.core.errors import ExplorerError
from explorer.engine import pipeline
from explorer.io import output_files
from explorer.sweeps import grid, runner
from explorer.worker import jobs
from explorer.worker.messages import Observer


def sweep(observe: Observer, experiment: str, arguments: Mapping[str, Any], out: Path) -> None:
    """Observes each point's swept values, as one list, then the sweep's Steps. Resumes from `out`."""
    swept = grid.expand(experiment, arguments)
    observe([point.values for point in swept])
    for device in dict.fromkeys(point.arguments.get("device", "auto") for point in swept):
        jobs.query_device(observe, device)
    with closing(runner.execute(swept, observe, out=out)) as results:
        for _ in results:
            if not jobs.healthy():  # every later point would fail too; the worker reports it, and is replaced
                return


def save_output(observe: Observer, experiment: str, arguments: Mapping[str, Any], path: Path) -> None:
    """Computes the answer of the one method that `arguments` name, checks it, and writes it as .npy."""
    result = pipeline.execute(experiment, arguments, observe, timed=False)
    if result.output is None:
        method = result.methods[0]
        raise ExplorerError(f"There is no output to save: {method.name} is {method.status}. {method.reason}")
    with output_files.open_atomic(path) as file:
        output_files.write_npy(file, result.output)
