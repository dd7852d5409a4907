"""expm(A + vB) over an interval of v as a Chebyshev series, and likewise the product of two neighbours.

A series is returned only if it reproduces exponentials that were computed directly, at values it was not fitted to.
"""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from explorer.core.arrays import Array, HostArray, round_up, to_host
from explorer.experiments.expm_product.batched_ops import MAX_TERMS, BatchedOps, as_rows
from explorer.experiments.expm_product.exponentials import TAYLOR, exponentials
from explorer.experiments.expm_product.pencil import Pencil

_TEST_POINTS = np.array([-1.0, 1.0, 0.37, -0.61, 1.0, 1.0, -0.05, -1.0])  # a series is worst at its ends


@dataclass(frozen=True)
class Series:
    """Σ Tᵢ(x)·Tⱼ(y)·coefficients[t] over the terms t = (i, j), with x and y the values of a group in [−1, 1]."""

    low: float
    high: float
    group: int  # the steps that one evaluation covers
    terms: HostArray
    coefficients: Array
    test_values: Array  # values of v, and
    expected: Array  # what the series should give for them
    tolerance: float

    def evaluate(self, ops: BatchedOps, v: Array, out: Array, beta: float = 0.0) -> None:
        """The weights are real, so a complex job needs only a real gemm. Values outside the interval are clamped."""
        centre, radius = _centre_and_radius(self.low, self.high)
        weights = ops.weights(v, self.group, centre, radius or 1.0, self.terms)
        ops.gemm(weights, as_rows(self.coefficients), as_rows(out), beta=beta)

    def passes(self, ops: BatchedOps) -> bool:
        """Each trial is held to its own size, so a small factor cannot hide beside a large one."""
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
    """Within it the degree stays under 40, and no mode's size changes by more than a factor of e²."""
    return 2 / max(pencil.norm_b / 8, pencil.growth_b, 1e-300)


def _bounds(pencil: Pencil, width: float) -> HostArray:
    """2·(ρ/2)ᵏ/k!, for ρ = ‖B‖·width/2: about the most that term k adds to any mode. The last is negligible."""
    bounds = [2.0]
    while bounds[-1] > pencil.roundoff / 4:
        bounds.append(bounds[-1] * pencil.norm_b * width / 4 / len(bounds))
    return np.array(bounds)


def node_count(pencil: Pencil, width: float) -> int:
    return len(_bounds(pencil, width))


def _product_rounding(pencil: Pencil) -> float:
    """The relative error that one matrix product makes anyway."""
    return pencil.roundoff * (1 + math.sqrt(len(pencil.a)) / 2)


def _has_small_modes(pencil: Pencil, low: float, high: float) -> bool:
    """Whether a mode may be too small to show in a norm, though other factors may magnify it later.

    Terms are then kept by their bounds, not by their measured sizes.
    """
    return pencil.growth_a + max(abs(low), abs(high)) * pencil.growth_b > 1


def matrices_made(nodes: int) -> int:
    return nodes + len(_TEST_POINTS)


@cache
def _transform(count: int) -> tuple[HostArray, HostArray]:
    """Chebyshev's nodes, and the matrix that takes values there to coefficients."""
    turns = np.outer(np.arange(count), 2 * np.arange(count) + 1) % (4 * count)  # reduced exactly, as integers
    cosines = np.cos(turns * (math.pi / (2 * count)))
    return cosines[1], cosines * np.r_[1, np.full(count - 1, 2)][:, None] / count


def fit(pencil: Pencil, low: float, high: float, chunk: int) -> Series | None:
    """The series of lowest degree that is as good as direct computation, or None. `chunk` bounds the memory."""
    ops, count, real = pencil.ops, node_count(pencil, high - low), pencil.v.dtype
    (centre, radius), (nodes, transform) = _centre_and_radius(low, high), _transform(count)
    v = ops.device.to_device(np.clip(centre + radius * np.r_[nodes, _TEST_POINTS], low, high).astype(real))
    values = ops.empty((len(v), *pencil.a.shape), pencil.dtype)
    for start in range(0, len(v), chunk):
        ops.device.copy(exponentials(pencil, TAYLOR, v[start : start + chunk]), values[start : start + chunk])

    # Transforming the differences from one factor keeps the transform's own rounding out of the higher terms.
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
    # About twice what two direct computations differ by.
    tolerance = (7 * pencil.roundoff + _product_rounding(pencil)) * (1 + pencil.norms(np.array([low, high])).max())
    series = Series(low, high, 1, terms, values[:length], v[count:], values[count:], tolerance)
    return series if series.passes(ops) else None


def paired(pencil: Pencil, single: Series) -> Series | None:
    """The series of E(x)·E(y), whose coefficients are those products CᵢCⱼ that are large enough to matter."""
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
    # A gemm's inner loop takes 16 terms at a time, so those up to the next multiple are free. The smallest go first.
    chosen = np.argsort(norms, kind="stable")[-round_up(needed, 16) :]
    terms, coefficients = np.stack(np.divmod(chosen, length), axis=1), products[ops.device.to_device(chosen)]
    del products
    tolerance = 2 * single.tolerance
    series = replace(single, group=2, terms=terms, coefficients=coefficients, expected=expected, tolerance=tolerance)
    return series if series.passes(ops) else None
