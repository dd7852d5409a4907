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
class Outcome:
    """What one run has given so far."""

    arguments: Mapping[str, Any]
    palette: Palette
    result: Result | None = None
    thumbnail: Thumbnail | None = None
    error_maps: Mapping[str, ErrorMap] = field(default_factory=dict)
    settled: bool = False  # the default method is checked and timed
    done: bool = False
    saved: bool = False  # from a file or the recording, which hold no pictures

    @classmethod
    def empty(cls, experiment: str, arguments: Mapping[str, Any]) -> "Outcome":
        own = arguments.get("extra") or ()
        return cls(arguments, Palette([*(method.name for method in find(experiment).methods), *own]))

    @classmethod
    def of_saved(cls, result: Result) -> "Outcome":
        return replace(cls.empty(result.experiment, result.params), result=result, settled=True, done=True, saved=True)

    @property
    def telling(self) -> bool:
        """Whether it has a time or a verdict to show."""
        return self.done or self.settled or bool(self.result and any(method.time for method in self.result.methods))

    def grown(self, snapshot: Progress) -> "Outcome":
        return replace(
            self,
            result=snapshot.result or self.result,
            thumbnail=snapshot.thumbnail or self.thumbnail,
            error_maps={**self.error_maps, **snapshot.error_maps} if snapshot.error_maps else self.error_maps,
            settled=self.settled or snapshot.default_done,
        )


@dataclass(frozen=True, eq=False)
class Settings:
    """Settings to go back to."""

    experiment: str
    arguments: Mapping[str, Any]
    device: str


@dataclass(frozen=True, eq=False)
class Leg:
    """One of a question's runs."""

    label: str
    experiment: str
    outcome: Outcome


@dataclass(frozen=True, eq=False)
class Inquiry:
    """A question of the gallery, and what its runs have given so far."""

    question: Question
    recorded: bool
    back: Settings
    legs: tuple[Leg, ...] = ()
    shown: int = 0  # the leg that the controls and the charts show
    note: str = ""  # how the sizes shrank
    answer: Answer | None = None

    def started(self, runs: Sequence[Run], note: str) -> "Inquiry":
        legs = [Leg(run.label, run.experiment, Outcome.empty(run.experiment, run.arguments)) for run in runs]
        return replace(self, legs=tuple(legs), note=note)

    def grown(self, event: Progress) -> "Inquiry":
        legs = list(self.legs)
        outcome = replace(legs[event.done].outcome.grown(event), done=event.finished)
        legs[event.done] = replace(legs[event.done], outcome=outcome)
        return replace(self, legs=tuple(legs))

    def answered(self, answer: Answer) -> "Inquiry":
        if self.recorded:
            legs = [Leg(r.question.label, r.experiment, Outcome.of_saved(r)) for r in answer.results if r.question]
        else:
            pairs = zip(self.legs, answer.results, strict=True)
            legs = [replace(leg, outcome=replace(leg.outcome, result=result, done=True)) for leg, result in pairs]
        return replace(self, legs=tuple(legs), answer=answer)


@dataclass(frozen=True, eq=False)
class Attempt:
    """Advice that the current settings are trying."""

    advice: Advice
    before: Result
    back: Settings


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
    outcome: Outcome | None = None
    stale: bool = False  # the outcome is that of earlier settings, or of an earlier run
    inquiry: Inquiry | None = None
    attempt: Attempt | None = None
    recent: tuple[Result, ...] = ()  # the last few finished runs, oldest first, without their outputs

    @property
    def settings(self) -> Settings:
        return Settings(self.experiment.name, self.arguments, self.device)

    @property
    def viewing(self) -> bool:
        """Whether the page shows a saved result, whose settings need not suit this device."""
        return self.outcome is not None and self.outcome.saved and not self.stale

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
