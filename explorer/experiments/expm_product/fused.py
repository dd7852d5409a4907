"""The method for matrices so small that a thread keeps a factor in its registers."""

from pathlib import Path

import numpy as np

from explorer.core.arrays import Array, ceil_div, next_power_of_two
from explorer.core.dtypes import FULL_DTYPES, real_dtype
from explorer.devices import Device, DeviceProperties
from explorer.devices.protocol import struct
from explorer.experiments.common.method import Method, Plan
from explorer.experiments.expm_product.problem import ExpmProblem
from explorer.experiments.expm_product.tree_reduce import chunks_with_progress

_SOURCE = Path(__file__).with_name("fused.cu")
_THREADS = 128
_MAX_BYTES = 144  # a thread holds four matrices at once
_LONGEST_RUN = 256


def _skip(problem: ExpmProblem, props: DeviceProperties) -> str:
    largest = int((_MAX_BYTES / problem.output.dtype.itemsize) ** 0.5)
    return f"in {problem.params.dtype} it needs n of at most {largest}." if problem.params.n > largest else ""


def _step_s(problem: ExpmProblem, props: DeviceProperties) -> float:
    return 40 * problem.precision.flops_per_term * problem.params.n**3 / props.rate(problem.precision)


def _prepare(problem: ExpmProblem, device: Device) -> Plan:
    p, xp, props, dtype = problem.params, device.xp, device.properties, problem.output.dtype
    degree, max_norm = (12, 0.28) if problem.precision.is_double else (7, 0.38)
    defines = {"T": dtype, "REAL": real_dtype(dtype), "N": p.n, "DEGREE": degree, "MAX_NORM": max_norm}
    exponentiate, gather = (
        device.kernel(_SOURCE, name, **defines, CONTROLS=p.controls) for name in ("exponentiate", "gather")
    )
    # A pulse is shared by `groups` groups of `lanes` threads, and a group is part of a warp or a whole block.
    threads = ceil_div(p.steps, min(_LONGEST_RUN, ceil_div(p.factors, 4 * props.sm_count * _THREADS)))
    lanes = next_power_of_two(threads) if threads <= 32 else _THREADS
    groups = ceil_div(threads, lanes)
    run, blocks = ceil_div(p.steps, groups * lanes), ceil_div(p.batch * groups * lanes, _THREADS)
    block_s = run * _THREADS * _step_s(problem, props)

    def product(a: Array, b: Array, v: Array) -> Array:
        if p.order == "time":
            v = p.ordered(p.stacked(b, v)[1])
        a, b, v = map(xp.ascontiguousarray, (a, b, v))
        out = device.empty(problem.output.shape, dtype)
        partial = device.empty((p.batch * groups, *a.shape), dtype) if groups > 1 else out
        for part in chunks_with_progress(device, blocks, 4 * props.sm_count, block_s):
            sizes = struct(p.batch, p.steps, run, lanes, groups, part.start)
            exponentiate((part.stop - part.start,), (_THREADS,), (a, b, v, partial, sizes))
        if groups > 1:
            gather((p.batch,), (_THREADS,), (partial, out, np.int64(groups), np.int64(ceil_div(groups, _THREADS))))
        return out

    return Plan(product)


def _workspace(problem: ExpmProblem) -> int:
    p = problem.params
    return problem.input_bytes + p.factors // (_THREADS // 2) * p.matrix_bytes


FUSED = Method(
    "fused",
    "Fused kernel",
    "Each thread forms, exponentiates and multiplies consecutive factors, all in registers.",
    _prepare,
    "cuda",
    dtypes=FULL_DTYPES,
    skip=_skip,
    workspace=_workspace,
    seconds=lambda problem, props: 1e-4 + problem.params.factors * _step_s(problem, props),
    multi_launch=True,
    sources=(_SOURCE,),
)
