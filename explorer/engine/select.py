"""Which methods can solve a problem on a device, and which of them is the default."""

import math
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

from explorer.core.records import MethodResult, SkipCode, Tuning
from explorer.devices import DeviceProperties
from explorer.engine.profiles import Defaults, defaults_for
from explorer.engine.profiles.records import pick_key
from explorer.experiments import Method, Problem, find

_WATCHDOG_S = 1.0
_HOPELESS, _HOPELESS_S = 20, 5e-3  # a method that is predicted to be so many times slower, and so slow, is not run
_UNTUNED_MARGIN = math.log(1.4)  # on a GPU that the profile is not from, only a large gain can be expected to hold


class Skip(NamedTuple):
    """Why a method does not run."""

    code: SkipCode
    reason: str

    def record(self, method: Method[Any]) -> MethodResult:
        return MethodResult(
            name=method.name,
            title=method.title,
            from_user=not method.trusted,
            emulated=method.emulated,
            status="skipped",
            reason=self.reason,
            skip_code=self.code,
        )


_WRONG_DEVICE = {"cuda": Skip("needs_gpu", "it needs a CUDA GPU."), "cpu": Skip("needs_cpu", "it needs device='cpu'.")}


def select(
    problem: Problem[Any],
    props: DeviceProperties,
    able: Sequence[Method[Any]] | None = None,
    defaults: Defaults | None = None,
) -> Method[Any]:
    """The default method: the user's pick, or else the fastest by the device's profile, or else the first.

    `able` holds the methods to choose from: by default, the built-in ones that support the problem and do not emulate.
    """
    if able is None:
        able = [m for m in find(problem.experiment).methods if not (m.emulated or unsupported(m, problem, props))]
    defaults = defaults or defaults_for(props)
    if defaults.profile and (faulty := defaults.profile.faulty.get(problem.experiment)):
        able = [method for method in able if method.name not in faulty] or able
    first = min(able, key=lambda method: (method.on_host, method.emulated))
    tunable = [method for method in able if method.tunable]
    if len(tunable) < 2 or problem.is_empty:
        return first
    if defaults.picks:
        picked = defaults.picks.get(pick_key(problem, any(method.emulated for method in tunable)))
        if method := next((method for method in tunable if method.name == picked), None):
            return method
    if defaults.profile is None or (model := defaults.profile.models.get(problem.experiment)) is None:
        return first
    library, margin = library_method(tunable), 0.0
    slowdowns = model.log_slowdowns(problem, library.name)
    measured = [method for method in tunable if method.name in slowdowns]
    if defaults.source == "extrapolated":  # a gain from tensor cores that this GPU lacks does not carry over
        margin, other = _UNTUNED_MARGIN, defaults.profile.device
        measured = [m for m in measured if m is library or _tensor(m, problem, props) or not _tensor(m, problem, other)]
        measured = [m for m in measured if not m.emulated or props.capability == other.capability]
    measured.sort(key=lambda method: slowdowns[method.name] + margin * (method is not library))
    return next((m for m in measured if m is library or not is_hopeless(m, library, problem, props)), first)


def is_hopeless(method: Method[Any], other: Method[Any], problem: Problem[Any], props: DeviceProperties) -> bool:
    """Whether the method is predicted to take so much longer than the other that tuning does not try it."""
    seconds = method.seconds(problem, props)
    return seconds > _HOPELESS_S and seconds > _HOPELESS * other.seconds(problem, props)


def _tensor(method: Method[Any], problem: Problem[Any], props: DeviceProperties) -> bool:
    """Whether the method uses tensor cores on this GPU."""
    return bool((arithmetic := method.arithmetic(problem, props)) and arithmetic.tensor_cores)


def library_method(methods: Sequence[Method[Any]]) -> Method[Any]:
    """The method that the others have to beat: the first that leaves the work to a library."""
    return min(methods, key=lambda method: (method.emulated, bool(method.sources)))


def tuning_of(problem: Problem[Any], props: DeviceProperties, default: str | None) -> Tuning | None:
    """Where the default comes from, for a result."""
    defaults = defaults_for(props)
    keys = [pick_key(problem, emulate) for emulate in (False, True) if defaults.picks and not problem.is_empty]
    if default and default in map(defaults.picks.get, keys):
        return Tuning(source="pick", device=props.info.name)
    if (profile := defaults.profile) is None or problem.experiment not in profile.models:
        return None
    return Tuning(source=defaults.source, device=profile.device.info.name, created=profile.created)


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
    if problem.out_dtype and method.trusted and not method.any_output:
        return Skip("unsupported_dtype", f"it does not support out_dtype={problem.out_dtype!r}.")
    if reason := method.skip(problem, props):
        return Skip("unsupported_shape", reason)
    if props.watchdog and not method.multi_launch and method.seconds(problem, props) > _WATCHDOG_S:
        reason = "this GPU drives a display, whose watchdog may kill a launch that takes over a second."
        return Skip("watchdog", f"{reason} Pass method={method.name!r} to force it.")
    return None
