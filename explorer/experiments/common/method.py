"""A job, and the contract of a method that does it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Literal, TypeVar

from explorer.core.arrays import Array, Module, Spec
from explorer.core.dtypes import PRECISIONS, Precision
from explorer.devices import Device, DeviceProperties
from explorer.experiments.common.params import Params

P = TypeVar("P", bound=Params)
Function = Callable[..., Array]  # the operands, in order, to a new output


@dataclass(frozen=True)
class Problem(Generic[P]):
    """Everything about a job but its operands' values."""

    params: P
    inputs: dict[str, Spec]
    output: Spec
    flops: float
    notes: tuple[str, ...] = ()
    budget: int = 1 << 62  # device memory that a method may take, its output included
    inferred: tuple[str, ...] = ()  # the parameters whose values come from the shapes of the user's operands

    @property
    def precision(self) -> Precision:
        return PRECISIONS[self.params.dtype]

    @property
    def input_bytes(self) -> int:
        return sum(spec.nbytes for spec in self.inputs.values())

    @property
    def bytes(self) -> int:
        return self.input_bytes + self.output.nbytes

    def predicted_s(self, props: DeviceProperties) -> float:
        """A rough time for a good method, from the GPU's specification."""
        return 1.5 * max(self.bytes / props.bytes_per_s, self.flops / props.rate(self.precision))


@dataclass(frozen=True)
class Plan:
    """A prepared method. `run` takes the operands, changes none of the caller's, and returns a new array.

    A method that works in place gives `stage`, which maps the operands to `run`'s arguments by copying what
    will be overwritten. It is left out of the timing.
    """

    run: Function
    stage: Callable[..., Sequence[Array]] | None = None
    note: str | Callable[[], str] = ""  # a function is asked after the first call

    def arguments(self, operands: Sequence[Array]) -> Sequence[Array]:
        return operands if self.stage is None else self.stage(*operands)

    def __call__(self, *operands: Array) -> Array:
        return self.run(*self.arguments(operands))


@dataclass(frozen=True)
class Method(Generic[P]):
    """One way of doing an experiment's job.

    `prepare` does the set-up, untimed, from shapes alone; `compute` keeps its Plan for later operands.
    The default is the first method that can run and `wins`; failing that, the first that can run.
    """

    name: str
    title: str
    about: str
    prepare: Callable[[Problem[P], Device], Plan]
    needs: Literal["cuda", "cpu", "any"] = "any"
    skip: Callable[[Problem[P], DeviceProperties], str] = lambda problem, props: ""  # why it cannot do this job
    is_preferred: Callable[[Problem[P], DeviceProperties], bool] = lambda problem, props: False
    workspace: Callable[[Problem[P]], int] = lambda problem: 0  # bytes, beyond the operands and the output
    seconds: Callable[[Problem[P], DeviceProperties], float] = (
        Problem.predicted_s
    )  # only to keep slow rivals from stalling a run
    multi_launch: bool = False  # made of many short launches, so a display's watchdog is no threat
    on_host: bool = False  # takes and returns NumPy arrays, and keeps within the job's budget
    sources: tuple[Path, ...] = ()  # the .cu files of its own kernels


def writing(problem: Problem[P], device: Device, write: Callable[..., object]) -> Plan:
    """The Plan for `write(*operands, out)`, which fills a new, packed output."""
    shape, dtype, empty = problem.output.shape, problem.output.dtype, device.empty

    def run(*operands: Array) -> Array:
        out = empty(shape, dtype)
        write(*operands, out)
        return out

    return Plan(run)


def library_methods(
    prepare: Callable[[Problem[P], Device], Plan],
    about: str,
    *,
    names: tuple[str, str] = ("cublas", "blas"),
    titles: tuple[str, str] = ("cuBLAS", "BLAS"),
    workspace: Callable[[Problem[P]], int] = lambda problem: 0,
) -> tuple[Method[P], Method[P]]:
    """The same call through the GPU's library and through the CPU's."""
    return (
        Method(names[0], titles[0], about, prepare, "cuda", workspace=workspace),
        Method(names[1], titles[1], about, prepare, "cpu", workspace=workspace),
    )


def array_api_methods(
    expression: Callable[[Module, Problem[P]], Function],
    workspace: Callable[[Problem[P]], int] = lambda problem: 0,
    seconds: Callable[[Problem[P], DeviceProperties], float] = Problem.predicted_s,
    *,
    batches_above: int | None = None,
) -> tuple[Method[P], Method[P]]:
    """What the user would have written, in CuPy and in NumPy.

    An output with more axes than `batches_above` comes from a batched matmul, which has limits of its own in CuPy.
    """

    def batched(problem: Problem[P]) -> bool:
        return batches_above is not None and len(problem.output.shape) > batches_above

    def beyond_cupy(problem: Problem[P], props: DeviceProperties) -> str:
        return (
            "CuPy's matmul fails on a bfloat16 batch."
            if batched(problem) and problem.params.dtype == "bfloat16"
            else ""
        )

    def with_cupy(problem: Problem[P], device: Device) -> Plan:
        note = "CuPy computes tf32 jobs in float32." if problem.params.dtype == "tf32" else ""
        function = expression(device.xp, problem)
        if problem.precision.is_half and problem.output.size == 1:
            note = "Computed in float32, since CuPy's matmul sums a lone 16-bit output in 16 bits."
            function = in_single(function, problem)
        if batched(problem):  # it fails on a negative stride too
            return Plan(
                lambda *xs: function(*[x.copy() if min(x.strides, default=0) < 0 else x for x in xs]), note=note
            )
        return Plan(function, note=note)

    def with_numpy(problem: Problem[P], device: Device) -> Plan:
        note = "Computed in float32, since NumPy's 16-bit arithmetic is emulated." if problem.precision.is_half else ""
        return Plan(in_single(expression(device.xp, problem), problem), note=note)

    def widened(problem: Problem[P]) -> int:
        return 2 * (workspace(problem) + problem.bytes) if problem.precision.is_half else workspace(problem)

    about = "The plain expression: what you would have written."
    return (
        Method("cupy", "Plain CuPy", about, with_cupy, "cuda", skip=beyond_cupy, workspace=workspace, seconds=seconds),
        Method("numpy", "Plain NumPy", about, with_numpy, "cpu", workspace=widened),
    )


def widen_halves(operands: Sequence[Array]) -> list[Array]:
    return [x.astype("float32") if x.dtype.itemsize == 2 else x for x in operands]


def in_single(function: Function, problem: Problem[P]) -> Function:
    if not problem.precision.is_half:
        return function
    return lambda *operands: function(*widen_halves(operands)).astype(problem.output.dtype, copy=False)
