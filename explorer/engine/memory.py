"""Counts the memory that a job needs and the memory that is available, on the device and on the host."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from explorer.accuracy.sampling import NUMPY_BUDGET, reference_bytes
from explorer.core import host, units
from explorer.core.errors import InsufficientMemoryError
from explorer.devices import DeviceProperties
from explorer.engine.request import Request
from explorer.experiments import Method, Problem

_HEADROOM = 256 << 20
SURELY_FREE = 32 << 20  # bytes; a smaller job skips the query for free memory, which is slower than planning


@dataclass(frozen=True)
class Memory:
    """The memory that one job needs. On the CPU, the device's memory is the host's."""

    request: Request
    props: DeviceProperties
    keeps_output: bool  # a copy of the output is held on the host while the methods run
    checks: bool
    streams: bool = False  # the operands, the output and the check stay on the host

    @property
    def on_cpu(self) -> bool:
        return self.props.info.kind == "cpu"

    @cached_property
    def free(self) -> int:
        """The device's free memory, less a reserve for the libraries, the timer's L2 buffer and any display."""
        props = self.props
        if self.on_cpu:
            return props.free_bytes - min(_HEADROOM, props.free_bytes // 8)
        display = props.info.memory_bytes // 10 if props.watchdog else 0
        return max(0, props.free_bytes - _HEADROOM - 2 * props.l2_bytes - display)

    @cached_property
    def host_free(self) -> int:
        return self.free if self.on_cpu else host.free_memory()

    @cached_property
    def available(self) -> int:
        """What the job may occupy on the device, counting the operands that are there already."""
        return min(self._unlimited, self.request.memory_limit or self._unlimited)

    @cached_property
    def _unlimited(self) -> int:
        return self.free + (0 if self.streams else self._in_place(on_host=self.on_cpu))

    @cached_property
    def problem(self) -> Problem[Any]:
        """The problem, whose budget is the memory that remains after its operands."""
        problem = self.request.problem
        return replace(problem, budget=max(0, self.available - (0 if self.streams else problem.input_bytes)))

    @property
    def check_bytes(self) -> int:
        """The memory that the check takes on the output's device. With more free memory, it uses larger pieces."""
        spare = self.host_free - self.problem.bytes if self.streams else self.available - self._arrays
        return self._check(spare, by_numpy=self.on_cpu or self.streams)

    def least(self, method: Method[Any]) -> int:
        """The least device memory with which the method can run."""
        if self.streams and method.on_host:
            return method.workspace(self.problem)
        return self._arrays + max(method.workspace(self.problem), self._check(0, by_numpy=self.on_cpu))

    def device_bytes(self, workspace: int) -> int:
        return workspace if self.streams else self._arrays + max(workspace, self.check_bytes)

    def host_bytes(self, workspace: int) -> int:
        """Host memory beyond the user's arrays. NumPy's baseline is not counted, because it shrinks to fit."""
        problem, held = self.problem, self._in_place(on_host=True)
        if self.streams:
            return problem.bytes - held + self.keeps_output * problem.output.nbytes + self.check_bytes
        if self.on_cpu:
            return self.device_bytes(workspace) - held
        uploads = sum(problem.inputs[spec.name].nbytes for spec in self.request.specs if spec.device_id is None)
        pieces = self.checks and self._check(min(NUMPY_BUDGET, self.host_free // 2), by_numpy=True)
        return uploads - held + self.keeps_output * problem.output.nbytes + pieces

    def shortage(self, needed: int, on_host: bool = False) -> str:
        """The message for a job that does not fit."""
        problem, limited = self.problem, not on_host and self.available < self._unlimited
        have = units.size(self.host_free if on_host else self.available)
        arrays = {f"operand {name}": spec for name, spec in problem.inputs.items()} | {"the result": problem.output}
        largest, spec = max(arrays.items(), key=lambda item: item[1].nbytes)
        hint = self.request.experiment.memory_hint(problem)
        hint = hint or f"Use smaller sizes{', a higher limit' if limited else ''} or a narrower dtype."
        check_bytes = self._check(0, by_numpy=self.on_cpu or on_host)
        if check_bytes > needed // 2 or self._check(0, by_numpy=True) > max(needed // 2, NUMPY_BUDGET):
            hint += " Most of that memory is for the accuracy check, which check='none' leaves out."
        return (
            f"This job needs {units.size(needed)} of {'host' if on_host or self.on_cpu else 'GPU'} memory, and "
            f"{f'memory_limit allows {have}' if limited else f'{have} is free'}: "
            f"{largest} alone is {units.shape(spec.shape)} {spec.dtype}, {units.size(spec.nbytes)}. {hint}"
        )

    @cached_property
    def _arrays(self) -> int:
        """The bytes of the operands and the output.

        On the CPU, one output is kept while the next is computed, so it counts twice, unless the job is too large even
        without that.
        """
        second = self.on_cpu and self.keeps_output and self.problem.bytes <= self.available
        return self.problem.bytes + second * self.problem.output.nbytes

    def _check(self, free_bytes: int, by_numpy: bool) -> int:
        if not self.checks:
            return 0
        problem = self.problem
        uncut = self.request.experiment.min_check_elements(problem)
        if not by_numpy and uncut >= problem.output.size:  # NumPy compares it all, so there is no scan
            return 0
        elements = problem.output.size + sum(spec.size for spec in problem.inputs.values())
        return reference_bytes(elements, min(free_bytes, NUMPY_BUDGET) if by_numpy else free_bytes, uncut)

    def _in_place(self, on_host: bool) -> int:
        """Bytes of the user's operands that need neither a cast nor a copy."""
        inputs = self.request.problem.inputs
        return sum(
            inputs[spec.name].nbytes
            for spec in self.request.specs
            if (spec.device_id is None) == on_host and spec.dtype == inputs[spec.name].dtype and not spec.is_broadcast
        )


def out_of_memory(error: MemoryError) -> InsufficientMemoryError:
    """The error for a failed allocation. Another program may have taken memory since the job was planned."""
    return InsufficientMemoryError(f"Memory ran out ({error}). Use smaller sizes, or stop what else is using it.")
