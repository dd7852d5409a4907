"""Decides whether a job fits and which methods run, before anything is allocated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from explorer.core import units
from explorer.core.errors import InsufficientMemoryError, ParameterError
from explorer.core.records import DeviceInfo, Record
from explorer.core.text import printable, sanitize
from explorer.devices import DeviceProperties, open_device
from explorer.engine import user_methods
from explorer.engine.memory import Memory
from explorer.engine.request import Request, parse
from explorer.experiments.common.method import Method, Problem
from explorer.report import plain_text

_WATCHDOG_S = 1.0


class PlannedMethod(Record):
    name: str
    skip: str = ""  # why it will not run
    workspace_bytes: int = 0


class RunEstimate(Record):
    """What a job needs, and whether that is free. On the CPU, the device's memory is the host's."""

    experiment: str
    params: dict[str, Any]
    device: DeviceInfo
    fits: bool
    reason: str
    flops: float
    operand_bytes: int
    output_bytes: int
    workspace_bytes: int  # of the hungriest method that will run
    reference_bytes: int
    device_bytes: int
    device_free_bytes: int
    host_bytes: int
    host_free_bytes: int
    seconds: float  # a rough estimate for the default method's whole run
    default: str | None
    methods: tuple[PlannedMethod, ...]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def __repr__(self) -> str:
        size, running = units.size, [m.name for m in self.methods if not m.skip]
        lines = [
            f"{self.experiment} on {self.device.name}: {'fits' if self.fits else 'does not fit'}",
            units.settings(self.params),
            "",
            f"Work       {units.scaled(self.flops, 'FLOP')}",
            f"Arrays     {size(self.operand_bytes + self.output_bytes)}: "
            f"operands {size(self.operand_bytes)}, output {size(self.output_bytes)}",
            f"Besides    workspace {size(self.workspace_bytes)}, checking {size(self.reference_bytes)}",
        ]
        if self.device.kind == "cuda":
            lines.append(f"On the GPU {size(self.device_bytes)} of {size(self.device_free_bytes)} free")
        lines.append(f"On host    {size(self.host_bytes)} of {size(self.host_free_bytes)} free")
        if self.fits:
            lines.append(f"Methods    {', '.join(f'{n} (default)' if n == self.default else n for n in running)}")
            lines += plain_text.skips((m.name, m.skip) for m in self.methods if m.skip)
        lines += [*self.notes, *filter(None, [self.reason, self.device.note])]
        return printable(sanitize("\n".join(lines)))

    __str__ = __repr__


@dataclass(frozen=True)
class Schedule:
    """A plan, with what is needed to carry it out."""

    plan: RunEstimate
    problem: Problem[Any]  # with its memory budget
    methods: tuple[tuple[Method[Any], str], ...]  # the default first; each with the reason it is skipped
    on_host: bool  # the operands stay in host memory

    def require_fit(self) -> None:
        if not self.plan.fits:
            raise InsufficientMemoryError(self.plan.reason)


def plan(experiment: str, arguments: Mapping[str, Any]) -> RunEstimate:
    request = parse(experiment, arguments, header_only=True)
    return schedule(request, open_device(request.device).query()).plan


def plan_on(props: DeviceProperties, experiment: str, arguments: Mapping[str, Any]) -> RunEstimate:
    return schedule(parse(experiment, arguments, header_only=True), props).plan


def schedule(
    request: Request, props: DeviceProperties, *, keep_output: bool = True, all_methods: bool = True
) -> Schedule:
    """Without `racing`, memory is counted for the default method alone, and for no check."""
    _require_dtype(request, props)
    methods = _candidates(request, props)
    # Without a race, the one output on the CPU is the one that is kept.
    keeps = keep_output and (all_methods or props.info.kind != "cpu")
    memory = Memory(request, props, keeps_output=keeps, checks=all_methods and request.check != "none")
    if _must_stream(methods, memory):
        memory = replace(memory, streams=True, keeps_output=keep_output and all_methods)
    problem = memory.problem
    possible = [m for m in methods if not _unable(m, problem, props)]
    skips = {m.name: _unable(m, problem, props) or _too_big(m, memory) for m in methods}
    if not possible and props.watchdog and problem.bytes > props.info.memory_bytes:  # the lack of memory says more
        return schedule(request, replace(props, watchdog=False), keep_output=keep_output, all_methods=all_methods)
    if not possible:
        name, others = methods[0].name, [m.name for m in request.experiment.methods if not _unable(m, problem, props)]
        hint = f"Choose from: {', '.join(others)}." if others else "Choose another size or dtype."
        raise ParameterError(f"{name} cannot run here: {skips[name]} {hint}", "method")

    able = [m for m in possible if not skips[m.name]]
    default = _default(able, problem, props)
    workspace = max((m.workspace(problem) for m in able if all_methods or m is default), default=0)
    device_bytes, host_bytes, reason = memory.device_bytes(workspace), memory.host_bytes(workspace), ""
    if default is None:
        device_bytes = min(map(memory.least, possible))
        reason = memory.rejection(device_bytes)
        if memory.on_cpu:  # one memory, so one figure
            host_bytes = device_bytes
    elif host_bytes > memory.host_free:
        reason = memory.rejection(host_bytes, on_host=True)

    ordered = sorted(methods, key=lambda m: m is not default)
    plan = RunEstimate(
        experiment=request.experiment.name,
        params=problem.params.model_dump(mode="json"),
        device=props.info,
        fits=not reason,
        reason=reason,
        flops=problem.flops,
        operand_bytes=problem.input_bytes,
        output_bytes=problem.output.nbytes,
        workspace_bytes=workspace,
        reference_bytes=memory.check_bytes,
        device_bytes=device_bytes,
        device_free_bytes=memory.free,
        host_bytes=host_bytes,
        host_free_bytes=memory.host_free,
        seconds=4 * default.seconds(problem, props) + 40 * problem.bytes / props.bytes_per_s if default else 0,
        default=default.name if default else None,
        methods=tuple(
            PlannedMethod(name=m.name, skip=skips[m.name], workspace_bytes=m.workspace(problem)) for m in ordered
        ),
        notes=problem.notes,
    )
    return Schedule(plan, problem, tuple((m, skips[m.name]) for m in ordered), memory.streams)


def _require_dtype(request: Request, props: DeviceProperties) -> None:
    if request.problem.params.dtype == "bfloat16" and not props.bfloat16:
        raise ParameterError(
            "bfloat16 on a GPU needs CuPy 14 and NumPy 2.1.2, or later. Upgrade them, or choose float16.", "dtype"
        )


def _candidates(request: Request, props: DeviceProperties) -> list[Method[Any]]:
    """The methods that were named, or else all but the CPU's own on a GPU. Then the user's functions."""
    built_in = request.experiment.methods
    if request.methods:
        chosen = [m for m in built_in if m.name in request.methods]
    else:
        chosen = [m for m in built_in if m.needs != "cpu" or props.info.kind == "cpu"]
    names = [name for name in request.extra if name in request.methods] or request.extra
    return chosen + [user_methods.as_method(name, request.extra[name]) for name in names]


def _must_stream(methods: list[Method[Any]], memory: Memory) -> bool:
    """Whether only a method that works from host memory is left, and the operands may stay there."""
    possible = [m for m in methods if not _unable(m, memory.problem, memory.props)]
    alternatives = [m for m in possible if not m.on_host]
    if len(alternatives) == len(possible) or any(not _too_big(m, memory) for m in alternatives):
        return False
    return not alternatives or all(user_arrays.on_host for user_arrays in memory.request.user_arrays.values())


def _default(able: list[Method[Any]], problem: Problem[Any], props: DeviceProperties) -> Method[Any] | None:
    """The first that wins, or else the first; streaming comes last. No method need rate an empty job."""
    empty = any(spec.size == 0 for spec in (*problem.inputs.values(), problem.output))
    ranked = sorted(able, key=lambda m: m.on_host)
    return next((m for m in ranked if not empty and m.is_preferred(problem, props)), ranked[0] if ranked else None)


def _unable(method: Method[Any], problem: Problem[Any], props: DeviceProperties) -> str:
    if method.needs not in ("any", props.info.kind):
        return "it needs a CUDA GPU." if method.needs == "cuda" else "it needs device='cpu'."
    if reason := method.skip(problem, props):
        return reason
    if props.watchdog and not method.multi_launch and method.seconds(problem, props) > _WATCHDOG_S:
        return "this GPU drives a display, whose watchdog may kill a launch of over a second."
    return ""


def _too_big(method: Method[Any], memory: Memory) -> str:
    needed, available = memory.least(method), memory.available
    if needed > available:
        return f"it needs {units.size(needed)}, and {units.size(available)} is available."
    return "the operands stay on the host." if memory.streams and not method.on_host else ""
