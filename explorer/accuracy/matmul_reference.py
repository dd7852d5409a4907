"""The reference result for α·F₁·F₂·…·Fₙ + β·C, and its expected rounding error. See docs/accuracy.md."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from explorer.accuracy.sampling import Index, Reference, fetch, take
from explorer.accuracy.verdict import Expected
from explorer.core.arrays import Array, Module, Shape, all_finite, ceil_div, isfinite, module_of, to_host
from explorer.core.dtypes import Arithmetic, Precision, widest

# The fractions of a sum at which its partial sums are measured. They are uneven so as not to match periodic data.
_CUTS = (0.0, 0.11, 0.26, 0.43, 0.62, 0.83, 1.0)
_NUMPY_SEGMENT, _GPU_SEGMENT = 1 << 15, 1 << 19  # terms that are converted to double precision at a time
_SHORT_SUM = 256
_BAND = 1 << 20  # elements of a factor that are processed at a time
_EXACT_ELEMENTS = 1 << 23  # up to this size, a float64 job's reference is computed with extra precision


@dataclass(frozen=True)
class Product(Reference):
    """The reference for a product of stacks of matrices. The factors at the positions `conjugated` are conjugated.

    If `vector_axis` is given, that axis of the product has length 1, and the output and the addend do not have it.
    """

    precision: Precision
    factors: Sequence[Array]
    conjugated: tuple[int, ...] = ()
    alpha: float | complex = 1.0
    beta: float | complex = 0.0
    addend: Array | None = None
    vector_axis: int | None = None
    whole_axes: tuple[int, ...] = ()

    @property
    def _inner(self) -> list[int]:
        """The inner dimensions. The list is empty if no product is formed, because α or an inner dimension is 0."""
        inner = [factor.shape[-1] for factor in self.factors[:-1]]
        return inner if self.alpha != 0 and 0 not in inner else []

    @property
    def _addend(self) -> Array | None:
        """The addend, unless β is 0, in which case it is not read."""
        return self.addend if self.beta else None

    def _as_matrices(self, per_axis: Sequence[Any], filler: int | None) -> list[Any]:
        items = list(per_axis)
        if self.vector_axis is not None:
            items.insert(len(items) + 1 + self.vector_axis, filler)
        return items

    def cost(self, piece: Shape) -> tuple[float, float]:
        """The last sum is converted to double precision one segment at a time, so only part of it counts as held."""
        if not self._inner:
            return 0.0, math.prod(piece)
        *batch, rows, cols = self._as_matrices(piece, 1)
        widths, count = [*self._inner, cols], math.prod(batch)
        later = sum(k * n for k, n in itertools.pairwise(widths))  # elements of the factors after the first
        terms, read = rows * later, rows * sum(self._inner) + later
        return count * terms * self.precision.flops_per_term, count * (rows * cols + read / 4)

    def finite_inputs(self) -> bool:
        return all_finite(*(self.factors if self._inner else ()), *([] if self._addend is None else [self._addend]))

    def _wide(self, xp: Module, part: Array, position: int = -1) -> Array:
        wide = fetch(xp, part).astype(widest(part.dtype))
        return wide.conj() if position in self.conjugated else wide

    def expect(self, xp: Module, index: Index, arithmetic: Arithmetic) -> Expected:
        shape = tuple(map(len, index))
        value = xp.zeros(shape, widest(self.precision.storage))
        spread = rms = tail_coherence = added = xp.zeros(shape)
        if self._inner:
            value, peak, rms, tail_coherence = (
                xp.broadcast_to(x, self._as_matrices(shape, 1)).reshape(shape) for x in self._product(xp, index)
            )
            spread = xp.maximum(peak, rms)
            value = value if self.alpha == 1 else self.alpha * value
        if (addend := self._addend) is not None:
            addend = self.beta * self._wide(xp, take(_with_ndim(addend, len(shape)), index))
            value, added = value + addend, xp.abs(addend)
        typical, worst, largest = self._tolerances(xp, arithmetic, spread, rms, tail_coherence, added)
        return Expected(value, typical, worst, xp.maximum(largest, self._between) if self._between else largest)

    @functools.cached_property
    def _between(self) -> float:
        """An estimate of the largest element of any intermediate product of a chain, over all multiplication orders."""
        inner, count = self._inner, len(self.factors)
        if len(inner) < 2:
            return 0.0
        tops = [_largest(factor) for factor in self.factors]
        runs = ((i, j) for i, j in itertools.combinations(range(count), 2) if j - i < count - 1)
        return max(math.prod([*tops[i : j + 1], *map(math.sqrt, inner[i:j])]) for i, j in runs)

    def _product(self, xp: Module, index: Index) -> tuple[Array, Array, Array, Array]:
        """For each element: the product, its largest partial sum, the 2-norm of its terms, and the tail coherence.

        The tail coherence is `_coherence` of the last segment of the sum: 1 if its terms are all equal, and near 0 if
        they are random.
        """
        *batch, rows, cols = self._as_matrices(index, None)
        last = len(self.factors) - 1
        indices = [(*batch, rows if i == 0 else None, cols if i == last else None) for i in range(last + 1)]
        parts = [take(_with_ndim(factor, len(at)), at) for factor, at in zip(self.factors, indices, strict=True)]
        exact = self.precision.is_double and xp is np and sum(part.size for part in parts) <= _EXACT_ELEMENTS
        axes = [(-1,), *[(-2, -1)] * (last - 1), (-2,)]
        units = [self._unit(xp, part, along) for part, along in zip(parts, axes, strict=True)]
        left, left_squares = parts[0], None
        if last > 1:
            left = self._wide(xp, left, 0)
            left_squares = _squares(left, units[0])
            for position in range(1, last):
                middle = self._wide(xp, parts[position], position)
                left = np.add(*_split_matmul(left, middle)) if exact else left @ middle
                left_squares = left_squares @ _squares(middle, units[position])
        total: Any = 0.0
        correction = peak = squares = total
        for segment in _segments(left.shape[-1], _NUMPY_SEGMENT if xp is np else _GPU_SEGMENT):
            a = left[..., segment] if last > 1 else self._wide(xp, left[..., segment], 0)
            b = self._wide(xp, parts[last][..., segment, :], last)
            if exact:
                latest, low = _split_matmul(a, b)
                total, lost = _two_sum(total, latest)
                correction = correction + np.where(np.isfinite(lost), low + lost, 0)
            else:
                total = total + (latest := _matmul(a, b))
            peak = xp.maximum(peak, xp.abs(total))
            a_squares = _squares(a, units[0]) if left_squares is None else left_squares[..., segment]
            squares = squares + (latest_squares := _matmul(a_squares, _squares(b, units[last])))
        rms, latest_rms = (_root(xp, x, units) for x in (squares, latest_squares))
        paths = math.sqrt(math.prod(map(float, self._inner[:-1])) * a.shape[-1])
        return total + correction, peak, rms, _coherence(xp, xp.abs(latest), paths * latest_rms)

    def _unit(self, xp: Module, part: Array, axes: Shape) -> Array | None:
        """The scale by which to divide a factor so that its squares stay in range. Only float64 jobs need one."""
        if not self.precision.is_double:
            return None
        part_xp, count = module_of(part), min(part.shape[axes[0]], ceil_div(part.size, _BAND))
        bands = part_xp.array_split(part, count, axes[0] % part.ndim)
        tops = (part_xp.abs(band).max(axis=axes, keepdims=True) for band in bands)
        top = fetch(xp, functools.reduce(part_xp.maximum, tops))
        return xp.where((top > 1e-300) & isfinite(top), top, 1.0)

    def _tolerances(
        self, xp: Module, arithmetic: Arithmetic, spread: Array, rms: Array, tail_coherence: Array, added: Array
    ) -> tuple[Array, Array, Array]:
        p, inner, scale = self.precision, self._inner, abs(self.alpha)
        terms, paths = sum(inner), math.sqrt(math.prod(map(float, inner)))
        u = float(np.finfo(arithmetic.accumulator).eps) / 2 * (1.5 if p.is_complex else 1)
        coherence = _coherence(xp, spread, paths * rms)
        if terms > _SHORT_SUM:  # many small, similar terms at the end of a large sum are lost to rounding
            coherence = xp.maximum(coherence, tail_coherence)
        summing = u * (0.4 * math.sqrt(terms) + 0.25 * terms * coherence * xp.sqrt(coherence))
        if arithmetic.tensor_cores:
            summing = summing + u * terms / 10
        input_rounding = arithmetic.input_roundoff * len(inner)
        roundings = math.sqrt(max(len(inner), 1) + (self.alpha != 1) + 2 * bool(self.beta and inner))
        storing = 0.6 * p.roundoff * roundings * (2 if p.is_complex else 1)
        tiny = p.smallest_normal * (2 * p.roundoff * (1 + scale) if p.name == "float16" else 1 + scale * terms)
        typical = (scale * (summing + input_rounding + storing)) * spread + storing * added + tiny
        in_half = 2 * p.roundoff * math.sqrt(terms) if p.is_16bit else 0.0
        worst = (scale * (paths * (2 * u * terms + 4 * input_rounding) + in_half)) * spread + 16 * typical
        return typical, worst, max(scale, 1.0) * spread + added

    def suspect_rows(self, output: Array) -> list[Index] | None:
        """The rows in which output·r differs most from (F₁·…·Fₙ)·r, for a few random vectors r."""
        if not self._inner or self.vector_axis is not None:
            return None
        xp = module_of(output)
        probes = xp.asarray(np.random.default_rng(0).standard_normal((output.shape[-1], 4)))
        with np.errstate(all="ignore"):
            true, size = probes, xp.abs(probes)
            for position in reversed(range(len(self.factors))):
                true, size = self._apply(self.factors[position], position, true, size)
            true, size = self.alpha * true, abs(self.alpha) * size
            if (addend := self._addend) is not None:
                addend = xp.broadcast_to(addend, addend.shape[:-2] + output.shape[-2:])
                more, more_size = self._apply(addend, -1, probes, xp.abs(probes))
                true, size = true + self.beta * more, size + abs(self.beta) * more_size
            if not all_finite(true):
                return None
            gap = xp.abs(self._apply(output, -1, probes, xp.abs(probes))[0] - true).sum(axis=-1)
            score = to_host(xp.where(gap == 0, 0.0, gap / size.sum(axis=-1)))
        worst = np.argsort(np.nan_to_num(score, nan=np.inf), axis=None)[-4:]
        places = zip(*np.unravel_index(worst, score.shape), strict=True)
        return [(*(np.array([at]) for at in place), np.arange(output.shape[-1])) for place in places]

    def _apply(self, matrices: Array, position: int, vectors: Array, sizes: Array) -> tuple[Array, Array]:
        """matrices·vectors and |matrices|·sizes, converting a band of rows to double precision at a time."""
        xp, rows = module_of(matrices), matrices.shape[-2]
        band = max(1, rows * _BAND // matrices.size)
        bands = (self._wide(xp, matrices[..., top : top + band, :], position) for top in range(0, rows, band))
        products, bounds = zip(*((part @ vectors, xp.abs(part) @ sizes) for part in bands), strict=True)
        return xp.concatenate(products, axis=-2), xp.concatenate(bounds, axis=-2)


def _with_ndim(array: Array, ndim: int) -> Array:
    return array[(None,) * (ndim - array.ndim)]


def _segments(length: int, longest: int) -> list[slice]:
    cuts = {round(length * cut) for cut in _CUTS} | set(range(length, 0, -longest))
    return [slice(start, stop) for start, stop in itertools.pairwise(sorted(cuts))]


def _largest(x: Array) -> float:
    xp = module_of(x)
    bands = xp.array_split(x, min(len(x), ceil_div(x.size, _BAND)))
    return max(float(xp.abs(band.astype(widest(x.dtype))).max()) for band in bands)


def _matmul(a: Array, b: Array) -> Array:
    """a @ b. If the inner dimension is 1, broadcasting is many times faster than a batch of tiny products."""
    return a * b if a.shape[-1] == 1 else a @ b


def _squares(x: Array, unit: Array | None) -> Array:
    x = x if unit is None else x / unit
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def _root(xp: Module, squares: Array, units: Sequence[Array | None]) -> Array:
    root = math.prod((unit for unit in units if unit is not None), start=xp.sqrt(squares))
    return xp.where(isfinite(root), root, 0.0)


def _coherence(xp: Module, total: Array, most: Array) -> Array:
    """The ratio of a sum to its upper bound. It is near 1 if the terms share a sign, so that errors can add up."""
    return xp.minimum(total / xp.where(most > 0, most, xp.inf), 1.0)


def _split_matmul(a: Array, b: Array) -> tuple[Array, Array | float]:
    """a·b as an exact product of leading bits, and a small remainder (Ozaki's splitting)."""
    shift = 2.0 ** (29 + ceil_div(a.shape[-1].bit_length(), 2)) * (1 + 1j if a.dtype.kind == "c" else 1)
    a_pivot, b_pivot = shift * np.abs(a).max(-1, keepdims=True), shift * np.abs(b).max(-2, keepdims=True)
    if not (np.isfinite(a_pivot).all() and np.isfinite(b_pivot).all()):
        return a @ b, 0.0
    a_high, b_high = (a + a_pivot) - a_pivot, (b + b_pivot) - b_pivot
    return a_high @ b_high, a_high @ (b - b_high) + (a - a_high) @ b


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """a + b, and the exact rounding error of that addition."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)
