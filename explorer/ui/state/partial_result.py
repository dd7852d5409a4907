"""Builds the result of a run whose worker failed after some methods had finished."""

from explorer.core.records import MethodResult
from explorer.core.result import Result
from explorer.ui.state.model import State
from explorer.worker import Failure


def partial_result(result: Result, state: State, failure: Failure) -> Result:
    """Completes the run's last result: the running method has failed, and the later methods are skipped.

    If no method was running, the cause of the failure becomes a warning.
    """
    cause = failure.cause or failure.message
    methods = {method.name: method for method in result.methods}
    for planned in state.estimate.methods if state.estimate else ():
        reason, title = planned.skip or "The run ended before this method started.", state.methods[planned.name]
        code = planned.skip_code or "not_reached"
        skipped = MethodResult(name=planned.name, title=title, status="skipped", reason=reason, skip_code=code)
        methods.setdefault(planned.name, skipped.replace(from_user=planned.name in state.settings.functions))
    running = methods.get(state.progress.method)
    if running and running.status != "failed":
        methods[running.name] = running.replace(status="failed", reason=cause, skip_code="", time=None)
    explained = running or (failure.code == "context_lost" and any(m.status == "failed" for m in result.methods))
    warnings = () if explained else (f"The run was cut short. {cause}",)
    return result.replace(methods=tuple(methods.values()), warnings=(*result.warnings, *warnings))
