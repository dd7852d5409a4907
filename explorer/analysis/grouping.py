"""Groups any list of results into sweeps and curves, by the settings that vary among them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from explorer.analysis import metrics
from explorer.core import units
from explorer.core.records import DeviceInfo
from explorer.core.result import Result
from explorer.experiments import catalog


@dataclass(frozen=True)
class Curve:
    """Results of one experiment on one device that differ only in `x`, sorted by `x` if its values have an order."""

    x: str
    label: str  # what distinguishes it from the other curves; empty if it is the only curve
    results: tuple[Result, ...]

    @property
    def values(self) -> list[Any]:
        return [coordinates(result)[self.x] for result in self.results]


def coordinates(result: Result) -> dict[str, Any]:
    """The result's settings, with a swept `size` in place of the dimensions that it set. Swept ones come first."""
    swept, sized = (result.sweep.point, result.sweep.sized) if result.sweep else ({}, ())
    labels = set(getattr(catalog().get(result.experiment), "label_params", ())) - set(swept)
    omitted = (*sized, *labels, "device", "row")
    settings = {name: value for name, value in (swept | result.params).items() if name not in omitted}
    if result.device.kind == "cuda":
        settings.setdefault("cache", result.conditions.cache)
    return settings


def position(value: Any) -> float | None:
    """A value's place on a numeric axis: a shape's is its number of elements. None for a name or a complex number."""
    if isinstance(value, list) and all(type(side) is int and side > 0 for side in value):
        value = math.prod(value)
    return float(value) if type(value) in (int, float) and abs(value) < 1e300 else None


def varying(results: Sequence[Result]) -> list[str]:
    """The settings that take several values. The one best suited to an x axis comes first."""
    seen: dict[str, dict[str, Any]] = {}
    for result in results:
        for name, value in coordinates(result).items():
            seen.setdefault(name, {})[repr(value)] = value

    def suitability(name: str) -> tuple[bool, int]:
        return not is_ordered(name, seen[name].values()), -len(seen[name])

    return sorted((name for name, values in seen.items() if len(values) > 1), key=suitability)


def is_ordered(name: str, values: Iterable[Any]) -> bool:
    """Whether "between two values" means anything. Seeds and axis numbers only look like quantities."""
    return name not in ("seed", "axis", "axes") and all(position(value) is not None for value in values)


def device_names(results: Iterable[Result]) -> dict[tuple[str, str], str]:
    """A name for each device, by `device_key`. GPUs of one model are distinguished by the start of their UUIDs."""
    devices = list(dict.fromkeys(device_key(result.device) for result in results))
    twins = {name for name, uuid in devices if uuid and sum(bool(u) and n == name for n, u in devices) > 1}
    return {(name, uuid): f"{name} {uuid[:12]}".strip() if name in twins else name for name, uuid in devices}


def device_key(device: DeviceInfo) -> tuple[str, str]:
    return device.name, device.uuid


def curves(results: Sequence[Result], x: str) -> list[Curve]:
    """Different GPUs never share a curve. Of two results for one point, the later is kept."""
    results = [result for result in results if x in coordinates(result)]
    others = [name for name in varying(results) if name != x]
    groups: dict[tuple[str, ...], dict[str, Result]] = {}
    labels: dict[tuple[str, ...], str] = {}
    for result, label in zip(results, point_names(results, besides=[x]), strict=True):
        settings = coordinates(result)
        key = (result.experiment, repr([settings.get(name) for name in others]), *device_key(result.device))
        groups.setdefault(key, {})[repr(settings[x])] = result
        labels[key] = label
    return [Curve(x, labels[key], _ordered(list(group.values()), x)) for key, group in groups.items()]


def _ordered(results: list[Result], x: str) -> tuple[Result, ...]:
    if is_ordered(x, [coordinates(result)[x] for result in results]):
        results.sort(key=lambda result: position(coordinates(result)[x]) or 0.0)
    return tuple(results)


@dataclass(frozen=True)
class SweepSeries:
    """The points of a sweep of one experiment, from one device or several."""

    results: tuple[Result, ...]
    axes: Mapping[str, Sequence[Any]]  # the x axis first; they may hold values that have no result yet

    @property
    def is_table(self) -> bool:
        """Whether its points are the rows of a table. They lie along no axis, and are ranked instead of plotted."""
        return any(result.row for result in self.results[:1])

    @property
    def x(self) -> str:
        return next(iter(self.axes))

    @property
    def title(self) -> str:
        first = self.results[0]
        over = first.row.source or "a list of jobs" if first.row else " and ".join(self.axes)
        return f"{first.experiment} over {over}"

    @property
    def label(self) -> str:
        """What tells this sweep from the others in its file. Usually empty."""
        return self.results[0].sweep.label if self.results[0].sweep else ""

    @property
    def fixed(self) -> str:
        """The settings that all the points have in common."""
        return common_settings(self.results, list(self.axes))

    def place(self, result: Result) -> str:
        return result.row.title if result.row else units.settings({x: coordinates(result)[x] for x in self.axes})


