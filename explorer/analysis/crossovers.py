"""Finds the crossovers in a sweep: where the GPU overtakes NumPy, and where the best method changes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

from explorer.analysis import metrics, noise
from explorer.analysis.grouping import Curve, curves, is_ordered, position, varying
from explorer.analysis.ranking import Rank, rank
from explorer.core import units
from explorer.core.result import Result

Kind = Literal["numpy", "transfers", "best"]  # against NumPy without and with transfers; among the methods


@dataclass(frozen=True)
class Finding:
    """A sentence about a curve. For a crossover, `before` and `after` are the values on either side of it."""

    kind: Kind
    text: str
    before: Any = None
    after: Any = None
    at: float | None = None  # where to mark it on the axis of `position`: an estimate, by interpolation


def findings(curve: Curve) -> list[Finding]:
    """Empty if the values of `x` have no order, or if fewer than two points have a best method."""
    points = [(value, result) for value, result in zip(curve.values, curve.results, strict=True) if result.best]
    if len(points) < 2 or not is_ordered(curve.x, curve.values):
        return []
    kinds: tuple[Kind, ...] = ("numpy", "transfers")
    return [*(found for kind in kinds for found in _against_numpy(curve.x, points, kind)), *_best(curve.x, points)]


def sentences(results: Sequence[Result]) -> list[str]:
    """The findings along the setting that suits an x axis best, each under its curve's label."""
    lines = []
    for x in varying(results)[:1]:
        for curve in curves(results, x):
            texts = [finding.text for finding in findings(curve)]
            lines += [f"{curve.label}:", *(f"  {text}" for text in texts)] if curve.label and texts else texts
    return lines


def _against_numpy(x: str, points: Sequence[tuple[Any, Result]], kind: Kind) -> Iterator[Finding]:
    """Points that tie or are too noisy to rank are on neither side of a crossover."""
    measured = []
    for value, result in points:
        method, which = metrics.named(result, result.best), kind == "transfers"
        if method and (ranking := metrics.against_numpy(result, method)[which]):
            measured.append((value, ranking.outcome, metrics.speedups(result, method)[which] or 1.0))
    ranked = [point for point in measured if point[1] in ("faster", "slower")]
    if len(measured) < 2 or not ranked:
        return
    how = "With transfers" if kind == "transfers" else "Without transfers"
    crossings = [(a, b) for a, b in pairwise(ranked) if a[1] != b[1]]
    for (before, _, old), (after, outcome, new) in crossings:
        verb = "overtakes" if outcome == "faster" else "falls behind"
        at = _interpolate(before, after, math.log(old) / math.log(old / new))
        yield Finding(kind, f"{how}, the GPU {verb} NumPy {_between(x, before, after)}.", before, after, at)
    if not crossings:
        outcomes = {outcome for _, outcome, _ in measured}
        where = _throughout(x, measured[0][0], measured[-1][0])
        yield Finding(kind, f"{how}, the GPU is {ranked[0][1]} than NumPy{_or_unranked(outcomes)} {where}.")


def _best(x: str, points: Sequence[tuple[Any, Result]]) -> Iterator[Finding]:
    """A method stays the best until another is surely faster, so noise does not count as a crossover."""
    stretches: list[tuple[Any, Any, list[str]]] = []
    results = [result for _, result in points]
    candidates = list(map(_unbeaten, results, noise.margins(results)))
    for (value, _), unbeaten in zip(points, candidates, strict=True):
        if stretches and (still := [title for title in stretches[-1][2] if title in unbeaten]):
            stretches[-1] = (stretches[-1][0], value, still)
        else:
            stretches.append((value, value, list(unbeaten)))
    for (_, before, old), (after, _, new) in pairwise(stretches):
        text = f"The best method changes from {old[0]} to {new[0]} {_between(x, before, after)}."
        yield Finding("best", text, before, after, _interpolate(before, after, 0.5))
    if len(stretches) == 1:
        first, last, titles = stretches[0]
        outcomes = {outcome for unbeaten in candidates for outcome in unbeaten.values()}
        yield Finding("best", f"{titles[0]} is fastest{_or_unranked(outcomes)} {_throughout(x, first, last)}.")


def _unbeaten(result: Result, margin: float) -> dict[str, Rank]:
    """The titles of the best method and of the methods that are not surely slower, each with its rank."""
    best = metrics.named(result, result.best)
    if best is None or best.time is None:
        return {str(result.best): "faster"}
    found: dict[str, Rank] = {metrics.title(best): "faster"}
    for method, time in metrics.alternatives(result, best):
        if not (time.estimate or noise.is_surely_slower(time, best.time, 1.0, margin)):
            found[metrics.title(method)] = "tie" if rank(time, best.time).outcome == "tie" else "noisy"
    return found


def _or_unranked(outcomes: set[Rank]) -> str:
    others = ["tied"] * ("tie" in outcomes) + ["too noisy to rank"] * ("noisy" in outcomes)
    return f", or {' or '.join(others)}," if others else ""


def _interpolate(before: Any, after: Any, share: float) -> float:
    low, high = position(before) or 0.0, position(after) or 0.0
    return float(low * (high / low) ** share) if low > 0 else low + (high - low) * share


def _between(x: str, before: Any, after: Any) -> str:
    return f"between {x}={units.setting(before)} and {units.setting(after)}"


def _throughout(x: str, first: Any, last: Any) -> str:
    return f"at every point from {x}={units.setting(first)} to {units.setting(last)}"
