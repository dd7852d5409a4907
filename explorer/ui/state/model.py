"""Everything that the page shows, as immutable values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NoReturn, Self

from explorer.core.arrays import Spec
from explorer.core.downsample import ErrorMap, Thumbnail
from explorer.core.progress import Progress
from explorer.core.records import Advice, DeviceInfo
from explorer.core.result import Result
from explorer.devices import DeviceProperties
from explorer.engine import peers
from explorer.engine.planner import RunEstimate
from explorer.experiments import Experiment, find
from explorer.io.history import RunOptions
from explorer.questions import Answer, Question, Run
from explorer.report.charts import Palette
from explorer.worker import Failure

STARTING = Progress("Starting", 0.0, total=0)


@dataclass(frozen=True)
class Unresolved:
    """Stands for an argument that has no usable value, such as an unreadable file. No job that has one is run."""

    reason: str
    text: str = ""  # what the user typed
    pending: bool = False  # nothing is wrong: the value is still to come

    def __str__(self) -> str:
        return self.text

    def __array__(self, *_: object, **__: object) -> NoReturn:
        """Makes the engine reject this operand with its reason, for example in a sweep."""
        raise ValueError(self.reason)


@dataclass(frozen=True, eq=False)
class JobSettings:
    """Everything that is needed to run a job."""

    experiment: str
    arguments: Mapping[str, Any]
    device: str

    @property
    def operands(self) -> dict[str, Any]:
        """The operands that the user supplied."""
        names = find(self.experiment).operand_names
        return {name: self.arguments[name] for name in names if self.arguments.get(name) is not None}

    @property
    def functions(self) -> Mapping[str, Any]:
        """The user's functions, by name."""
        return self.arguments.get("extra") or {}


@dataclass(frozen=True, eq=False)
class RunState:
    """One run: the job that it was started with, and what it has produced so far."""

    experiment: str
    arguments: Mapping[str, Any]
    label: str = ""  # its name among the runs of a question
    result: Result | None = None
    thumbnail: Thumbnail | None = None
    error_maps: Mapping[str, ErrorMap] = field(default_factory=dict)
    default_done: bool = False  # the default method has been checked and timed
    done: bool = False
    partial: bool = False  # it was cancelled or failed before it had finished
    stored: bool = False  # read from a file or the recording, which hold no thumbnail and no error maps

    @classmethod
    def from_stored(cls, result: Result, options: RunOptions | None = None) -> Self:
        label = result.question.label if result.question else ""
        warm = result.device.kind == "cuda" and result.conditions.cache == "warm"
        arguments = result.params | ({"cache": "warm"} if warm else {})
        arguments |= options.model_dump(exclude_defaults=True) if options else {}
        return cls(result.experiment, arguments, label, result, default_done=True, done=True, stored=True)

    @property
    def palette(self) -> Palette:
        built_in = [method.name for method in peers.with_built_in(find(self.experiment))]
        ran = [method.name for method in self.result.methods] if self.result else []
        return Palette(dict.fromkeys([*built_in, *(self.arguments.get("extra") or ()), *ran]))

    @property
    def displayable(self) -> bool:
        """Whether there is a time or a verdict to show."""
        return self.done or self.default_done or bool(self.result and any(m.time for m in self.result.methods))

    def merged(self, event: Progress) -> Self:
        return replace(
            self,
            result=event.result or self.result,
            thumbnail=event.thumbnail or self.thumbnail,
            error_maps={**self.error_maps, **event.error_maps} if event.error_maps else self.error_maps,
            default_done=self.default_done or event.default_done,
        )

    def interrupted(self, cause: str) -> Self:
        """Marks an unfinished run as partial. The warning is part of the result, so that exports have it too."""
        if self.done or self.partial or self.result is None:
            return self
        warning = f"This result is partial: the run {cause}, so some methods and figures are missing."
        return replace(self, result=self.result.replace(warnings=(warning, *self.result.warnings)), partial=True)


@dataclass(frozen=True)
class SettingsMode:
    """The controls hold the user's settings, and the page runs them."""


