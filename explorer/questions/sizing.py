"""Scales a question's runs to the largest size that suits a device's memory and speed."""

from dataclasses import dataclass, replace
from functools import partial

from explorer.core import units
from explorer.core.errors import InsufficientMemoryError, ParameterError
from explorer.devices import DeviceProperties
from explorer.engine.planner import RunEstimate, plan_on
from explorer.experiments import find
from explorer.questions.model import Question, Run

_TIME_BUDGET_S = {"cpu": 1.0, "cuda": 3.0}  # for the estimated run time, which counts only default methods
_DIVISORS = tuple(2**power for power in range(11))


@dataclass(frozen=True)
class Setup:
    """A question's runs, sized for one device."""

    question: Question
    runs: tuple[Run, ...]  # the main run comes first
    note: str  # says how the sizes were reduced; empty at full size


def fit(question: Question, props: DeviceProperties) -> Setup:
    """Allocates nothing. Raises InsufficientMemoryError if even the smallest size does not fit."""
    full, short_of = _runs_on(question, 1, props), ""
    for divisor in _DIVISORS:
        runs = _runs_on(question, divisor, props)
        shortage = _shortage(runs, props)
        if not shortage or (shortage == "time" and divisor == _DIVISORS[-1]):
            return Setup(question, runs, _note(full, runs, short_of, props))
        short_of = shortage
    raise InsufficientMemoryError(
        f"Even at its smallest, this question needs more memory than {props.info.name} has free "
        f"({units.size(props.free_bytes)}). Close other programs that are using the memory."
    )


def _runs_on(question: Question, divisor: int, props: DeviceProperties) -> tuple[Run, ...]:
    """On a GPU, CPU-only methods are left out. On a CPU, GPU-only methods stay, so that they show as skipped."""
    if props.info.kind == "cpu":
        return tuple(run for run in question.runs(divisor) if not run.needs_gpu)
    return tuple(map(_without_cpu_methods, question.runs(divisor)))


def _without_cpu_methods(run: Run) -> Run:
    if "method" not in run.arguments:
        return run
    on_cpu = {method.name for method in find(run.experiment).methods if method.needs == "cpu"}
    return replace(
        run, arguments=run.arguments | {"method": tuple(m for m in run.arguments["method"] if m not in on_cpu)}
    )


def _shortage(runs: tuple[Run, ...], props: DeviceProperties) -> str:
    """Returns "memory" or "time" if the runs need too much of it, or if a method would be skipped for lack of it."""
    seconds = 0.0
    for run in runs:
        if run.may_not_fit:
            continue
        estimate = partial(plan_on, experiment=run.experiment, arguments=run.arguments)
        try:
            plan = estimate(props)
        except ParameterError:  # a display's watchdog rules out every method
            return "time"
        if not plan.fits or _running(plan) != _running(estimate(replace(props, free_bytes=1 << 50))):
            return "memory"
        if props.watchdog and _running(plan) != _running(estimate(replace(props, watchdog=False))):
            return "time"
        seconds += plan.seconds
    return "time" if seconds > _TIME_BUDGET_S[props.info.kind] else ""


def _running(plan: RunEstimate) -> set[str]:
    return {method.name for method in plan.methods if not method.skip}


def _note(full: tuple[Run, ...], runs: tuple[Run, ...], short_of: str, props: DeviceProperties) -> str:
    changes: dict[tuple[str, str], list[str]] = {}
    for wanted, run in zip(full, runs, strict=True):
        for name, value in run.arguments.items():
            if value != wanted.arguments[name] and name != "memory_limit":
                names = changes.setdefault((_figure(value), _figure(wanted.arguments[name])), [])
                names += [name] * (name not in names)
    if not changes:
        return ""
    device = "the CPU" if props.info.kind == "cpu" else "this GPU"
    purpose = f"to fit the free memory of {device}" if short_of == "memory" else f"to finish quickly on {device}"
    sizes = "; ".join(f"{'='.join(names)}={now} instead of {was}" for (now, was), names in changes.items())
    return f"The sizes were reduced {purpose}: {sizes}."


def _figure(value: int | tuple[int, ...]) -> str:
    return units.shape(value) if isinstance(value, tuple) else str(value)
