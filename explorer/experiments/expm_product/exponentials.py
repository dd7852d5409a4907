"""A stack of exponentials by scaling and squaring, with a Padé or a Taylor approximant.

An approximant returns expm(X) − I, so a matrix that was scaled further than it needed loses no digits.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from explorer.core.arrays import Array, HostArray, round_up, to_host
from explorer.experiments.expm_product.batched_ops import MOST_INVERTED, Stacks, add_to_diagonals, diagonals
from explorer.experiments.expm_product.pencil import Pencil

_PLAIN_SQUARINGS = 3  # each doubles the rounding error of I + F, so longer runs keep the I apart
_LARGEST_REACH = 1.2  # keeps Padé's denominator within 0.83 of I, and Taylor's terms from cancelling


@dataclass(frozen=True)
class Approximant:
    """`evaluate` gets `powers` stacks, of which the first holds X and the others are its to fill."""

    name: str
    powers: int
    products: int
    error: tuple[float, int]  # (c, p): the first neglected term is c·‖X‖ᵖ times ‖X‖
    evaluate: Callable[[Stacks, Array], Array]

    def reach(self, roundoff: float) -> float:
        """The largest norm at which it is exact to rounding, with a margin for the later terms."""
        constant, power = self.error
        return min(_LARGEST_REACH, math.pow(roundoff / 2 / constant, 1 / power))


def _taylor(powers: int, blocks: int) -> Approximant:
    """Paterson and Stockmeyer's scheme: a polynomial in Xᵖ whose coefficients are polynomials in X."""
    degree = powers * blocks
    weights = np.array([1 / math.factorial(k + 1) for k in range(degree)]).reshape(blocks, powers)

    def evaluate(stacks: Stacks, x: Array) -> Array:
        for k in range(1, powers):
            stacks.gemm(x[k - 1], x[0], x[k])
        sums = stacks.combine(weights, x)
        for k in range(blocks - 1, 0, -1):
            stacks.gemm(x[-1], sums[k], sums[k - 1], beta=1.0)
        return sums[0]

    error = 1 / math.factorial(degree + 1), degree
    return Approximant(f"Taylor degree {degree}", powers, powers + blocks - 2, error, evaluate)


def _pade(degree: int) -> Approximant:
    """(V − U)⁻¹·(V + U) − I = 2·(V − U)⁻¹·U, where U is the numerator's odd part and V its even part."""
    b = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    weights, evens = np.array([b[2::2], b[3::2]]), degree // 2

    def evaluate(stacks: Stacks, x: Array) -> Array:
        stacks.gemm(x[0], x[0], x[1])
        for k in range(2, evens + 1):
            stacks.gemm(x[k - 1], x[1], x[k])
        even, odd = stacks.combine(weights, x[1:])
        add_to_diagonals(even, b[0])
        add_to_diagonals(odd, b[1])
        stacks.gemm(x[0], odd, u := x[1])
        even -= u
        invert(stacks, even, inverse := x[0])
        stacks.gemm(inverse, u, odd, 2.0)
        return odd

    error = 1 / (math.comb(2 * degree, degree) * math.factorial(2 * degree + 1)), 2 * degree
    return Approximant(f"Padé degree {degree}", evens + 1, evens + 3, error, evaluate)


Family = tuple[Approximant, ...]
TAYLOR: Family = tuple(_taylor(*shape) for shape in ((2, 1), (2, 2), (3, 2), (3, 3), (4, 3), (4, 4)))
PADE: Family = tuple(map(_pade, (3, 5, 7)))
STACKS_HELD = 9  # the most that either family has in memory at once


