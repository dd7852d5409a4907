"""`compute`: describe, select and prepare, behind one LRU cache, and then call the plan."""

import logging
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from explorer.core.arrays import Array, Spec
from explorer.core.errors import OperandError, ParameterError
from explorer.devices import Device, as_gpu, open_device
from explorer.engine import casting, inputs, overlap, profiles
from explorer.engine.conversion import cuda_interop
from explorer.engine.inputs import OperandSpec, operand_key
from explorer.engine.memory import SURELY_FREE, out_of_memory
from explorer.engine.placement import cpu_is_faster
from explorer.engine.planner import schedule
from explorer.engine.request import OPTIONS, Request, describe, require_known
from explorer.experiments import Experiment, find
from explorer.experiments.common.method import is_separate_buffer, write_out

CACHED_PLANS = 1024
_LARGE_UPLOAD = 1 << 28  # bytes; above this, the free memory decides the method, so every call is planned afresh
_PLAIN_NUMBERS = frozenset((int, float))
_RUN_ONLY = ("extra", "check", "cache")
_OPTIONS = [option for option in OPTIONS if option not in _RUN_ONLY]


def compute(name: str, arguments: Mapping[str, Any]) -> Array:
    experiment = find(name)
    operands = inputs.load(experiment, arguments, borrow=True)
    settings, scalars = split_settings(experiment, arguments)
    arrays, shared = [], []
    for operand in operands.values():
        arrays.append(operand.array)
        if operand.owner is not None:
            shared.append((operand.owner, operand.array))
        if operand.signal_axes:
            settings = inputs.file_defaults(experiment, operands) | settings
        if operand.needs_gradient:
            warn("A tensor needs a gradient, but compute's result has none. Detach it, or use explorer.matmul.")
        for text in operand.warnings:
            warn(text)
    try:
        return computation(experiment, operands, arrays, settings)(arrays, None, scalars)
    finally:
        if shared:
            cuda_interop().release(shared)


