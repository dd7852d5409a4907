"""Finds a short rule that separates the cases in which a function fails from those in which it passes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, groupby

from explorer.core import units
from explorer.engine.cases import Case

_TILES = (*(2**power for power in range(1, 9)), 3, 5, 6, 10, 12, 24, 48, 96)
_MOST_TERMS = 4
_LEAST_SUPPORT = 2  # the failures that each condition of a rule must explain


@dataclass(frozen=True)
class _Condition:
    subject: str
    predicate: str
    holds: Callable[[Case], bool]


@dataclass(frozen=True)
class Rule:
    conditions: tuple[_Condition, ...]
    needs_all: bool = False

    def holds(self, case: Case) -> bool:
        return (all if self.needs_all else any)(condition.holds(case) for condition in self.conditions)

    def __str__(self) -> str:
        """Such as "m or n is not a multiple of 16"."""
        if self.needs_all:
            return " and ".join(f"{c.subject} {c.predicate}" for c in self.conditions)
        groups = groupby(self.conditions, lambda condition: condition.predicate)
        return ", or ".join(f"{' or '.join(c.subject for c in group)} {predicate}" for predicate, group in groups)


def fit(labels: Sequence[str], defaults: Mapping[str, object], failed: Mapping[Case, bool]) -> Rule | None:
    """A rule that holds for exactly the failed cases: one condition, two together, or any one of a few."""
    failures = {case for case, has_failed in failed.items() if has_failed}
    if not _LEAST_SUPPORT <= len(failures) < len(failed):
        return None
    covered = {c: {case for case in failed if c.holds(case)} for c in _conditions(labels, defaults, failed)}
    necessary = [condition for condition, cases in covered.items() if cases >= failures]
    for together in (*combinations(necessary, 1), *combinations(necessary, 2)):
        if set.intersection(*(covered[condition] for condition in together)) == failures:
            return Rule(together, needs_all=True)
    sufficient = [condition for condition, cases in covered.items() if cases <= failures]
    chosen: list[_Condition] = []
    while failures:
        best = max(sufficient, key=lambda condition: len(covered[condition] & failures), default=None)
        if best is None or len(covered[best] & failures) < _LEAST_SUPPORT or len(chosen) == _MOST_TERMS:
            return None
        chosen.append(best)
        failures -= covered[best]
    return Rule(tuple(sorted(chosen, key=sufficient.index)))


def _conditions(
    labels: Sequence[str], defaults: Mapping[str, object], failed: Mapping[Case, bool]
) -> Iterator[_Condition]:
    """The likeliest come first. A limit on a size is offered only if the sizes on both sides of it were tried."""

    def on_size(position: int, predicate: str, test: Callable[[int], bool]) -> _Condition:
        return _Condition(labels[position], predicate, lambda case: test(case.sizes[position]))

    def multiples(tile: int) -> Iterator[_Condition]:
        for position in positions:
            yield on_size(position, "is odd" if tile == 2 else f"is not a multiple of {tile}", lambda n: n % tile != 0)
        for position in positions:
            yield on_size(position, "is even" if tile == 2 else f"is a multiple of {tile}", lambda n: n % tile == 0)

    def limits(position: int, size: int) -> Iterator[_Condition]:
        if {(position, size, False), (position, size + 1, True)} <= seen:
            yield on_size(position, f"is more than {size}", lambda n: n > size)
        if {(position, size, True), (position, size + 1, False)} <= seen:
            yield on_size(position, "is 1" if size == 1 else f"is less than {size + 1}", lambda n: n <= size)

    def compared(i: int, j: int) -> Iterator[_Condition]:
        yield _Condition(labels[i], f"differs from {labels[j]}", lambda case: case.sizes[i] != case.sizes[j])
        yield _Condition(labels[i], f"is more than {labels[j]}", lambda case: case.sizes[i] > case.sizes[j])
        yield _Condition(labels[i], f"is less than {labels[j]}", lambda case: case.sizes[i] < case.sizes[j])

    def on_setting(name: str, value: object) -> Iterator[_Condition]:
        def is_set(case: Case) -> bool:
            return bool(dict(case.settings).get(name, defaults[name]) == value)

        yield _Condition(name, f"is {units.setting(value)}", is_set)
        yield _Condition(name, f"is not {units.setting(value)}", lambda case: not is_set(case))

    positions = range(len(labels))
    seen = {(position, size, outcome) for case, outcome in failed.items() for position, size in enumerate(case.sizes)}
    for tile in _TILES:
        yield from multiples(tile)
    for position in positions:
        yield on_size(position, "is not a power of two", lambda n: n & (n - 1) != 0)
    for size, position in sorted({(size, position) for position, size, _ in seen}):
        yield from limits(position, size)
    for i, j in combinations(positions, 2):
        yield from compared(i, j)
    settings = dict.fromkeys(pair for case in failed for pair in case.settings)
    for name, value in dict.fromkeys([*((name, defaults[name]) for name, _ in settings), *settings]):
        yield from on_setting(name, value)
