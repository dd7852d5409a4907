"""The reference result for jobs made of Fourier transforms, and their expected rounding error."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from explorer.accuracy.sampling import Index, Reference, fetch, take
from explorer.accuracy.verdict import Expected, root_mean_square
from explorer.core import host
from explorer.core.arrays import Array, Module, Shape, all_finite
from explorer.core.dtypes import Arithmetic, Precision, widest
from explorer.core.fft_lengths import is_fast

_EXTENDED_ELEMENTS = 1 << 18  # up to this size, a float64 job's reference is computed in long double


@dataclass(frozen=True)
class Spectrum(Reference):
    """The reference for a transform of x, the first operand, along `whole_axes`. The other axes are a batch.

    `evaluate(fft_module, *operands)` returns the result, and the root-mean-square magnitude to which the errors are
    proportional (or None, to use that of the result). `lengths` holds the length of every 1-D transform that a value
    passes through.
    """

    precision: Precision
    operands: Sequence[Array]
    evaluate: Callable[..., tuple[Array, Array | None]]
    whole_axes: tuple[int, ...]
    lengths: Shape
    factor: float = 1.0  # applied last, so intermediate values are 1/factor times larger

    def cost(self, piece: Shape) -> tuple[float, float]:
        return 30 * math.prod(piece) * math.log2(math.prod(self.lengths) + 1), math.prod(piece)

    def finite_inputs(self) -> bool:
        return all_finite(*self.operands)

    def expect(self, xp: Module, index: Index, arithmetic: Arithmetic) -> Expected:
        x, *others = self.operands
        x = take(x, [None if axis in self.whole_axes else along for axis, along in enumerate(index)])
        extended = self.precision.is_double and xp is np and x.size <= _EXTENDED_ELEMENTS
        wide = [fetch(xp, y).astype(_working_dtype(y.dtype, extended)) for y in (x, *others)]
        if xp is np:
            import scipy.fft

            with scipy.fft.set_workers(host.cores()):
                value, scale = self.evaluate(scipy.fft, *wide)
        else:
            value, scale = self.evaluate(xp.fft, *wide)
        value = value.astype(widest(value.dtype), copy=False)
        magnitude = xp.abs(value)
        peak, is_one_transform = magnitude.max(axis=self.whole_axes, keepdims=True), scale is None
        scale = root_mean_square(magnitude, self.whole_axes) if scale is None else scale.astype(np.float64)
        # The error grows as the square root of the number of passes. A slow length takes three longer transforms.
        passes = sum(math.log2(n) * (1 if is_fast(n) else 8) for n in self.lengths)
        u, points = self.precision.roundoff, math.prod(self.lengths)
        tiny = self.precision.smallest_normal * (2 * u if self.precision.is_16bit else 1) * math.sqrt(points)
        growth = u * (1 + 0.7 * math.sqrt(passes))
        typical, max_intermediate = growth * scale + tiny, 2 * peak / min(self.factor, 1.0)
        # A large peak in the spectrum causes errors in a few bins that are proportional to the peak.
        single = growth * xp.maximum(scale, peak / 2) + tiny if is_one_transform else None
        worst = (16 + 4 * math.sqrt(passes)) * typical
        return Expected(value, typical, worst, max_intermediate, self.whole_axes, single)


def _working_dtype(dtype: np.dtype[Any], extended: bool) -> np.dtype[Any]:
    return np.result_type(dtype, np.longdouble) if extended else widest(dtype)
