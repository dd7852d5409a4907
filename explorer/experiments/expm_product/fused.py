"""The method for matrices so small that a thread keeps a factor in its registers."""

from pathlib import Path

import numpy as np

from explorer.core.arrays import Array, ceil_div
from explorer.devices import Card, Device
from explorer.experiments.common.method import Call, Method
from explorer.experiments.expm_product.batched_ops import real_dtype
from explorer.experiments.expm_product.params import ExpmJob
from explorer.experiments.expm_product.tree_reduce import paced

_SOURCE = Path(__file__).with_name("fused.cu")
_THREADS = 128
_MOST_BYTES = 144  # a thread holds four matrices at once
_LONGEST_RUN = 256


def _skip(job: ExpmJob, card: Card) -> str:
    largest = int((_MOST_BYTES / job.output.dtype.itemsize) ** 0.5)
    return f"in {job.params.dtype} it needs n of at most {largest}." if job.params.n > largest else ""


def _step_s(job: ExpmJob, card: Card) -> float:
    return 40 * job.precision.flops_per_term * job.params.n**3 / card.rate(job.precision)


def _prepare(job: ExpmJob, device: Device) -> Call:
    xp, card, dtype, steps = device.xp, device.card(), job.output.dtype, job.params.steps
    degree, reach = (12, 0.28) if job.precision.is_double else (7, 0.38)
    defines = {"T": dtype, "REAL": real_dtype(dtype), "N": job.params.n, "DEGREE": degree, "REACH": reach}
    exponentiate, gather = (device.kernel(_SOURCE, name, **defines) for name in ("exponentiate", "gather"))
    run = min(_LONGEST_RUN, ceil_div(steps, 4 * card.processors * _THREADS))
    per_block = run * _THREADS
    blocks, chunk, step_s = ceil_div(steps, per_block), 4 * card.processors * per_block, _step_s(job, card)

    def product(a: Array, b: Array, v: Array) -> Array:
        a, b, v = map(xp.ascontiguousarray, (a, b, v))
        partial, out = device.empty((blocks, *a.shape), dtype), device.empty(a.shape, dtype)
        for part in paced(device, steps, chunk, step_s):
            count, target = part.stop - part.start, partial[part.start // per_block :]
            exponentiate(
                (ceil_div(count, per_block),), (_THREADS,), (a, b, v[part], target, np.int64(count), np.int64(run))
            )
        gather((1,), (_THREADS,), (partial, out, np.int64(blocks), np.int64(ceil_div(blocks, _THREADS))))
        return out

    return Call(product)


FUSED = Method(
    "fused",
    "Fused kernel",
    "Each thread forms, exponentiates and multiplies its own run of factors, all in registers.",
    _prepare,
    "cuda",
    skip=_skip,
    wins=lambda job, card: True,
    workspace=lambda job: job.input_bytes + ceil_div(job.params.steps, _THREADS) * job.output.nbytes,
    seconds=lambda job, card: 1e-4 + job.params.steps * _step_s(job, card),
    piecewise=True,
    sources=(_SOURCE,),
)
