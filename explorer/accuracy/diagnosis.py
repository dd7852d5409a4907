"""Says where a bad output is wrong, and what pattern its errors have.

A pattern is named only if it accounts for every element that was looked at, and could hardly do so by chance. All of
this works on host copies of one block of the output, and none of it affects the status.
"""

import cmath
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from explorer.accuracy.regions import Index, Region, region_of
from explorer.core import units
from explorer.core.arrays import Array, HostArray, Shape, to_host
from explorer.core.downsample import DisplayAxes
from explorer.core.dtypes import widest
from explorer.core.records import WorstElement

# A wrong element that lands within the allowed error of a prediction is log₂(its error / allowed) bits of evidence.
_NEEDED_BITS, _MOST_BITS_EACH = 13.0, 14.0
_EXPLAINED = 0.25  # a prediction may leave this share of the error unexplained, if that is within the allowed error
_CONTRAST = 10  # errors are confined to a region only if they are this much larger than any outside it
_SOLID = 0.9  # the share of a region that must be wrong, if the region is most of the output
_FEW = 8  # fewer elements than this may be 0 by coincidence
_BIAS = 0.01  # rounding can scale sums of one sign by up to this much
_NEARBY = 4  # positions along each axis, in the few elements on which a mistake is tried first


class Pattern(NamedTuple):
    text: str = ""  # empty if none was found
    extent: str = ""  # how many elements are wrong, or how many were looked at


@dataclass(frozen=True)
class Block:
    """The elements output[np.ix_(*index)], beside their correct values."""

    index: Index
    got: HostArray  # of the same dtype as `value`
    value: HostArray
    error: HostArray  # absolute; inf for a misplaced infinity or NaN
    allowed: HostArray

    @cached_property
    def bad(self) -> HostArray:
        return np.asarray((self.error > self.allowed) | np.isinf(self.error))

    @cached_property
    def excess(self) -> HostArray:
        """Each error as a multiple of the allowed error."""
        with np.errstate(all="ignore"):
            return np.where(np.isinf(self.error), np.inf, np.fmax(self.error / self.allowed, 0.0))

    @cached_property
    def worst(self) -> WorstElement:
        place = self._argmax(np.where(self.excess == self.excess.max(), self.error, -1.0))
        got, value = (_number(x[place]) for x in (self.got, self.value))
        index = tuple(int(along[at]) for along, at in zip(self.index, place, strict=True))
        return WorstElement(index=index, got=got, expected=value, allowed=float(self.allowed[place]))

    @property
    def severity(self) -> tuple[float, float]:
        return float(self.excess.max()), float(self.error.max())

    def without(self, mask: HostArray) -> "Block":
        """The block with the masked elements counted as unknown, so that any prediction fits them."""
        return replace(self, error=np.where(mask, 0.0, self.error), allowed=np.where(mask, np.inf, self.allowed))

    def near_worst(self, whole_axes: Shape) -> "Block":
        """A few elements of the last two axes, among them the worst."""
        shape = self.got.shape
        reach = [_NEARBY if axis >= len(shape) - 2 else 1 for axis in range(len(shape))]
        return self._part(
            np.arange(shape[axis]) if axis in whole_axes else np.arange(max(0, at + 1 - reach[axis]), at + 1)
            for axis, at in enumerate(self._argmax(self.excess))
        )

    def thinned(self, most: int) -> "Block":
        """About `most` elements: evenly spaced ones, and those at the end of each axis."""
        counts = list(self.got.shape)
        while math.prod(counts) > most:
            counts[counts.index(max(counts))] //= 2
        return self._part(
            np.union1d(np.linspace(0, length - 1, count).astype(int), np.arange(length - 1 - count // 8, length))
            for length, count in zip(self.got.shape, counts, strict=True)
        )

    def _part(self, chosen: Iterable[HostArray]) -> "Block":
        grid = np.ix_(*chosen)
        index = tuple(along[at.ravel()] for along, at in zip(self.index, grid, strict=True))
        return Block(index, self.got[grid], self.value[grid], self.error[grid], self.allowed[grid])

    def matches(self, got: HostArray, predicted: HostArray, allowed: HostArray | None = None) -> bool:
        """Whether `got` is within the allowed error of `predicted` everywhere, and far closer than to the truth."""
        allowed = self.allowed if allowed is None else allowed
        known = np.isfinite(self.allowed) & np.isfinite(self.value)
        residual, error = np.abs(got - predicted)[known], self.error[known]
        if not (error.size and (residual <= allowed[known]).all() and 0 < (top := error.max()) < np.inf):
            return False
        return bool(np.linalg.norm(residual / top) <= _EXPLAINED * np.linalg.norm(error / top))

    def is_evidence(self, allowed: HostArray | None = None, choices: int = 1, fitted: int = 0) -> bool:
        """Whether a match would be no accident, for the best of some `choices` or with some numbers `fitted`."""
        allowed = self.allowed if allowed is None else np.maximum(allowed, self.allowed)
        errors, first = np.unique(self.error[self.bad][:4096], return_index=True)  # equal ones count once
        bits = np.sort(np.clip(np.log2(errors / allowed[self.bad][first]), 0, _MOST_BITS_EACH))
        return bool(bits[: max(0, len(bits) - fitted)].sum() >= _NEEDED_BITS + math.log2(choices))

    def _argmax(self, x: HostArray) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(x.argmax(), x.shape)))


