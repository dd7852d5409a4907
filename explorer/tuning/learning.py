"""Turns the measurements of a survey into a profile's models and summaries."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from explorer.engine.profiles.records import NEGLIGIBLE_S, FamilySummary, Model, Peaks, features_of
from explorer.engine.select import library_method
from explorer.experiments import find
from explorer.tuning import training
from explorer.tuning.measure import Measurement
from explorer.tuning.processes import Pool

Found = Sequence[tuple[str, Measurement]]  # with the name of each problem's family

_LEAST_PROBLEMS = 10
_SLOWEST = 2.5  # times the fastest method; how much slower than that a method is makes no difference to the choice
_FAR = 0.7  # as a logarithm; a time that is so far from the fastest counts half


def faults(found: Found) -> dict[str, dict[str, str]]:
    """For each experiment, a warning on each of its methods that failed or was wrong."""
    first: dict[str, dict[str, str]] = defaultdict(dict)
    for _, measured in found:
        for method in measured.faults:
            warning = f"{measured.fault_text(method)} It is no longer a default."
            first[measured.problem.experiment].setdefault(method, warning)
    return first


def models(
    found: Found, peaks: Peaks, advance: Callable[[float], None], pool: Pool | None = None, effort: float = 1.0
) -> dict[str, Model]:
    """A model for each experiment of which enough problems were measured. Less `effort` gives rough ones quickly."""
    by_experiment = defaultdict(list)
    for _, measured in found:
        by_experiment[measured.problem.experiment].append(measured)
    pool, learnt, done = pool or Pool(), {}, 0
    largest_first = sorted(by_experiment.items(), key=lambda item: -len(item[1]))
    started = ((name, _start_learning(measurements, peaks, pool, effort)) for name, measurements in largest_first)
    for name, finish in list(started) if pool.size > 1 else started:
        advance(done / len(found))
        done += len(by_experiment[name])
        if finish:
            learnt[name] = finish()
    return learnt


def _start_learning(
    measurements: list[Measurement], peaks: Peaks, pool: Pool, effort: float
) -> Callable[[], Model] | None:
    faulty = {method for measured in measurements for method in measured.faults}
    methods = [m for m in find(measurements[0].problem.experiment).methods if m.name not in faulty]
    methods = [m for m in methods if any(m.name in measured.seconds for measured in measurements)]
    times = np.array([[measured.seconds.get(m.name, np.nan) for m in methods] for measured in measurements])
    fastest = np.fmin.reduce(times[:, [not m.emulated for m in methods]], axis=1, initial=np.inf)
    usable = np.isfinite(fastest)
    if usable.sum() < _LEAST_PROBLEMS:
        return None
    problems = [measured.problem for measured, is_usable in zip(measurements, usable, strict=True) if is_usable]
    times, fastest = times[usable], fastest[usable, None]
    values = np.array([list(features_of(problem).values()) for problem in problems], float)
    least = np.array([[peaks.least_seconds(problem)] for problem in problems])
    library = library_method(methods)
    charged = np.minimum(
        times + [method.least_gain_s * (method is not library) for method in methods],
        _SLOWEST * (fastest + NEGLIGIBLE_S),
    )
    logs = np.log((np.hstack([charged, fastest]) + NEGLIGIBLE_S) / (least + NEGLIGIBLE_S))
    importance = 1 / (1 + ((logs - logs[:, -1:]) / _FAR) ** 2)
    steps = round(effort * (min(8 * len(problems), 1500) + len(problems)))
    networks = training.start(values, np.nan_to_num(logs), np.nan_to_num(importance), steps, pool)
    names, features = tuple(method.name for method in methods), tuple(features_of(problems[0]))
    return lambda: Model(methods=names, features=features, networks=networks())


def summaries(found: Found) -> tuple[FamilySummary, ...]:
    winners: dict[tuple[str, str], list[tuple[str, float]]] = defaultdict(list)
    for family, measured in found:
        times = measured.seconds
        methods = [m for m in find(measured.problem.experiment).methods if not m.emulated]
        if methods := [m for m in methods if times.get(m.name, math.inf) < math.inf]:
            best, library = min(methods, key=lambda m: times[m.name]), library_method(methods)
            winners[measured.problem.experiment, family].append((best.name, times[library.name] / times[best.name]))
    return tuple(
        FamilySummary(
            experiment=experiment,
            family=family,
            problems=len(rows),
            speedup=round(statistics.geometric_mean(speedup for _, speedup in rows), 3),
            fastest=dict(Counter(name for name, _ in rows).most_common()),
        )
        for (experiment, family), rows in sorted(winners.items(), key=lambda item: find(item[0][0]).menu_order)
    )
