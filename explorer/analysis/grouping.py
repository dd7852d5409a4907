"""Sorts any list of results into curves: what varies among them, and which belong together."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from explorer.core import units
from explorer.core.records import DeviceInfo
from explorer.core.result import Result


@dataclass(frozen=True)
class Curve:
    """Results of one experiment on one GPU that differ only in `x`: in its order, if it has one."""

    x: str
    label: str  # what sets it apart from the other curves; empty for the only one
    results: tuple[Result, ...]

    @property
    def values(self) -> list[Any]:
        return [coordinates(result)[self.x] for result in self.results]


def coordinates(result: Result) -> dict[str, Any]:
    """The result's settings, with a swept `size` in place of the dimensions that it set. Swept ones come first."""
    swept, sized = (result.sweep.point, result.sweep.sized) if result.sweep else ({}, ())
    settings = {name: value for name, value in (swept | result.params).items() if name not in (*sized, "device")}
    if result.device.kind == "cuda":
        settings.setdefault("cache", result.conditions.cache)
    return settings


def position(value: Any) -> float | None:
    """A value's place on a numeric axis: a shape's is its number of elements. None for a name or a complex number."""
    if isinstance(value, list) and all(type(side) is int and side > 0 for side in value):
        value = math.prod(value)
    return float(value) if type(value) in (int, float) and abs(value) < 1e300 else None


def varying(results: Sequence[Result]) -> list[str]:
    """The settings that take several values, those that suit an x axis best first."""
    seen: dict[str, dict[str, Any]] = {}
    for result in results:
        for name, value in coordinates(result).items():
            seen.setdefault(name, {})[repr(value)] = value

    def rank(name: str) -> tuple[bool, int]:
        return not is_ordered(name, seen[name].values()), -len(seen[name])

    return sorted((name for name, values in seen.items() if len(values) > 1), key=rank)


def is_ordered(name: str, values: Iterable[Any]) -> bool:
    """Whether "between two values" means anything. Seeds and axis numbers only look like quantities."""
    return name not in ("seed", "axis", "axes") and all(position(value) is not None for value in values)


def device_names(results: Iterable[Result]) -> dict[tuple[str, str], str]:
    """A name for each GPU, by `card_of`. Cards of one model are told apart by the start of their UUIDs."""
    devices = list(dict.fromkeys(device_key(result.device) for result in results))
    twins = {name for name, uuid in devices if uuid and sum(bool(u) and n == name for n, u in devices) > 1}
    return {(name, uuid): f"{name} {uuid[:12]}".strip() if name in twins else name for name, uuid in devices}


def device_key(device: DeviceInfo) -> tuple[str, str]:
    return device.name, device.uuid


def curves(results: Sequence[Result], x: str) -> list[Curve]:
    """Different GPUs never share a curve. Of two results for one point, the later is kept."""
    results = [result for result in results if x in coordinates(result)]
    devices, others = device_names(results), [name for name in varying(results) if name != x]
    several = len({result.experiment for result in results}) > 1
    groups: dict[tuple[str, ...], dict[str, Result]] = {}
    labels: dict[tuple[str, ...], str] = {}
    for result in results:
        settings = coordinates(result)
        rest, device = {name: settings.get(name) for name in others}, device_key(result.device)
        key = (result.experiment, repr(rest), *device)
        groups.setdefault(key, {})[repr(settings[x])] = result
        parts = (result.experiment * several, units.settings(rest), devices[device] * (len(devices) > 1))
        labels[key] = ", ".join(filter(None, parts))
    return [Curve(x, labels[key], _ordered(list(group.values()), x)) for key, group in groups.items()]


def _ordered(results: list[Result], x: str) -> tuple[Result, ...]:
    if is_ordered(x, [coordinates(result)[x] for result in results]):
        results.sort(key=lambda result: position(coordinates(result)[x]) or 0.0)
    return tuple(results)
