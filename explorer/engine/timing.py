"""Times a plan. docs/timing.md explains the reasoning."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from explorer.core.arrays import Array
from explorer.core.records import Time
from explorer.devices import Device
from explorer.devices.cpu import WallTimer
from explorer.experiments import Plan

_BUDGET_S = 0.4
_MIN_S = 0.015  # a shorter period would see only one state of the GPU's clocks
_REPORT_S = 0.02
_MAX_SAMPLES = 200


def wall(device: Device, work: Callable[[], object]) -> float:
    return WallTimer(device.synchronize).sample(work)


def sample(device: Device, plan: Plan, operands: Sequence[Array], cold: bool, on_host: bool = False) -> Iterator[Time]:
    """Times a call that has run before. Yields the time so far at intervals, and last the final time."""
    staged = partial(plan.timed_call, *operands)
    calls = [wall(device, staged())]
    while (len(calls) < 5 and sum(calls) < 0.005) or (len(calls) < 3 and calls[0] < 0.05):  # one may be an outlier
        calls.append(wall(device, staged()))
    call_s = statistics.median(calls)
    timer = WallTimer(device.synchronize) if on_host else device.timer(cold, call_s)
    samples = calls[:1] if timer.clock == "wall" and call_s > 0.05 else []
    least = 1 if call_s > 2 else 3 if call_s > 0.05 else 5
    start = reported = time.perf_counter()

    def so_far() -> Time:
        warm_s = statistics.median(samples) if isinstance(timer, WallTimer) else call_s  # the samples are wall times
        return Time.of(samples, clock=timer.clock, call_s=warm_s, with_transfers=on_host)

    while len(samples) < least or not _enough(samples, time.perf_counter() - start + call_s):
        samples.append(timer.sample(staged()))
        if time.perf_counter() - reported > _REPORT_S:
            yield so_far()
            reported = time.perf_counter()
    yield so_far()


def _enough(samples: list[float], spent: float) -> bool:
    """Whether the time budget is spent, or the median is known to about half a percent."""
    if spent > _BUDGET_S or len(samples) >= _MAX_SAMPLES:
        return True
    if len(samples) < 15 or spent < _MIN_S:
        return False
    low, median, high = statistics.quantiles(samples)
    return (high - low) / math.sqrt(len(samples)) <= max(0.005 * median, 3e-8)


def scaled(timing: Time, factor: float) -> Time:
    """The estimate for a whole job, from the time of a part of it."""
    call_s = None if timing.call_s is None else timing.call_s * factor
    samples = [seconds * factor for seconds in timing.samples_s]
    return Time.of(samples, clock=timing.clock, estimate=True, call_s=call_s, with_transfers=timing.with_transfers)
