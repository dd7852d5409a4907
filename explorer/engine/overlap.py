"""Divides a large job on NumPy arrays into parts, so that the GPU computes one while the host transfers others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from explorer.core.arrays import Array, HostArray, Spec, ceil_div, round_up
from explorer.devices import Device, DeviceProperties, as_gpu
from explorer.engine.placement import PINNED_BYTES_PER_S
from explorer.engine.select import unsupported
from explorer.experiments import Experiment, Method, Problem

_PARTS = 4
_LEAST_GAIN_S = 2e-3  # the transfers of several parts take longer than one
_LEAST_GAIN_SHARE = 0.05  # of the work, since the end of each part leaves some SMs idle


@dataclass(frozen=True)
class Parts:
    """A job's parts along the first axis of its output. They follow from its shapes and the GPU model alone."""

    divided: tuple[int, ...]  # the positions of the operands that are divided too
    slices: tuple[slice, ...]
    problems: dict[int, Problem[Any]]  # by the part's length


def divide(
    experiment: Experiment[Any], method: Method[Any], problem: Problem[Any], props: DeviceProperties
) -> Parts | None:
    """None if the job cannot be divided, or if that is estimated to gain too little.

    A method from another library is not divided, because it waits for its own work.
    """
    if problem.is_empty or method.library or not (division := experiment.division(problem)):
        return None
    length = problem.output.shape[0]
    step = round_up(ceil_div(length, _PARTS), division.step)
    slices = tuple(slice(start, min(start + step, length)) for start in range(0, length, step))
    moved = problem.output.nbytes + sum(problem.inputs[name].nbytes for name in division.operands)
    work_s = method.seconds(problem, props)
    gain_s = min(work_s, moved / PINNED_BYTES_PER_S) * (1 - step / length)
    if gain_s <= max(_LEAST_GAIN_S, _LEAST_GAIN_SHARE * work_s):
        return None

    def of_length(kept: int) -> Problem[Any]:
        cut = {name: problem.inputs[name] for name in division.operands}
        specs = problem.inputs | {name: Spec((kept, *x.shape[1:]), x.dtype) for name, x in cut.items()}
        return experiment.resized(problem, list(specs.values()))

    problems = {kept: of_length(kept) for kept in {part.stop - part.start for part in slices}}
    if any(unsupported(method, part, props) for part in problems.values()):
        return None
    return Parts(tuple(map(list(problem.inputs).index, division.operands)), slices, problems)


class PlanInParts:
    """A method's plans for the parts of one job. It takes NumPy arrays of the job's dtypes, and returns one."""

    def __init__(
        self, experiment: Experiment[Any], method: Method[Any], parts: Parts, output: Spec, device: Device
    ) -> None:
        self._parts, self._output, self._gpu = parts, output, as_gpu(device)
        self._plans = {length: experiment.prepare(method, part, device) for length, part in parts.problems.items()}

    def takes(self, arrays: Sequence[Array]) -> bool:
        """Whether each part is one block of memory. Otherwise, gathering the parts would cost more than they gain."""
        return all(arrays[at].flags.c_contiguous for at in self._parts.divided)

    def __call__(self, arrays: Sequence[HostArray], out: HostArray | None, scalars: Mapping[str, complex]) -> HostArray:
        divided = self._parts.divided

        def work(*operands: Array) -> Array:
            return self._plans[len(operands[divided[0]])].run(*operands, **scalars)

        return self._gpu.run_in_parts(work, arrays, divided, self._parts.slices, self._output, out)
