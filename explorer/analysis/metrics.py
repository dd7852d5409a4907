"""A result in words: the headline sentence and the figures behind it, all from the measurements."""

from explorer.core import units
from explorer.core.records import MethodResult, Time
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


def provenance(result: Result) -> str:
    """The label of a recorded result; empty for any other."""
    if not result.recording:
        return ""
    return f"This is a recording, made on {result.created[:10]} on {result.device.name}. Nothing was measured here."
