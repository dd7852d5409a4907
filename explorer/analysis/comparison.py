"""Compares results with a baseline's, job by job and method by method."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from explorer.analysis import metrics, row_ranking
from explorer.analysis.grouping import device_key, device_names, is_bad_row, listed_values, short_settings, split
from explorer.analysis.ranking import PRECISE, Rank, comparable, rank
from explorer.core import units
from explorer.core.records import FAULTY, MethodResult, Time
from explorer.core.result import Result
from explorer.experiments import catalog

# "worse" and "better" are changes of status. A method is "missing" or "new" if only one side ran it.
Verdict = Rank | Literal["worse", "better", "missing", "new", "unknown"]

_COUNTED_AS = {
    "faster": "faster",
    "tie": "tied",
    "slower": "slower",
    "noisy": "too noisy to rank",
    "unknown": "not comparable",
}
_SEVERITY = {"ok": 0, "unchecked": 1, "imprecise": 2, "overflow": 3, "wrong": 4, "failed": 4}
_CHANGES: tuple[Verdict, ...] = ("worse", "missing", "slower", "better", "faster")  # the most important first
_MAX_SUMMARIZED = 4


@dataclass(frozen=True)
class ResultGroup:
    """Results that were made or opened together."""

    name: str  # a file name or a question; may be empty
    results: Sequence[Result]
    text: str = ""  # the answer to that question

    @property
    def title(self) -> str:
        return self.name or self.contents

    @property
    def contents(self) -> str:
        if len(self.results) == 1:
            return f"{self.results[0].experiment} {short_settings(self.results[0])}"
        sweeps, singles = split(self.results)
        if len(sweeps) == 1 and not singles:
            return f"{sweeps[0].title}, {len(self.results):,} points"
        return f"{len(self.results):,} runs of {', '.join(dict.fromkeys(r.experiment for r in self.results))}"

    @property
    def devices(self) -> str:
        return ", ".join(device_names(self.results).values())


@dataclass(frozen=True)
class TimeComparison:
    """A method against the baseline's. `old` and `new` are the times that were compared, or would have been."""

    before: MethodResult | None
    after: MethodResult | None
    verdict: Verdict
    words: str  # "2.1× faster", "was ok, now wrong", or why there is no verdict
    old: Time | None = None
    new: Time | None = None

    @property
    def method(self) -> MethodResult:
        method = self.after or self.before
        assert method
        return method

    @property
    def ratio(self) -> float | None:
        """The new time divided by the old one."""
        return self.new.median_s / self.old.median_s if self.old and self.new and self.old.median_s > 0 else None


@dataclass(frozen=True)
class ResultPair:
    baseline: Result
    other: Result
    best: TimeComparison  # the primary method of each result; between a GPU and a CPU, with the transfers
    methods: tuple[TimeComparison, ...]  # each method that either ran; between a GPU and a CPU, that both ran
    caveats: tuple[str, ...]
    device_only: TimeComparison | None = None  # between a GPU and a CPU, `best` without the transfers
    is_repeat: bool = True  # `other` is the closest that its side has to a repeat of `baseline`

    @property
    def changes(self) -> list[TimeComparison]:
        """The methods whose change `best` does not tell already."""

        def repeats_best(judged: TimeComparison) -> bool:
            factor = (judged.ratio or 1.0) / (self.best.ratio or 1.0)
            return judged.verdict == self.best.verdict and 1 / PRECISE < factor < PRECISE

        return [judged for judged in self.methods if judged.verdict in _CHANGES and not repeats_best(judged)]


