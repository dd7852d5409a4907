"""Runs a question."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from explorer.core.progress import Observer, Progress
from explorer.core.records import Asked, MethodResult
from explorer.core.result import Result
from explorer.devices import open_device
from explorer.engine import pipeline, planner
from explorer.experiments import find as find_experiment
from explorer.questions.answers import Answer, answer
from explorer.questions.catalog import find
from explorer.questions.model import Run
from explorer.questions.sizing import Setup, fit


def ask(
    observe: Observer | None,
    name: str,
    device: str = "auto",
    thumbnails: bool = False,
    on_setup: Callable[[Setup], None] | None = None,
) -> Answer:
    """Scales a question's sizes to the device, does its runs, and returns the answer.

    `on_setup` gets the list of runs before the first one starts. `observe` is then called often, and may raise
    Cancelled. In each of its events, `done` is the position of the current run in that list.
    """
    setup = fit(find(name), open_device(device).query())
    if on_setup:
        on_setup(setup)
    results = []
    for position, run in enumerate(setup.runs):
        result = _measure(run, device, observe and partial(_forward, observe, setup, position), thumbnails)
        asked = Asked(name=name, label=run.label, run=position, runs=len(setup.runs), note=setup.note)
        results.append(result.replace(question=asked))
    return answer(results)


def _forward(observe: Observer, setup: Setup, position: int, event: Progress) -> None:
    """Passes on the progress of one run as progress of the whole question."""
    stage, total = f"{setup.runs[position].label}: {event.stage}", len(setup.runs)
    observe(replace(event, stage=stage, fraction=(position + event.fraction) / total, done=position, total=total))


def _measure(run: Run, device: str, observe: Observer | None, thumbnails: bool) -> Result:
    arguments = run.arguments | {"device": device}
    if run.may_not_fit and not (estimate := planner.plan(run.experiment, arguments)).fits:
        return _does_not_fit(estimate)
    arguments |= run.operands() if run.operands else {}
    return pipeline.execute(run.experiment, arguments, observe, thumbnails=thumbnails, keep_output=False, quick=True)


def _does_not_fit(estimate: planner.RunEstimate) -> Result:
    """The result of a run that needs more memory than is free: every method is skipped."""
    skipped = [
        MethodResult(name=m.name, title=m.title, status="skipped", reason=estimate.reason, skip_code="out_of_memory")
        for m in find_experiment(estimate.experiment).methods
        if m.needs in ("any", estimate.device.kind)
    ]
    return Result(
        experiment=estimate.experiment,
        params=estimate.params,
        device=estimate.device,
        created=datetime.now(UTC).isoformat(timespec="milliseconds"),
        methods=tuple(skipped),
    )
