"""Leaves out results that fit the format but not sense, as a file that was edited by hand may hold."""

from collections.abc import Iterator, Mapping
from typing import Any

from explorer.core.errors import ExplorerError
from explorer.core.result import Result
from explorer.io.store import StoredResults

_MOST = 1e30  # far beyond any measurement, and small enough that no ratio of two overflows


def vetted(contents: StoredResults, name: str) -> StoredResults:
    """Only results that can be charted, compared and exported. Rejects a file that has none."""
    kept = [result for result in contents.results if is_sound(result)]
    dropped = len(contents.results) - len(kept)
    words = f"{name}: left out {dropped:,} result{'s' * (dropped > 1)} with impossible values." if dropped else ""
    warning = " ".join(filter(None, [contents.warning, words]))
    if not kept:
        raise ExplorerError(f"{name} holds no results. {warning}".strip())
    return StoredResults(kept, warning, contents.appendable)


def is_sound(result: Result) -> bool:
    try:
        result.model_dump_json()
    except ValueError:  # half of a surrogate pair, or nesting without end
        return False
    settings = [*result.params.values(), *(result.sweep.point.values() if result.sweep else ())]
    figures = result.model_dump(exclude={"params", "sweep", "advice"})
    return bool(result.methods) and all(map(_is_setting, settings)) and all(_checks(figures))


def _is_setting(value: Any) -> bool:
    if not isinstance(value, list):
        return value is None or isinstance(value, str) or (isinstance(value, int | float) and abs(value) < _MOST**10)
    is_shape = len(value) <= 1000 and all(type(side) is int and abs(side) < _MOST for side in value)
    is_complex = len(value) == 2 and all(type(part) in (int, float) and _is_setting(part) for part in value)
    return is_shape or is_complex


def _checks(figures: Any) -> Iterator[bool]:
    if isinstance(figures, Mapping):
        if "samples_s" in figures:
            yield figures["low_s"] <= figures["median_s"] <= figures["high_s"]
        for key, value in figures.items():
            if key != "error":  # an error may well be infinite or NaN
                yield from _checks(value)
    elif isinstance(figures, list | tuple):
        for value in figures:
            yield from _checks(value)
    elif isinstance(figures, int | float):
        yield figures == 0 or 1 / _MOST < figures < _MOST