@dataclass(frozen=True)
class Comparison:
    pairs: tuple[ResultPair, ...]
    added: tuple[Result, ...] = ()  # the other side's results whose job the baseline does not have
    missing: tuple[Result, ...] = ()  # the baseline's results whose job the other side does not have
    bad_rows: tuple[str, ...] = ()  # the other side's rows that are not valid jobs
    totals: str = ""  # a sentence on the total times, if both sides timed the same rows of a table

    @property
    def changes(self) -> list[str]:
        """A sentence for each method that changed in some way, the most important first."""
        found: dict[tuple[str, Verdict], list[TimeComparison]] = {}
        unstated = {(judged.method.name, judged.verdict) for pair in self.pairs for judged in pair.changes}
        for judged in (judged for pair in self.pairs for judged in pair.methods):
            if (key := (judged.method.name, judged.verdict)) in unstated:
                found.setdefault(key, []).append(judged)
        groups = sorted(found.values(), key=lambda g: (_CHANGES.index(g[0].verdict), not g[0].method.from_user))
        sentences = [_change(group, len(self.pairs)) for group in groups[:_MAX_SUMMARIZED]]
        more = len(groups) - _MAX_SUMMARIZED
        return sentences + [f"The table has {more:,} more such change{'s' * (more > 1)}."] * (more > 0)

    @property
    def sentence(self) -> str:
        """It leads with the methods that changed, because the best method of a job can hide them."""
        if not self.pairs:
            return "No job in common with the baseline: run the same settings on both sides."
        changes = self.changes
        if len(self.pairs) == 1:
            words = self.pairs[0].best.words
            words += " with transfers" * bool(self.pairs[0].device_only)
            best = f"Best of each: {words}." if changes else f"{words[:1].upper()}{words[1:]}."
        else:
            counts: Counter[str] = Counter(pair.best.verdict for pair in self.pairs)
            parts = [f"{counts[verdict]:,} {name}" for verdict, name in _COUNTED_AS.items() if counts[verdict]]
            how = ", by the best method of each" * bool(changes)
            how += ", with transfers" * all(pair.device_only for pair in self.pairs)
            best = f"Of {len(self.pairs):,} jobs in common{how}: {', '.join(parts)}."
        added = [f"{len(self.added):,} more not in the baseline."] * bool(self.added)
        missing = [f"{len(self.missing):,} more only in the baseline."] * bool(self.missing)
        return " ".join([*changes, best, *added, *missing])

    @property
    def jobs(self) -> list[str]:
        """A name for each pair: its settings, and its GPUs where either side has several."""
        olds, news = device_names(p.baseline for p in self.pairs), device_names(p.other for p in self.pairs)
        names = []
        for pair in self.pairs:
            devices = f" ({news[device_key(pair.other.device)]} against {olds[device_key(pair.baseline.device)]})"
            names.append(job_name(pair.other) + devices * (len(olds) + len(news) > 2))
        return names

    @property
    def versions(self) -> dict[str, tuple[str, str]]:
        """The libraries whose version differs, each with the baseline's versions and the other side's."""
        changed: dict[str, list[tuple[str, str]]] = {}
        for pair in self.pairs:
            for name, now in pair.other.versions.items():
                if (was := pair.baseline.versions.get(name, now)) != now:
                    changed.setdefault(name, []).append((was, now))
        return {
            name: (" or ".join(sorted({was for was, _ in found})), " or ".join(sorted({now for _, now in found})))
            for name, found in changed.items()
        }

    @property
    def caveats(self) -> list[str]:
        changed = ", ".join(f"{name} from {was} to {now}" for name, (was, now) in self.versions.items())
        found = [self.totals] * bool(self.totals) + [f"Versions changed: {changed}."] * bool(changed)
        found += [f"This run has a row that is not a valid job, in {fault}" for fault in self.bad_rows]
        return list(dict.fromkeys([*found, *(caveat for pair in self.pairs for caveat in pair.caveats)]))


