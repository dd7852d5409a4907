"""Which product to believe, and how far: SciPy's, unless a second algorithm shows that it is off.

SciPy scales too little for some very non-normal matrices. That strikes single steps, and elements too small to show
in a factor's norm, so only whole products can tell.
"""

import math
from dataclasses import dataclass

import numpy as np

from explorer.core.arrays import Array, to_host
from explorer.experiments.expm_product.reference import Traced, traced_product

DOUBLE = 2.0**-53
FEW_DIGITS = 0.01  # from this relative error on, estimates of it are unreliable
_AGREED, _HARMLESS = 1e-13, 1e-9
_CLEARLY = 10  # a gap of so many times the series' own spread is SciPy's error
_HALVINGS, _DEGREE = 3, 11  # at a norm of ⅛, the first neglected term is 2e-19 of the first


@dataclass(frozen=True)
class Truth:
    product: Traced
    doubt: float = 0.0  # the product's own relative error, as far as other computations show it; at most 1
    overrules_scipy: bool = False


def establish(a: Array, b: Array, v: Array, *, is_hard: bool, floor: float) -> Truth:
    """Only a hard product is computed more than once. Digits below `floor` do not count."""
    scipy = traced_product(by_scipy, a, b, v)
    if not is_hard:
        return Truth(scipy)
    series = traced_product(by_series, a, b, v)
    apart = gap(scipy, series, floor)
    if apart <= _AGREED:
        return Truth(scipy, apart)
    spread = _spread(series, a, b, v, floor)
    if apart > _CLEARLY * spread:
        return Truth(series, spread, overrules_scipy=True)
    return Truth(scipy, max(apart, spread))


def _spread(series: Traced, a: Array, b: Array, v: Array, floor: float) -> float:
    """How far the product moves when the matrices change in their last digit. One trial may be lucky."""
    rng, spread = np.random.default_rng(0), 0.0
    for _ in range(3):
        nudged = traced_product(lambda x: by_series(x + x * 2 * DOUBLE * rng.standard_normal(x.shape)), a, b, v)
        spread = max(spread, gap(nudged, series, floor))
        if not _HARMLESS < spread < FEW_DIGITS:
            break
    return spread


def gap(first: Traced, second: Traced, floor: float) -> float:
    """Relative to the larger product, or to `floor`, and at most 1. Two that are not finite agree."""
    values = [to_host(t.value[0]) for t in (first, second)]
    finite = [bool(np.isfinite(value).all()) for value in values]
    if not all(finite):
        return float(any(finite))
    exponents = [float(t.exponent[0]) if x.any() else -math.inf for t, x in zip((first, second), values, strict=True)]
    top = max(*exponents, math.log2(floor))
    x, y = (value * 2.0 ** (exponent - top) for value, exponent in zip(values, exponents, strict=True))
    return min(1.0, float(np.linalg.norm(x - y)) / max(float(np.linalg.norm(x)), float(np.linalg.norm(y)), 0.5))


def by_scipy(stack: Array) -> Array:
    """One at a time: its batched form has had faults."""
    from scipy.linalg import expm

    return np.stack([expm(x) for x in stack])


def by_series(stack: Array) -> Array:
    """Horner's rule at a tiny norm, then squaring. It judges the methods, so it must share no code with them."""
    norms, eye = np.abs(stack).sum(axis=1).max(axis=1), np.eye(stack.shape[-1])
    squarings = np.maximum(0, np.frexp(norms)[1] + _HALVINGS)
    x = stack * np.ldexp(1.0, -squarings)[:, None, None]
    rest = x / _DEGREE
    for k in range(_DEGREE - 1, 0, -1):
        rest = (x + x @ rest) / k
    # The exponential is diag(ones) + rest. A 1 goes into the rest only when that rounds nothing away.
    ones = np.ones(stack.shape[:2])
    for done in range(squarings.max()):
        todo = squarings > done
        r, d = rest[todo], ones[todo]
        r = r @ r + (d[:, :, None] + d[:, None, :]) * r
        moved = d * (np.abs(r.diagonal(axis1=1, axis2=2)) > 0.5)
        rest[todo], ones[todo] = r + moved[:, None] * eye, d - moved
    return rest + ones[:, None] * eye
