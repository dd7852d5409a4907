"""What a curve shows: where the GPU overtakes NumPy, and where the best method changes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

from explorer.analysis import metrics
from explorer.analysis.grouping import Curve, curves, is_ordered, position, varying
from explorer.core import units
from explorer.core.result import Result

Kind = Literal["numpy", "transfers", "best"]  # against NumPy without and with transfers; among the methods

NOISE = 1.03  # a lead smaller than this does not outlast the next run


@dataclass(frozen=True)
class Finding:
    """A sentence about a curve. A change lies between two neighbouring values; otherwise the three are None."""

    kind: Kind
    text: str
    before: Any = None
    after: Any = None
    at: float | None = None  # where to mark it on the axis of `position`: an estimate, by interpolation


def findings(curve: Curve) -> list[Finding]:
    """Empty where `x` has no order, or fewer than two points have a right and timed method."""
    points = [(value, result) for value, result in zip(curve.values, curve.results, strict=True) if result.best]
    if len(points) < 2 or not is_ordered(curve.x, curve.values):
        return []
    return [
        *_against_numpy(curve.x, points, "numpy"),
        *_against_numpy(curve.x, points, "transfers"),
        *_best(curve.x, points),
    ]


def sentences(results: Sequence[Result]) -> list[str]:
    """The findings along the setting that suits an x axis best, each under its curve's label."""
    lines = []
    for x in varying(results)[:1]:
        for curve in curves(results, x):
            texts = [finding.text for finding in findings(curve)]
            lines += [f"{curve.label}:", *(f"  {text}" for text in texts)] if curve.label and texts else texts
    return lines


def _against_numpy(x: str, points: Sequence[tuple[Any, Result]], kind: Kind) -> Iterator[Finding]:
    leads = [(value, lead) for value, result in points if (lead := _lead(result, kind == "transfers"))]
    if len(leads) < 2:
        return
    how = "With transfers" if kind == "transfers" else "Without transfers"
    flips = [(a, b) for a, b in pairwise(leads) if (a[1] > 1) != (b[1] > 1)]
    for (before, behind), (after, ahead) in flips:
        verb = "overtakes" if ahead > 1 else "falls behind"
        share = math.log(behind) / math.log(behind / ahead)
        text = f"{how}, the GPU {verb} NumPy {_between(x, before, after)}."
        yield Finding(kind, text, before, after, _interpolate(before, after, share))
    if not flips:
        verb = "ahead of" if leads[0][1] > 1 else "behind"
        yield Finding(kind, f"{how}, the GPU is {verb} NumPy {_throughout(x, leads[0][0], leads[-1][0])}.")


def _lead(result: Result, with_transfers: bool) -> float | None:
    method = metrics.named(result, result.best)
    return metrics.speedups(result, method)[with_transfers] if method else None


def _best(x: str, points: Sequence[tuple[Any, Result]]) -> Iterator[Finding]:
    """A method keeps the lead for as long as it ties with the fastest, so noise makes no change."""
    stretches: list[tuple[Any, Any, list[str]]] = []
    for value, result in points:
        front = _front(result)
        if stretches and (still := [title for title in stretches[-1][2] if title in front]):
            stretches[-1] = (stretches[-1][0], value, still)
        else:
            stretches.append((value, value, front))
    for (_, before, old), (after, _, new) in pairwise(stretches):
        text = f"The best method changes from {old[0]} to {new[0]} {_between(x, before, after)}."
        yield Finding("best", text, before, after, _interpolate(before, after, 0.5))
    if len(stretches) == 1:
        first, last, titles = stretches[0]
        tied = any(len(_front(result)) > 1 for _, result in points)
        yield Finding("best", f"{titles[0]} is fastest{', or tied,' * tied} {_throughout(x, first, last)}.")


def _front(result: Result) -> list[str]:
    """The titles of the best method and of those that tie with it."""
    best = metrics.named(result, result.best)
    if best is None or best.time is None:
        return [str(result.best)]
    close = [
        method
        for method, time in metrics.alternatives(result, best)
        if not time.estimate and (time.ties(best.time) or time.median_s <= NOISE * best.time.median_s)
    ]
    return [method.title or method.name for method in (best, *close)]


def _interpolate(before: Any, after: Any, share: float) -> float:
    low, high = position(before) or 0.0, position(after) or 0.0
    return float(low * (high / low) ** share) if low > 0 else low + (high - low) * share


def _between(x: str, before: Any, after: Any) -> str:
    return f"between {x}={units.setting(before)} and {units.setting(after)}"


def _throughout(x: str, first: Any, last: Any) -> str:
    return f"at every point from {x}={units.setting(first)} to {units.setting(last)}"
