"""The points of a sweep: expands the arguments into validated points, each of which can then be run."""

import hashlib
import json
import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import product
from typing import Any

import numpy as np

from explorer.core.errors import ExplorerError, InsufficientMemoryError, ParameterError
from explorer.core.progress import Observer
from explorer.core.records import Conditions, DeviceInfo, MethodResult, SkipCode, SweepPoint
from explorer.core.result import Result
from explorer.devices import open_device
from explorer.engine import pipeline
from explorer.engine.inputs import with_loaded_operands
from explorer.engine.request import Request, parse
from explorer.experiments import Experiment, find
from explorer.experiments.common.params import parse_size
from explorer.sweeps import fingerprints
from explorer.sweeps.ranges import MAX_POINTS, is_list, parse_values

_OPTIONS = ("device", "cache")  # the run options that a result records, and that can therefore be swept
_timing_lock = threading.RLock()  # points that ran in several threads at once would disturb each other's timings


@dataclass(frozen=True)
class Point:
    """One combination of a sweep's values. It can be pickled, and run in another process."""

    experiment: str
    arguments: dict[str, Any]  # the arguments of one run
    params: dict[str, Any]  # the parameters, as its result records them
    record: SweepPoint  # becomes the result's `sweep`
    rejection: str = ""  # why this combination of values is invalid, if it is
    user_bytes: int = 0  # the size of the user's operands

    @property
    def values(self) -> dict[str, Any]:
        """The swept arguments, and their values at this point."""
        return self.record.point

    @property
    def device(self) -> str:
        return str(self.arguments.get("device", "auto"))

    def run(self, observe: Observer | None = None) -> Result:
        """A point that cannot run also gives a result, in which every method is skipped with the reason."""
        device = open_device(self.device).info
        if self.rejection:
            return self.not_run(device, self.rejection, "rejected")
        try:
            with _timing_lock, fingerprints.ignoring_side_effects(self.arguments.get("extra", {}).values()):
                result = pipeline.execute(self.experiment, self.arguments, observe, keep_output=False)
        except InsufficientMemoryError as error:
            return self.not_run(device, str(error), "out_of_memory")
        except ParameterError as error:
            return self.not_run(device, str(error), "rejected")
        return result.replace(sweep=self.record)

    def not_run(self, device: DeviceInfo, reason: str, skip_code: SkipCode | None = None) -> Result:
        """A result without measurements. Its methods are skipped if there is a `skip_code`, and otherwise failed."""
        titles = {m.name: m.title for m in find(self.experiment).methods if m.needs in ("any", device.kind)}
        chosen = self.arguments.get("method")
        names = [*([chosen] if isinstance(chosen, str) else chosen or titles), *self.arguments.get("extra", ())]
        method = MethodResult(name="", status="skipped" if skip_code else "failed", skip_code=skip_code or "")
        return Result(
            experiment=self.experiment,
            params=self.params,
            device=device,
            created=datetime.now(UTC).isoformat(timespec="milliseconds"),
            methods=tuple(method.replace(name=n, title=titles.get(n, n), reason=reason) for n in dict.fromkeys(names)),
            conditions=Conditions(cache=device.cache_state(self.arguments.get("cache", "cold"))),
            sweep=self.record,
        )


def was_skipped(result: Result) -> bool:
    return all(method.status == "skipped" for method in result.methods)


def sweepable(experiment: Experiment[Any]) -> list[str]:
    return ["size", *(field.name for field in experiment.fields), *_OPTIONS]


def expand(name: str, arguments: Mapping[str, Any]) -> list[Point]:
    """Returns every combination of the swept values, with the last argument changing fastest. Reads each file once.

    Raises if a value is invalid in every combination. Other invalid combinations are kept, and later skipped.
    """
    experiment = find(name)
    given = {key: value for key, value in arguments.items() if value is not None}
    axes = {key: values for key in given if (values := _values(experiment, key, given[key]))}
    if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise ExplorerError(f"This sweep has {count:,} points, and the limit is {MAX_POINTS:,}. Take larger steps.")
    fixed = {key: value for key, value in with_loaded_operands(experiment, given).items() if key not in axes}
    choices = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    requests = [_request(name, fixed | choice) for choice in choices]
    _require_each_value_works(choices, requests)
    example = next(request for request in requests if isinstance(request, Request))
    operands = {key: fingerprints.array_digest(operand.array) for key, operand in example.user_arrays.items()}
    functions = {key: fingerprints.fingerprint(function) for key, function in example.extra.items()}
    user_bytes = sum(operand.array.nbytes for operand in example.user_arrays.values())
    sized = [f.name for f in experiment.fields if f.kind in ("size", "shape") and f.name not in given]
    points = []
    for choice, request in zip(choices, requests, strict=True):
        valid = request if isinstance(request, Request) else example
        params = valid.problem.params.model_dump(mode="json")
        if valid is not request:
            params = _rejected_params(params, choice, sized)
        # Saved sweeps resume by this key, so what goes into it must never change.
        options = [sorted(valid.methods), sorted(valid.extra), valid.check, valid.cold, valid.memory_limit]
        keyed = {k: value for k, value in params.items() if k in given or k not in experiment.label_params}
        key = hashlib.sha256(json.dumps([name, keyed, options, operands], sort_keys=True).encode()).hexdigest()
        record = SweepPoint(point=choice, sized=tuple(sized) * ("size" in axes), key=key[:20], functions=functions)
        rejection = "" if valid is request else str(request)
        points.append(Point(name, fixed | choice, params, record, rejection, user_bytes))
    return points


def _values(experiment: Experiment[Any], name: str, value: Any) -> list[Any]:
    """The values that an argument sweeps over, as JSON and without repeats. Empty for a single value."""
    if name not in sweepable(experiment):
        return []
    kind = next((field.kind for field in experiment.fields if field.name == name), "")
    if isinstance(value, str) and name == "device":  # the colon in cuda:1 does not mean a range
        value = [part.strip() for part in value.split(",")] if "," in value else value
    elif isinstance(value, str) and is_list(value):
        value = parse_values(value, name, whole=kind not in ("scalar", "number"))
    is_series = isinstance(value, np.ndarray) and value.ndim == (2 if kind in ("shape", "axes") else 1)
    if not (is_series or isinstance(value, list | range)):
        return []
    if not 1 <= len(value[: MAX_POINTS + 1]) <= MAX_POINTS:
        raise ParameterError(f"{name} must list between 1 and {MAX_POINTS:,} values.", name)
    values = [parse_value(experiment, name, item) for item in value]
    return list({repr(item): item for item in values}.values())


def parse_value(experiment: Experiment[Any], name: str, value: Any) -> Any:
    """Validates one value of a parameter, and returns it as a result records it."""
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
