"""The three things that the engine works with: a problem, a method, and the plan that a method makes for a problem."""

import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from explorer.core.arrays import Array, Spec, module_of
from explorer.core.dtypes import PRECISIONS, Arithmetic, Precision
from explorer.core.errors import ShapeError
from explorer.devices import Device, DeviceProperties
from explorer.experiments.common.params import Params

P = TypeVar("P", bound=Params)
Function = Callable[..., Array]  # takes the operands in order, and α and β as optional keywords; returns a new array


@dataclass(frozen=True)
class Problem(Generic[P]):
    """Everything about a job except its operands' values. It is hashable, so it can be the key of a cache."""

    params: P
    inputs: dict[str, Spec]
    output: Spec
    flops: float
    notes: tuple[str, ...] = ()
    experiment: str = ""  # its name, which `Experiment.describe` fills in
    budget: int = 1 << 62  # device memory that a method may take, its output included
    inferred: tuple[str, ...] = ()  # the parameters whose values come from the shapes of the user's operands
    out_dtype: str = ""  # the result's dtype, if the user chose another than the usual one for these operands

    def __hash__(self) -> int:
        return hash((self.experiment, self.params, *self.inputs.items()))

    @cached_property
    def precision(self) -> Precision:
        return PRECISIONS[self.params.dtype]

    @cached_property
    def output_precision(self) -> Precision:
        """The rounding and the range of the result, which a product may store in another dtype than its factors."""
        precision = self.precision
        if self.out_dtype or precision.is_8bit:
            return Precision(self.output.dtype.name, self.output.dtype, precision.arithmetic)
        return precision

    @cached_property
    def input_bytes(self) -> int:
        return sum(spec.nbytes for spec in self.inputs.values())

    @property
    def bytes(self) -> int:
        return self.input_bytes + self.output.nbytes

    @cached_property
    def is_empty(self) -> bool:
        return not all(spec.size for spec in (*self.inputs.values(), self.output))

    def predicted_s(self, props: DeviceProperties) -> float:
        """A rough time for a good method, from the device's specification."""
        return 1.5 * max(self.bytes / props.bytes_per_s, self.flops / props.rate(self.precision))


@dataclass(frozen=True)
class Plan:
    """A method that is set up for one problem. Call it with any operands of that problem's shapes and dtypes."""

    run: Function  # never changes an operand; α and β default to the problem's
    note: str | Callable[[], str] = ""  # a function is evaluated after the first call
    out_spec: Spec | None = None  # set if `run` also takes `out`: a C-contiguous, aligned array of this spec
    # For a library call that works in place: copies what will be overwritten, and returns the call to time.
    stage: Callable[..., Callable[[], Array]] | None = None

    def __call__(self, *operands: Array, out: Array | None = None, **scalars: complex) -> Array:
        """Returns the result, in `out` if that is given. `out` may have any strides, and may overlap an operand."""
        if out is None:
            return self.run(*operands, **scalars)
        if self.out_spec and is_separate_buffer(out, self.out_spec, operands):
            return self.run(*operands, out=out, **scalars)
        return write_out(out, self.run(*operands, **scalars))

    def timed_call(self, *operands: Array) -> Callable[[], Array]:
        """The part of one call that a benchmark times."""
        return self.stage(*operands) if self.stage else partial(self.run, *operands)


def write_out(out: Array, result: Array) -> Array:
    if (out.shape, out.dtype, type(out)) != (result.shape, result.dtype, type(result)):
        wanted = f"a {module_of(result).__name__} array of shape {result.shape} and dtype {result.dtype}"
        raise ShapeError(f"out must be {wanted}, like the result.", "out")
    out[...] = result
    return out


