"""The matrix pencil A + vB, with bounds on its norms that hold for every step."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from explorer.core.arrays import Array, HostArray, to_host
from explorer.experiments.expm_product.batched_ops import BatchedOps

_SQUARINGS = 3  # squarings of XᴴX; the bound is then at most n^(1/32) times the 2-norm, usually within 6%


@dataclass(frozen=True)
class Pencil:
    """Contiguous operands, with upper bounds on their 2-norms. v is real unless a value has an imaginary part."""

    ops: BatchedOps
    a: Array
    b: Array
    v: Array
    low: float  # the range of v's real part
    high: float
    norm_a: float
    norm_b: float
    growth_a: float  # norms of the Hermitian parts, which bound how much a factor can grow or shrink a mode
    growth_b: float
    end_norms: tuple[float, float]  # the norms of A + vB at v = low and v = high
    largest_norm: float  # over all steps; not finite where A + vB overflows

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.a.dtype

    @property
    def roundoff(self) -> float:
        return float(np.finfo(self.dtype).eps) / 2

    @property
    def is_real(self) -> bool:
        return bool(self.v.dtype.kind != "c")

    def norms(self, v: HostArray) -> HostArray:
        """Bounds on ‖A + vB‖ for values on the host, from the triangle inequality and convexity in v."""
        bound: HostArray = np.minimum(self.norm_a + np.abs(v).astype(float) * self.norm_b, self.largest_norm)
        return np.fmin(bound, np.interp(v, (self.low, self.high), self.end_norms)) if self.is_real else bound


def make_pencil(ops: BatchedOps, a: Array, b: Array, v: Array) -> Pencil:
    """Measures the pencil, which copies a dozen numbers back from the device. v must not be empty."""
    xp = ops.xp
    v = v.real if v.dtype.kind == "c" and not v.imag.any() else v  # a complex job's v is usually real in value
    a, b, v = (xp.ascontiguousarray(x) for x in (a, b, v))
    real = xp.ascontiguousarray(v.real)
    ends, probes = ops.empty((2,), real.dtype), ops.empty((6, *a.shape), a.dtype)
    ends[0], ends[1] = real.min(), real.max()
    probes[0], probes[1] = a, b
    xp.add(probes[:2], probes[:2].conj().swapaxes(1, 2), out=probes[2:4])
    ops.pencil(a, b, ends, 1.0, probes[4:])
    norm_a, norm_b, twice_a, twice_b, at_low, at_high = norm_bounds(ops, probes).tolist()
    largest = float(np.maximum(at_low, at_high))
    if v.dtype.kind == "c":
        largest += float(xp.abs(v.imag).max()) * norm_b
    low, high = to_host(ends).tolist()
    growths = np.fmin([twice_a / 2, twice_b / 2], [norm_a, norm_b]).tolist()
    return Pencil(ops, a, b, v, low, high, norm_a, norm_b, growths[0], growths[1], (at_low, at_high), largest)


def norm_bounds(ops: BatchedOps, matrices: Array) -> HostArray:
    """Upper bounds on the 2-norms of the matrices, which are overwritten.

    The 1-norm would be simpler, but for a dense matrix it is about √n/2 times the 2-norm, and each factor of 2 costs
    one more squaring.
    """
    norms, balance = ops.empty((2, len(matrices)), np.dtype(float)), math.sqrt(matrices.shape[-1])
    ops.norms(matrices, norms[0], normalise=True)
    gram = ops.empty(matrices.shape, matrices.dtype)
    ops.gemm(matrices.swapaxes(1, 2), matrices, gram, balance, conjugate=(matrices.dtype.kind == "c", False))
    for _ in range(_SQUARINGS):
        ops.gemm(gram, gram, matrices)
        gram, matrices = matrices, gram
    ops.norms(gram, norms[1])
    frobenius, of_power = to_host(norms)
    with np.errstate(all="ignore"):
        return np.asarray(frobenius * np.sqrt(of_power ** (0.5**_SQUARINGS) / balance))
