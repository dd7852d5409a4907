"""The method for matrices so small that a thread keeps a factor in its registers."""

from pathlib import Path

import numpy as np

from explorer.core.arrays import Array, ceil_div
from explorer.core.dtypes import FULL_DTYPES
from explorer.devices import Device, DeviceProperties
from explorer.experiments.common.method import Method, Plan
from explorer.experiments.expm_product.batched_ops import real_dtype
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
    xp, props, dtype, steps = device.xp, device.properties, problem.output.dtype, problem.params.steps
    degree, max_norm = (12, 0.28) if problem.precision.is_double else (7, 0.38)
    defines = {"T": dtype, "REAL": real_dtype(dtype), "N": problem.params.n, "DEGREE": degree, "MAX_NORM": max_norm}
    exponentiate, gather = (device.kernel(_SOURCE, name, **defines) for name in ("exponentiate", "gather"))
    run = min(_LONGEST_RUN, ceil_div(steps, 4 * props.sm_count * _THREADS))
    per_block = run * _THREADS
    blocks, chunk, step_s = ceil_div(steps, per_block), 4 * props.sm_count * per_block, _step_s(problem, props)

    def product(a: Array, b: Array, v: Array) -> Array:
        a, b, v = map(xp.ascontiguousarray, (a, b, v))
        partial, out = device.empty((blocks, *a.shape), dtype), device.empty(a.shape, dtype)
        for part in chunks_with_progress(device, steps, chunk, step_s):
            count, target = part.stop - part.start, partial[part.start // per_block :]
            grid = (ceil_div(count, per_block),)
            exponentiate(grid, (_THREADS,), (a, b, v[part], target, np.int64(count), np.int64(run)))
        gather((1,), (_THREADS,), (partial, out, np.int64(blocks), np.int64(ceil_div(blocks, _THREADS))))
        return out

    return Plan(product)


FUSED = Method(
    "fused",
    "Fused kernel",
    "Each thread forms, exponentiates and multiplies consecutive factors, all in registers.",
    _prepare,
    "cuda",
    dtypes=FULL_DTYPES,
    skip=_skip,
    is_preferred=lambda problem, props: True,
    workspace=lambda problem: problem.input_bytes + ceil_div(problem.params.steps, _THREADS) * problem.output.nbytes,
    seconds=lambda problem, props: 1e-4 + problem.params.steps * _step_s(problem, props),
    multi_launch=True,
    sources=(_SOURCE,),
)
