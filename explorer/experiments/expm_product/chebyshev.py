"""Chebyshev series for expm(A + vB) on a box of v, and for the product of two consecutive factors.

A series is returned only if it reproduces directly computed exponentials at values that it was not fitted to.
"""

import math
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from explorer.core.arrays import Array, HostArray, round_up, to_host
from explorer.experiments.expm_product.batched_ops import MAX_TERMS, BatchedOps, as_rows
from explorer.experiments.expm_product.exponentials import TAYLOR, exponentials
from explorer.experiments.expm_product.pencil import Pencil

_TEST_POINTS = np.array([-1.0, 1.0, 0.37, -0.61, 1.0, 1.0, -0.05, -1.0])  # the error is largest at ±1


class Box(NamedTuple):
    """An interval of v for each control."""

    low: HostArray
    high: HostArray

    @property
    def centre(self) -> HostArray:
        return self.low / 2 + self.high / 2

    @property
    def radius(self) -> HostArray:
        return self.high / 2 - self.low / 2

    def holds(self, v: HostArray) -> HostArray:
        return np.asarray(((v >= self.low) & (v <= self.high)).all(axis=-1))


@dataclass(frozen=True)
class Series:
    """The sum of Tᵢ(x)·Tⱼ(y)·…·coefficients[t] over the terms t = (i, j, …).

    x, y, … are the controls' values in one or two consecutive steps, mapped from the box to [−1, 1].
    """

    box: Box
    group: int  # the number of steps that one evaluation covers: 1 or 2
    terms: HostArray
    coefficients: Array
    test_values: Array  # the values of v at which the series is tested
    expected: Array  # the directly computed results for those values
    tolerance: float

    @property
    def degree(self) -> int:
        return int(self.terms.sum(axis=1).max())

    def evaluate(self, ops: BatchedOps, v: Array, out: Array, beta: float = 0.0) -> None:
        """Adds the series at v to β·out. Values outside the box are clamped.

        The weights are real, so even a complex job needs only a real gemm.
        """
        centre, radius = (np.concatenate([x] * self.group) for x in (self.box.centre, self.box.radius))
        weights = ops.weights(v.reshape(-1, len(centre)), centre, radius + (radius == 0), self.terms)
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


def widest_intervals(pencil: Pencil) -> HostArray:
    """The widths within which each degree stays under 40, and no mode changes in size by more than a factor of e²."""
    return np.asarray(2 / np.maximum(np.maximum(pencil.norm_b / 8, len(pencil.b) * pencil.growth_b), 1e-300))


def _bounds(pencil: Pencil, radius: HostArray) -> list[HostArray]:
    """For each control, approximate bounds on what each term k adds to any mode: 2·(ρ/2)ᵏ/k!, where ρ = ‖B‖·radius.

    Each array ends at the first bound that is negligible.
    """
    found, negligible = [], pencil.roundoff / 4
    for rho in (pencil.norm_b * radius).tolist():
        bounds = [2.0]
        while bounds[-1] > negligible:
            bounds.append(bounds[-1] * rho / 2 / len(bounds))
        found.append(np.array(bounds))
    return found


def node_counts(pencil: Pencil, radius: HostArray) -> list[int]:
    return [len(bounds) for bounds in _bounds(pencil, radius)]


def term_count(counts: list[int]) -> int:
    """An estimate of the terms that matter on a grid of nodes: they fill a simplex in its corner."""
    return math.prod(count + axis for axis, count in enumerate(sorted(counts))) // math.factorial(len(counts))


def _product_rounding(pencil: Pencil) -> float:
    """The relative rounding error of one matrix product."""
    return pencil.roundoff * (1 + math.sqrt(len(pencil.a)) / 2)


def _has_small_modes(pencil: Pencil, box: Box) -> bool:
    """Whether a mode may be too small to affect a norm, although later factors may amplify it.

    If so, terms are chosen by their bounds and not by their measured norms.
    """
    return bool(pencil.growth_a + np.maximum(abs(box.low), abs(box.high)) @ pencil.growth_b > 1)


def matrices_made(nodes: int) -> int:
    return nodes + len(_TEST_POINTS)


@cache
def _transform(count: int) -> tuple[HostArray, HostArray]:
    """The Chebyshev nodes, and the matrix that maps values at those nodes to coefficients."""
    turns = np.outer(np.arange(count), 2 * np.arange(count) + 1) % (4 * count)  # exact range reduction
    cosines = np.cos(turns * (math.pi / (2 * count)))
    return cosines[1], cosines * np.r_[1, np.full(count - 1, 2)][:, None] / count


@cache
def _points(counts: tuple[int, ...]) -> HostArray:
    """A row in [−1, 1] for each node of the grid, and then for each test. The second-to-last is near the centre."""
    grid = np.stack(np.meshgrid(*(_transform(count)[0] for count in counts), indexing="ij"), axis=-1)
    others = np.delete(_TEST_POINTS, -2)
    tests = [np.insert(np.roll(others, control), -1, _TEST_POINTS[-2]) for control in range(len(counts))]
    return np.concatenate([grid.reshape(-1, len(counts)), np.transpose(tests)])


