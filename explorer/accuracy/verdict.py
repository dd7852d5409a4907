"""Compares an output with its reference, and gives a verdict. docs/accuracy.md explains the reasoning."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from explorer.core import units
from explorer.core.arrays import Array, isfinite, module_of
from explorer.core.downsample import ErrorMap
from explorer.core.dtypes import Precision
from explorer.core.records import ErrorMetrics, Status

# The largest acceptable error, as a multiple of the typical error: of one element, and of the root mean square.
ELEMENT_LIMIT = 8.0
MEAN_LIMIT = 2.5
_LOCAL_FAULT = "The likely cause is a bug at an edge or in one tile: see the error map."


@dataclass(frozen=True)
class Expected:
    """A piece of the correct result in double precision, with its expected rounding errors.

    `typical` is the error of a correct method, `worst` is the largest error that rounding can explain, and
    `max_intermediate` is the largest magnitude that occurs in the computation. Errors are averaged over the axes in
    `pooled` before they are compared. `single` is then the typical error of one element, if that is known.
    """

    value: Array
    typical: Array
    worst: Array
    max_intermediate: Array
    pooled: tuple[int, ...] = ()
    single: Array | None = None


@dataclass(frozen=True)
class ErrorStats:
    """The error statistics of some elements. The statistics of separate pieces are combined with `+`."""

    count: int = 0
    error_norm: float = 0.0
    value_norm: float = 0.0
    max_abs: float = 0.0
    error_ratio_norm: float = 0.0  # the 2-norm of error / typical error
    max_error_ratio: float = 0.0
    unexplained: int = 0  # counts elements beyond the worst case, or wrongly NaN or infinite
    too_large: int = 0  # counts elements whose correct value overflows the dtype
    overflowed: int = 0  # counts elements that fit the dtype, but whose intermediate values do not
    undefined: int = 0  # counts elements whose reference is not finite

    def __add__(self, other: "ErrorStats") -> "ErrorStats":
        merged: dict[str, Any] = {}
        for name, mine in vars(self).items():
            pair = (mine, getattr(other, name))
            merged[name] = math.hypot(*pair) if "norm" in name else max(pair) if "max" in name else sum(pair)
        return ErrorStats(**merged)

    @property
    def relative(self) -> float:
        if self.value_norm > 0:
            return self.error_norm / self.value_norm
        return math.inf if self.error_norm > 0 else 0.0

    @property
    def mean_error_ratio(self) -> float:
        return self.error_ratio_norm / math.sqrt(max(self.count, 1))


@dataclass(frozen=True)
class ElementErrors:
    stats: ErrorStats
    error: Array  # absolute; inf where the output should have been finite
    score: Array  # the higher, the more likely that the element is wrong


@dataclass(frozen=True)
class Verdict:
    status: Status
    reason: str
    error: ErrorMetrics
    map: ErrorMap | None = None


def compare(output: Array, expected: Expected, largest: float) -> ElementErrors:
    """Compares a piece of an output on its own device. `largest` is the dtype's largest finite value."""
    xp, value = module_of(output), expected.value
    with np.errstate(all="ignore"):
        got = output.astype(value.dtype, copy=False)
        error, magnitude = xp.abs(got - value), xp.abs(value)
        in_range = math.isfinite(float(error.max())) and float(magnitude.max()) <= largest
        if not in_range:
            comparable = isfinite(value) & isfinite(got)
            error, magnitude = xp.where(comparable, error, 0.0), xp.where(comparable, magnitude, 0.0)
        pooled = root_mean_square(error, expected.pooled) if expected.pooled else error
        error_ratio = xp.broadcast_to(xp.where(pooled > 0, pooled / expected.typical, 0.0), error.shape)
        peaks = error_ratio if expected.single is None else xp.fmax(error_ratio, error / expected.single)
        unexplained, counts = xp.broadcast_to(pooled > expected.worst, error.shape), [0, 0, 0]
        score = peaks
        if not in_range:
            misplaced, too_large, overflowed, undefined = _out_of_range(got, expected, largest)
            counts = [int(mask.sum()) for mask in (too_large, overflowed, undefined)]
            score = xp.where(too_large | overflowed | undefined, ELEMENT_LIMIT, peaks)
            error, unexplained = xp.where(misplaced, xp.inf, error), unexplained | misplaced
        if faults := int(unexplained.sum()):
            score = xp.where(unexplained, xp.inf, score)
        (error_norm, max_abs), value_norm = _norm_and_max(error), _norm_and_max(magnitude)[0]
        ratios = _norm_and_max(error_ratio)[0], float(peaks.max())
    stats = ErrorStats(error.size, error_norm, value_norm, max_abs, *ratios, faults, *counts)
    return ElementErrors(stats, error, score)