def series_of(results: Sequence[Result], planned: Mapping[str, Sequence[Any]]) -> SweepSeries:
    """A series along the `planned` axes, extended by any other values that the results have on those axes."""
    axes = {}
    for name, values in planned.items():
        found = [settings[name] for settings in map(coordinates, results) if name in settings]
        unique = list({repr(value): value for value in (*values, *found)}.values())
        axes[name] = sorted(unique, key=lambda value: position(value) or 0.0) if is_ordered(name, unique) else unique
    return SweepSeries(tuple(r for r in results if axes.keys() <= coordinates(r).keys()), axes)


def split(results: Iterable[Result]) -> tuple[list[SweepSeries], list[Result]]:
    """Separates the sweeps from each other, and from the single runs."""
    groups: dict[tuple[str, frozenset[str], str, str | None], list[Result]] = {}
    for result in results:
        point, label = (result.sweep.point, result.sweep.label) if result.sweep else ({}, "")
        swept, table = (frozenset[str](), result.row.table) if result.row else (frozenset(point), None)
        groups.setdefault((result.experiment, swept, label, table), []).append(result)
    found, singles = [], []
    for (_, swept, _, table), group in groups.items():
        if table is not None:
            found.append(SweepSeries(tuple(group), {}))
        elif names := [name for name in varying(group) if name in swept]:
            found.append(series_of(group, dict.fromkeys(names, ())))
        else:
            singles += group
    return found, singles


def short_settings(result: Result, besides: Sequence[str] = ()) -> str:
    """The sizes, the dtype, and whatever else is not at its default."""
    fields = getattr(catalog().get(result.experiment), "fields", ())
    defaults = {f.name: f.default for f in fields if f.kind not in ("size", "shape") and f.name != "dtype"}
    defaults["cache"] = result.device.cache_state()
    settings = {name: value for name, value in coordinates(result).items() if name not in besides}
    unusual = {name: value for name, value in settings.items() if name not in defaults or value != defaults[name]}
    return units.settings(dict(sorted(unusual.items(), key=lambda item: item[0] == "dtype")))


def is_bad_row(result: Result) -> bool:
    """Whether the result stands for a row of a table that is not a valid job. Its `params` are then incomplete."""
    return result.row is not None and bool(result.row.error)


def listed_values(result: Result) -> dict[str, Any]:
    """The values of the result's point that came from a list, and not from its row of a table."""
    from_row = {"row", *result.row.settings} if result.row else set()
    return {name: v for name, v in (result.sweep.point if result.sweep else {}).items() if name not in from_row}


def common_settings(results: Sequence[Result], besides: Sequence[str] = ()) -> str:
    """The `short_settings` that all the results share."""
    jobs = [result for result in results if not is_bad_row(result)]
    if not jobs:
        return ""
    absent = [name for name in coordinates(jobs[0]) if any(r.row and name not in coordinates(r) for r in jobs)]
    return short_settings(jobs[0], [*varying(jobs), *besides, *absent])


def point_names(results: Sequence[Result], besides: Sequence[str] = ()) -> list[str]:
    """A label for each result: the settings that vary, `besides` those, and the device if there are several."""
    names, devices = set(varying(results)) - set(besides), device_names(results)
    several = len({result.experiment for result in results}) > 1
    labels = []
    for result in results:
        settings = coordinates(result)
        words = units.settings({name: value for name, value in settings.items() if name in names})
        device = devices[device_key(result.device)] * (len(devices) > 1)
        if result.row:
            words = f"{result.row.title} {units.settings(listed_values(result))}".strip()
        labels.append(", ".join(filter(None, [result.experiment * several, words, device])))
    return labels


def faulty_points(series: SweepSeries) -> list[tuple[str, str, str]]:
    """The status, the place and the reason of each point that did not run, then of each method that went wrong."""
    whole, parts = [], []
    for result, name in zip(series.results, point_names(series.results), strict=True):
        place = name or series.place(result)
        if all(method.status in ("skipped", "failed") for method in result.methods):
            first = next((method for method in result.methods if method.status == "failed"), result.methods[0])
            whole.append((str(first.status), place, first.reason))
            continue
        faulty = [method for method in result.methods if method.status not in ("ok", "unchecked", "skipped")]
        parts += [(str(m.status), f"{metrics.title(m)} at {place}", m.reason) for m in faulty]
    return whole + parts


def skipped_methods(series: SweepSeries) -> list[tuple[str, str, str]]:
    """For each method that was skipped at some points: its title, those points, and the reason at the first."""
    timed = {(device_key(r.device), method.name) for r in series.results for method in r.methods if method.time}
    holes: dict[str, list[tuple[str, str]]] = {}
    for result, name in zip(series.results, point_names(series.results), strict=True):
        if any(method.time for method in result.methods):
            for method in result.methods:
                if method.status == "skipped" and (device_key(result.device), method.name) in timed:
                    holes.setdefault(metrics.title(method), []).append((name, method.reason))
    return [
        (title, found[0][0] + (f" and {len(found) - 1:,} more" if len(found) > 1 else ""), found[0][1])
        for title, found in holes.items()
    ]
