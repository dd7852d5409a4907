"""gemm through the BLAS library: in one call, through pointer arrays, or one matrix at a time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from explorer.core.arrays import Array
from explorer.devices import Card, Device
from explorer.experiments.common.blas_common import accumulating, op_view
from explorer.experiments.common.method import Call, Method, library_methods
from explorer.experiments.gemm.params import GemmJob


def multiplier(job: GemmJob, gemm: Callable[..., None]) -> Callable[[Array, Array, Array], None]:
    """`gemm` with the job's transposes, scalars and precision."""
    p = job.params
    settings = (p.alpha, p.beta, p.conjugate, p.dtype == "tf32")
    return lambda a, b, out: gemm(op_view(a, p.trans_a), op_view(b, p.trans_b), out, *settings)


def _one_call(job: GemmJob, device: Device) -> Call:
    call = accumulating(job, device, multiplier(job, device.blas.gemm))
    lacks_tf32 = job.params.dtype == "tf32" and not device.card().has_tensor_cores(job.precision)
    return replace(call, note="This device has no TF32, so it computed in float32.") if lacks_tf32 else call


def _pointer_array(job: GemmJob, device: Device) -> Call:
    blas: Any = device.blas
    return accumulating(job, device, multiplier(job, partial(blas.gemm, pointers=True)))


def _loop(job: GemmJob, device: Device) -> Call:
    multiply, batch = multiplier(job, device.blas.gemm), job.output.shape[:-2]

    def one_by_one(a: Array, b: Array, out: Array) -> None:
        a, b = (device.xp.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
        for entry in np.ndindex(batch):
            multiply(a[entry], b[entry], out[entry])

    return accumulating(job, device, one_by_one)


def _unbatched(job: GemmJob, card: Card) -> str:
    return "it is for batches, and this is a single product." if job.params.batch == 1 else ""


CUBLAS, BLAS = library_methods(_one_call, "One gemm call; a batch goes through the strided-batch call.")
BLAS = replace(BLAS, workspace=lambda job: 2 * job.bytes if job.precision.is_half else job.output.nbytes)
POINTER_ARRAY = Method(
    "pointer_array",
    "Pointer-array batch",
    "gemmBatched, with its three arrays of pointers built on the card for each call.",
    _pointer_array,
    "cuda",
    skip=_unbatched,
    workspace=lambda job: 24 * job.params.batch,
)
LOOP = Method(
    "loop",
    "Loop of single calls",
    "One gemm call for each matrix of the batch, from a Python loop.",
    _loop,
    skip=_unbatched,
    seconds=lambda job, card: job.predicted_s(card) + 2e-5 * job.params.batch,
    piecewise=True,
)
