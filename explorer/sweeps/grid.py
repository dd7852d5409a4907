"""From a sweep's arguments to its points, each checked before anything runs."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from explorer.core import units
from explorer.core.arrays import to_host
from explorer.core.errors import ExplorerError, ParameterError
from explorer.core.records import SweepPoint
from explorer.engine.operand_files import read_files
from explorer.engine.request import Request, UserArray, parse
from explorer.experiments import Experiment, find
from explorer.experiments.common.params import parse_size
from explorer.sweeps.ranges import MAX_POINTS, is_list, parse_values

_OPTIONS = ("device", "cache")  # the run options that a result records, and that can therefore be swept
_HASHED_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Point:
    experiment: str
    arguments: dict[str, Any]  # for one run
    params: dict[str, Any]  # as its result will hold them
    record: SweepPoint
    rejection: str = ""  # why its values do not go together
    user_bytes: int = 0  # of the user's operands

    @property
    def values(self) -> dict[str, Any]:
        """The swept arguments, and their values at this point."""
        return self.record.point

    @property
    def label(self) -> str:
        return units.settings(self.values)


def sweepable(experiment: Experiment[Any]) -> list[str]:
    return ["size", *(field.name for field in experiment.fields), *_OPTIONS]


def expand(name: str, arguments: Mapping[str, Any]) -> list[Point]:
    """Every combination of the swept values, the last argument changing fastest. Reads each file once.

    A value that works in no combination rejects the sweep. A combination that is rejected stays, to be skipped.
    """
    experiment = find(name)
    given = {key: value for key, value in arguments.items() if value is not None}
    axes = {key: values for key in given if (values := _values(experiment, key, given[key]))}
    if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise ExplorerError(f"This sweep has {count:,} points, and the most is {MAX_POINTS:,}. Take larger steps.")
    fixed = {key: value for key, value in read_files(experiment, given).items() if key not in axes}
    choices = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    requests = [_request(name, fixed | choice) for choice in choices]
    _require_each_value_works(choices, requests)
    example = next(request for request in requests if isinstance(request, Request))
    operands = {key: _digest(operand) for key, operand in example.user_arrays.items()}
    user_bytes = sum(operand.array.nbytes for operand in example.user_arrays.values())
    sized = [f.name for f in experiment.fields if f.kind in ("size", "shape") and f.name not in given]
    points = []
    for choice, request in zip(choices, requests, strict=True):
        valid = request if isinstance(request, Request) else example
        params = valid.problem.params.model_dump(mode="json")
        if valid is not request:
            params = _rejected_params(params, choice, sized)
        options = [sorted(valid.methods), sorted(valid.extra), valid.check, valid.cold, valid.memory_limit]
        key = hashlib.sha256(json.dumps([name, params, options, operands], sort_keys=True).encode()).hexdigest()
        record = SweepPoint(point=choice, sized=tuple(sized) * ("size" in axes), key=key[:20])
        rejection = "" if valid is request else str(request)
        points.append(Point(name, fixed | choice, params, record, rejection, user_bytes))
    return points


def _values(experiment: Experiment[Any], name: str, value: Any) -> list[Any]:
    """What an argument sweeps over, as JSON and without repeats. Empty for a single value."""
    if name not in sweepable(experiment):
        return []
    kind = next((field.kind for field in experiment.fields if field.name == name), "")
    if isinstance(value, str) and name == "device":  # the colon of cuda:1 is no range
        value = [part.strip() for part in value.split(",")] if "," in value else value
    elif isinstance(value, str) and is_list(value):
        value = parse_values(value, name, whole=kind != "scalar")
    is_series = isinstance(value, np.ndarray) and value.ndim == (2 if kind in ("shape", "axes") else 1)
    if not (is_series or isinstance(value, list | range)):
        return []
    if not 1 <= len(value[: MAX_POINTS + 1]) <= MAX_POINTS:
        raise ParameterError(f"{name} must list between 1 and {MAX_POINTS:,} values.", name)
    values = [_canonical(experiment, name, item) for item in value]
    return list({repr(item): item for item in values}.values())


def _canonical(experiment: Experiment[Any], name: str, value: Any) -> Any:
    if name == "size":
        return parse_size(value)
    if name in _OPTIONS:
        return str(value)
    return experiment.params.parse({name: value}).model_dump(mode="json")[name]


def _request(name: str, arguments: Mapping[str, Any]) -> Request | ExplorerError:
    try:
        return parse(name, arguments)
    except ExplorerError as error:
        return error


def _require_each_value_works(choices: Sequence[dict[str, Any]], requests: Sequence[Request | ExplorerError]) -> None:
    pairs = list(zip(choices, requests, strict=True))
    working = {repr(item) for choice, request in pairs if isinstance(request, Request) for item in choice.items()}
    for choice, request in pairs:
        if isinstance(request, ExplorerError) and not (choice and working.issuperset(map(repr, choice.items()))):
            raise request


def _rejected_params(example: dict[str, Any], choice: Mapping[str, Any], sized: Sequence[str]) -> dict[str, Any]:
    params = example | {name: value for name, value in choice.items() if name in example}
    if size := choice.get("size"):
        params |= {name: [size] * len(params[name]) if isinstance(params[name], list) else size for name in sized}
    return params


def _digest(operand: UserArray) -> str:
    """Of the values, so that a changed file or array is never taken for the one that was swept before."""
    array = operand.array.reshape(1) if operand.array.ndim == 0 else operand.array
    digest = hashlib.sha256(f"{array.shape}{array.dtype}".encode())
    rows = max(1, _HASHED_AT_ONCE * len(array) // max(1, array.size))
    for start in range(0, len(array), rows):
        digest.update(np.ascontiguousarray(to_host(array[start : start + rows])).view(np.uint8).data)
    return digest.hexdigest()
