"""The headline: the few sentences that sum up a result."""

from explorer.analysis import metrics
from explorer.analysis.ranking import comparable, rank, too_noisy
from explorer.core import units
from explorer.core.records import MethodResult, Time
from explorer.core.result import Result


def headline(result: Result) -> str:
    """Opens with the first sign that an operand was lost or misread, since no verdict means much after that."""
    warnings = [warning for operand in result.operands for warning in operand.warnings]
    return " ".join([*(f"Warning: {text.partition('. ')[0].rstrip('.')}." for text in warnings[:1]), _outcome(result)])


def _outcome(result: Result) -> str:
    """Says which method is fastest, how it compares with NumPy, and how accurate it is."""
    method = metrics.primary_method(result)
    if method is None:
        return "No method has run yet."
    title = metrics.title(method)
    if method.time is None:
        return f"{title}: {method.status}. {method.reason}" if method.reason else f"Timing {title}."
    if method.status != "ok":
        return f"{title} takes {metrics.duration(method.time)}, but {metrics.fault(result, method)}. {method.reason}"
    sentences = _speed(result, method, method.time), _against_numpy(result, method), _accuracy(result, method)
    return " ".join(filter(None, sentences))


def _speed(result: Result, method: MethodResult, time: Time) -> str:
    title, takes, others = metrics.title(method), metrics.duration(time), metrics.alternatives(result, method)
    if not others or time.median_s <= 0:
        return f"{title} takes {takes}."
    # A method that cannot be ranked may be the fastest, so it matters more than the runner-up.
    other, other_time = next((pair for pair in others if too_noisy(time, pair[1])), others[0])
    ranking, name, other_takes = rank(time, other_time), metrics.title(other), metrics.duration(other_time)
    if ranking.outcome == "noisy":
        return f"{title} takes {takes} and {name} takes {other_takes}, but the timings are too noisy to rank."
    if ranking.outcome == "slower":  # only an estimate can be faster than the best method
        return f"{title} takes {takes}; {name} may take {other_takes}."
    if ranking.outcome == "faster" and comparable(time, other_time) is not time:
        return f"Fastest method: {title}, at {takes}; {name} takes {other_takes} of wall time."
    return f"Fastest method: {title}, at {takes}, {ranking.versus(name)}."


def _against_numpy(result: Result, method: MethodResult) -> str:
    alone, total = metrics.against_numpy(result, method)
    if alone is None:
        return ""
    return f"That is {alone.versus('NumPy on the CPU')}{f' ({total.words} with transfers)' if total else ''}."


def _accuracy(result: Result, method: MethodResult) -> str:
    """An error is called normal for the job's dtype only if the method is known to have computed in that dtype."""
    if method.error is None:
        return ""
    error, dtype = units.error(method.error.relative), result.params.get("dtype")
    if method.arithmetic not in ("", dtype):
        accuracy = f"has a relative error of {error}" if method.error.relative else "matches NumPy exactly"
        return f"This {dtype} job was computed in {method.arithmetic}, and the result {accuracy}."
    if method.error.relative == 0:
        return "The result matches NumPy exactly."
    return f"The relative error, {error}, is {'normal' if method.arithmetic else 'within the tolerance'} for {dtype}."
