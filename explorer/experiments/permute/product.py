"""A permutation as a product: A·P, where P is the identity with its columns in the new order."""

import numpy as np

from explorer.core.arrays import Array, ceil_div
from explorer.devices import Card, Device
from explorer.experiments.common.method import Call, Function
from explorer.experiments.permute import kernel
from explorer.experiments.permute.params import PermuteJob

_NOTE = "0·∞ and 0·NaN are NaN, so rows that hold such values are redone by indexing. −0 may become 0."


def prepare(job: PermuteJob, device: Device) -> Call:
    xp, shape, dtype, n = device.xp, job.output.shape, job.output.dtype, job.params.n
    mend = _mend_on_host if xp is np else _mend_on_card(job, device)

    def run(a: Array, order: Array) -> Array:
        a = a.reshape(-1, n)
        matrix = (xp.arange(n, dtype=order.dtype)[:, None] == order).astype(dtype)
        out = device.empty(a.shape, dtype)
        device.blas.gemm(a, matrix, out)
        return mend(a, order, out).reshape(shape)

    return Call(run, note=_NOTE)


def workspace(job: PermuteJob) -> int:
    """P, the mask that it is made from, and a packed copy of a. The CPU widens 16-bit values."""
    return (job.params.n**2 * (job.output.dtype.itemsize + 1) + job.output.nbytes) * (4 if job.precision.is_half else 1)


def seconds(job: PermuteJob, card: Card) -> float:
    flops = job.precision.flops_per_term * job.output.size * job.params.n
    return job.predicted_s(card) + 1.5 * (flops / card.rate(job.precision) + workspace(job) / card.bytes_per_s)


def _mend_on_host(a: Array, order: Array, out: Array) -> Array:
    spoilt = np.flatnonzero(~np.isfinite(out[:, 0]))
    out[spoilt] = a[spoilt][:, order]
    return out


def _mend_on_card(job: PermuteJob, device: Device) -> Function:
    """A kernel, because finding the rows with CuPy would wait for the card."""
    dtype = job.output.dtype
    launch = device.kernel(kernel.SOURCE, "redo_rows", BYTES=dtype.itemsize, INDEX=kernel.index_type(job), T=dtype)

    def mend(a: Array, order: Array, out: Array) -> Array:
        numbers = (*a.shape, *(stride // a.itemsize for stride in a.strides))
        launch((ceil_div(len(a), 128),), (128,), (a, order, out, *map(np.int64, numbers)))
        return out

    return mend
