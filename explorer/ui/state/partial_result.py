"""What can be kept of a run whose worker failed after some of its methods had finished."""

from explorer.core.records import MethodResult
from explorer.core.result import Result
from explorer.ui.state.model import State
from explorer.worker import Failure

_UNREACHED = "the run ended before its turn."


def partial_result(result: Result, state: State, failure: Failure) -> Result:
    """The run's last result, with the method that was at work failed, and those that never ran skipped.

    Where no method can be blamed, the cause is a warning.
    """
    cause = f"{failure.message.partition('. ')[0].rstrip('.')}."  # the rest is advice for now, not for the history
    methods, titles = {method.name: method for method in result.methods}, state.methods
    for planned in state.plan.methods if state.plan else ():
        unreached = MethodResult(
            name=planned.name, title=titles[planned.name], status="skipped", reason=planned.skip or _UNREACHED
        )
        methods.setdefault(planned.name, unreached)
    # A stage is a verb and a title. A method becomes the best only once it has finished.
    title = state.stage.partition(" ")[2]
    culprit = next((m for m in methods.values() if m.title == title and m.name != result.best), None)
    if culprit and culprit.status != "failed":
        methods[culprit.name] = culprit.replace(status="failed", reason=cause, time=None)
    blamed = culprit or (failure.kind == "context_lost" and any(m.status == "failed" for m in result.methods))
    warnings = () if blamed else (f"The run was cut short. {cause}",)
    return result.replace(methods=tuple(methods.values()), warnings=(*result.warnings, *warnings))
