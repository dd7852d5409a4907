"""A permutation as a product: A·P, where P is the identity with its columns in the new order."""

from typing import Any

import numpy as np

from explorer.core.arrays import Array, ceil_div
from explorer.devices import Device, DeviceProperties
from explorer.experiments.common.method import Function, Plan, Problem
from explorer.experiments.permute import kernel

_NOTE = "0·∞ and 0·NaN are NaN, so rows that hold such values are recomputed by indexing. −0 may become 0."


def prepare(problem: Problem[Any], device: Device) -> Plan:
    xp, shape, dtype, n = device.xp, problem.output.shape, problem.output.dtype, problem.output.shape[-1]
    redo_rows = _redo_rows_on_host if xp is np else _redo_rows_on_gpu(problem, device)

    def run(a: Array, order: Array) -> Array:
        a = a.reshape(-1, n)
        matrix = (xp.arange(n, dtype=order.dtype)[:, None] == order).astype(dtype)
        out = device.empty(a.shape, dtype)
        device.blas.gemm(a, matrix, out)
        return redo_rows(a, order, out).reshape(shape)

    return Plan(run, note=_NOTE)


def workspace(problem: Problem[Any]) -> int:
    """P, the mask that P is made from, and a contiguous copy of a. The CPU converts 16-bit values to float32."""
    n, itemsize = problem.output.shape[-1], problem.output.dtype.itemsize
    return (n * n * (itemsize + 1) + problem.output.nbytes) * (4 if problem.precision.is_16bit else 1)


def seconds(problem: Problem[Any], props: DeviceProperties) -> float:
    flops = problem.precision.flops_per_term * problem.output.size * problem.output.shape[-1]
    product_s = flops / props.rate(problem.precision) + workspace(problem) / props.bytes_per_s
    return problem.predicted_s(props) + 1.5 * product_s


def _redo_rows_on_host(a: Array, order: Array, out: Array) -> Array:
    invalid = np.flatnonzero(~np.isfinite(out[:, 0]))
    out[invalid] = a[invalid][:, order]
    return out


def _redo_rows_on_gpu(problem: Problem[Any], device: Device) -> Function:
    """Uses a kernel, because finding the rows with CuPy would synchronize with the GPU."""
    dtype = problem.output.dtype
    launch = device.kernel(kernel.SOURCE, "redo_rows", BYTES=dtype.itemsize, INDEX=kernel.index_type(problem), T=dtype)

    def redo_rows(a: Array, order: Array, out: Array) -> Array:
        numbers = (*a.shape, *(stride // a.itemsize for stride in a.strides))
        launch((ceil_div(len(a), 128),), (128,), (a, order, out, *map(np.int64, numbers)))
        return out

    return redo_rows
