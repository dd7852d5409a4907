"""Runs a question."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from explorer.core import progress
from explorer.core.progress import Progress
from explorer.core.records import Asked, MethodResult
from explorer.core.result import Result
from explorer.devices import open_device
from explorer.engine import pipeline, planner
from explorer.experiments import find as find_experiment
from explorer.questions.answering import Answer, answer
from explorer.questions.catalog import find
from explorer.questions.model import Run
from explorer.questions.sizing import Setup, fit


@dataclass(frozen=True)
class Step:
    """A question so far: the latest Snapshot of the run that is under way."""

    run: int  # its place among `runs`, from 0
    runs: tuple[tuple[str, str, dict[str, object]], ...]  # each run's label, experiment and arguments
    snapshot: Progress
    note: str  # how the sizes shrank

    @property
    def stage(self) -> str:
        return f"{self.runs[self.run][0]}: {self.snapshot.stage}"

    @property
    def fraction(self) -> float:
        return (self.run + self.snapshot.fraction) / len(self.runs)


Observer = Callable[[Step], None]


def ask(observe: Observer | None, name: str, device: str = "auto", thumbnails: bool = False) -> Answer:
    """Fits the question to the device, and runs it. `observe` is called often, and may raise Cancelled."""
    question = find(name)
    setup = fit(question, open_device(device).query())
    results = []
    for position, run in enumerate(setup.runs):
        result = _measure(run, device, observe and partial(_relay, observe, setup, position), thumbnails)
        place = Asked(name=name, label=run.label, run=position, runs=len(setup.runs), note=setup.note)
        results.append(result.replace(question=place))
    return answer(results)


def _relay(observe: Observer, setup: Setup, position: int, snapshot: Progress) -> None:
    runs = tuple((run.label, run.experiment, run.arguments) for run in setup.runs)
    observe(Step(position, runs, snapshot, setup.note))


def _measure(run: Run, device: str, observe: progress.Observer | None, thumbnails: bool) -> Result:
    arguments = run.arguments | {"device": device}
    if run.may_not_fit and not (plan := planner.plan(run.experiment, arguments)).fits:
        return _rejected(plan)
    arguments |= run.operands() if run.operands else {}
    return pipeline.execute(run.experiment, arguments, observe, thumbnails=thumbnails, keep_output=False, quick=True)


def _rejected(plan: planner.RunEstimate) -> Result:
    titles = {m.name: m.title for m in find_experiment(plan.experiment).methods if m.needs in ("any", plan.device.kind)}
    return Result(
        experiment=plan.experiment,
        params=plan.params,
        device=plan.device,
        created=datetime.now(UTC).isoformat(timespec="milliseconds"),
        methods=tuple(MethodResult(name=n, title=t, status="skipped", reason=plan.reason) for n, t in titles.items()),
    )
