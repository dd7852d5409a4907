"""The reference result, a few columns at a time. The rows are filtered in bands, to save memory."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from explorer.accuracy import fft_reference
from explorer.accuracy.sampling import Index, Reference, take
from explorer.accuracy.scaling import Exponents, exponents, ldexp, normalised, widen
from explorer.accuracy.verdict import Expected, root_mean_square
from explorer.core import host
from explorer.core.arrays import Array, HostArray, Module, Shape
from explorer.core.dtypes import Arithmetic, Precision

_MIN_BAND = 1 << 18  # elements


@dataclass(frozen=True)
class Filtered(Reference):
    precision: Precision
    whole_axes: tuple[int, ...]  # the axis along which the columns run
    x: Array
    hx: Array
    hy: Array

    def cost(self, piece: Shape) -> tuple[float, float]:
        return 30 * math.prod(piece) * math.log2(math.prod(self.x.shape[-2:]) + 1), math.prod(piece)

    def expect(self, xp: Module, index: Index, arithmetic: Arithmetic) -> Expected:
        p, axes, lengths = self.precision, self.whole_axes, self.x.shape[-2:]
        images, points = take(self.x, (*index[:-2], None, None)), math.prod(lengths)
        x_exponent = exponents(xp, images, (-2, -1))
        (hx, hx_exponent), (hy, hy_exponent) = (normalised(widen(xp, h), (0,)) for h in (self.hx, self.hy))
        halfway, level, x_level = self._along_rows(xp, images, x_exponent, hx, index[-1])
        value = fft_reference.evaluate(lambda fft, x: fft.ifft(fft.fft(x, axis=-2) * hy[:, None], axis=-2), halfway, p)
        scale, exponent = level * xp.abs(hy).max(), x_exponent + hx_exponent + hy_exponent

        def sizes() -> tuple[Array, Array, Array]:
            """The sizes of x, hx and hy. Either filter may be applied last, so each counts as at least 1."""
            gains = (xp.maximum(xp.abs(widen(xp, h)).max(), 1.0) for h in (self.hx, self.hy))
            return ldexp(x_level, x_exponent), next(gains), next(gains)

        def may_overflow() -> Any:
            x_size, hx_size, hy_size = sizes()
            # A method that convolves transforms a filter by itself, however small x is.
            largest = xp.maximum(x_size * hx_size * hy_size, xp.maximum(hx_size, hy_size))
            return largest * (points * fft_reference.headroom(lengths)) > p.largest

        def underflow_error(flush: bool) -> Array:
            x_size, hx_size, hy_size = sizes()
            step = fft_reference.underflow_step(p, flush) * points
            # The first term is for values that underflow, and the second for a filter that does when it is normalised.
            return step * hx_size * hy_size + step * x_size * xp.maximum(hx_size, hy_size)

        return fft_reference.with_tolerances(
            p, value, scale, exponent, axes, 2 * lengths, points, may_overflow, underflow_error
        )

    def likely_factors(self) -> dict[str, float]:
        rows, cols = self.x.shape[-2:]
        return {f"a division by {n:,} were missing from the inverse FFTs": n for n in (rows * cols, rows, cols)}

    def _along_rows(
        self, xp: Module, images: Array, exponent: Exponents, hx: Array, cols: HostArray
    ) -> tuple[Array, Array, Array]:
        """The chosen columns after the first filter, the magnitude that sets their rounding errors, and that of x.

        The errors are proportional to x even if the filter removes x itself, and may be amplified by the filter's peak.
        They may also concentrate in a few columns, so each row is represented by its largest value.
        """
        rows = images.shape[-2]
        height = max(1, max(_MIN_BAND // math.prod(images.shape[:-2]), rows * len(cols)) // len(hx))
        columns, peaks, x_peaks = [], [], []
        with host.scipy_fft() as scipy_fft:
            fft = scipy_fft if xp is np else xp.fft
            for top in range(0, rows, height):
                band = ldexp(widen(xp, images[..., top : top + height, :]), -exponent)
                filtered = fft.ifft(fft.fft(band) * hx)
                before, after = (xp.abs(values).max(axis=-1, keepdims=True) for values in (band, filtered))
                columns.append(filtered[..., cols])
                peaks.append(xp.maximum(before * xp.abs(hx).max(), after))
                x_peaks.append(before)
        level, x_level = (root_mean_square(xp.concatenate(x, axis=-2), self.whole_axes) for x in (peaks, x_peaks))
        return xp.concatenate(columns, axis=-2), level, x_level
