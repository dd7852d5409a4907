"""gemm through the BLAS library: in one call, through pointer arrays, or one matrix at a time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from explorer.core.arrays import Array
from explorer.devices import Device, DeviceProperties
from explorer.experiments.common.blas_common import accumulating, op_view
from explorer.experiments.common.method import Method, Plan, library_methods
from explorer.experiments.gemm.params import GemmProblem


def multiplier(problem: GemmProblem, gemm: Callable[..., None]) -> Callable[[Array, Array, Array], None]:
    """`gemm` with the job's transposes, scalars and precision."""
    p = problem.params
    settings = (p.alpha, p.beta, p.conjugate, p.dtype == "tf32")
    return lambda a, b, out: gemm(op_view(a, p.trans_a), op_view(b, p.trans_b), out, *settings)


def _one_call(problem: GemmProblem, device: Device) -> Plan:
    call = accumulating(problem, device, multiplier(problem, device.blas.gemm))
    lacks_tf32 = problem.params.dtype == "tf32" and not device.query().has_tensor_cores(problem.precision)
    return replace(call, note="This device has no TF32, so it computed in float32.") if lacks_tf32 else call


def _pointer_array(problem: GemmProblem, device: Device) -> Plan:
    blas: Any = device.blas
    return accumulating(problem, device, multiplier(problem, partial(blas.gemm, pointers=True)))


def _loop(problem: GemmProblem, device: Device) -> Plan:
    multiply, batch = multiplier(problem, device.blas.gemm), problem.output.shape[:-2]

    def one_by_one(a: Array, b: Array, out: Array) -> None:
        a, b = (device.xp.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
        for entry in np.ndindex(batch):
            multiply(a[entry], b[entry], out[entry])

    return accumulating(problem, device, one_by_one)


def _unbatched(problem: GemmProblem, props: DeviceProperties) -> str:
    return "it is for batches, and this is a single product." if problem.params.batch == 1 else ""


CUBLAS, BLAS = library_methods(_one_call, "One gemm call; a batch goes through the strided-batch call.")
BLAS = replace(
    BLAS, workspace=lambda problem: 2 * problem.bytes if problem.precision.is_half else problem.output.nbytes
)
POINTER_ARRAY = Method(
    "pointer_array",
    "Pointer-array batch",
    "gemmBatched, with its three arrays of pointers built on the GPU for each call.",
    _pointer_array,
    "cuda",
    skip=_unbatched,
    workspace=lambda problem: 24 * problem.params.batch,
)
LOOP = Method(
    "loop",
    "Loop of single calls",
    "One gemm call for each matrix of the batch, from a Python loop.",
    _loop,
    skip=_unbatched,
    seconds=lambda problem, props: problem.predicted_s(props) + 2e-5 * problem.params.batch,
    multi_launch=True,
)