@dataclass(frozen=True, eq=False)
class QuestionMode:
    """The page answers a question of the gallery. The controls show one of the question's runs."""

    previous: JobSettings  # the user's settings, which closing the answer restores
    question: Question
    recorded: bool = False  # the answer comes from the GPU recording
    runs: tuple[RunState, ...] = ()
    selected: int = 0  # the position of the run on screen
    note: str = ""  # how the sizes were reduced for this device
    answer: Answer | None = None

    def restarted(self) -> "QuestionMode":
        return QuestionMode(self.previous, self.question)

    def started(self, runs: Sequence[Run], note: str) -> Self:
        return replace(self, runs=tuple(RunState(run.experiment, run.arguments, run.label) for run in runs), note=note)

    def merged(self, event: Progress) -> Self:
        runs = list(self.runs)
        runs[event.done] = replace(runs[event.done].merged(event), done=event.finished)
        return replace(self, runs=tuple(runs))

    def answered(self, answer: Answer) -> Self:
        if self.recorded:
            return replace(self, runs=tuple(map(RunState.from_stored, answer.results)), answer=answer)
        runs = [replace(run, result=result, done=True) for run, result in zip(self.runs, answer.results, strict=True)]
        return replace(self, runs=tuple(runs), answer=answer)


@dataclass(frozen=True)
class StoredResultMode:
    """The page shows a result from the history or a file, with its settings, and runs nothing."""


@dataclass(frozen=True, eq=False)
class AdviceMode:
    """The page measures the effect of a piece of advice."""

    previous: JobSettings  # the settings that Undo restores
    advice: Advice
    before: RunState  # the run that Undo shows again
    earlier: "AdviceMode | None"  # the advice that was tried before this one, which the next Undo reverts


# Where the settings in the controls came from. Editing any control returns to SettingsMode.
Mode = SettingsMode | QuestionMode | StoredResultMode | AdviceMode


@dataclass(frozen=True, eq=False)
class State:
    experiment: Experiment[Any]
    arguments: Mapping[str, Any]  # only those that were set, so that the rest can follow the user's operands
    params: Mapping[str, Any]  # every parameter, as of the last valid settings
    device: str = "auto"
    mode: Mode = field(default_factory=SettingsMode)
    live: bool = True  # run whenever a setting changes
    props: DeviceProperties | None = None  # None until the device is open
    gpus: tuple[DeviceInfo, ...] = ()
    inferred: tuple[str, ...] = ()  # the parameters whose values come from the user's operands
    inputs: Mapping[str, Spec] = field(default_factory=dict)  # each operand's shape and dtype in the job, like `params`
    estimate: RunEstimate | None = None  # None until the device is open, and while the settings are invalid
    failure: Failure | None = None
    phase: Literal["starting", "running", "stopping", "cancelled", "idle"] = "starting"
    progress: Progress = STARTING  # the last event of the run or question in progress
    run: RunState | None = None  # the run on screen
    outdated: bool = False  # the run on screen belongs to earlier settings, or a new run is replacing it
    recent: tuple[Result, ...] = ()  # the last few finished runs, oldest first, without their outputs
    set_aside: JobSettings | None = None  # the user's job, if a stored result, question or link has replaced it

    @property
    def settings(self) -> JobSettings:
        return JobSettings(self.experiment.name, self.arguments, self.device)

    @property
    def result(self) -> Result | None:
        """The result on screen, which is incomplete until `run.done`."""
        return self.run.result if self.run else None

    @property
    def shows_stored(self) -> bool:
        """Whether the settings are those of a stored or recorded result, and so need not suit this device."""
        return isinstance(self.mode, StoredResultMode) or (isinstance(self.mode, QuestionMode) and self.mode.recorded)

    @property
    def busy(self) -> bool:
        return self.phase in ("starting", "running", "stopping")

    @property
    def operands(self) -> dict[str, Any]:
        """The operands that the user supplied."""
        return self.settings.operands

    @property
    def unresolved(self) -> dict[str, Unresolved]:
        return {name: value for name, value in self.arguments.items() if isinstance(value, Unresolved)}

    @property
    def left_out(self) -> tuple[list[str], list[str]]:
        """The names of the operands and of the functions that were set aside, and that this job does not have."""
        if self.set_aside is None:
            return [], []
        functions = [name for name in self.set_aside.functions if name not in self.settings.functions]
        return [] if self.operands else list(self.set_aside.operands), functions

    @property
    def methods(self) -> dict[str, str]:
        """The titles of the experiment's methods, then of the user's functions, by name."""
        titles = {method.name: method.title for method in peers.with_built_in(self.experiment)}
        return titles | {name: name for name in self.settings.functions}
