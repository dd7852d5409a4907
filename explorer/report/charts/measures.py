"""The quantities that a sweep's charts can plot, and how each one is formatted."""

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
    """An exact result reads 0. An error that is not finite has no reading; the method's status reports it."""
    error = method.error.relative if method.error else math.nan
    return (error,) * 3 if error == 0 or 1e-300 < error < 1e300 else None


def _speedup(with_transfers: bool, result: Result, method: MethodResult) -> Reading | None:
    speedup = metrics.speedups(result, method)[with_transfers]
    return (speedup,) * 3 if speedup else None


TIME = Measure("time", "Time", "median time", _time, units.seconds)
ERROR = Measure("error", "Error against NumPy", "relative error", _error, lambda e: units.error(e) if e else "exact")
SPEEDUP = Measure("speedup", "Speed-up over NumPy", "speed-up", partial(_speedup, False), units.times)
TOTAL_SPEEDUP = Measure("speedup", "Speed-up with transfers", "speed-up", partial(_speedup, True), units.times)


def throughput(results: Sequence[Result]) -> Measure:
    """In one unit for all the points: FLOP/s if any of them is mostly arithmetic, otherwise bytes per second."""
    arithmetic = any(result.work and metrics.is_mostly_arithmetic(result.work) for result in results)
    work, unit = ("flops", "FLOP/s") if arithmetic else ("bytes", "B/s")
    return Measure("rate", "Throughput", unit, partial(_rate, work), lambda rate: units.scaled(rate, unit))