def reason(opening: str, likely_cause: str, worst: WorstElement, pattern: Pattern) -> str:
    """The whole reason for a bad verdict. A pattern that was found replaces the guess at a cause."""
    got, expected = (complex(*x) if isinstance(x, tuple) else x for x in (worst.got, worst.expected))
    digits = next((n for n in range(2, 15) if f"{got:.{n}g}" != f"{expected:.{n}g}"), 15) + 2
    allowed = f"an error of {units.error(worst.allowed)} is allowed" if worst.allowed > 0 else "it must be exact"
    element = f"The worst element, {list(worst.index)}, is {got:.{digits}g} where {expected:.{digits}g} is expected"
    element += f", and {allowed}." if cmath.isfinite(got) and cmath.isfinite(expected) else "."
    return " ".join(filter(None, [opening, pattern.text or likely_cause, element, pattern.extent]))


def find_pattern(
    block: Block,
    output: Array,
    display: DisplayAxes,
    factors: Mapping[str, float],
    mistakes: Callable[[Block], Sequence[str]] = lambda block: (),
) -> Pattern:
    """`factors` are the scales that likely mistakes give. `mistakes` names the other mistakes that fit a block."""
    wrong, is_whole = int(block.bad.sum()), block.got.size == output.size
    if not wrong:
        return Pattern()
    text, rest = _never_written(block, display)
    if rest.bad.any():
        how = _transformed(rest, output, display, factors) or _scaled_or_mistaken(rest, mistakes)
        if text:
            text += f" Elsewhere, {how}." if how else " Other elements are wrong too."
        else:
            text = f"{how[0].upper()}{how[1:]}." if how else _place(block, display)
    if text:
        return Pattern(text, "" if is_whole else f"The pattern is from a sample of {block.got.size:,} elements.")
    count = f"All {wrong:,}" if wrong == output.size else f"{wrong:,} of the {output.size:,}"
    return Pattern("", f"{count} elements are outside the tolerance." if is_whole and wrong > 1 else "")


def regions(block: Block, shape: Shape) -> list[Region]:
    """The regions that a pattern may name. A closer look at their edges makes it exact."""
    return [region for mask in (_blank(block), block.bad) if (region := region_of(mask, block.index, shape))]


def _blank(block: Block) -> HostArray:
    """The wrong elements that hold what a new array holds: NaN, or else 0."""
    nan = block.bad & np.isnan(block.got)
    return np.asarray(nan if nan.any() else block.bad & (block.got == 0))


def _never_written(block: Block, display: DisplayAxes) -> tuple[str, Block]:
    """The sentence on any part of the output that looks unwritten, and the block without that part."""
    blank = _blank(block)
    count, is_nan = int(blank.sum()), bool(np.isnan(block.got[blank]).any())
    value, holds_it = ("NaN", np.isnan(block.got)) if is_nan else ("0", block.got == 0)
    other = ", or came from uninitialised memory" * is_nan
    if count and holds_it.all():
        return f"The whole output is {value}, as if it were never written{other}.", block.without(blank)
    is_only_fault = count == block.bad.sum()
    if count < (1 if is_nan else 2 if is_only_fault else _FEW):
        return "", block
    region = region_of(blank, block.index, display.shape)
    if region and count > 1 and holds_it[inside := region.mask(block.index)].all():
        where = region.words(display, block.index)
        return f"The output is {value} in {where}, as if it were never written there{other}.", block.without(inside)
    if is_only_fault and count == 1:
        return f"Only one element is wrong. It is NaN, as if it were never written{other}.", block.without(blank)
    if is_only_fault:
        return f"The wrong elements are all {value}, as if they were never written{other}.", block.without(blank)
    return "", block