def fit(pencil: Pencil, box: Box, chunk: int) -> Series | None:
    """The series of lowest degree that is as accurate as direct computation, or None if there is none.

    At most `chunk` exponentials are computed at a time, to limit the memory.
    """
    ops, counts, real = pencil.ops, node_counts(pencil, box.radius), pencil.v.dtype
    count = math.prod(counts)
    v = ops.device.to_device(np.clip(box.centre + box.radius * _points(tuple(counts)), *box).astype(real))
    values = ops.empty((len(v), *pencil.a.shape), pencil.dtype)
    for start in range(0, len(v), chunk):
        ops.device.copy(exponentials(pencil, TAYLOR, v[start : start + chunk]), values[start : start + chunk])
    _to_coefficients(ops, values[:count], counts, values[-2])
    norms = to_host(ops.norms(values))
    if not np.isfinite(norms).all():
        return None
    # The bounds rule out terms that are only rounding error, which the last term's norm alone may underestimate.
    kept = reduce(np.multiply.outer, _bounds(pencil, box.radius)) > pencil.roundoff / 4
    if not _has_small_modes(pencil, box):
        kept &= norms[:count].reshape(counts) > max(pencil.roundoff / 4 * norms[count:].min(), 1.5 * norms[count - 1])
        kept.flat[0] = True
        for axis in range(len(counts)):  # a term is kept with all those of lower degrees
            kept = np.flip(np.logical_or.accumulate(np.flip(kept, axis), axis), axis)
    terms, chosen = np.argwhere(kept), np.flatnonzero(kept)
    if len(terms) > MAX_TERMS:
        return None
    if len(counts) == 1:
        coefficients, expected = values[: len(terms)], values[count:]
    else:  # so many terms are added smallest first, and are copied so that the grid is freed
        ranks = np.argsort(norms[chosen], kind="stable")
        terms, coefficients, expected = terms[ranks], values[ops.device.to_device(chosen[ranks])], values[count:].copy()
    # The tolerance is about twice the difference between two direct computations.
    farthest = np.maximum(abs(box.low), abs(box.high))[None] if len(counts) > 1 else np.array(box)
    tolerance = (7 * pencil.roundoff + _product_rounding(pencil)) * (1 + pencil.norms(farthest).max())
    series = Series(box, 1, terms, coefficients, v[count:], expected, tolerance)
    return series if series.passes(ops) else None


def _to_coefficients(ops: BatchedOps, values: Array, counts: list[int], typical: Array) -> None:
    """Transforms the values on a grid of nodes in place, along one axis after another.

    Subtracting a typical factor first keeps the transform's rounding error out of the higher terms.
    """
    source, target = values - typical, values
    for axis, count in enumerate(counts):
        shape = (*[math.prod(counts[:axis])] * (axis > 0), count, -1)
        transform = ops.device.to_device(_transform(count)[1].astype(values.real.dtype))
        ops.gemm(transform, as_rows(source).reshape(shape), as_rows(target).reshape(shape))
        source, target = target, source
    if source is not values:
        ops.device.copy(source, values)
    values[0] += typical


def paired(pencil: Pencil, single: Series) -> Series | None:
    """The series for the product of two factors. Its coefficients are the products CᵢCⱼ that are not negligible."""
    ops, c, length = pencil.ops, single.coefficients, len(single.terms)
    constant = int(single.terms.sum(axis=1).argmin()) * (length + 1)  # the place of C₀C₀
    products = ops.empty((length**2, *pencil.a.shape), pencil.dtype)
    ops.gemm(c[:, None], c[None], products.reshape(length, *c.shape))
    expected = ops.multiply(single.expected[::2], single.expected[1::2])
    norms = to_host(ops.norms(products))
    if not (np.isfinite(norms).all() and norms[constant] > 0):
        return None
    if _has_small_modes(pencil, single.box):
        each = zip(_bounds(pencil, single.box.radius), single.terms.T, strict=True)
        bounds = np.prod([along[degrees] for along, degrees in each], axis=0)
        norms = np.outer(bounds, bounds).ravel()
    tails = np.sqrt(np.cumsum(np.sort(norms / norms[constant]) ** 2))
    needed = int((tails > _product_rounding(pencil)).sum())
    if needed > MAX_TERMS:
        return None
    # gemm's inner loop takes 16 terms at a time, so rounding up to 16 is free. The smallest terms are added first.
    chosen = np.argsort(norms, kind="stable")[-round_up(needed, 16) :]
    terms, coefficients = (
        np.hstack(single.terms[np.array(np.divmod(chosen, length))]),
        products[ops.device.to_device(chosen)],
    )
    del products
    tolerance = 2 * single.tolerance
    series = replace(single, group=2, terms=terms, coefficients=coefficients, expected=expected, tolerance=tolerance)
    return series if series.passes(ops) else None
