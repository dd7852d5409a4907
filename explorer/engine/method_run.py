"""One method's turn: prepared, checked, then timed."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from explorer.accuracy.sampling import Checker
from explorer.accuracy.verdict import Verdict
from explorer.core import host, progress, units
from explorer.core.arrays import Array, to_host
from explorer.core.records import Kernel, MethodResult, Time
from explorer.devices import Device, DeviceProperties, open_device
from explorer.devices.protocol import as_gpu
from explorer.engine import timing, user_methods
from explorer.engine.baseline import work_of
from explorer.engine.request import Request
from explorer.experiments.common.method import Method, Plan, Problem

_SLOW_METHOD_S = 0.5  # a rival predicted to take longer than this, and far longer than the default, does a part
_PART_S = 0.1
_PATIENCE = 8
_STREAMED_UNASKED_BYTES = 1 << 26
_LISTED_S = 1.0  # a longer call of many launches has them listed for a part


@dataclass
class RunContext:
    """What the methods of one run share."""

    request: Request
    problem: Problem[Any]
    device: Device
    props: DeviceProperties
    operands: Sequence[Array]
    timed: bool = True
    _checkers: dict[bool, Checker] = field(default_factory=dict)

    def checker(self, problem: Problem[Any], operands: Sequence[Array], on_host: bool) -> Checker:
        def make() -> Checker:
            props = open_device("cpu").query() if on_host else self.props
            placed = replace(problem, budget=props.free_bytes) if on_host else problem
            return self.request.experiment.checker(placed, operands, props, self.request.check == "full")

        if problem is not self.problem:
            return make()
        if on_host not in self._checkers:
            self._checkers[on_host] = make()
        return self._checkers[on_host]


class MethodRun:
    """`result` grows as `steps` is consumed. A method's failure ends in its result, and raises nothing."""

    def __init__(self, arena: RunContext, method: Method[Any], default: Method[Any]) -> None:
        self._arena, self._method, self._default = arena, method, default
        self._problem, self._operands = arena.problem, arena.operands
        self._call: Plan | None = None
        self.result = MethodResult(name=method.name, title=method.title, status="unchecked", reason="Not checked.")
        self.verdict: Verdict | None = None

    @property
    def is_whole(self) -> bool:
        return self._problem is self._arena.problem

    def steps(self, on_output: Callable[[Array], None]) -> Iterator[str]:
        """Yields what it is about to do. `on_output` sees the checked output, before it is let go."""
        try:
            if reason := self._choose_operands():
                self.result = self.result.replace(status="skipped", reason=reason)
                return
            yield from self._check_and_time(on_output)
        except Exception as error:
            self._fail(error)

    def output(self) -> Array:
        """The answer once more, on the host. None if the method fails this time."""
        assert self._call is not None
        try:
            return to_host(self._call(*self._operands))
        except Exception as error:
            self._fail(error)
            return None

    def list_kernels(self) -> bool:
        """Adds what the timed call launches to the result. False where there is no such call, or no GPU."""
        if self._arena.device.info.kind != "cuda" or self._call is None or self.result.time is None:
            return False
        try:
            with progress.listening(None):
                kernels, note = self._launches(self._call, self.result.time)
        except Exception as error:  # the list is never worth a method's result
            kernels, note = (), f"Its launches cannot be listed. {self._explain(error)}"
        self.result = self.result.replace(kernels=kernels, kernels_note=note)
        return True

    def _launches(self, call: Plan, timed: Time) -> tuple[tuple[Kernel, ...], str]:
        request, operands, problem = self._arena.request, self._operands, self._problem
        is_extra, call_s = (
            self._method.name in request.extra,
            (timed.call_s or 0) * (1 if self.is_whole else self._share),
        )
        if self._method.on_host:
            return (), "Its launches cannot be listed: it waits for its copies, on a second stream."
        if call_s > _LISTED_S and is_extra:
            return (), f"Its launches are not listed, since it takes over {units.seconds(_LISTED_S)}."
        if call_s > _LISTED_S and self._method.multi_launch:  # a million launches would take gigabytes as a graph
            operands = request.experiment.part(problem, operands, _PART_S / call_s)
            call = self._prepare(problem := request.experiment.resized(problem, operands))
            call(*operands)
        kernels, note = as_gpu(self._arena.device).launches(partial(call.run, *call.arguments(operands)), is_extra)
        if kernels and problem is not self._arena.problem:
            share = units.percent(work_of(problem) / work_of(self._arena.problem))
            note = f"These are the launches for {share} of the job. {note}".strip()
        return kernels, note

    def _fail(self, error: Exception) -> None:
        self.result = self.result.replace(status="failed", reason=self._explain(error), time=None)

    def _choose_operands(self) -> str:
        """A slow rival gets a part of the job, or else the reason that it is skipped."""
        arena, method = self._arena, self._method
        predicted = method.seconds(arena.problem, arena.props)
        tolerable = max(_SLOW_METHOD_S, _PATIENCE * self._default.seconds(arena.problem, arena.props))
        asked_for = method is self._default or method.name in (*arena.request.methods, *arena.request.extra)
        if method.on_host and not asked_for and arena.problem.bytes > _STREAMED_UNASKED_BYTES:
            return "the job fits the GPU, and is slow to fetch from it. Name it as the method to run it anyway."
        if predicted > tolerable and not asked_for:
            self._operands = arena.request.experiment.part(arena.problem, arena.operands, _PART_S / predicted)
            self._problem = arena.request.experiment.resized(arena.problem, self._operands)
            if method.seconds(self._problem, arena.props) > tolerable or method.skip(self._problem, arena.props):
                return f"it would take about {units.seconds(predicted)}. Name it as the method to run it anyway."
        if method.on_host and not all(isinstance(x, np.ndarray) for x in self._operands):
            if 2 * self._problem.bytes > host.free_memory():
                return f"it needs {units.size(self._problem.bytes)} of host memory."
            self._operands = [to_host(x) for x in self._operands]
        return ""

    def _check_and_time(self, on_output: Callable[[Array], None]) -> Iterator[str]:
        arena, method, problem = self._arena, self._method, self._problem
        device, originals, is_extra = arena.device, self._operands, method.name in arena.request.extra
        if is_extra:
            self._operands = [x.copy("C") for x in originals]  # a kernel of the user's need not handle strides
        yield f"Running {method.title}"
        device.synchronize()
        start = time.perf_counter()
        self._call = call = self._prepare(problem)
        with device.nan_filled():
            output = call(*self._operands)
        device.synchronize()
        first_call_s = time.perf_counter() - start
        self.result = self.result.replace(note=call.note() if callable(call.note) else call.note)
        if fault := self._check_output_spec(output, originals if is_extra else ()):
            self.result = self.result.replace(status="wrong", reason=fault)
            return
        yield f"Checking {method.title}"
        self._check(output, originals)
        on_output(output)
        del output
        if not arena.timed:
            return
        yield (stage := f"Timing {method.title}")
        for sampled in timing.sample(device, call, self._operands, arena.request.cold, method.on_host):
            whole = (
                sampled.replace(first_call_s=first_call_s) if self.is_whole else timing.scaled(sampled, 1 / self._share)
            )
            self.result = self.result.replace(time=whole)
            yield stage
        if is_extra and (fault := self._check_inputs_unchanged(originals)):
            self.result = self.result.replace(status="wrong", reason=fault)

    def _prepare(self, problem: Problem[Any]) -> Plan:
        arena, method = self._arena, self._method
        if method.name in arena.request.extra:  # it gets no help with empty or degenerate jobs
            return method.prepare(problem, arena.device)
        return arena.request.experiment.prepare(method, problem, arena.device)

    @property
    def _share(self) -> float:
        return work_of(self._problem) / work_of(self._arena.problem)

    def _check_output_spec(self, output: Array, originals: Sequence[Array]) -> str:
        expected = self._problem.output
        if output.shape != expected.shape:
            return f"It returned shape {output.shape}, but the result's is {expected.shape}."
        if output.dtype.kind == "c" and expected.dtype.kind != "c":
            return f"It returned {output.dtype}, but the result is real."
        return self._check_inputs_unchanged(originals) if originals else ""

    def _check_inputs_unchanged(self, originals: Sequence[Array]) -> str:
        if names := user_methods.changed(list(self._problem.inputs), originals, self._operands):
            return f"It changed its operand {' and '.join(names)}. Write the result to a new array."
        return ""

    def _check(self, output: Array, operands: Sequence[Array]) -> None:
        arena = self._arena
        if not self.is_whole:
            note = f"Run on {units.percent(self._share)} of the job, so its time is an estimate."
            self.result = self.result.replace(note=f"{self.result.note} {note}".strip())
        if arena.request.check == "none":
            self.result = self.result.replace(reason="Checking was turned off.")
            return

        def rerun(*part: Array) -> Array:
            with progress.listening(None):
                return self._prepare(arena.request.experiment.resized(self._problem, part))(*part)

        self.verdict = verdict = arena.checker(self._problem, operands, self._method.on_host).judge(output, rerun)
        error = verdict.error.replace(coverage=verdict.error.coverage * (1 if self.is_whole else self._share))
        self.result = self.result.replace(status=verdict.status, reason=verdict.reason, error=error)

    def _explain(self, error: Exception) -> str:
        text = f"{type(error).__name__}: {error}".strip()
        if not self._arena.device.healthy():  # whichever library meets the fault first words it, often as its own
            return (
                f"A kernel faulted, most likely by an illegal memory access ({text}). "
                "Only a new process can use the GPU again."
            )
        if isinstance(error, MemoryError):
            return f"It ran out of memory ({error}). Use smaller sizes, or free the device."
        return text
