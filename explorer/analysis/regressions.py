"""Decides which differences from a baseline are regressions: a slowdown, a worse status, or something missing."""

import math
import re
from collections.abc import Iterator
from itertools import filterfalse
from numbers import Real
from typing import Literal

from explorer.analysis import metrics, noise
from explorer.analysis.comparison import Comparison, ResultPair, TimeComparison, job_name
from explorer.core import units
from explorer.core.errors import ParameterError
from explorer.core.records import FAULTY, Record


class Regression(Record):
    kind: Literal["slower", "worse", "missing"]
    job: str
    method: str | None = None  # None if the whole job is missing
    reason: str


def parse_limit(value: object) -> float | None:
    """The acceptable slowdown as a fraction. A bare 10 is rejected, because it could mean 10% or 10 times."""
    if value is None:
        return None
    if match := re.fullmatch(r"\s*(\d{1,9}\.?\d{0,9}|\.\d{1,9})\s*(%?)\s*", value if isinstance(value, str) else ""):
        if match[2]:
            return float(match[1]) / 100
        fraction = float(match[1])
    else:
        fraction = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not 0 <= fraction < 1:
        message = f"fail_slower must be a percentage such as 10%, or a fraction below 1 such as 0.1; got {value!r}."
        raise ParameterError(message, "fail_slower")
    return fraction


def regressions(found: Comparison, limit: float) -> list[Regression]:
    """Each of the baseline's measurements must have a repeat that is no worse, and nothing new may be wrong."""
    listed = [regression for repeat in _repeats(found) for regression in _of_pair(*repeat, limit)]
    repeated = {id(pair.baseline) for pair in found.pairs if pair.is_repeat}
    others = {id(pair.baseline): pair.baseline for pair in found.pairs if id(pair.baseline) not in repeated}
    for old in filterfalse(metrics.was_skipped, [*found.missing, *others.values()]):
        listed.append(Regression(kind="missing", job=job_name(old), reason="the job is only in the baseline."))
    for new in found.added:
        for method in (method for method in new.methods if method.status in FAULTY):
            reason = f"new, and {method.status}. {method.reason}".strip()
            listed.append(Regression(kind="worse", job=job_name(new), method=method.name, reason=reason))
    return listed


def undecided(found: Comparison, limit: float) -> int:
    """The number of methods whose median is slower than the limit allows, but not beyond the noise."""
    return sum(
        judged.verdict in ("slower", "noisy")
        and (judged.ratio or 0.0) > 1 + limit
        and not _is_too_slow(judged, limit, margin)
        for _, pair, margin in _repeats(found)
        for judged in pair.methods
    )


def _of_pair(job: str, pair: ResultPair, margin: float, limit: float) -> Iterator[Regression]:
    old, new = pair.baseline, pair.other
    has_baseline = not metrics.was_skipped(old)
    if has_baseline and metrics.was_skipped(new):
        yield Regression(kind="missing", job=job, reason=f"the job did not run. {new.methods[0].reason}")
    elif has_baseline and old.device.kind != new.device.kind:  # as when a CI machine has lost its GPU
        reason = f"the baseline ran on {old.device.name}, and this run on {new.device.name}. {new.device.note}"
        yield Regression(kind="missing", job=job, reason=reason.strip())
    elif has_baseline and old.conditions.cache != new.conditions.cache:  # a warm cache would hide a slowdown
        reason = f"the cache was {old.conditions.cache} in the baseline, and {new.conditions.cache} in this run."
        yield Regression(kind="missing", job=job, reason=reason)
    else:
        for judged in pair.methods:
            name, cause = judged.method.name, judged.after.reason if judged.after else ""
            if judged.verdict in ("worse", "missing"):
                yield Regression(kind=judged.verdict, job=job, method=name, reason=f"{judged.words}. {cause}".strip())
            elif _is_too_slow(judged, limit, margin) and judged.old and judged.new:
                times = f"{metrics.duration(judged.new)} against {metrics.duration(judged.old)}"
                yield Regression(kind="slower", job=job, method=name, reason=f"{judged.words}, {times}.")


def _repeats(found: Comparison) -> list[tuple[str, ResultPair, float]]:
    """The pairs that decide, each with its name and with the margin for its noise."""
    margins = noise.margins([pair.other for pair in found.pairs])
    named = zip(found.jobs, found.pairs, margins, strict=True)
    return [(job, pair, margin) for job, pair, margin in named if pair.is_repeat]


def _is_too_slow(judged: TimeComparison, limit: float, margin: float) -> bool:
    old, new = judged.old, judged.new
    return judged.verdict == "slower" and bool(old and new and noise.is_surely_slower(new, old, 1 + limit, margin))


def percentage(limit: float) -> str:
    return f"{units.setting(round(100 * limit, 9))}%"
