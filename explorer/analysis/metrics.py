"""A result in words: the headline sentence and the figures behind it, all from the measurements."""

from __future__ import annotations

from typing import TYPE_CHECKING

from explorer.core import units
from explorer.core.records import MethodResult, Time

if TYPE_CHECKING:
    from explorer.core.result import Result


def named(result: Result, name: str | None) -> MethodResult | None:
    return next((method for method in result.methods if method.name == name), None)


def primary_method(result: Result) -> MethodResult | None:
    """The method that the result is about: the best, or else the default."""
    return named(result, result.best) or named(result, result.default)


def duration(time: Time) -> str:
    return f"{'about ' if time.estimate else ''}{units.seconds(time.median_s)}"


def pace(before_s: float, after_s: float) -> str:
    """A change of time in words: "3.1× as fast", "8% faster", "20% slower" or "2× as slow"."""
    ratio = max(before_s, 1e-9) / max(after_s, 1e-9)
    if 0.99 < ratio < 1.01:
        return "no change"
    if ratio > 1:
        return f"{units.times(ratio)} as fast" if ratio >= 1.5 else f"{units.percent(ratio - 1)} faster"
    return f"{units.times(1 / ratio)} as slow" if ratio <= 1 / 1.5 else f"{units.percent(1 / ratio - 1)} slower"


def throughput(result: Result, method: MethodResult) -> str:
    """FLOP/s for a job that is mostly arithmetic, bytes a second for one that mostly moves data."""
    work, time = result.work, method.time
    if work is None or time is None or time.median_s <= 0:
        return ""
    if work.flops > 12 * work.bytes:
        return units.scaled(work.flops / time.median_s, "FLOP/s")
    return units.scaled(work.bytes / time.median_s, "B/s")


def share_of_limit(result: Result, method: MethodResult) -> float | None:
    """At most 1: a small job's writes stay in the cache, which is not beating the memory's limit."""
    if result.limit is None or method.time is None or method.time.median_s <= 0:
        return None
    return min(1.0, result.limit.floor_s / method.time.median_s)


def end_to_end(result: Result, method: MethodResult) -> float | None:
    """Seconds from operands on the host to the answer on the host."""
    if method.time is None or result.transfers is None:
        return None
    call = method.time.call_s or method.time.median_s
    return call if method.time.with_transfers else result.transfers.upload_s + call + result.transfers.download_s


def speedups(result: Result, method: MethodResult) -> tuple[float | None, float | None]:
    """How many times faster than NumPy the method is: alone, and with its transfers."""
    if result.baseline is None or method.time is None or method.time.median_s <= 0:
        return None, None
    numpy, total = result.baseline.time.median_s, end_to_end(result, method)
    return numpy / method.time.median_s, numpy / total if total else None


def alternatives(result: Result, method: MethodResult) -> list[tuple[MethodResult, Time]]:
    """The other methods that are right and timed, fastest first."""
    timed = [(m, m.time) for m in result.methods if m.name != method.name and m.status == "ok" and m.time]
    return sorted(timed, key=lambda pair: pair[1].median_s)


def headline(result: Result) -> str:
    method = primary_method(result)
    if method is None:
        return "No method has run yet."
    title = method.title or method.name
    if method.time is None:
        return f"{title}: {method.status}. {method.reason}" if method.reason else f"Timing {title}."
    if method.status != "ok":
        return f"{title} takes {duration(method.time)}; its status is {method.status}. {method.reason}"
    return " ".join(filter(None, [_race(result, method, method.time), _numpy(result, method), _error(result, method)]))


def _race(result: Result, method: MethodResult, time: Time) -> str:
    title, others = method.title or method.name, alternatives(result, method)
    if not others or time.median_s <= 0:
        return f"{title} takes {duration(time)}."
    second, its_time = others[0]
    if time.ties(its_time):
        return f"{title} and {second.title or second.name} tie, at {duration(time)}."
    lead = its_time.median_s / time.median_s
    if lead < 1:  # only an estimate can be faster than the best
        return f"{title} takes {duration(time)}; {second.title or second.name} may take {duration(its_time)}."
    if time.beside(its_time) != time.median_s:
        waited = f"{second.title or second.name} takes {duration(its_time)} of wall time"
        return f"{title} is fastest: {duration(time)}; {waited}."
    margin = f"{units.times(lead)} as fast as" if lead >= 1.1 else f"{units.percent(lead - 1)} ahead of"
    margin = f"about {margin}" if its_time.estimate else margin
    return f"{title} is fastest: {duration(time)}, {margin} {second.title or second.name}."


def _numpy(result: Result, method: MethodResult) -> str:
    alone, total = speedups(result, method)
    if alone is None or result.baseline is None:
        return ""
    about = "about " if result.baseline.time.estimate else ""
    if alone < 1:
        return f"NumPy on the CPU is {about}{units.times(1 / alone)} as fast."
    lead = f"That is {about}{units.times(alone)} NumPy's speed"
    if total is None:
        return f"{lead}."
    if total < 1:
        return f"{lead}, but with transfers NumPy is {units.times(1 / total)} as fast."
    return f"{lead} ({units.times(total)} with transfers)."


def _error(result: Result, method: MethodResult) -> str:
    if method.error is None:
        return ""
    if method.error.relative == 0:
        return "It matches NumPy exactly."
    error, dtype = units.error(method.error.relative), result.params.get("dtype")
    if dtype != "tf32":
        return f"The error, {error}, is what {dtype} should give."
    # tf32 permits a rounding that only some methods make, and only on GPUs of compute capability 8.0 or later.
    if result.device.kind == "cpu" or result.device.capability.startswith(("5.", "6.", "7.")):
        return f"This device has no TF32, so it computed in float32, with an error of {error}."
    return f"The error, {error}, is within what tf32 allows."
