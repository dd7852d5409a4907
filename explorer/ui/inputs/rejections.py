"""What to do about operands that the job rejects: where to show the error, and which settings would remove it."""

from itertools import combinations, product
from typing import Any

from explorer.core.errors import ExplorerError, OperandError, ShapeError
from explorer.engine.request import parse
from explorer.ui.state.model import State


def operand_at_fault(state: State, filled: list[str], last_changed: str | None) -> str | None:
    """The operand that the error names. If the operands do not suit each other, it is the last one to be changed."""
    failure, experiment = state.failure, state.experiment
    if not (failure and filled and state.operands) or state.unresolved:
        return None
    named = experiment.addend if failure.parameter == "beta" else failure.parameter
    if named in filled:
        return named
    if failure.code in (ShapeError.code, OperandError.code):
        return last_changed if last_changed in filled else filled[-1]
    return None


def fitting_changes(state: State) -> list[dict[str, Any]]:
    """The smallest changes of one or two menus, such as the transposes, with which mismatched shapes would fit."""
    if state.failure is None or state.failure.code != ShapeError.code:
        return []
    menus = {f.name: f.choices for f in state.experiment.fields if f.choices and f.name != "dtype"}
    for count in (1, 2):
        found = []
        for names in combinations(menus, count):
            trials = (dict(zip(names, values, strict=True)) for values in product(*map(menus.__getitem__, names)))
            if first := next((changes for changes in trials if _is_valid(state, changes)), None):
                found.append(first)
        if found:
            return found
    return []


def _is_valid(state: State, changes: dict[str, Any]) -> bool:
    try:
        parse(state.experiment.name, {**state.arguments, **changes}, header_only=True)
    except ExplorerError:
        return False
    return True
