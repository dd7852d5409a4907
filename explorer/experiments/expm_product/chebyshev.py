"""Chebyshev series for expm(A + vB) on an interval of v, and for the product of two consecutive factors.

A series is returned only if it reproduces directly computed exponentials at values that it was not fitted to.
"""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from explorer.core.arrays import Array, HostArray, round_up, to_host
from explorer.experiments.expm_product.batched_ops import MAX_TERMS, BatchedOps, as_rows
from explorer.experiments.expm_product.exponentials import TAYLOR, exponentials
from explorer.experiments.expm_product.pencil import Pencil

_TEST_POINTS = np.array([-1.0, 1.0, 0.37, -0.61, 1.0, 1.0, -0.05, -1.0])  # the error is largest at ±1


@dataclass(frozen=True)
class Series:
    """The sum of Tᵢ(x)·Tⱼ(y)·coefficients[t] over the terms t = (i, j).

    x and y are one or two consecutive values of v, mapped from [low, high] to [−1, 1].
    """

    low: float
    high: float
    group: int  # the number of steps that one evaluation covers: 1 or 2
    terms: HostArray
    coefficients: Array
    test_values: Array  # the values of v at which the series is tested
    expected: Array  # the directly computed results for those values
    tolerance: float

    def evaluate(self, ops: BatchedOps, v: Array, out: Array, beta: float = 0.0) -> None:
        """Adds the series at v to β·out. Values outside the interval are clamped.

        The weights are real, so even a complex job needs only a real gemm.
        """
        centre, radius = _centre_and_radius(self.low, self.high)
        weights = ops.weights(v, self.group, centre, radius or 1.0, self.terms)
        ops.gemm(weights, as_rows(self.coefficients), as_rows(out), beta=beta)

    def passes(self, ops: BatchedOps) -> bool:
        """Tests the series.

        Each error is relative to its own factor, so that a large factor cannot mask a small one.
        """
        count = len(self.expected)
        both = ops.empty((2 * count, *self.expected.shape[1:]), self.expected.dtype)
        ops.device.copy(self.expected, both[:count])
        ops.device.copy(self.expected, both[count:])
        self.evaluate(ops, self.test_values, both[:count], beta=-1.0)
        errors, sizes = to_host(ops.norms(both)).reshape(2, count)
        return bool(np.isfinite(sizes).all() and (errors <= self.tolerance * sizes).all())


def _centre_and_radius(low: float, high: float) -> tuple[float, float]:
    return low / 2 + high / 2, high / 2 - low / 2


def widest_interval(pencil: Pencil) -> float:
    """The width within which the degree stays under 40, and no mode changes in size by more than a factor of e²."""
    return 2 / max(pencil.norm_b / 8, pencil.growth_b, 1e-300)


def _bounds(pencil: Pencil, width: float) -> HostArray:
    """Approximate bounds on what each term k adds to any mode: 2·(ρ/2)ᵏ/k!, where ρ = ‖B‖·width/2.

    The array ends at the first bound that is negligible.
    """
    bounds = [2.0]
    while bounds[-1] > pencil.roundoff / 4:
        bounds.append(bounds[-1] * pencil.norm_b * width / 4 / len(bounds))
    return np.array(bounds)


def node_count(pencil: Pencil, width: float) -> int:
    return len(_bounds(pencil, width))


def _product_rounding(pencil: Pencil) -> float:
    """The relative rounding error of one matrix product."""
    return pencil.roundoff * (1 + math.sqrt(len(pencil.a)) / 2)


def _has_small_modes(pencil: Pencil, low: float, high: float) -> bool:
    """Whether a mode may be too small to affect a norm, although later factors may amplify it.

    If so, terms are chosen by their bounds and not by their measured norms.
    """
    return pencil.growth_a + max(abs(low), abs(high)) * pencil.growth_b > 1


def matrices_made(nodes: int) -> int:
    return nodes + len(_TEST_POINTS)


@cache
def _transform(count: int) -> tuple[HostArray, HostArray]:
    """The Chebyshev nodes, and the matrix that maps values at those nodes to coefficients."""
    turns = np.outer(np.arange(count), 2 * np.arange(count) + 1) % (4 * count)  # exact range reduction
    cosines = np.cos(turns * (math.pi / (2 * count)))
    return cosines[1], cosines * np.r_[1, np.full(count - 1, 2)][:, None] / count


def fit(pencil: Pencil, low: float, high: float, chunk: int) -> Series | None:
    """The series of lowest degree that is as accurate as direct computation, or None if there is none.

    At most `chunk` exponentials are computed at a time, to limit the memory.
    """
    ops, count, real = pencil.ops, node_count(pencil, high - low), pencil.v.dtype
    (centre, radius), (nodes, transform) = _centre_and_radius(low, high), _transform(count)
    v = ops.device.to_device(np.clip(centre + radius * np.r_[nodes, _TEST_POINTS], low, high).astype(real))
    values = ops.empty((len(v), *pencil.a.shape), pencil.dtype)
    for start in range(0, len(v), chunk):
        ops.device.copy(exponentials(pencil, TAYLOR, v[start : start + chunk]), values[start : start + chunk])

    # Subtracting one factor first keeps the transform's rounding error out of the higher terms.
    differences = values[:count] - values[-2]
    ops.gemm(ops.device.to_device(transform.astype(real)), as_rows(differences), as_rows(values[:count]))
    values[0] += values[-2]
    del differences
    norms = to_host(ops.norms(values))
    if not np.isfinite(norms).all():
        return None
    negligible = max(pencil.roundoff / 4 * norms[count:].min(), 1.5 * norms[count - 1])
    length = 1 + int(np.flatnonzero(norms[:count] > negligible).max(initial=0))
    if _has_small_modes(pencil, low, high):
        length = count - 1
    terms = np.stack([np.arange(length), np.zeros(length, int)], axis=1)
    # The tolerance is about twice the difference between two direct computations.
    tolerance = (7 * pencil.roundoff + _product_rounding(pencil)) * (1 + pencil.norms(np.array([low, high])).max())
    series = Series(low, high, 1, terms, values[:length], v[count:], values[count:], tolerance)
    return series if series.passes(ops) else None


def paired(pencil: Pencil, single: Series) -> Series | None:
    """The series for the product of two factors. Its coefficients are the products CᵢCⱼ that are not negligible."""
    ops, c, length = pencil.ops, single.coefficients, len(single.terms)
    products = ops.empty((length**2, *pencil.a.shape), pencil.dtype)
    ops.gemm(c[:, None], c[None], products.reshape(length, *c.shape))
    expected = ops.multiply(single.expected[::2], single.expected[1::2])
    norms = to_host(ops.norms(products))
    if not (np.isfinite(norms).all() and norms[0] > 0):
        return None
    if _has_small_modes(pencil, single.low, single.high):
        bounds = _bounds(pencil, single.high - single.low)[:length]
        norms = np.outer(bounds, bounds).ravel()
    tails = np.sqrt(np.cumsum(np.sort(norms / norms[0]) ** 2))
    needed = int((tails > _product_rounding(pencil)).sum())
    if needed > MAX_TERMS:
        return None
    # gemm's inner loop takes 16 terms at a time, so rounding up to 16 is free. The smallest terms are added first.
    chosen = np.argsort(norms, kind="stable")[-round_up(needed, 16) :]
    terms, coefficients = np.stack(np.divmod(chosen, length), axis=1), products[ops.device.to_device(chosen)]
    del products
    tolerance = 2 * single.tolerance
    series = replace(single, group=2, terms=terms, coefficients=coefficients, expected=expected, tolerance=tolerance)
    return series if series.passes(ops) else None
