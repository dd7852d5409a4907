"""Converts a sweep's settings to and from the plan that the history keeps beside its results."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import ValidationError

from explorer.core.errors import ExplorerError, unknown
from explorer.core.result import Result
from explorer.core.rows import Row
from explorer.engine.request import OPTIONS
from explorer.experiments import find
from explorer.io.history import RunOptions, SweepPlan
from explorer.sweeps.grid import parse_value, sweepable
from explorer.ui.state.model import JobSettings

_STORED_OPTIONS = [name for name in OPTIONS if name not in ("device", "extra", "read")]


def to_plan(fixed: JobSettings, axes: Mapping[str, Sequence[Any]], points: int) -> SweepPlan:
    experiment = find(fixed.experiment)
    given = {name: value for name, value in fixed.arguments.items() if value is not None}
    return SweepPlan(
        experiment=experiment.name,
        params={f.name: parse_value(experiment, f.name, given[f.name]) for f in experiment.fields if f.name in given},
        options={name: np.asarray(given[name]).tolist() for name in _STORED_OPTIONS if name in given},
        axes={name: list(values) for name, values in axes.items()},
        points=points,
        user_inputs=(*(name for name in experiment.operand_names if name in given), *given.get("extra", ())),
    )


def from_plan(plan: SweepPlan, device: str) -> JobSettings:
    """The settings that are not swept. Rejects a plan that names an operand, whose value would be read as a path."""
    experiment = find(plan.experiment)
    known = [*sweepable(experiment), *_STORED_OPTIONS]
    for name in {*plan.axes.keys() - {"points"}, *plan.options} - set(known):
        raise unknown("parameter", name, known)
    params = {name: value for name, value in experiment.params.parse(plan.params) if name in plan.params}
    return JobSettings(experiment.name, params | plan.options, device)


def options_of(plan: SweepPlan, result: Result) -> RunOptions:
    """The options with which a point of the sweep ran."""
    functions = [method.name for method in result.methods if method.from_user]
    return RunOptions.of({**plan.options, **(result.sweep.point if result.sweep else {}), "extra": functions})


def axes_of(plan: SweepPlan) -> dict[str, list[Any]]:
    """The swept values. Those of "points" are the rows of a table."""
    try:
        return {name: list(map(Row.model_validate, v)) if name == "points" else v for name, v in plan.axes.items()}
    except ValidationError:
        raise ExplorerError("This sweep cannot resume, because its rows in the history are damaged.") from None
