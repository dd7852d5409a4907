"""`compute`: only the answer. A call that was seen before goes straight to its prepared method."""

import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from explorer.core.arrays import Array, Spec, to_host
from explorer.core.errors import ExplorerError
from explorer.devices import Device, open_device
from explorer.engine.converting import as_array
from explorer.engine.operands import cast
from explorer.engine.pipeline import reporting_out_of_memory
from explorer.engine.planner import schedule
from explorer.engine.request import Request, UserArray, flatten, parse
from explorer.experiments import Experiment, find

_Prepared = Callable[[list[Array]], Array]
_Scalars = tuple[tuple[str, Any], ...]  # such as α, by name
_Planned = Callable[[_Scalars], _Prepared]

_MOST_KEPT = 256
_LARGE = 1 << 28  # host operands above this are planned on every call, since free memory decides the method
_NUMBERS = (int, float, complex, np.integer, np.float16, np.float32, np.complex64)  # a long double can round to 0
_RUN_ONLY = ("extra", "check", "cache")
_plans: dict[Hashable, _Planned] = {}


def compute(name: str, arguments: Mapping[str, Any]) -> Array:
    experiment = find(name)
    values = flatten(experiment, arguments)
    arrays = [_array_or_none(key, value) for key, value in values.items()]
    key, scalars = _signature(experiment, arguments, values, arrays)
    planned = _plans.get(key)
    if planned is None:
        request = _request(name, arguments)
        planned, arrays = _plan(request), [user_arrays.array for user_arrays in request.user_arrays.values()]
        uploads = sum(user_arrays.array.nbytes for user_arrays in request.user_arrays.values() if user_arrays.on_host)
        if key is not None and uploads <= _LARGE:
            if len(_plans) >= _MOST_KEPT:
                _plans.clear()
            _plans[key] = planned
    try:
        return planned(scalars)(arrays)
    except MemoryError:
        with reporting_out_of_memory():
            raise


def _array_or_none(name: str, value: Any) -> Array:
    """None for a file, which only the slow path reads."""
    if type(value) is np.ndarray or ("cupy" in sys.modules and type(value) is sys.modules["cupy"].ndarray):
        return value
    return None if isinstance(value, str) or hasattr(value, "__fspath__") else as_array(name, value)


def _signature(
    experiment: Experiment[Any], arguments: Mapping[str, Any], values: Mapping[str, Any], arrays: list[Array]
) -> tuple[Hashable, _Scalars]:
    """All that a plan depends on, or None where that cannot be told cheaply; and the scalars.

    Of a scalar, a plan depends only on whether it is 0 or 1, so an iteration may change its step every time.
    """
    parts: list[Any] = [experiment, *values]
    scalars: _Scalars = ()
    on_gpu = False
    for array in arrays:
        if array is None:
            return None, ()
        props = -1 if type(array) is np.ndarray else array.data.device_id
        parts += (array.shape, array.dtype, props)
        on_gpu |= props >= 0
    if not on_gpu:  # then the caller's current GPU decides
        device = arguments.get("device")
        parts.append(open_device("auto" if device is None else device).info.index)
    for key, value in arguments.items():
        if key in experiment.scalar_names and isinstance(value, _NUMBERS):
            parts += (key, type(value), value == 0, value == 1)
            scalars += ((key, value),)
        elif key not in experiment.operand_names:
            parts += (key, type(value), tuple(value) if type(value) is list else value)
    signature = tuple(parts)
    try:
        hash(signature)
    except TypeError:
        return None, ()
    return signature, scalars


def _request(name: str, arguments: Mapping[str, Any]) -> Request:
    for option in _RUN_ONLY:
        if arguments.get(option) is not None:
            raise ExplorerError(f"compute neither checks nor times, so it takes no {option}. Use run for that.")
    request = parse(name, arguments, without=_RUN_ONLY)
    if not request.user_arrays:
        names = ", ".join(request.experiment.operand_names)
        raise ExplorerError(f"compute needs your own operands ({names}). For generated ones, use run(...).output.")
    if len(request.methods) > 1:
        raise ExplorerError("compute uses one method. Name only one, or use run to race several.")
    return request


def _plan(request: Request) -> _Planned:
    experiment, device = request.experiment, open_device(request.device)
    from_host = all(user_arrays.on_host for user_arrays in request.user_arrays.values())
    planned = schedule(request, device.query(), keep_output=from_host, all_methods=False)
    planned.require_fit()
    problem, (method, _) = planned.problem, planned.methods[0]
    shapes = {name: user_arrays.array.shape for name, user_arrays in request.user_arrays.items()}
    home = open_device("cpu") if method.on_host else device
    finish = to_host if from_host else device.to_device
    converted = [
        (position, name, spec)
        for position, (name, spec) in enumerate(problem.inputs.items())
        if name not in experiment.indices and not _is_ready(request.user_arrays[name], spec, home)
    ]

    @lru_cache(maxsize=8)
    def prepare(scalars: _Scalars) -> _Prepared:
        scaled = experiment.problem(problem.params.replace(**dict(scalars)), shapes) if scalars else problem
        with device.active():
            call = experiment.prepare(method, replace(scaled, budget=problem.budget), device)

        def prepared(arrays: list[Array]) -> Array:
            with device.active():
                for position, name, spec in converted:
                    arrays[position] = home.to_device(cast(name, arrays[position], spec, wait=False))
                experiment.validate_inputs(problem, arrays, home)
                return finish(call(*arrays))

        return prepared

    return prepare


def _is_ready(user_arrays: UserArray, spec: Spec, home: Device) -> bool:
    """Whether operands of this one's dtype and place need neither a cast nor a copy."""
    if user_arrays.on_host or home.info.kind == "cpu":
        return False
    return bool(
        user_arrays.array.device.id == home.info.index and user_arrays.array.dtype == spec.dtype and not spec.half
    )
