"""expm's parameters and methods."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from explorer.core.arrays import Array, all_finite, ceil_div
from explorer.core.dtypes import FULL_DTYPES, real_dtype
from explorer.devices import Device, DeviceProperties
from explorer.experiments.common.method import Method, Plan, Problem, writing
from explorer.experiments.common.params import Count, FullDtype, Params, Size, Switch, dtype_param, param
from explorer.experiments.expm_product.batched_ops import SOURCES, ops_for
from explorer.experiments.expm_product.exponentials import STACKS_HELD, stack_exponentials
from explorer.experiments.expm_product.problem import (
    LAUNCH_S,
    Costs,
    ExpmParams,
    ExpmProblem,
    budget_bytes,
    scipy_seconds,
)
from explorer.experiments.expm_product.reference import limit_threads
from explorer.experiments.expm_product.tree_reduce import chunks_with_progress

_SOURCE = Path(__file__).with_name("rows.cu")
_WARPS, _MAX_SIDE, _MAX_ROW_BYTES = 4, 32, 256  # a lane holds two rows in registers
_CHUNK_S = 0.1


class StackParams(Params):
    n: Size = param(64, "Rows and columns of each matrix.", largest=1024)
    batch: Count = param(1, "Matrices in the stack.", largest=1_000_000)
    dtype: FullDtype = dtype_param("float64")
    check_finite: Switch = param(
        True, "Reject NaN and infinity. Otherwise, a matrix that holds one gives a matrix of NaN.", advanced=True
    )


StackProblem = Problem[StackParams]
Write = Callable[[Array, Array], None]  # writes the exponentials of a contiguous stack into another


def as_product(problem: StackProblem) -> ExpmProblem:
    """The same job as a batch of products of one factor, for expm_product's cost model."""
    p = problem.params
    params = ExpmParams(n=p.n, steps=1, batch=p.batch, dtype=p.dtype)
    return Problem(params, {}, problem.output, problem.flops, budget=problem.budget - problem.input_bytes)


def _in_chunks(problem: StackProblem, device: Device, chunk: int, matrix_s: float, write: Write) -> Plan:
    shape = problem.params.batch, problem.params.n, problem.params.n

    def write_all(a: Array, out: Array) -> None:
        a, out = a.reshape(shape), out.reshape(shape)
        for some in chunks_with_progress(device, len(a), chunk, matrix_s):
            write(device.xp.ascontiguousarray(a[some]), out[some])

    return writing(problem, device, write_all)


def _kernel_s(problem: StackProblem, props: DeviceProperties) -> float:
    return 30 * problem.flops / props.rate(problem.precision) + problem.bytes / props.bytes_per_s


def _kernel(problem: StackProblem, device: Device) -> Plan:
    p, dtype = problem.params, problem.output.dtype
    launch = device.kernel(_SOURCE, "rows", T=dtype, REAL=real_dtype(dtype), N=p.n)

    def write(a: Array, out: Array) -> None:
        launch((ceil_div(len(a), _WARPS * (32 // p.n)),), (32 * _WARPS,), (a, out, np.int64(len(a))))

    matrix_s = _kernel_s(problem, device.properties) / p.batch
    return _in_chunks(problem, device, int(_CHUNK_S / matrix_s), matrix_s, write)


def _skip_kernel(problem: StackProblem, props: DeviceProperties) -> str:
    largest = min(_MAX_SIDE, _MAX_ROW_BYTES // problem.output.dtype.itemsize)
    return f"in {problem.params.dtype} it needs n of at most {largest}." * (problem.params.n > largest)


def _taylor(problem: StackProblem, device: Device) -> Plan:
    costs = Costs(as_product(problem), device.properties)
    chunk = costs.chunk(costs.exponential(), STACKS_HELD + 1, costs.budget)
    return _in_chunks(problem, device, chunk, costs.exponential(), partial(stack_exponentials, ops_for(device)))


def scipy_plan(problem: StackProblem, device: Device) -> Plan:
    def write(a: Array, out: Array) -> None:
        from scipy.linalg import expm

        with limit_threads(problem.params.n):
            for x, target in zip(a, out, strict=True):  # one at a time, because its batched expm has had bugs
                target[...] = expm(x) if all_finite(x) else np.nan

    matrix_s = scipy_seconds(as_product(problem))
    return _in_chunks(problem, device, math.ceil(_CHUNK_S / matrix_s), matrix_s, write)


def scipy_stack_s(problem: StackProblem, props: DeviceProperties) -> float:
    return problem.params.batch * scipy_seconds(as_product(problem))


def _taylor_s(problem: StackProblem, props: DeviceProperties) -> float:
    return 20 * LAUNCH_S + problem.params.batch * Costs(as_product(problem), props).exponential()


_method = partial(
    Method[StackParams], dtypes=FULL_DTYPES, multi_launch=True, workspace=lambda problem: problem.input_bytes
)
KERNEL = _method(
    "kernel",
    "Small-matrix kernel",
    "One kernel that scales, sums the Taylor series and squares, with a row of each matrix in a thread's registers.",
    _kernel,
    "cuda",
    skip=_skip_kernel,
    seconds=_kernel_s,
    sources=(_SOURCE,),
)
TAYLOR = _method(
    "taylor",
    "Batched Taylor",
    "Scaling and squaring with a Taylor polynomial, by batched gemms, one chunk of the stack at a time.",
    _taylor,
    workspace=lambda problem: problem.input_bytes + budget_bytes(as_product(problem)),
    seconds=_taylor_s,
    sources=(SOURCES["norms"], SOURCES["combine"]),
)
SCIPY = _method(
    "scipy",
    "SciPy",
    "SciPy's expm, one matrix at a time.",
    scipy_plan,
    "cpu",
    workspace=lambda problem: problem.input_bytes + STACKS_HELD * as_product(problem).params.matrix_bytes,
    seconds=scipy_stack_s,
)
