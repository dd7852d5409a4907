"""The reference result, a few columns at a time. The rows are filtered in bands, to save memory."""

import math
from dataclasses import dataclass

import numpy as np

from explorer.accuracy.fft_reference import Spectrum
from explorer.accuracy.sampling import Index, Reference, fetch, take
from explorer.accuracy.verdict import Expected, root_mean_square
from explorer.core import host
from explorer.core.arrays import Array, Module, Shape, all_finite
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

    def finite_inputs(self) -> bool:
        return all_finite(self.x, self.hx, self.hy)

    def expect(self, xp: Module, index: Index, arithmetic: Arithmetic) -> Expected:
        halfway, level = self._along_rows(xp, index)
        axes, lengths = self.whole_axes, self.x.shape[-2:]

        def down_columns(fft: Module, x: Array, hy: Array) -> tuple[Array, Array]:
            return fft.ifft(fft.fft(x, axis=-2) * hy[:, None], axis=-2), level * xp.abs(hy).max()

        columns = Spectrum(self.precision, (halfway, self.hy), down_columns, axes, 2 * lengths, 1 / math.prod(lengths))
        return columns.expect(xp, tuple(map(np.arange, halfway.shape)), arithmetic)

    def _along_rows(self, xp: Module, index: Index) -> tuple[Array, Array]:
        """The chosen columns after the first filter, and the magnitude to which their rounding errors are proportional.

        The errors are proportional to x even if the filter removes x itself, and may be amplified by the filter's peak.
        They may also concentrate in a few columns, so each row is represented by its largest value.
        """
        import scipy.fft

        fft = scipy.fft if xp is np else xp.fft
        *batch, rows, cols = index
        hx = fetch(xp, self.hx).astype(np.complex128)
        images = math.prod(map(len, batch))
        height = max(1, max(_MIN_BAND // images, len(rows) * len(cols)) // len(hx))
        columns, peaks = [], []
        with scipy.fft.set_workers(host.cores()):
            for top in range(0, len(rows), height):
                band = fetch(xp, take(self.x, (*batch, rows[top : top + height], None))).astype(np.complex128)
                filtered = fft.ifft(fft.fft(band) * hx)
                before, after = (xp.abs(values).max(axis=-1, keepdims=True) for values in (band, filtered))
                columns.append(filtered[..., cols])
                peaks.append(xp.maximum(before * xp.abs(hx).max(), after))
        return xp.concatenate(columns, axis=-2), root_mean_square(xp.concatenate(peaks, axis=-2), self.whole_axes)
