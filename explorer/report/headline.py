"""The headline: the few sentences that sum up a result."""

from explorer.analysis import metrics
from explorer.core import units
from explorer.core.records import MethodResult, Time
from explorer.core.result import Result


def headline(result: Result) -> str:
    method = metrics.primary_method(result)
    if method is None:
        return "No method has run yet."
    title = method.title or method.name
    if method.time is None:
        return f"{title}: {method.status}. {method.reason}" if method.reason else f"Timing {title}."
    if method.status != "ok":
        return f"{title} takes {metrics.duration(method.time)}; its status is {method.status}. {method.reason}"
    return " ".join(filter(None, [_race(result, method, method.time), _numpy(result, method), _error(result, method)]))


def _race(result: Result, method: MethodResult, time: Time) -> str:
    title, others = method.title or method.name, metrics.alternatives(result, method)
    if not others or time.median_s <= 0:
        return f"{title} takes {metrics.duration(time)}."
    second, its_time = others[0]
    if time.ties(its_time):
        return f"{title} and {second.title or second.name} tie, at {metrics.duration(time)}."
    lead = its_time.median_s / time.median_s
    if lead < 1:  # only an estimate can be faster than the best
        return f"{title} takes {metrics.duration(time)}; {second.title or second.name} may take {metrics.duration(its_time)}."
    if time.beside(its_time) != time.median_s:
        waited = f"{second.title or second.name} takes {metrics.duration(its_time)} of wall time"
        return f"{title} is fastest: {metrics.duration(time)}; {waited}."
    margin = f"{units.times(lead)} as fast as" if lead >= 1.1 else f"{units.percent(lead - 1)} ahead of"
    margin = f"about {margin}" if its_time.estimate else margin
    return f"{title} is fastest: {metrics.duration(time)}, {margin} {second.title or second.name}."


def _numpy(result: Result, method: MethodResult) -> str:
    alone, total = metrics.speedups(result, method)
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
