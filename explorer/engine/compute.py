"""`compute`: describe, select and prepare, behind one LRU cache, and then call the plan."""

import sys
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from explorer.core.arrays import Array, Spec, to_host
from explorer.core.errors import OperandError, ParameterError
from explorer.devices import Device, open_device
from explorer.engine import casting, inputs
from explorer.engine.memory import SURELY_FREE, out_of_memory
from explorer.engine.planner import schedule
from explorer.engine.request import OPTIONS, describe, require_known
from explorer.experiments import Experiment, find

CACHED_PLANS = 1024
_LARGE_UPLOAD = 1 << 28  # bytes; above this, the free memory decides the method, so every call is planned afresh
_RUN_ONLY = ("extra", "check", "cache")
_OPTIONS = [option for option in OPTIONS if option not in _RUN_ONLY]

_Call = Callable[[list[Array], dict[str, Any]], Array]  # takes the user's arrays, and α and β


def compute(name: str, arguments: Mapping[str, Any]) -> Array:
    experiment = find(name)
    arrays, keys, uploaded, shared = [], [], [], []
    for key, operand in inputs.load(experiment, arguments).items():
        arrays.append(operand.array)
        keys.append(operand.key(key))
        if isinstance(operand.array, np.ndarray):
            uploaded.append(operand.array.nbytes)
        elif operand.owner is not None:
            shared.append((operand.owner, operand.array))
        for text in operand.warnings:
            _warn(text)
    settings, scalars = _settings(experiment, arguments)
    # With no operand on a GPU, the caller's current GPU is used, so the plan depends on which one that is.
    current_gpu = open_device(settings.get("device", "auto")).info.index if len(uploaded) == len(arrays) else None
    prepare = _prepare if sum(uploaded) <= _LARGE_UPLOAD and _is_hashable(settings) else _prepare.__wrapped__
    try:
        return prepare(experiment, tuple(keys), current_gpu, **settings)(arrays, scalars)
    except MemoryError as error:
        raise out_of_memory(error) from None
    finally:
        if shared:
            from explorer.devices.cuda.interop import release

            release(shared)


def _warn(text: str) -> None:
    """Raises a Python warning at the user's own line."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "explorer":
        level, frame = level + 1, frame.f_back
    warnings.warn(text, stacklevel=level)


def _settings(experiment: Experiment[Any], arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Separates the arguments that a plan depends on from α and β, which a plan takes with each call."""
    settings, scalars = {}, {}
    for key, value in arguments.items():
        if value is None or key in experiment.operand_names or key == "read":
            continue
        if key in experiment.scalar_defaults:
            scalars[key], value = value, experiment.scalar_defaults[key]
        settings[key] = tuple(value) if type(value) is list else value
    return settings, scalars


def _is_hashable(settings: dict[str, Any]) -> bool:
    try:
        hash(tuple(settings.values()))
    except TypeError:
        return False
    return True


@lru_cache(maxsize=CACHED_PLANS, typed=True)
def _prepare(experiment: Experiment[Any], keys: tuple[Any, ...], current_gpu: int | None, /, **settings: Any) -> _Call:
    """Plans a call. The problem is described from these arguments alone, so they are a complete cache key."""
    for option in _RUN_ONLY:
        if option in settings:
            raise ParameterError(
                f"compute neither checks nor times, so it takes no {option}. Use run for that.", option
            )
    require_known(experiment, settings, _OPTIONS)
    specs = [inputs.OperandSpec(*key) for key in keys]
    request = describe(experiment, specs, settings)
    if not specs:
        names = ", ".join(experiment.operand_names)
        raise OperandError(f"compute needs your operands ({names}). For generated ones, use run(...).output.")
    if len(request.methods) > 1:
        raise ParameterError("compute uses one method. Name only one, or use run to compare several.", "method")
    device, from_host = open_device(request.device), request.all_on_host
    planned = schedule(request, device.properties, keep_output=from_host, all_methods=False)
    if planned.device_bytes > SURELY_FREE:
        planned = schedule(request, device.query(), keep_output=from_host, all_methods=False)
    method, problem = planned.require_fit(), planned.problem
    with device.active():
        plan = experiment.prepare(method, problem, device)

    input_device = open_device("cpu") if method.on_host else device
    finish = to_host if from_host else device.to_device
    to_convert = [
        (position, given.name, wanted)
        for position, (given, wanted) in enumerate(zip(specs, problem.inputs.values(), strict=True))
        if given.name not in experiment.indices and not _is_ready(given, wanted, input_device)
    ]

    def call(arrays: list[Array], scalars: dict[str, Any]) -> Array:
        if scalars:
            scalars = experiment.parse_scalars(problem, scalars)
            for text in casting.scalar_warnings(problem, scalars):
                _warn(text)
        with device.active():
            for position, name, spec in to_convert:
                converted, lost = casting.cast(name, arrays[position], spec)
                if lost:
                    _warn(lost)
                arrays[position] = input_device.to_device(converted)
            experiment.validate_inputs(problem, arrays, input_device)
            return finish(plan.run(*arrays, **scalars))

    return call


def _is_ready(given: inputs.OperandSpec, wanted: Spec, input_device: Device) -> bool:
    """Whether the operand needs neither a cast nor a copy."""
    return given.device_id == input_device.info.index and given.dtype == wanted.dtype and not wanted.half
