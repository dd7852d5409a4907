"""Ranks the rows of a table of jobs by their total time, and by the time that they lose against the device's peak."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from explorer.analysis import metrics
from explorer.analysis.grouping import common_settings, coordinates, is_bad_row, listed_values, short_settings, varying
from explorer.core import units
from explorer.core.records import MethodResult, Record
from explorer.core.result import Result

_USABLE = ("ok", "unchecked", "imprecise", "overflow")
_MAX_NAMED = 5


class RankedRow(Record):
    number: int
    name: str
    settings: str  # those in which the rows differ
    count: int
    method: str  # the row's best method
    status: str
    time_s: float  # of one call
    total_s: float
    share: float  # of the total time of all the rows
    lost_s: float | None  # the total time, less the time at the device's peak; None if the peak is unknown
    of_peak: float | None  # the fraction of the peak that the method reaches; None if the peak is unknown or beaten
    verdict: str  # what bounds the job
    advice: tuple[str, ...]


class RowRanking(Record):
    """The rows of one table on one device."""

    experiment: str
    source: str
    settings: str  # those that the rows have in common
    device: str
    total_s: float
    lost_s: float
    by_total: tuple[RankedRow, ...]  # the longest first
    by_loss: tuple[RankedRow, ...]  # the rows that lose time, the worst first
    method_totals_s: dict[str, float]  # with one method for every row; only the methods that can do them all
    left_out: tuple[str, ...]  # the rows that are in no total, each with the reason
    warnings: tuple[str, ...]

    @property
    def title(self) -> str:
        return " ".join(filter(None, [self.settings, f"on {self.device}"]))

    @property
    def summary(self) -> str:
        if not self.by_total:
            return "No row has been timed."
        count, calls, first = len(self.by_total), sum(row.count for row in self.by_total), self.by_total[0]
        rows = "The one row that was timed takes" if count == 1 else f"The {count:,} rows that were timed take"
        if not self.left_out:
            rows = "The only row takes" if count == 1 else f"The {count:,} rows take"
        parts = [f"{rows} {units.seconds(self.total_s)}, in {calls:,} call{'s' * (calls != 1)}."]
        if count > 1 and self.total_s:
            parts.append(f"The largest part is {first.name}, with {units.percent(first.share)}.")
        if self.lost_s:
            parts.append(f"At the device's peak, the total would be {units.seconds(self.total_s - self.lost_s)}.")
        return " ".join(parts)

    @property
    def single_methods(self) -> str:
        """A sentence on what it costs to use one method everywhere. Empty if there is no choice."""
        totals = ", ".join(f"{name} {units.seconds(seconds)}" for name, seconds in self.method_totals_s.items())
        has_choice = len({*self.method_totals_s, *(row.method for row in self.by_total)}) > 1
        return f"With the same method for every row, the total is: {totals}." if totals and has_choice else ""

    def loss(self, row: RankedRow) -> str:
        lost_s = row.lost_s or 0.0
        return f"loses {units.seconds(lost_s)}, which is {units.percent(lost_s / self.total_s)} of the total time."

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def total_s(result: Result, method: MethodResult) -> float | None:
    """The time of all the calls that the result's row counts."""
    return result.row.count * method.time.median_s if result.row and method.time else None


def lost_s(result: Result, method: MethodResult) -> float | None:
    """How much shorter `total_s` would be at the device's peak. It is 0 for a job that beats the measured peak."""
    if not (result.row and method.time and result.limit):
        return None
    return result.row.count * max(0.0, method.time.median_s - result.limit.floor_s) * (result.limit.floor_s > 0)


def rankings(results: Sequence[Result]) -> list[RowRanking]:
    return [ranking_of(group) for group in tables(results)]


def tables(results: Sequence[Result]) -> list[list[Result]]:
    """The results whose times may be added up: one for each row of a table, on one model of device.

    Of two results for one row, the later is kept. Results that are not rows are left out.
    """
    groups: dict[str, dict[int, Result]] = {}
    for result in results:
        if result.row:
            label = result.sweep.label if result.sweep else ""
            key = repr((result.row.table, label, listed_values(result), result.device.name))
            groups.setdefault(key, {})[result.row.number] = result
    return [[rows[number] for number in sorted(rows)] for rows in groups.values()]