def compare(baseline: Sequence[Result], others: Sequence[Result]) -> Comparison:
    """Pairs up the results of the same job, for each device. If a job was repeated, the later result is used.

    Two single runs of one experiment are compared whatever their settings, which is how a change is judged.
    """
    rows = [result.row for result in others if result.row]
    latest = [row for row in rows if row.table == rows[-1].table]  # a row may have been corrected since
    bad_rows = tuple(dict.fromkeys(f"{row.full_title}: {row.error}" for row in latest if row.error))
    baseline, others = ([result for result in side if not is_bad_row(result)] for side in (baseline, others))
    if len(baseline) == len(others) == 1 and baseline[0].experiment == others[0].experiment:
        pair = replace(_pair(baseline[0], others[0]), is_repeat=_job(baseline[0]) == _job(others[0]))
        return Comparison((pair,), bad_rows=bad_rows)
    olds, news = _by_job(baseline), _by_job(others)
    pairs = [pair for job, results in news.items() for pair in _pairs(olds.get(job, []), results)]
    added = tuple(new for job, results in news.items() if job not in olds for new in results)
    paired = {id(pair.baseline) for pair in pairs}
    missing = tuple(old for results in olds.values() for old in results if id(old) not in paired)
    return Comparison(tuple(pairs), added, missing, bad_rows, _totals(baseline, others))


def _totals(baseline: Sequence[Result], others: Sequence[Result]) -> str:
    sides = [row_ranking.tables(side) for side in (baseline, others)]
    if any(len(tables) != 1 for tables in sides) or baseline[0].device.kind != others[0].device.kind:
        return ""
    old, new = (row_ranking.ranking_of(tables[0]) for tables in sides)
    was, now = ((r.settings, sorted((row.settings, row.count) for row in r.by_total)) for r in (old, new))
    totals = f"{units.seconds(new.total_s)} against {units.seconds(old.total_s)}"
    return f"The rows, times their counts, take {totals}." * (was == now and old.total_s > 0)


def job_name(result: Result) -> str:
    job = f"{result.experiment} {short_settings(result)}"
    return f"{result.row.name}: {job}" if result.row and result.row.name else job


def has_run(method: MethodResult | None) -> bool:
    return method is not None and method.status != "skipped"


def distinguish_devices(groups: Sequence[ResultGroup]) -> list[Result]:
    """Returns all the results. A device in several groups gets each group's name, so that no curve mixes groups."""
    counts = Counter(device for group in groups for device in {device_key(result.device) for result in group.results})
    named = len({group.name for group in groups} - {""}) == len(groups)
    results = []
    for place, group in enumerate(groups):
        label = group.name if named else f"comparison {place}" if place else "baseline"
        for result in group.results:
            renamed = result.device.replace(name=f"{result.device.name} ({label})")
            results.append(result.replace(device=renamed) if counts[device_key(result.device)] > 1 else result)
    return results


def judge(before: MethodResult | None, after: MethodResult | None) -> TimeComparison:
    """Compares the times, unless an output is not correct. Equally imprecise outputs can be compared."""
    old, new = (method.time if method else None for method in (before, after))
    if old and new:
        old, new = comparable(old, new), comparable(new, old)
    alike = before and after and before.status == after.status and before.status not in FAULTY
    for side, method, time in (("the baseline", before, old), ("this run", after, new)):
        trusted = method is not None and (alike or method.status in ("ok", "unchecked"))
        if not (trusted and time and time.median_s > 0):
            state = "not run" if method is None else "not timed" if method.status == "ok" else method.status
            return TimeComparison(before, after, "unknown", f"not comparable: {state} in {side}", old, new)
    assert old
    assert new
    ranking = rank(new, old)
    return TimeComparison(before, after, ranking.outcome, ranking.words, old, new)


