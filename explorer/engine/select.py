"""Which methods can solve a problem on a device, and which of them is the default."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

from explorer.core.records import MethodResult, SkipCode
from explorer.devices import DeviceProperties
from explorer.experiments import Method, Problem, find

_WATCHDOG_S = 1.0


class Skip(NamedTuple):
    """Why a method does not run."""

    code: SkipCode
    reason: str

    def record(self, method: Method[Any]) -> MethodResult:
        return MethodResult(
            name=method.name,
            title=method.title,
            from_user=not method.trusted,
            status="skipped",
            reason=self.reason,
            skip_code=self.code,
        )


_WRONG_DEVICE = {"cuda": Skip("needs_gpu", "it needs a CUDA GPU."), "cpu": Skip("needs_cpu", "it needs device='cpu'.")}


def select(problem: Problem[Any], props: DeviceProperties, able: Sequence[Method[Any]] | None = None) -> Method[Any]:
    """The default method: the first that is preferred for this problem, or else the first. Streaming comes last.

    `able` holds the methods to choose from: by default, all the built-in ones that support the problem.
    """
    if able is None:
        able = [method for method in find(problem.experiment).methods if not unsupported(method, problem, props)]
    ranked = sorted(able, key=lambda method: method.on_host)
    return next((m for m in ranked if not problem.is_empty and m.is_preferred(problem, props)), ranked[0])


def is_installed(method: Method[Any]) -> bool:
    return not method.library or find_spec(method.library) is not None


def unsupported(method: Method[Any], problem: Problem[Any], props: DeviceProperties) -> Skip | None:
    """Why the method cannot solve this problem on this device, however much memory is free."""
    if method.needs not in ("any", props.info.kind):
        return _WRONG_DEVICE[method.needs]
    if not is_installed(method):
        return Skip("not_installed", f"{method.title} is not installed.")
    if problem.params.dtype not in method.dtypes:
        return Skip("unsupported_dtype", f"it does not support {problem.params.dtype}.")
    if reason := method.skip(problem, props):
        return Skip("unsupported_shape", reason)
    if props.watchdog and not method.multi_launch and method.seconds(problem, props) > _WATCHDOG_S:
        reason = "this GPU drives a display, whose watchdog may kill a launch that takes over a second."
        return Skip("watchdog", f"{reason} Pass method={method.name!r} to force it.")
    return None
