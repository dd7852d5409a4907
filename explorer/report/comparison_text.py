"""The report of a comparison, which `explorer.compare` returns and the command prints, as text or as JSON."""

from collections.abc import Iterator
from typing import Any

from explorer.analysis import metrics, regressions
from explorer.analysis.comparison import ResultGroup, ResultPair, TimeComparison, Verdict, compare, job_name
from explorer.analysis.regressions import Regression
from explorer.core.errors import ExplorerError
from explorer.core.records import MethodResult, Record, Time
from explorer.core.text import printable, sanitize
from explorer.report.ranking_text import aligned


class Measurement(Record):
    method: str
    status: str
    time_s: float | None  # the median that was compared
    duration: str  # that time as text


class Difference(Record):
    baseline: Measurement | None
    this: Measurement | None
    verdict: Verdict
    words: str
    ratio: float | None  # this time divided by the baseline's


class JobComparison(Record):
    name: str
    experiment: str
    params: dict[str, Any]
    best: Difference
    without_transfers: Difference | None  # only between a GPU and a CPU, where `best` includes the transfers
    methods: dict[str, Difference]


class ComparisonReport(Record):
    """Its fields are the JSON of `compare --json`: add to them, never rename."""

    ok: bool
    fail_slower: float | None
    baseline: str
    this: str
    summary: str
    regressions: tuple[Regression, ...]
    undecided: int  # methods whose median exceeds the limit, but not beyond the noise
    versions: dict[str, tuple[str, str]]
    jobs: tuple[JobComparison, ...]
    missing: tuple[str, ...]  # the jobs that only the baseline has
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def __bool__(self) -> bool:
        """So that `assert explorer.compare(...)` does not pass whatever the outcome."""
        return self.ok

    def __repr__(self) -> str:
        text = [f"{self.this} against {self.baseline}", ""]
        rows = [("", "baseline", "this", "verdict"), *(row for job in self.jobs for row in _rows(job))]
        text += [*_table(rows), ""] if self.jobs else []
        text += [self.summary, *self.notes, *_outcome(self)]
        return printable(sanitize("\n".join(text)))

    __str__ = __repr__


def report(baseline: ResultGroup, other: ResultGroup, limit: float | None) -> ComparisonReport:
    """Without a `limit`, any slowdown beyond the noise is a regression."""
    if limit is not None and all(map(metrics.was_skipped, baseline.results)):
        name = baseline.name or "the baseline"
        raise ExplorerError(f"Every job in {name} was skipped, so nothing could fail. Measure the baseline again.")
    found = compare(baseline.results, other.results)
    faults = regressions.regressions(found, limit or 0.0)
    return ComparisonReport(
        ok=not faults,
        fail_slower=limit,
        baseline=sanitize(f"{baseline.name or 'the baseline'} ({baseline.devices})"),
        this=sanitize(f"{other.name or 'These results'} ({other.devices})"),
        summary=found.sentence,
        regressions=tuple(faults),
        undecided=regressions.undecided(found, limit or 0.0),
        versions=found.versions,
        jobs=tuple(map(_job, found.jobs, found.pairs)),
        missing=tuple(map(job_name, found.missing)),
        notes=tuple(found.caveats),
    )


def _job(name: str, pair: ResultPair) -> JobComparison:
    return JobComparison(
        name=name,
        experiment=pair.other.experiment,
        params=pair.other.params,
        best=_difference(pair.best),
        without_transfers=_difference(pair.device_only) if pair.device_only else None,
        methods={judged.method.name: _difference(judged) for judged in pair.methods},
    )


def _difference(judged: TimeComparison) -> Difference:
    old, new = _measurement(judged.before, judged.old), _measurement(judged.after, judged.new)
    return Difference(baseline=old, this=new, verdict=judged.verdict, words=judged.words, ratio=judged.ratio)


def _measurement(method: MethodResult | None, time: Time | None) -> Measurement | None:
    if method is None:
        return None
    seconds, text = (time.median_s, metrics.duration(time)) if time else (None, "")
    return Measurement(method=method.name, status=method.status, time_s=seconds, duration=text)


def _rows(job: JobComparison) -> Iterator[tuple[str, ...]]:
    """The job's name, and a row for each method. The best methods get a row unless one of those says the same."""

    def row(label: str, difference: Difference, named: bool = False) -> tuple[str, ...]:
        sides = (difference.baseline, difference.this)
        times = [f"{s.duration} ({s.method})" if s and named and s.duration else s.duration if s else "" for s in sides]
        return f"  {label}", *times, difference.words

    yield (job.name,)
    if job.without_transfers:
        yield row("best, with transfers", job.best, named=True)
        yield row("best, without transfers", job.without_transfers, named=True)
    elif job.best not in job.methods.values():
        yield row("best of each", job.best, named=True)
    yield from (row(name, difference) for name, difference in job.methods.items())


def _table(rows: list[tuple[str, ...]]) -> list[str]:
    """A row with one cell is a heading, which does not widen the first column."""
    cells = iter(aligned([row for row in rows if len(row) > 1], text=(0, 3)))
    return [next(cells) if len(row) > 1 else row[0] for row in rows]


def _outcome(found: ComparisonReport) -> Iterator[str]:
    if found.fail_slower is None:
        return
    limit, count = regressions.percentage(found.fail_slower), len(found.regressions)
    if found.undecided:
        medians = f"{found.undecided:,} median{' is' if found.undecided == 1 else 's are'}"
        yield f"{medians} over {limit} slower, but not beyond the noise. A quieter machine would settle that."
    yield ""
    if found.ok:
        yield f"Passed: no method is over {limit} slower beyond the noise, no status is worse, and nothing is missing."
        return
    yield f"Failed: {count:,} regression{'s' * (count > 1)}, with a limit of {limit}."
    for fault in found.regressions:
        yield f"  {', '.join(filter(None, [fault.job, fault.method]))}: {fault.reason}"
