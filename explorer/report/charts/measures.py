"""What a sweep's charts can show of a method at a point, and how each is worded."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from explorer.analysis import metrics
from explorer.core import units
from explorer.core.records import MethodResult
from explorer.core.result import Result

Reading = tuple[float, float, float]  # the value, and the two ends of its spread


@dataclass(frozen=True)
class Measure:
    name: str
    title: str
    axis: str
    read: Callable[[Result, MethodResult], Reading | None]
    words: Callable[[float], str]


def _time(result: Result, method: MethodResult) -> Reading | None:
    time = method.time
    return (time.median_s, time.low_s or time.median_s, time.high_s) if time and time.median_s > 0 else None


def _rate(work: str, result: Result, method: MethodResult) -> Reading | None:
    time, amount = _time(result, method), getattr(result.work, work, 0)
    return (amount / time[0], amount / time[2], amount / time[1]) if time and amount else None


def _error(result: Result, method: MethodResult) -> Reading | None:
    """An exact answer reads 0. One that is not finite has no reading; the point's verdict tells of it."""
    error = method.error.relative if method.error else math.nan
    return (error,) * 3 if error == 0 or 1e-300 < error < 1e300 else None


def _lead(with_transfers: bool, result: Result, method: MethodResult) -> Reading | None:
    lead = metrics.speedups(result, method)[with_transfers]
    return (lead,) * 3 if lead else None


TIME = Measure("time", "Time", "median time", _time, units.seconds)
ERROR = Measure("error", "Error against NumPy", "relative error", _error, lambda e: units.error(e) if e else "exact")
LEAD = Measure("lead", "Speed against NumPy", "times NumPy's speed", partial(_lead, False), units.times)
TOTAL_LEAD = Measure("lead", "The same, with transfers", "times NumPy's speed", partial(_lead, True), units.times)


def throughput(results: Sequence[Result]) -> Measure:
    """In one unit for all the points: FLOP/s if any of them is mostly arithmetic, otherwise bytes a second."""
    arithmetic = any(result.work and result.work.flops > 12 * result.work.bytes for result in results)
    work, unit = ("flops", "FLOP/s") if arithmetic else ("bytes", "B/s")
    return Measure("rate", "Throughput", unit, partial(_rate, work), lambda rate: units.scaled(rate, unit))