def invert(stacks: Stacks, q: Array, out: Array) -> None:
    """out = q⁻¹ by halves, which leaves nearly all the work to batched gemms. Overwrites q.

    ‖q − I‖₂ < 1, so every pivot block and Schur complement is well conditioned, and no rows need swapping.
    """
    n = q.shape[-1]
    if n <= MOST_INVERTED:
        return stacks.invert(q, out)
    half = round_up(n // 2, 8)
    (q11, q12, q21, q22), (o11, o12, o21, o22) = (
        (m[:, :half, :half], m[:, :half, half:], m[:, half:, :half], m[:, half:, half:]) for m in (q, out)
    )
    invert(stacks, q11, o11)
    right, below = stacks.multiply(o11, q12), stacks.multiply(q21, o11)
    stacks.gemm(q21, right, q22, -1.0, 1.0)
    invert(stacks, q22, o22)
    stacks.gemm(right, o22, o12, -1.0)
    stacks.gemm(o22, below, o21, -1.0)
    stacks.gemm(o12, below, o11, -1.0, 1.0)


@cache
def _reaches(family: Family, roundoff: float) -> list[float]:
    return [approximant.reach(roundoff) for approximant in family]


def choose(family: Family, norm: float, roundoff: float) -> tuple[Approximant, int]:
    """The approximant and the number of squarings that together take the fewest products."""
    squarings = [math.ceil(math.log2(max(norm, r)) - math.log2(r)) for r in _reaches(family, roundoff)]
    return min(zip(family, squarings, strict=True), key=lambda pair: (pair[0].products + pair[1], pair[1]))


def exponentials(pencil: Pencil, family: Family, v: Array) -> Array:
    """expm(A + v[i]·B), for contiguous values within the pencil's range. Its norms must be finite."""
    stacks = pencil.stacks
    approximant, most = choose(family, pencil.largest_norm, pencil.roundoff)
    x = stacks.empty((approximant.powers, len(v), *pencil.a.shape), pencil.dtype)
    if most <= _PLAIN_SQUARINGS:
        stacks.pencil(pencil.a, pencil.b, v, 0.5**most, x[0])
        result, spare = approximant.evaluate(stacks, x), x[-1]
        add_to_diagonals(result, 1.0)
        for _ in range(most):
            stacks.gemm(result, result, spare)
            result, spare = spare, result
        return result
    # Each step gets its own scaling, so an outlier costs the others neither time nor range.
    reach = approximant.reach(pencil.roundoff)
    squarings = np.ceil(np.log2(np.maximum(pencil.norms(to_host(v)), reach)) - np.log2(reach))
    stacks.pencil(pencil.a, pencil.b, v, 1.0, x[0])
    x[0] *= stacks.device.to_device((0.5**squarings).astype(pencil.dtype))[:, None, None]
    result = approximant.evaluate(stacks, x)
    del x
    return _square_each(stacks, result, squarings)


def _square_each(stacks: Stacks, m: Array, squarings: HostArray) -> Array:
    """(I + m[i]) squared squarings[i] times."""
    apart, done = stacks.xp.ones(m.shape[:2], m.dtype), 0
    for count in np.unique(squarings).astype(int).tolist():
        if done == 0 and count == squarings.min():
            m, apart = _square(stacks, m, apart, count)
        else:
            rest = stacks.device.to_device(np.flatnonzero(squarings >= count))
            m[rest], apart[rest] = _square(stacks, m[rest], apart[rest], count - done)
        done = count
    add_to_diagonals(m, apart)
    return m


def _square(stacks: Stacks, m: Array, apart: Array, times: int) -> tuple[Array, Array]:
    """Squares m + diag(apart), where `apart` holds ones and zeros.

    A diagonal element keeps its 1 apart while it stays near 1. Adding it at once would round away a slow mode
    beside a fast one; never adding it would round away a mode that decays.
    """
    xp = stacks.xp
    for _ in range(times):
        squared = apart[:, :, None] + apart[:, None, :]
        squared *= m
        stacks.gemm(m, m, squared, beta=1.0)
        m, diagonal = squared, diagonals(squared)
        joining = apart * (xp.abs(diagonal) > 0.5)
        diagonal += joining
        apart = apart - joining
    return m, apart
