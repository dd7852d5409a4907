"""gemm by our own kernels: one for batches of small matrices, and two that are written to be read."""

import math
from functools import partial
from pathlib import Path

import numpy as np

from explorer.core.arrays import Array, Shape, ceil_div, module_of
from explorer.devices import Card, Device
from explorer.devices.protocol import struct
from explorer.experiments.common import small_products
from explorer.experiments.common.blas_common import accumulating, op_view
from explorer.experiments.common.method import Call, Method
from explorer.experiments.gemm.params import GemmJob, GemmParams

_BY_HAND = Path(__file__).parent / "naive_tiled.cu"


def _small(job: GemmJob, device: Device) -> Call:
    p = job.params
    multiply = small_products.multiplier(
        device, (p.m, p.k, p.n), job.output.shape[:-2], job.precision, p.alpha, p.beta, p.conjugate
    )
    return accumulating(job, device, lambda a, b, out: multiply((op_view(a, p.trans_a), op_view(b, p.trans_b)), out))


def _small_wins(job: GemmJob, card: Card) -> bool:
    p = job.params
    return small_products.beats_cublas((p.m, p.k, p.n), p.batch, job.precision)


def _by_hand(name: str, job: GemmJob, device: Device) -> Call:
    p, wide, batch = job.params, job.precision.accumulator.type, job.output.shape[:-2]
    kernel = device.kernel(
        _BY_HAND, name, T=job.output.dtype, TILE=p.tile, CONJ_A=p.conjugate[0], CONJ_B=p.conjugate[1]
    )
    scalars = (*map(np.int64, (p.m, p.n, p.k)), wide(p.alpha), wide(p.beta), np.int32(p.beta != 0))

    def multiply(a: Array, b: Array, out: Array) -> None:
        stacks = _stack(op_view(a, p.trans_a), batch), _stack(op_view(b, p.trans_b), batch)
        kernel((_blocks(job),), (p.tile, p.tile), (*map(_matrices, stacks), out, *scalars))

    return accumulating(job, device, multiply)


def _blocks(job: GemmJob) -> int:
    p = job.params
    return p.batch * ceil_div(p.m, p.tile) * ceil_div(p.n, p.tile)


def _stack(x: Array, batch: Shape) -> Array:
    """With one batch axis: a view where the strides allow it, and a copy otherwise."""
    return module_of(x).broadcast_to(x, batch + x.shape[-2:]).reshape(math.prod(batch), *x.shape[-2:])


def _matrices(stack: Array) -> Array:
    return struct(stack.data.ptr, *(stride // stack.itemsize for stride in stack.strides))


def _by_hand_method(name: str, title: str, about: str, slowdown: int) -> Method[GemmParams]:
    def seconds(job: GemmJob, card: Card) -> float:
        p = job.params
        threads = max(_blocks(job) * p.tile**2, 2048 * card.processors)  # a long sum on an empty card is no quicker
        rate = card.double_flops_per_s if job.precision.is_double else card.single_flops_per_s
        return slowdown * threads * p.k * job.precision.flops_per_term / rate

    def skip(job: GemmJob, card: Card) -> str:
        return "it would need more than 2³¹ blocks." if _blocks(job) >= 1 << 31 else ""

    return Method(name, title, about, partial(_by_hand, name), "cuda", skip=skip, seconds=seconds, sources=(_BY_HAND,))


SMALL = Method(
    "small",
    "Small-matrix kernel",
    "Our kernel for batches of small matrices: it moves every byte once.",
    _small,
    "cuda",
    skip=lambda job, card: small_products.obstacle(
        (job.params.m, job.params.k, job.params.n), job.params.batch, job.precision, card
    ),
    wins=_small_wins,
    sources=(small_products.SOURCE,),
)
NAIVE = _by_hand_method("naive", "Naive kernel", "One thread for each element, reading global memory.", 20)
TILED = _by_hand_method("tiled", "Tiled kernel", "Tiles in shared memory, right for any m, n and k.", 10)