def ranking_of(results: Sequence[Result]) -> RowRanking:
    """`results` is one of the `tables`."""
    rows = [result.row for result in results if result.row]
    chosen = [(result, _fastest(result)) for result in results]
    timed = [(result, method) for result, method in chosen if method]
    jobs = [result for result in results if not is_bad_row(result)]
    differing = set(varying(jobs)) | {name for row in rows for name in row.settings.keys() & {"size"}}
    total = sum(total_s(result, method) or 0.0 for result, method in timed)
    ranked = [_ranked(result, method, total, differing) for result, method in timed]
    left_out = [_why_not_timed(result) for result, method in chosen if method is None]
    if (absent := rows[0].rows - len(rows)) > 0:
        left_out.append(f"{absent:,} of the {rows[0].rows:,} rows: not measured on this device yet.")
    return RowRanking(
        experiment=results[0].experiment,
        source=rows[0].source,
        settings=common_settings(results),
        device=results[0].device.name,
        total_s=total,
        lost_s=sum(row.lost_s or 0.0 for row in ranked),
        by_total=tuple(sorted(ranked, key=lambda row: -row.total_s)),
        by_loss=tuple(sorted((row for row in ranked if row.lost_s), key=lambda row: -(row.lost_s or 0.0))),
        method_totals_s=_method_totals([result for result, _ in timed]),
        left_out=tuple(left_out),
        warnings=(*rows[0].warnings, *_faults(results)),
    )


def _is_usable(method: MethodResult) -> bool:
    return method.time is not None and method.status in _USABLE


def _fastest(result: Result) -> MethodResult | None:
    """The best method or, if none is ok, the fastest one that is not wrong."""
    times = {method.name: method.time.median_s for method in result.methods if method.time and _is_usable(method)}
    fastest = min(times, key=times.__getitem__, default=None)
    return metrics.named(result, result.best if result.best in times else fastest)


def _ranked(result: Result, method: MethodResult, total: float, differing: set[str]) -> RankedRow:
    assert result.row
    assert method.time
    seconds = total_s(result, method) or 0.0
    settings = {name: value for name, value in coordinates(result).items() if name in differing}
    return RankedRow(
        number=result.row.number,
        name=result.row.title,
        settings=units.settings(settings) if differing else short_settings(result),
        count=result.row.count,
        method=method.name,
        status=method.status,
        time_s=method.time.median_s,
        total_s=seconds,
        share=seconds / total if total else 0.0,
        lost_s=lost_s(result, method),
        of_peak=metrics.share_of_limit(result, method),
        verdict=result.limit.verdict if result.limit else "",
        # The rows are steps of one computation, so their arrays are not copied to the GPU for each.
        advice=tuple(f"{advice.label}: {advice.text}" for advice in result.advice if advice.kind != "transfers"),
    )


def _why_not_timed(result: Result) -> str:
    assert result.row
    method = metrics.primary_method(result) or result.methods[0]
    state = "" if method.status == "skipped" else f"{method.name} is marked {method.status}. "
    return f"{result.row.full_title}: {state}{method.reason}"


def _method_totals(results: Sequence[Result]) -> dict[str, float]:
    usable = [(result, method) for result in results for method in result.methods if _is_usable(method)]
    counts, totals = Counter(method.name for _, method in usable), dict[str, float]()
    for result, method in usable:
        if counts[method.name] == len(results):
            totals[method.name] = totals.get(method.name, 0.0) + (total_s(result, method) or 0.0)
    return dict(sorted(totals.items(), key=lambda item: item[1]))


def _faults(results: Sequence[Result]) -> Iterator[str]:
    """The methods that went wrong in rows that were timed, a doubtful peak, and the warnings of the runs."""
    places: dict[tuple[str, str], list[str]] = {}
    for result in results:
        for method in result.methods:
            if result.row and method.status not in ("ok", "unchecked", "skipped") and _fastest(result):
                places.setdefault((method.name, method.status), []).append(result.row.title)
    for (name, status), rows in places.items():
        more = f" and {len(rows) - _MAX_NAMED:,} more" * (len(rows) > _MAX_NAMED)
        yield f"{name} is marked {status} in {', '.join(rows[:_MAX_NAMED])}{more}."
    if beaten := sum(result.limit is not None and result.limit.floor_s == 0 for result in results if _fastest(result)):
        yield (
            f"{beaten:,} of the rows ran faster than the measured peak, so their lost time is given as 0. If the "
            "device was busy when its peak was measured, run `gpu-explorer doctor --measure`."
        )
    yield from dict.fromkeys(warning for result in results for warning in result.warnings)
