"""Checks and times the candidate methods of one problem, quickly enough to do thousands of problems."""

import math
import statistics
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from explorer.core import units
from explorer.core.arrays import Array
from explorer.core.records import FAULTY
from explorer.devices import Device, DeviceProperties, cast
from explorer.engine.select import is_hopeless, unsupported
from explorer.experiments import Method, Problem, find

_CALL_S = 4e-3  # few calls take longer
_OUT_OF_MEMORY = ("ALLOC_FAILED", "OUT_OF_MEMORY", "cudaErrorMemoryAllocation")  # of cuBLAS, the driver and the runtime


@dataclass(frozen=True)
class Measurement:
    problem: Problem[Any]
    # The device time of a whole call. It is infinite for a method that was too slow to try, or not accurate enough.
    seconds: dict[str, float]
    faults: dict[str, str]  # the reason, for each method that failed or was wrong

    def fault_text(self, method: str) -> str:
        problem = self.problem
        job = f"{problem.params.dtype} {' and '.join(units.shape(spec.shape) for spec in problem.inputs.values())}"
        return f"The {problem.experiment} method {method} had a fault on {job}: {self.faults[method].rstrip('.')}."


def candidates(problem: Problem[Any], props: DeviceProperties) -> list[Method[Any]]:
    """The methods that could become this problem's default."""
    return [m for m in find(problem.experiment).methods if m.tunable and not unsupported(m, problem, props)]


def measure(
    problem: Problem[Any],
    methods: Sequence[Method[Any]],
    operands: Sequence[Array],
    device: Device,
    samples: int = 4,
    turn: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Measurement:
    """Call it with the device active. Only a method whose output is right is timed, inside `with turn()`."""
    calls, faults = checked_calls(problem, methods, operands, device)
    with turn():
        seconds = median_times(calls, device, samples) if calls else {}
    return Measurement(problem, {method.name: seconds.get(method.name, math.inf) for method in methods}, faults)


def checked_calls(
    problem: Problem[Any], methods: Sequence[Method[Any]], operands: Sequence[Array], device: Device
) -> tuple[dict[str, Callable[[], object]], dict[str, str]]:
    """The call of each method whose output is right, and the reason for each that failed or was wrong."""
    experiment, props = find(problem.experiment), device.properties
    quickest = min(methods, key=lambda method: method.seconds(problem, props))
    is_arithmetic_bound = problem.flops / props.rate(problem.precision) > problem.bytes / props.bytes_per_s + 5e-6
    calls: dict[str, Callable[[], object]] = {}
    outputs, faults = {}, {}
    for method in sorted(methods, key=lambda method: not method.sources):  # so a missing kernel is noticed early
        if is_hopeless(method, quickest, problem, props) or (method.emulated and not is_arithmetic_bound):
            continue
        try:
            call = partial(experiment.prepare(method, problem, device).run, *operands)
            with device.nan_filled():
                outputs[method.name] = call()
            device.synchronize()
            calls[method.name] = call
        except MemoryError:
            continue
        except Exception as error:
            if any(status in str(error) for status in _OUT_OF_MEMORY):
                continue
            faults[method.name] = f"{type(error).__name__}: {error}"
            if not device.healthy():
                return {}, faults
    outputs = {method.name: outputs[method.name] for method in methods if method.name in outputs}
    confirmed, checker = _agreeing(problem, outputs, device), None
    for method in (method for method in methods if method.name in outputs.keys() - confirmed):
        checker = checker or experiment.checker(problem, operands, props, False)
        verdict = checker.check(outputs[method.name], method.arithmetic(problem, props))
        if verdict.status in FAULTY:
            faults[method.name] = verdict.reason
        if verdict.status not in ("ok", "overflow"):  # the true result of a drawn float16 problem may not fit
            del calls[method.name]
    return calls, faults


def _agreeing(problem: Problem[Any], outputs: dict[str, Array], device: Device) -> set[str]:
    """The first method and those whose every element is within rounding error of its own, if there are any.

    Two methods make the same mistake only if it is the library's own. So these need no check against NumPy, which takes
    far longer.
    """
    if len(outputs) < 2:
        return set()
    precision, xp = problem.precision, device.xp
    wide = np.dtype(np.float32) if problem.output.dtype.itemsize <= 2 else np.result_type(problem.output.dtype, "f")

    def values(output: Array) -> Array:
        """A float16 result may rightly overflow. Two such elements agree."""
        return xp.clip(cast(output, wide), -65504, 65504) if output.dtype == np.float16 else cast(output, wide)

    first, *others = outputs
    magnitudes = xp.abs(expected := values(outputs[first]))
    rounding, eps = max(precision.roundoff, precision.arithmetic.input_roundoff), float(np.finfo(wide).eps)
    allowed = (4 * rounding + 32 * eps) * float(magnitudes.max())
    if not math.isfinite(allowed):
        return set()
    magnitudes *= eps * math.sqrt(problem.flops / expected.size / 2)  # for a long sum of one sign, as in a Gram matrix
    names = {name for name in others if float((xp.abs(values(outputs[name]) - expected) - magnitudes).max()) <= allowed}
    return names and names | {first}


def median_times(calls: dict[str, Callable[[], object]], device: Device, samples: int) -> dict[str, float]:
    """Device times with a cold cache. The calls take turns, so that all of them meet the same clocks.

    Only a call that is close to the fastest gets all its samples, since the others' times decide nothing. Nearly
    all get two, because another process may have interrupted the first.
    """
    timer = device.timer(True, _CALL_S)
    taken: dict[str, list[float]] = {name: [timer.sample(call)] for name, call in calls.items()}
    for turn in range(1, samples):
        fastest, margin = min(map(min, taken.values())), 4 if turn == 1 else 1 + 0.2 * samples / turn
        close = [name for name, times in taken.items() if min(times) <= margin * fastest]
        if turn > samples // 4 and (len(close) < 2 or turn * fastest > samples * _CALL_S / 4):
            break
        for name in reversed(close) if turn % 2 else close:
            taken[name].append(timer.sample(calls[name]))
    return {name: max(statistics.median_low(times), 1e-7) for name, times in taken.items()}