def split_settings(experiment: Experiment[Any], arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Separates the arguments that a plan depends on from α and β, which a plan takes with each call."""
    settings, scalars = {}, {}
    for key, value in arguments.items():
        if value is None or key in experiment.operand_names or key == "read":
            continue
        if key in experiment.scalar_defaults:
            scalars[key], value = value, experiment.scalar_defaults[key]
        settings[key] = tuple(value) if type(value) is list else value
    return settings, scalars


def computation(
    experiment: Experiment[Any], names: Iterable[str], arrays: Sequence[Array], settings: dict[str, Any]
) -> "Computation":
    """The computation for operands like these, from the cache if it is there."""
    keys = tuple(map(operand_key, names, arrays))
    current_gpu, is_large = None, False
    if np.ndarray in map(type, arrays):
        uploaded = [x.nbytes for x in arrays if isinstance(x, np.ndarray)]
        is_large = sum(uploaded) > _LARGE_UPLOAD
        if len(uploaded) == len(arrays):  # then the caller's current GPU is used, so the plan depends on which it is
            current_gpu = open_device(settings.get("device", "auto")).info.index
    if is_large or (settings and not _is_hashable(settings)):
        return _prepare.__wrapped__(experiment, keys, current_gpu, **settings)
    return _prepare(experiment, keys, current_gpu, **settings)


def forget_plans() -> None:
    _prepare.cache_clear()


def _is_hashable(settings: dict[str, Any]) -> bool:
    try:
        hash(tuple(settings.values()))
    except TypeError:
        return False
    return True


@lru_cache(maxsize=CACHED_PLANS, typed=True)
def _prepare(
    experiment: Experiment[Any], keys: tuple[Any, ...], current_gpu: int | None, /, **settings: Any
) -> "Computation":
    """Plans a call. The problem is described from these arguments alone, so they are a complete cache key."""
    for option in _RUN_ONLY:
        if option in settings:
            raise ParameterError(
                f"compute neither checks nor times, so it takes no {option}. Use run for that.", option
            )
    require_known(experiment, settings, _OPTIONS)
    request = describe(experiment, [OperandSpec(*key) for key in keys], settings)
    if not keys:
        names = ", ".join(experiment.operand_names)
        raise OperandError(f"compute needs your operands ({names}). For generated ones, use run(...).output.")
    if len(request.methods) > 1:
        raise ParameterError("compute uses one method. Name only one, or use run to compare several.", "method")
    device = open_device(request.device)
    for note in profiles.unreported(device.properties):  # logged, since `-W error` would make a warning fatal
        logging.getLogger("explorer").warning(note)
    return Computation(request, open_device("cpu") if cpu_is_faster(request, device.properties) else device)


class Computation:
    """The default method's plan, with the casts and copies that take the user's arrays to it and its result back."""

    def __init__(self, request: Request, device: Device) -> None:
        self.experiment, self.device, self._from_host = request.experiment, device, request.all_on_host
        planned = schedule(request, device.properties, keep_output=self._from_host, all_methods=False)
        if planned.device_bytes > SURELY_FREE:
            planned = schedule(request, device.query(), keep_output=self._from_host, all_methods=False)
        self.method, self.problem = planned.require_fit(), planned.problem
        with device.active():
            self.plan = self.experiment.prepare(self.method, self.problem, device)
        for text in casting.scalar_warnings(self.problem, {}):
            warn(text)
        self._last_scalars: tuple[Mapping[str, Any], dict[str, complex]] = {}, {}
        self._input_device = open_device("cpu") if self.method.on_host else device
        self._to_convert = [
            (position, given.name, wanted)
            for position, (given, wanted) in enumerate(zip(request.specs, self.problem.inputs.values(), strict=True))
            if given.name not in self.experiment.indices and not _is_ready(given, wanted, self._input_device)
        ]
        # Whether the plan's result is in the memory where the user's operands are.
        self._is_in_place = self._from_host == (self._input_device.info.kind == "cpu")
        # Whether the plan can be given the user's arrays as they are, and its result can be returned as it is.
        validates = type(self.experiment).validate_inputs is not Experiment.validate_inputs
        self.is_direct = self._is_in_place and not self._to_convert and not validates
        self._is_bare = self.is_direct and device.is_always_active
        self._downloads, self._in_parts = self._from_host and not self._is_in_place, None
        if self._downloads and (parts := overlap.divide(self.experiment, self.method, self.problem, device.properties)):
            with device.active():
                self._in_parts = overlap.PlanInParts(self.experiment, self.method, parts, self.problem.output, device)

    def __call__(
        self, arrays: list[Array], out: Array | None = None, scalars: Mapping[str, Any] | None = None
    ) -> Array:
        """It may replace the items of `arrays`."""
        numbers = self._parse(scalars) if scalars else {}
        try:
            if self._is_bare and out is None:
                return self.plan.run(*arrays, **numbers) if numbers else self.plan.run(*arrays)
            with self.device.active():
                if self.is_direct and out is None:
                    return self.plan.run(*arrays, **numbers)
                if self._downloads:
                    result = self._round_trip(arrays, out, numbers)
                else:
                    self._convert(arrays)
                    if self._is_in_place:
                        return self.plan(*arrays, out=out, **numbers)
                    result = self.device.to_device(self.plan.run(*arrays, **numbers))
                return result if out is None or result is out else write_out(out, result)
        except MemoryError as error:
            raise out_of_memory(error) from None

    def _round_trip(self, arrays: list[Any], out: Any, numbers: dict[str, complex]) -> Array:
        """Takes NumPy arrays to the GPU, and the result back: straight into `out`, where that is safe."""
        target = out if out is not None and is_separate_buffer(out, self.problem.output, arrays) else None
        if self._in_parts and self._in_parts.takes(arrays):
            for position, name, spec in self._to_convert:
                arrays[position] = _cast(name, arrays[position], spec)
            return self._in_parts(arrays, target, numbers)
        download = as_gpu(self.device).expect_download(self.problem.output, target)
        self._convert(arrays)
        return download(self.plan.run(*arrays, **numbers))

    def _convert(self, arrays: list[Array]) -> None:
        for position, name, spec in self._to_convert:
            arrays[position] = self._input_device.to_device(_cast(name, arrays[position], spec))
        self.experiment.validate_inputs(self.problem, arrays, self._input_device)

    def _parse(self, scalars: Mapping[str, Any]) -> dict[str, complex]:
        """A loop usually repeats its α and β, so the last plain numbers that gave no warning are remembered."""
        is_plain, (last, numbers) = _PLAIN_NUMBERS.issuperset(map(type, scalars.values())), self._last_scalars
        if is_plain and scalars == last:
            return numbers
        numbers = self.experiment.parse_scalars(self.problem, scalars)
        for text in (texts := casting.scalar_warnings(self.problem, numbers)):
            warn(text)
        if is_plain and not texts:
            self._last_scalars = dict(scalars), numbers
        return numbers


def _cast(name: str, array: Array, spec: Spec) -> Array:
    converted, lost = casting.cast(name, array, spec)
    if lost:
        warn(lost)
    return converted


def _is_ready(given: inputs.OperandSpec, wanted: Spec, input_device: Device) -> bool:
    """Whether the operand needs neither a cast nor a copy."""
    return given.device_id == input_device.info.index and given.dtype == wanted.dtype and not wanted.half


def warn(text: str) -> None:
    """Raises a Python warning at the user's own line."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "explorer":
        level, frame = level + 1, frame.f_back
    warnings.warn(text, stacklevel=level)