def _judge_method(before: MethodResult | None, after: MethodResult | None) -> TimeComparison:
    """Two runs of one method. A change of status counts for more than the times."""
    judged = judge(before, after)
    if not (after and has_run(after)):
        return replace(judged, verdict="missing", words="skipped now" if after else "not run now")
    if not (before and has_run(before)):
        if after.status in FAULTY:
            return replace(judged, verdict="worse", words=f"new, and {after.status}")
        return replace(judged, verdict="new", words="new")
    words = f"was {before.status}, now {after.status}"
    if (change := _SEVERITY[after.status] - _SEVERITY[before.status]) > 0:
        return replace(judged, verdict="worse", words=words)
    if change == 0 and before.time and not after.time and after.status not in FAULTY:
        return replace(judged, verdict="missing", words="not timed now")
    if change < 0 and judged.verdict == "unknown":
        return replace(judged, verdict="better", words=words)
    return judged


def _change(group: Sequence[TimeComparison], jobs: int) -> str:
    """A sentence on one method that has the same verdict in each of these comparisons."""
    first = group[0]
    name, where = metrics.title(first.method), f" in {len(group):,} of {jobs:,} jobs" * (jobs > 1)
    if first.verdict == "missing":
        return f"{name} did not run{where}."
    if first.verdict in ("worse", "better"):
        return f"{name} is now {' or '.join(dict.fromkeys(judged.method.status for judged in group))}{where}."
    if len(group) == 1:
        return f"{name} is {first.words}{where}."
    most = max(group, key=lambda judged: abs(math.log(judged.ratio or 1.0)))
    return f"{name} is {first.verdict}{where} (the largest change: {most.words})."


def _job(result: Result) -> str:
    """A key for the job. Defaults are left out, so that a file saved before a parameter was added still matches."""
    defaults = {field.name: field.default for field in getattr(catalog().get(result.experiment), "fields", ())}
    params = {name: tuple(value) if isinstance(value, list) else value for name, value in result.params.items()}
    labels = getattr(catalog().get(result.experiment), "label_params", ())
    settings = [(n, params[n]) for n in sorted(params) if params[n] != defaults.get(n) and n not in labels]
    return repr((result.experiment, settings, _stacked(result)))


def _stacked(result: Result) -> int:
    """The number of matrices in the user's stacked operand, if no parameter records it; otherwise 1."""
    recorded = not result.operands or result.params.keys() & {"batch", "shape"}
    return 1 if recorded else math.prod(result.operands[0].shape[:-2])


def _by_job(results: Sequence[Result]) -> dict[str, list[Result]]:
    """The last result of each job on each device and with each state of the cache.

    It also gets the methods that only earlier results ran, because a file can hold a sweep for each method.
    """
    found: dict[str, dict[object, Result]] = {}
    for result in results:
        variants, key = found.setdefault(_job(result), {}), (device_key(result.device), result.conditions.cache)
        earlier = variants.setdefault(key, result)
        if not (result.row and earlier.created == result.created != ""):  # rows that share a measurement count once
            others = [method for method in earlier.methods if not metrics.named(result, method.name)]
            variants[key] = result.replace(methods=(*result.methods, *others)) if others else result
    return {job: list(variants.values()) for job, variants in found.items()}


def _pairs(olds: Sequence[Result], news: Sequence[Result]) -> Iterator[ResultPair]:
    """Pairs the results of one job. Each result meets those on the other side that are most like it."""

    def likeness(old: Result, new: Result) -> tuple[bool, ...]:
        asked = [listed_values(result).get("device") for result in (old, new)]
        same_cache, same_model = old.conditions.cache == new.conditions.cache, old.device.name == new.device.name
        return old.device.kind == new.device.kind, same_cache, same_model, asked[0] == asked[1]

    newest_first = sorted(news, key=lambda new: new.created, reverse=True)
    repeats = [max(newest_first, key=partial(likeness, old)) for old in olds]
    for new in news:
        closest = max((likeness(old, new) for old in olds), default=())
        alike = [old.device for old in olds if old.conditions.cache == new.conditions.cache]
        for old, repeat in zip(olds, repeats, strict=True):
            other_cache = old.conditions.cache != new.conditions.cache and old.device in alike
            if likeness(old, new) == closest or (repeat is new and not other_cache):
                yield replace(_pair(old, new), is_repeat=repeat is new)


