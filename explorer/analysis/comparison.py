"""Compares results with a baseline's: faster, slower, tied, or too noisy to rank."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from explorer.analysis import metrics
from explorer.analysis.grouping import device_key, device_names, short_settings, split
from explorer.analysis.ranking import Rank, rank
from explorer.core import units
from explorer.core.records import MethodResult, Time
from explorer.core.result import Result
from explorer.experiments import catalog

_COUNTED_AS = {
    "faster": "faster",
    "tie": "tied",
    "slower": "slower",
    "noisy": "too noisy to rank",
    "unknown": "not comparable",
}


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
    """One method's time against the baseline's. The verdict is unknown unless both methods are ok or unchecked."""

    before: MethodResult | None
    after: MethodResult | None
    verdict: Rank | Literal["unknown"]
    words: str  # "2.1× faster", or why there is no verdict


@dataclass(frozen=True)
class ResultPair:
    baseline: Result
    other: Result
    best: TimeComparison  # the primary method of each result
    methods: tuple[TimeComparison, ...]  # each method that both timed
    caveats: tuple[str, ...]


@dataclass(frozen=True)
class Comparison:
    pairs: tuple[ResultPair, ...]
    unmatched: int  # results whose job the baseline does not have

    @property
    def sentence(self) -> str:
        if not self.pairs:
            return "No job in common with the baseline: run the same settings on both sides."
        rest = f" {self.unmatched:,} more not in the baseline." if self.unmatched else ""
        if len(self.pairs) == 1:
            words = self.pairs[0].best.words
            return f"{words[:1].upper()}{words[1:]}.{rest}"
        counts: Counter[str] = Counter(pair.best.verdict for pair in self.pairs)
        parts = [f"{counts[verdict]:,} {name}" for verdict, name in _COUNTED_AS.items() if counts[verdict]]
        return f"Of {len(self.pairs):,} jobs in common: {', '.join(parts)}.{rest}"

    @property
    def jobs(self) -> list[str]:
        """A name for each pair: its settings, and its GPUs where either side has several."""
        olds, news = device_names(p.baseline for p in self.pairs), device_names(p.other for p in self.pairs)
        names = []
        for pair in self.pairs:
            devices = f" ({news[device_key(pair.other.device)]} against {olds[device_key(pair.baseline.device)]})"
            names.append(f"{pair.other.experiment} {short_settings(pair.other)}{devices * (len(olds) + len(news) > 2)}")
        return names

    @property
    def caveats(self) -> list[str]:
        return list(dict.fromkeys(caveat for pair in self.pairs for caveat in pair.caveats))


def compare(baseline: Sequence[Result], others: Sequence[Result]) -> Comparison:
    """Pairs up the results of the same job, for each device. If a job was repeated, the later result is used.

    Two single runs of one experiment are compared whatever their settings, which is how a change is judged.
    """
    if len(baseline) == len(others) == 1 and baseline[0].experiment == others[0].experiment:
        return Comparison((_pair(baseline[0], others[0]),), 0)
    known: dict[str, list[Result]] = {}
    for result in _latest(baseline):
        known.setdefault(_job(result), []).append(result)
    pairs, unmatched = [], 0
    for result in _latest(others):
        found = known.get(_job(result), [])
        alike = [old for old in found if old.conditions.cache == result.conditions.cache]
        pairs += [_pair(old, result) for old in found if old in alike or old.device not in [a.device for a in alike]]
        unmatched += not found
    return Comparison(tuple(pairs), unmatched)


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
    old, new = _time(before), _time(after)
    if old is None or new is None:
        side, method = ("the baseline", before) if old is None else ("this run", after)
        state = "not run" if method is None else "not timed" if method.status == "ok" else method.status
        return TimeComparison(before, after, "unknown", f"not comparable: {state} in {side}")
    ranking = rank(new, old)
    return TimeComparison(before, after, ranking.outcome, ranking.words)


def _time(method: MethodResult | None) -> Time | None:
    trusted = method is not None and method.status in ("ok", "unchecked")
    return method.time if method and trusted and method.time and method.time.median_s > 0 else None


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


def _latest(results: Sequence[Result]) -> list[Result]:
    return list({(_job(r), device_key(r.device), r.conditions.cache): r for r in results}.values())


def _pair(baseline: Result, other: Result) -> ResultPair:
    shared = [(metrics.named(baseline, method.name), method) for method in other.methods if method.time]
    methods = tuple(judge(old, new) for old, new in shared if old and old.time)
    best = judge(*(metrics.primary_method(result) or next(iter(result.methods), None) for result in (baseline, other)))
    return ResultPair(baseline, other, best, methods, tuple(_caveats(baseline, other, best)))


def _caveats(old: Result, new: Result, best: TimeComparison) -> Iterator[str]:
    changed = [name for name in new.params if old.params.get(name, new.params[name]) != new.params[name]]
    if changed:
        was, now = (units.settings({name: r.params.get(name) for name in changed}) for r in (old, new))
        yield f"The settings differ: {now or 'defaults'} against {was or 'defaults'}."
    if _stacked(old) != _stacked(new):
        yield f"The number of matrices differs: {_stacked(new):,} against {_stacked(old):,}."
    if old.work and new.work and old.work.flops > 0 and abs(new.work.flops / old.work.flops - 1) > 0.05:
        yield f"This job has {units.times(new.work.flops / old.work.flops)} the baseline's arithmetic."
    if best.verdict == "unknown":
        return
    if {operand.source for operand in old.operands} != {operand.source for operand in new.operands}:
        yield "The operands came from different sources."
    if old.device.kind != new.device.kind:
        yield "The GPU's times exclude launch overhead and transfers; the CPU's are wall times."
    elif old.conditions.cache != new.conditions.cache:
        yield f"The cache was {new.conditions.cache} here and {old.conditions.cache} in the baseline."
    for side, result, method in (("The baseline", old, best.before), ("This run", new, best.after)):
        if result.conditions.busy or result.conditions.throttle:
            yield f"{side} was timed on a busy or throttled device."
        if method and method.status == "unchecked":
            yield f"{side} was not checked against NumPy."
        if result.recording:
            yield f"{side} is a recording."