def _out_of_range(got: Array, expected: Expected, largest: float) -> tuple[Any, Any, Any, Any]:
    """Four masks: wrongly finite or non-finite, and then too large, overflowed and undefined, as in ErrorStats."""
    xp, value = module_of(got), expected.value
    defined, finite = isfinite(value), isfinite(got)
    part = xp.maximum(xp.abs(value.real), xp.abs(value.imag)) if value.dtype.kind == "c" else xp.abs(value)
    too_large = defined & (part > largest)
    overflowed = defined & ~finite & (expected.max_intermediate > largest * 0.99)
    return (defined != finite) & ~too_large & ~overflowed, too_large, overflowed, ~defined


def root_mean_square(magnitudes: Array, axes: tuple[int, ...]) -> Array:
    """The values are scaled first, so that their squares neither overflow nor underflow."""
    xp = module_of(magnitudes)
    top = magnitudes.max(axis=axes, keepdims=True)
    unit = xp.where((top > 0) & isfinite(top), top, 1.0)
    return unit * xp.sqrt(xp.square(magnitudes / unit).mean(axis=axes, keepdims=True))


def _norm_and_max(magnitudes: Array) -> tuple[float, float]:
    xp, top = module_of(magnitudes), float(magnitudes.max())
    if top == 0 or not math.isfinite(top):
        return top, top
    if 1e-100 < top < 1e100:
        return math.sqrt(float(xp.square(magnitudes).sum())), top
    return top * math.sqrt(float(xp.square(magnitudes / top).sum())), top


def classify(stats: ErrorStats, precision: Precision) -> tuple[Status, str]:
    """The status that these error statistics give a method, and the reason.

    The limit on the mean error is wider for few elements, because their mean varies more.
    """
    error = units.error(stats.relative)
    if stats.unexplained and math.isinf(stats.max_abs):
        return "wrong", (
            "The output has NaN or infinity in different places from NumPy's result. "
            "An element that was never written shows as NaN."
        )
    if stats.unexplained or (stats.relative > 0.1 and stats.mean_error_ratio > 10 * MEAN_LIMIT):
        cause = _likely_cause(stats, precision) if stats.relative < 1e-2 and not precision.is_16bit else ""
        return (
            "wrong",
            f"The error (up to {units.error(stats.max_abs)}) is more than rounding can explain. {cause}".strip(),
        )
    if stats.too_large or stats.overflowed:
        what = "The true result" if stats.too_large else "An intermediate value"
        return "overflow", (
            f"{what} does not fit {precision.name}, whose largest value is {precision.largest:.5g}. "
            + ("Scale the operands down." if precision.is_double else "Scale down, or use a wider dtype.")
        )
    if stats.mean_error_ratio > MEAN_LIMIT + 4 / math.sqrt(max(stats.count, 1)):
        return "imprecise", (
            f"The error, {error}, is {units.times(stats.mean_error_ratio)} the typical error of {precision.name} here. "
            + _likely_cause(stats, precision)
        )
    if stats.max_error_ratio > ELEMENT_LIMIT:
        return "imprecise", (
            f"Some elements have {units.times(stats.max_error_ratio)} the typical error of {precision.name} here. "
            + _LOCAL_FAULT
        )
    return "ok", ""


def _likely_cause(stats: ErrorStats, precision: Precision) -> str:
    relative = stats.relative
    if stats.max_error_ratio > ELEMENT_LIMIT * stats.mean_error_ratio:
        return _LOCAL_FAULT
    if precision.is_16bit:
        return "Sums are likely accumulated in 16 bits."
    if precision.is_double and relative > 1e-9:
        return "A step likely runs in single precision."
    if not precision.is_double and 5e-5 < relative < 1e-2:
        return "The inputs were likely rounded to TF32 or to 16 bits."
    return "The likely cause is a less stable algorithm, or a few dropped terms."


def error_record(stats: ErrorStats, coverage: float, note: str = "") -> ErrorMetrics:
    """The record of the error.

    The norms exclude elements that overflowed. If those are all the elements, the error is infinite, not zero.
    """
    if stats.too_large or stats.overflowed:
        if stats.value_norm == 0:
            return ErrorMetrics(relative=math.inf, max_abs=math.inf, coverage=coverage, digits=0.0, note=note)
        note = f"The error covers only the elements that stayed finite. {note}".strip()
    digits = 16.0 if stats.relative == 0 else min(16.0, max(0.0, -math.log10(stats.relative)))
    return ErrorMetrics(relative=stats.relative, max_abs=stats.max_abs, coverage=coverage, digits=digits, note=note)