def _pair(baseline: Result, other: Result) -> ResultPair:
    results, mixed = (baseline, other), baseline.device.kind != other.device.kind
    primary = [metrics.primary_method(result) or next(iter(result.methods), None) for result in results]
    names = dict.fromkeys(method.name for result in (other, baseline) for method in result.methods if has_run(method))
    sides = [[metrics.named(result, name) for result in results] for name in names]
    sides.sort(key=lambda both: not any(method and method.from_user for method in both))
    best, device_only = judge(*primary), None
    if mixed:
        sides = [list(map(_with_transfers, results, both)) for both in sides if all(map(has_run, both))]
        if best.verdict != "unknown" and any(result.transfers for result in results):
            device_only, best = judge(*map(_as_measured, primary)), judge(*map(_with_transfers, results, primary))
    methods = tuple(_judge_method(*both) for both in sides)
    return ResultPair(baseline, other, best, methods, tuple(_caveats(baseline, other, best)), device_only)


def _with_transfers(result: Result, method: MethodResult | None) -> MethodResult | None:
    """A GPU's method with the time of the upload, a whole call and the download. A CPU's method is unchanged."""
    if method and method.time and result.transfers and (total := metrics.end_to_end(result, method)):
        return method.replace(time=Time.of([total], estimate=method.time.estimate or result.transfers.estimate))
    return method


def _as_measured(method: MethodResult | None) -> MethodResult | None:
    """Without the time of a whole call, so that `judge` does not put it in place of the device's time."""
    return method and method.replace(time=method.time and method.time.replace(call_s=None))


def _caveats(old: Result, new: Result, best: TimeComparison) -> Iterator[str]:
    changed = [name for name in new.params if old.params.get(name, new.params[name]) != new.params[name]]
    if changed:
        was, now = (units.settings({name: r.params.get(name) for name in changed}) for r in (old, new))
        yield f"The settings differ: {now or 'defaults'} against {was or 'defaults'}."
    if _stacked(old) != _stacked(new):
        yield f"The number of matrices differs: {_stacked(new):,} against {_stacked(old):,}."
    if old.work and new.work and old.work.flops > 0 and abs(new.work.flops / old.work.flops - 1) > 0.05:
        yield f"This job has {units.times(new.work.flops / old.work.flops)} the baseline's arithmetic."
    if old.created and (old.created, old.params, old.methods) == (new.created, new.params, new.methods):
        yield "Some results are the same measurement on both sides. To measure a saved sweep again, use --fresh."
    for name, fingerprint in (new.sweep.functions if new.sweep else {}).items():
        if old.sweep and old.sweep.functions.get(name, fingerprint) != fingerprint:
            yield f"The code of {name} has changed."
    if old.conditions.environment != new.conditions.environment:
        was, now = (units.settings(result.conditions.environment) or "nothing" for result in (old, new))
        yield f"The environment sets {now} here and {was} in the baseline."
    if best.verdict == "unknown":
        return
    if {operand.source for operand in old.operands} != {operand.source for operand in new.operands}:
        yield "The operands came from different sources."
    if old.device.kind != new.device.kind:
        if old.transfers or new.transfers:
            yield "The GPU's times include copying the operands to it and the output back, except where marked."
        else:
            yield "The GPU's transfers were not measured, so its times exclude them."
    elif old.conditions.cache != new.conditions.cache:
        yield f"The cache was {new.conditions.cache} here and {old.conditions.cache} in the baseline."
    for side, result, method in (("The baseline", old, best.before), ("This run", new, best.after)):
        if result.conditions.busy or result.conditions.throttle:
            yield f"{side} was timed on a busy or throttled device."
        if method and method.status == "unchecked":
            yield f"{side} was not checked against NumPy."
        if result.recording:
            yield f"{side} is a recording."
