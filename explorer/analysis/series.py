"""Finds the sweeps in a list of results, with the axes along which to draw each."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from explorer.analysis.grouping import coordinates, device_key, device_names, is_ordered, position, varying
from explorer.core import units
from explorer.core.result import Result
from explorer.experiments import catalog


@dataclass(frozen=True)
class Series:
    """Points of one experiment, from one GPU or several."""

    results: tuple[Result, ...]
    axes: Mapping[str, Sequence[Any]]  # the x axis first; they may hold values that have no result yet

    @property
    def x(self) -> str:
        return next(iter(self.axes))

    @property
    def title(self) -> str:
        return f"{self.results[0].experiment} over {' and '.join(self.axes)}"

    @property
    def fixed(self) -> str:
        """The settings that all the points have in common."""
        return brief_settings(self.results[0], [*varying(self.results), *self.axes])

    def place(self, result: Result) -> str:
        return units.settings({axis: coordinates(result)[axis] for axis in self.axes})


def series_of(results: Sequence[Result], planned: Mapping[str, Sequence[Any]]) -> Series:
    """Along the `planned` axes, in their order, with any other values that the results have there."""
    axes = {}
    for name, values in planned.items():
        found = [settings[name] for settings in map(coordinates, results) if name in settings]
        unique = list({repr(value): value for value in (*values, *found)}.values())
        axes[name] = sorted(unique, key=lambda value: position(value) or 0.0) if is_ordered(name, unique) else unique
    return Series(tuple(r for r in results if axes.keys() <= coordinates(r).keys()), axes)


def split(results: Iterable[Result]) -> tuple[list[Series], list[Result]]:
    """The sweeps, and the results that are part of none."""
    groups: dict[tuple[str, frozenset[str]], list[Result]] = {}
    for result in results:
        groups.setdefault((result.experiment, frozenset(result.sweep.point if result.sweep else ())), []).append(result)
    found, singles = [], []
    for (_, swept), group in groups.items():
        if names := [name for name in varying(group) if name in swept]:
            found.append(series_of(group, dict.fromkeys(names, ())))
        else:
            singles += group
    return found, singles


def brief_settings(result: Result, besides: Sequence[str] = ()) -> str:
    """The sizes, the dtype, and whatever else is not at its default."""
    fields = getattr(catalog().get(result.experiment), "fields", ())
    defaults = {f.name: f.default for f in fields if f.kind not in ("size", "shape") and f.name != "dtype"}
    defaults["cache"] = "cold" if result.device.kind == "cuda" else "warm"
    settings = {name: value for name, value in coordinates(result).items() if name not in besides}
    unusual = {name: value for name, value in settings.items() if name not in defaults or value != defaults[name]}
    return units.settings(dict(sorted(unusual.items(), key=lambda item: item[0] == "dtype")))


def point_names(results: Sequence[Result]) -> list[str]:
    """What sets each result apart from the others: its varying settings, and its GPU if there are several."""
    names, devices = varying(results), device_names(results)
    several = len({result.experiment for result in results}) > 1
    labels = []
    for result in results:
        settings = coordinates(result)
        words = units.settings({name: value for name, value in settings.items() if name in names})
        device = devices[device_key(result.device)] * (len(devices) > 1)
        labels.append(", ".join(filter(None, [result.experiment * several, words, device])))
    return labels


def gaps(series: Series) -> list[tuple[str, str, str]]:
    """The status, the place and the reason of each point that did not run, then of each method that went wrong."""
    whole, parts = [], []
    for result, name in zip(series.results, point_names(series.results), strict=True):
        place = name or series.place(result)
        if all(method.status in ("skipped", "failed") for method in result.methods):
            first = next((method for method in result.methods if method.status == "failed"), result.methods[0])
            whole.append((str(first.status), place, first.reason))
            continue
        faulty = [method for method in result.methods if method.status not in ("ok", "unchecked", "skipped")]
        parts += [(str(m.status), f"{m.title or m.name} at {place}", m.reason) for m in faulty]
    return whole + parts


def absences(series: Series) -> list[tuple[str, str, str]]:
    """Why a method's curve has holes: its title, where it was skipped, and the reason at the first such point."""
    timed = {(device_key(r.device), method.name) for r in series.results for method in r.methods if method.time}
    holes: dict[str, list[tuple[str, str]]] = {}
    for result, name in zip(series.results, point_names(series.results), strict=True):
        if any(method.time for method in result.methods):
            for method in result.methods:
                if method.status == "skipped" and (device_key(result.device), method.name) in timed:
                    holes.setdefault(method.title or method.name, []).append((name, method.reason))
    return [
        (title, found[0][0] + (f" and {len(found) - 1:,} more" if len(found) > 1 else ""), found[0][1])
        for title, found in holes.items()
    ]