def _place(block: Block, display: DisplayAxes) -> str:
    region = region_of(block.bad, block.index, display.shape)
    if region is None:
        return ""
    outside = ~region.mask(block.index)
    is_scattered = block.bad[~outside].mean() < _SOLID
    if outside.mean() < 0.5 and (is_scattered or np.count_nonzero(block.value[outside]) < 2 * _FEW):
        return ""  # the few elements outside may be right by chance
    for sizes, contrast in ((block.excess, _CONTRAST), (block.error, 1)):
        if np.median(sizes[block.bad]) < contrast * sizes[outside].max(initial=0):
            return ""
    if block.bad.sum() == 1:
        return "Only one element is wrong."
    return f"The errors are only in {region.words(display, block.index)}."


def _transformed(block: Block, output: Array, display: DisplayAxes, factors: Mapping[str, float]) -> str:
    """Says so if the output is the correct result conjugated, transposed, or scaled by one of the likely factors."""
    if not block.is_evidence():
        return ""
    if block.matches(block.got, block.value.conj()):
        return "the output is the complex conjugate of the correct result"
    if display.axes == (output.ndim - 2, output.ndim - 1) and min(output.shape[-2:]) > 1:
        got, is_square = _read_by_columns(output, block.index), output.shape[-2] == output.shape[-1]
        what = "transposed" if is_square else "written in column-major order"
        if block.matches(got, block.value):
            return f"the output is the correct result, {what}"
        if block.matches(got, block.value.conj()):
            return f"the output is the correct result, conjugated and {what}"
    for cause, factor in factors.items():
        allowed = abs(factor) * block.allowed
        if block.matches(block.got, factor * block.value, allowed) and block.is_evidence(allowed, len(factors)):
            return f"the output is {factor:.8g} times the correct result, as if {cause}"
    return ""


def _scaled_or_mistaken(block: Block, mistakes: Callable[[Block], Sequence[str]]) -> str:
    """On some data a mistake only scales the result. The scale is then certain, and the mistake is not."""
    factor = _fitted_factor(block)
    if factor is None:
        causes = mistakes(block)
        return f"the output is as if {', or as if '.join(causes)}" if causes else ""
    is_bias = abs(factor - 1) < _BIAS and ((block.value.real >= 0).all() or (block.value.real <= 0).all())
    if is_bias or not block.is_evidence(abs(factor) * block.allowed, fitted=1):
        return ""
    return f"the output is {factor:.15g} times the correct result"


def _fitted_factor(block: Block) -> complex | None:
    """The factor with the fewest digits by which the correct result gives the output. None if one element is all."""
    known = np.isfinite(block.allowed) & np.isfinite(block.value)
    if known.sum() < 2 or not (top := np.abs(block.value[known]).max()):
        return None
    value, got = block.value[known] / top, block.got[known] / top
    fitted = complex(np.vdot(value, got) / np.vdot(value, value))

    def fits(factor: complex) -> bool:
        return block.matches(block.got, factor * block.value, abs(factor) * block.allowed)

    def rounded(digits: int) -> complex:
        places = digits - 1 - math.floor(math.log10(abs(fitted)))
        factor = complex(round(fitted.real, places) + 0.0, round(fitted.imag, places))
        return factor if factor.imag else factor.real

    if not (fitted and cmath.isfinite(fitted) and (fits(fitted) or fits(rounded(6)))):
        return None
    return next(filter(fits, map(rounded, range(1, 16))), None)


def _read_by_columns(output: Array, index: Index) -> HostArray:
    """The elements at `index`, if each matrix of the output was filled one column after another."""
    *batch, rows, cols = np.ix_(*index)
    places = np.broadcast_arrays(*batch, *np.divmod(cols * output.shape[-2] + rows, output.shape[-1]))
    found = to_host(output[tuple(np.ravel(along) for along in places)])
    return found.astype(widest(found.dtype)).reshape(places[0].shape)


def _number(x: Any) -> float | tuple[float, float]:
    return (float(x.real), float(x.imag)) if np.iscomplexobj(x) else float(x)
