"""Exact scaling by powers of two, which keeps a double-precision reference from overflowing or underflowing."""

import functools
import sys
from typing import Any, TypeAlias

import numpy as np

from explorer.core.arrays import Array, Module, Shape, ceil_div, isfinite, module_of, to_host
from explorer.core.dtypes import widest
from explorer.devices import cast

Exponents: TypeAlias = Any  # an int, or an array of integers that broadcasts
BAND = 1 << 20  # elements of a whole operand that are processed at a time
_ORDINARY = 128  # the squares and products of values with exponents up to this size are far from double's limits


def fetch(xp: Module, array: Array) -> Array:
    return to_host(array) if xp is np else array


def widen(xp: Module, array: Array) -> Array:
    """The values in double precision, as a new array of `xp`. Subnormal numbers are kept."""
    array, wide = fetch(xp, array), widest(array.dtype)
    return array.astype(wide) if array.dtype == wide else cast(array, wide)


def magnitudes(x: Array) -> Array:
    """Absolute values that are all finite: an infinity or a NaN counts as 0."""
    xp = module_of(x)
    return xp.where(isfinite(x), xp.minimum(xp.abs(x), sys.float_info.max), 0.0)


def exponents(xp: Module, x: Array, axes: Shape) -> Exponents:
    """The binary exponents of the largest finite values along `axes`, or 0 if x needs no scaling."""
    if x.dtype != widest(x.dtype):  # a narrower dtype is always in range
        return 0
    own, count = module_of(x), min(x.shape[axes[0]], ceil_div(x.size, BAND))
    bands = own.array_split(x, count, axes[0] % x.ndim) if count > 1 else [x]
    top = functools.reduce(own.maximum, (_largest_finite(band, axes) for band in bands))
    found = fetch(xp, tuple(own.frexp(top))[1])
    return found if int(xp.abs(found).max()) > _ORDINARY else 0


def _largest_finite(x: Array, axes: Shape) -> Array:
    top = module_of(x).abs(x).max(axis=axes, keepdims=True)
    return top if isfinite(top).all() else magnitudes(x).max(axis=axes, keepdims=True)


def ldexp(x: Array, exponent: Exponents) -> Array:
    """x·2^exponent, for real or complex x."""
    xp = module_of(x)
    if isinstance(exponent, int) and exponent == 0:
        return x
    if x.dtype.kind == "c":
        return from_parts(xp.ldexp(x.real, exponent), xp.ldexp(x.imag, exponent))
    return xp.ldexp(x, exponent)


def normalised(x: Array, axes: Shape) -> tuple[Array, Exponents]:
    """x divided by 2^exponent so that its largest values along `axes` are of an ordinary size, and that exponent."""
    exponent = exponents(module_of(x), x, axes)
    return ldexp(x, -exponent), exponent


def from_parts(real: Array, imag: Array) -> Array:
    """real + 1j·imag, without the multiplication, which would turn an infinity into NaN."""
    out = module_of(real).empty(real.shape, np.complex128)
    out.real[...], out.imag[...] = real, imag
    return out
