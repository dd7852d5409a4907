"""A run against its device's measured ceilings: where it lies, and what limits it."""

import math

from explorer.analysis import launches, metrics
from explorer.core import units
from explorer.core.records import Limit, MethodResult, Work
from explorer.core.result import Result

_NEAR = 0.6  # of the limit: above this, little is left to explain
_STALE = 1.5  # a ceiling is kept for ever, so one that is beaten by this much deserves doubt
_MEASURE_AGAIN = "If the device was busy when that was measured, `gpu-explorer doctor --measure` measures it again."


def intensity(work: Work) -> float:
    """FLOPs for each byte that has to move: the run's place along the roofline."""
    return work.flops / work.bytes if work.bytes else 0.0


def ridge(limit: Limit) -> float:
    """The intensity from which arithmetic, not memory, is the limit."""
    return limit.flops_per_s / limit.bytes_per_s


def verdict(result: Result, method: MethodResult | None = None) -> str:
    """What limits the job, and how near `method` (by default the leader) comes. Empty with no measured limit."""
    if result.limit is None or result.work is None:
        return ""
    method = method or metrics.primary_method(result)
    cause = _cause(result.limit, result.work, "launch" if result.device.kind == "cuda" else "call")
    return f"{cause} {_nearness(result, result.limit, method)}".strip() if method else cause


def _cause(limit: Limit, work: Work, call: str) -> str:
    least = units.seconds(limit.floor_s)
    if limit.bound == "launch":
        return (
            f"The cost of a {call} limits this job: its work needs only {least}, and a {call} that does next to "
            f"nothing takes {units.seconds(limit.launch_s)}. Give each call more to do, as a batch does."
        )
    density = f"{units.figure(intensity(work))} FLOP a byte"
    turn = f"{units.figure(ridge(limit))} from which arithmetic counts"
    if limit.bound == "memory":
        return (
            f"Memory limits this job ({density}, below the {turn}): moving {units.size(work.bytes)} at the measured "
            f"{units.scaled(limit.bytes_per_s, 'B/s')} takes {least}."
        )
    return (
        f"Arithmetic limits this job ({density}, above the {turn}): {units.scaled(work.flops, 'FLOP')} at the "
        f"measured {units.scaled(limit.flops_per_s, 'FLOP/s')} takes {least}."
    )


def _nearness(result: Result, limit: Limit, method: MethodResult) -> str:
    time = method.time
    if time is None or time.median_s <= 0 or method.status in ("wrong", "failed"):
        return ""
    takes = f"{method.title or method.name} takes {metrics.duration(time)}"
    if limit.bound == "launch":
        return f"{takes}."
    share = limit.floor_s / time.median_s
    if share > 1.05:
        why = "some of its data stays in the cache" if limit.bound == "memory" else "the ceiling is one square gemm's"
        stale = limit.bound == "arithmetic" and share > _STALE
        return f"{takes}, which is less: {why}.{f' {_MEASURE_AGAIN}' * stale}"
    reached = f"{takes}, so it reaches {units.percent(min(share, 1))} of that limit."
    return reached if share >= _NEAR else f"{reached} {_gap(result, limit, method, time.median_s)}".strip()


def _gap(result: Result, limit: Limit, method: MethodResult, seconds: float) -> str:
    """Only a cause that the run's own figures show."""
    count, time = launches.count(method), method.time
    if time and time.with_transfers:
        return "Its time includes the copies to and from the host."
    if time and not time.estimate and max(count, 1) * limit.launch_s > seconds / 3:
        if count > 1:
            return (
                f"It makes {count:,} launches, and one that does next to nothing takes {units.seconds(limit.launch_s)}."
            )
        return f"Even a call that does next to nothing takes {units.seconds(limit.launch_s)}."
    if count and all(k.grid and math.prod(k.grid) < _NEAR * result.device.processors for k in method.kernels):
        blocks = max(math.prod(kernel.grid) for kernel in method.kernels)
        return f"Its largest grid has blocks for only {blocks} of the {result.device.processors} multiprocessors."
    if count > 1 and limit.bound == "memory" and not method.kernels_note:
        return f"The limit is for one pass over the data, and it makes {count:,} launches."
    return ""