def is_separate_buffer(out: Array, spec: Spec, operands: Sequence[Array]) -> bool:
    """Whether `out` is a packed array of this spec, is on the operands' device, and overlaps none of them."""
    if out.shape != spec.shape or out.dtype != spec.dtype:
        return False
    if type(out) is not type(operands[0]) or not out.flags.c_contiguous:
        return False
    if isinstance(out, np.ndarray):
        return out.flags.aligned and out.flags.writeable and not any(np.may_share_memory(out, x) for x in operands)
    start, end = out.data.ptr, out.data.ptr + out.nbytes
    for x in operands:
        if x.flags.c_contiguous:  # comparing addresses is many times quicker than CuPy's may_share_memory
            if start - x.nbytes < x.data.ptr < end:
                return False
        elif module_of(x).may_share_memory(out, x):
            return False
    return bool(start % 16 == 0 and out.data.device_id == operands[0].data.device_id)


def full_arithmetic(problem: Problem[Any], props: DeviceProperties) -> Arithmetic:
    """For a method that never uses tensor cores."""
    return problem.precision.full_arithmetic


def gemm_arithmetic(problem: Problem[Any], props: DeviceProperties) -> Arithmetic:
    """For a method built on gemm, which uses the tensor cores that the dtype asks for if the device has them."""
    precision = problem.precision
    return precision.arithmetic if props.has_tensor_cores(precision) else precision.full_arithmetic


def stored_arithmetic(problem: Problem[Any], props: DeviceProperties) -> Arithmetic:
    """For a method that may use tensor cores, but multiplies the operands exactly as they are stored."""
    return (full_arithmetic if problem.precision.arithmetic.input_roundoff else gemm_arithmetic)(problem, props)


def cupy_arithmetic(problem: Problem[Any], props: DeviceProperties) -> Arithmetic:
    """For CuPy's matmul, which uses TF32 only if the environment variable CUPY_TF32 is set."""
    return (gemm_arithmetic if os.environ.get("CUPY_TF32") else stored_arithmetic)(problem, props)


@dataclass(frozen=True)
class Method(Generic[P]):
    """One way of solving an experiment's problems. `prepare` does the untimed set-up, from shapes alone."""

    name: str
    title: str
    about: str
    prepare: Callable[[Problem[P], Device], Plan]
    needs: Literal["cuda", "cpu", "any"] = "any"
    _: KW_ONLY
    dtypes: tuple[str, ...]  # the method is skipped for any other dtype
    arithmetic: Callable[[Problem[P], DeviceProperties], Arithmetic | None] = full_arithmetic  # None if unknown
    skip: Callable[[Problem[P], DeviceProperties], str] = lambda problem, props: ""  # why it cannot take these shapes
    tunable: bool = False  # tuning measures it, so it can become the default
    least_gain_s: float = 4e-7  # to displace the library's method; it pays for being compiled or planned
    emulated: bool = False  # it emulates the dtype in another format, so it is the default only with emulate=True
    any_output: bool = False  # it writes the problem's `out_dtype`; otherwise it is skipped if there is one
    workspace: Callable[[Problem[P]], int] = lambda problem: 0  # bytes, beyond the operands and the output
    seconds: Callable[[Problem[P], DeviceProperties], float] = Problem.predicted_s  # keeps slow methods out of a run
    multi_launch: bool = False  # its launches are short, or are split where a display's watchdog might kill them
    on_host: bool = False  # it takes and returns NumPy arrays, and keeps within the problem's budget
    # An untrusted method may change its operands or use any stream. It gets copies, and always does the whole job.
    trusted: bool = True
    sources: tuple[Path, ...] = ()  # the .cu files of its kernels
    library: str = ""  # the optional package that it needs


def writing(problem: Problem[P], device: Device, write: Callable[..., object]) -> Plan:
    """The plan for `write(*operands, out)`, which fills a C-contiguous output."""
    shape, dtype, empty = problem.output.shape, problem.output.dtype, device.empty

    def run(*operands: Array, out: Array | None = None) -> Array:
        out = empty(shape, dtype) if out is None else out
        write(*operands, out)
        return out

    return Plan(run, out_spec=problem.output)
