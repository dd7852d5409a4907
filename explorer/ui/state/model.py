"""Everything that the page shows, as immutable values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from explorer.core.downsample import ErrorMap, Thumbnail
from explorer.core.progress import Progress
from explorer.core.records import Advice, DeviceInfo
from explorer.core.result import Result
from explorer.devices import DeviceProperties
from explorer.engine.planner import RunEstimate
from explorer.experiments import Experiment, find
from explorer.questions import Answer, Question, Run
from explorer.report.charts import Palette
from explorer.worker import Failure

Phase = Literal["starting", "running", "stopping", "cancelled", "idle"]


@dataclass(frozen=True, eq=False)
class RunState:
    """What one run has given so far."""

    arguments: Mapping[str, Any]
    palette: Palette
    result: Result | None = None
    thumbnail: Thumbnail | None = None
    error_maps: Mapping[str, ErrorMap] = field(default_factory=dict)
    default_done: bool = False  # the default method is checked and timed
    done: bool = False
    stored: bool = False  # from a file or the recording, which hold no pictures

    @classmethod
    def empty(cls, experiment: str, arguments: Mapping[str, Any]) -> "RunState":
        inputs = arguments.get("extra") or ()
        return cls(arguments, Palette([*(method.name for method in find(experiment).methods), *inputs]))

    @classmethod
    def from_stored(cls, result: Result) -> "RunState":
        return replace(
            cls.empty(result.experiment, result.params), result=result, default_done=True, done=True, stored=True
        )

    @property
    def displayable(self) -> bool:
        """Whether it has a time or a verdict to show."""
        return (
            self.done or self.default_done or bool(self.result and any(method.time for method in self.result.methods))
        )

    def merged(self, snapshot: Progress) -> "RunState":
        return replace(
            self,
            result=snapshot.result or self.result,
            thumbnail=snapshot.thumbnail or self.thumbnail,
            error_maps={**self.error_maps, **snapshot.error_maps} if snapshot.error_maps else self.error_maps,
            default_done=self.default_done or snapshot.default_done,
        )


@dataclass(frozen=True, eq=False)
class JobSettings:
    """Settings to go back to."""

    experiment: str
    arguments: Mapping[str, Any]
    device: str


@dataclass(frozen=True, eq=False)
class QuestionRun:
    """One of a question's runs."""

    label: str
    experiment: str
    run: RunState


@dataclass(frozen=True, eq=False)
class QuestionMode:
    """A question of the gallery, and what its runs have given so far."""

    question: Question
    recorded: bool
    back: JobSettings
    runs: tuple[QuestionRun, ...] = ()
    shown: int = 0  # the leg that the controls and the charts show
    note: str = ""  # how the sizes shrank
    answer: Answer | None = None

    def started(self, runs: Sequence[Run], note: str) -> "QuestionMode":
        empty = [QuestionRun(run.label, run.experiment, RunState.empty(run.experiment, run.arguments)) for run in runs]
        return replace(self, runs=tuple(empty), note=note)

    def merged(self, event: Progress) -> "QuestionMode":
        runs = list(self.runs)
        run = replace(runs[event.done].run.merged(event), done=event.finished)
        runs[event.done] = replace(runs[event.done], run=run)
        return replace(self, runs=tuple(runs))

    def answered(self, answer: Answer) -> "QuestionMode":
        if self.recorded:
            runs = [
                QuestionRun(r.question.label, r.experiment, RunState.from_stored(r))
                for r in answer.results
                if r.question
            ]
        else:
            pairs = zip(self.runs, answer.results, strict=True)
            runs = [replace(leg, run=replace(leg.run, result=result, done=True)) for leg, result in pairs]
        return replace(self, runs=tuple(runs), answer=answer)


@dataclass(frozen=True, eq=False)
class AdviceMode:
    """Advice that the current settings are trying."""

    advice: Advice
    before: Result
    back: JobSettings


@dataclass(frozen=True, eq=False)
class State:
    experiment: Experiment[Any]
    arguments: Mapping[str, Any]  # only those that were set, so that the rest follow the user's operands
    params: Mapping[str, Any]  # all of them, as last understood
    device: str = "auto"
    live: bool = True
    props: DeviceProperties | None = None
    gpus: tuple[DeviceInfo, ...] = ()
    plan: RunEstimate | None = None  # None until the device is open, and while the settings are refused
    failure: Failure | None = None
    phase: Phase = "starting"
    stage: str = ""
    fraction: float = 0.0
    run: RunState | None = None
    outdated: bool = False  # the outcome is that of earlier settings, or of an earlier run
    inquiry: QuestionMode | None = None
    attempt: AdviceMode | None = None
    recent: tuple[Result, ...] = ()  # the last few finished runs, oldest first, without their outputs

    @property
    def settings(self) -> JobSettings:
        return JobSettings(self.experiment.name, self.arguments, self.device)

    @property
    def viewing(self) -> bool:
        """Whether the page shows a saved result, whose settings need not suit this device."""
        return self.run is not None and self.run.stored and not self.outdated

    @property
    def busy(self) -> bool:
        return self.phase in ("starting", "running", "stopping")

    @property
    def runnable(self) -> bool:
        return self.plan is not None and self.plan.fits

    @property
    def operands(self) -> dict[str, Any]:
        """The user's own."""
        names = self.experiment.operand_names
        return {name: self.arguments[name] for name in names if self.arguments.get(name) is not None}

    @property
    def methods(self) -> dict[str, str]:
        """The titles of the experiment's methods, then of the user's own, by name."""
        titles = {method.name: method.title for method in self.experiment.methods}
        return titles | {name: name for name in self.arguments.get("extra") or ()}

    @property
    def offered(self) -> dict[str, str]:
        """Those of `methods` that are for this kind of device."""
        kinds = ("any", self.props.info.kind) if self.props else ("any",)
        unfit = {method.name for method in self.experiment.methods if method.needs not in kinds}
        return {name: title for name, title in self.methods.items() if name not in unfit}
