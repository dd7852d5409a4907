"""Checks a .cu file in a worker, so that an illegal access, a crash or an endless loop ends only that process."""

import os
import queue
import threading
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from explorer.core.errors import ExplorerError
from explorer.devices import device_name
from explorer.engine import kernel_checking
from explorer.engine.checking import Outcome
from explorer.engine.user_kernels.file import KernelFile
from explorer.worker import tasks
from explorer.worker.client import Task, Worker
from explorer.worker.messages import Done, Event, Failure, Observer, Update

_IDLE_S = 20.0  # the next check, as in a suite of tests, reuses the process until then
_OUTPUT_LINES = 6
_one_at_a_time = threading.Lock()


def check(
    experiment: str,
    file: KernelFile,
    arguments: Mapping[str, Any],
    timed: bool,
    on_case: Callable[[str, float], None] = lambda stage, fraction: None,
) -> Outcome:
    events: queue.SimpleQueue[Event] = queue.SimpleQueue()
    finished = if_lost = None
    with _one_at_a_time:
        worker = _worker(os.getpid())
        worker.submit(Task(_task, (experiment, file, dict(arguments), timed), events.put))
        try:
            while isinstance(event := events.get(), Update):
                match event.value:
                    case "progress", stage, fraction:
                        on_case(stage, fraction)
                    case "if lost", outcome:
                        if_lost = outcome
                    case "finished", outcome:
                        finished = outcome
        except BaseException:  # such as Ctrl-C
            worker.restart()
            raise
    if isinstance(finished, Outcome):
        return finished
    assert not isinstance(event, Done)
    failure = event if isinstance(event, Failure) else Failure("killed", "The check was stopped.")
    if failure.restarted and if_lost:
        return kernel_checking.failed(if_lost, _reason(failure))
    error = ExplorerError(failure.cause or failure.message, failure.parameter)
    error.code = failure.code
    raise error if failure.rejected or failure.code == "out_of_memory" else RuntimeError(f"{error}\n{failure.details}")


def _task(observe: Observer, experiment: str, file: KernelFile, arguments: Mapping[str, Any], timed: bool) -> None:
    """The outcome is sent as an update, because the worker returns no value once the GPU is unusable."""

    def before_run(if_lost: Outcome) -> None:
        tasks.watch(device_name(if_lost.result.device))
        observe(("if lost", if_lost))

    def on_case(stage: str, fraction: float) -> None:
        observe(("progress", stage, fraction))

    observe(("finished", kernel_checking.check(experiment, file, arguments, timed, on_case, before_run)))


def _reason(failure: Failure) -> str:
    if failure.code != "crashed":
        return failure.cause
    printed = "\n".join(failure.details.splitlines()[-_OUTPUT_LINES:])
    cause = failure.cause.replace("The worker crashed", "Its host code ended the process")
    return f"{cause} Its last output was:\n{printed}" if printed else cause


@cache
def _worker(process: int) -> Worker:
    """A forked process needs a worker of its own."""
    return Worker(uses_device=False, idle_s=_IDLE_S)
