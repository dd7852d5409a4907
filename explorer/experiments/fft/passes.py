"""One pass over memory: the tables and the arguments of mixed_radix.cu and of bluestein.cu."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from explorer.core import host
from explorer.core.arrays import Array, HostArray, ceil_div
from explorer.devices import Device
from explorer.devices.protocol import struct
from explorer.experiments.common.block_fft import roots, twiddle_tables
from explorer.experiments.fft import routes
from explorer.experiments.fft.routes import Across, Hardware, Kernel, Tiling

MIXED_RADIX, BLUESTEIN = (Path(__file__).with_name(name) for name in ("mixed_radix.cu", "bluestein.cu"))
_INDICES = 3  # that a line's number splits into

Fields = list[int | HostArray]  # of a kernel's argument; an array stands for its address on the GPU
Launch = Callable[[Array, Array], None]  # from the first array to the second, which may be the same


class Form(Enum):
    """The kernels get these by name. See lines.cuh."""

    COMPLEX = auto()
    REAL = auto()
    HERMITIAN = auto()
    PAIRS = auto()
    FOLDED = auto()


class Index(NamedTuple):
    """An axis along which the lines lie side by side. Its strides are in bytes, in the source and in the target."""

    extent: int
    strides: tuple[int, int]
    is_row: bool = False


class Side(NamedTuple):
    """How a line's points are read or written. `factors` has one row, or one for each row of a split signal."""

    form: Form
    stride: int
    points: int
    longer_rows: int = 0
    factors: HostArray | None = None

    @property
    def width(self) -> int:
        return self.points + (self.longer_rows > 0)

    def times(self, factors: HostArray) -> "Side":
        factors = np.atleast_2d(factors)[:, : self.width]
        return self._replace(factors=factors if self.factors is None else self.factors * factors)


@dataclass(frozen=True)
class Pass:
    indices: Sequence[Index]
    source: Side
    target: Side
    nyquist: tuple[int, int] = (0, 0)  # the row and the point of a term that is made real, besides the first

    @property
    def count(self) -> int:
        return math.prod(index.extent for index in self.indices)

    @property
    def across(self) -> list[bool]:
        """For the source and the target, whether neighbouring lines are closer in memory than neighbouring points."""
        nearest = min((i.strides for i in self.indices if i.extent > 1), key=lambda pair: abs(pair[0]), default=None)
        return [bool(nearest and abs(nearest[i]) < abs(s.stride)) for i, s in enumerate((self.source, self.target))]


class StrideError(Exception):
    """The kernels cannot follow these strides."""


def table_precision(dtype: np.dtype[Any]) -> type[np.floating]:
    """Tables are computed with more digits than they keep, where the platform has them."""
    return np.float64 if dtype == np.complex64 else np.longdouble


def chirp(n: int, count: int, inverse: bool, dtype: np.dtype[Any]) -> HostArray:
    """exp(∓πi·k²/n) for k below `count`."""
    squares = np.arange(count, dtype=np.int64) ** 2
    return roots((-squares if inverse else squares) % (2 * n), 2 * n, table_precision(dtype))


def chirp_filter(values: HostArray, inputs: int, outputs: int, length: int) -> HostArray:
    """The spectrum of the conjugate chirp at the lags from 1 − inputs to outputs − 1, divided by its length."""
    lags = np.zeros(length, values.dtype)
    lags[:outputs], lags[length - inputs + 1 :] = values[:outputs], values[inputs - 1 : 0 : -1]
    with host.scipy_fft() as fft:
        spectrum: HostArray = fft.fft(lags.conj(), norm="forward")
    return spectrum


def _divisor(value: int) -> tuple[int, int, int]:
    shift = (value - 1).bit_length()
    return value, ceil_div(1 << (31 + shift), value), shift


class Passes:
    """Prepares launches. Each keeps its tables on the GPU for as long as it lives."""

    def __init__(self, device: Device, dtype: np.dtype[Any], gpu: Hardware) -> None:
        self.device, self.dtype, self.gpu = device, dtype, gpu
        self.table_bytes = 0

    def transform(self, kernel: Kernel, job: Pass, inverse: bool, scale: float = 1.0) -> Launch:
        if not kernel.is_bluestein:
            return self._mixed_radix(kernel, job, inverse, scale)
        values = chirp(kernel.length, kernel.length, inverse, self.dtype)
        spectrum = chirp_filter(values, job.source.width, job.target.width, kernel.padded)
        job = replace(job, source=job.source.times(values), target=job.target.times(values * scale))
        return self.convolution(kernel, job, spectrum[None])

    def convolution(self, kernel: Kernel, job: Pass, filters: HostArray) -> Launch:
        """`filters` has one spectrum, or one for each row."""
        parts, sides = kernel.radices[0], (job.source, job.target)
        used = [ceil_div(parts, 2) if 2 * side.width <= kernel.padded else parts for side in sides]
        tiles, fields = self._lines(kernel, job, [count * kernel.padded // parts for count in used])
        fields += [twiddle_tables(kernel.radices), filters, kernel.padded * (len(filters) > 1)]
        fields += self._layout(kernel, job, tiles)
        return self._launch(BLUESTEIN, "convolve_lines", kernel, job, tiles, fields, INPUTS=used[0], OUTPUTS=used[1])

    def _mixed_radix(self, kernel: Kernel, job: Pass, inverse: bool, scale: float) -> Launch:
        n, source, target = kernel.length, job.source, job.target
        if source.form == Form.FOLDED:  # folding the points as they are loaded takes registers
            kernel = kernel._replace(radices=kernel.radices[::-1])
        tiles, fields = self._lines(kernel, job, (n, n))
        fields += [twiddle_tables(kernel.radices), *self._layout(kernel, job, tiles)]
        fields += np.array([scale, -1 if inverse else 1], np.float64).view(np.int64).tolist()
        loads, stores = map(self._access, (source, target), job.across)
        return self._launch(
            MIXED_RADIX, "transform_lines", kernel, job, tiles, fields, LOADS=loads, STORES=stores,
            PADDED=source.points < {Form.PAIRS: 2 * n, Form.FOLDED: n + 1}.get(source.form, n), CUT=target.points < n,
            FROM_FACTORS=source.factors is not None, TO_FACTORS=target.factors is not None,
        )  # fmt: skip

    def _access(self, side: Side, across: bool) -> str:
        itemsize = self.gpu.itemsize // 2 if side.form in (Form.REAL, Form.PAIRS) else self.gpu.itemsize
        return "ACROSS" if across else "DENSE" if side.stride == itemsize else "STRIDED"

    def _layout(self, kernel: Kernel, job: Pass, tiles: Tiling) -> Fields:
        """The fields `line_step` and `log2_lines`."""
        return [kernel.line_step(tiles.lines, any(job.across), self.gpu.itemsize), tiles.lines.bit_length() - 1]

    def _lines(self, kernel: Kernel, job: Pass, table_widths: Sequence[int]) -> tuple[Tiling, Fields]:
        """The tiling, and the fields of lines.cuh's `Lines`. The tables of factors are padded to `table_widths`."""
        indices = sorted((index for index in job.indices if index.extent > 1), key=lambda index: abs(index.strides[0]))
        if len(indices) > _INDICES or any(
            side.width > 1 and abs(side.stride) >> 31 for side in (job.source, job.target)
        ):
            raise StrideError
        row_index = next((i for i, index in enumerate(indices) if index.is_row), _INDICES)
        is_flat = len(indices) < 2 and not any(index.is_row for index in job.indices)
        indices += [Index(1, (0, 0))] * (_INDICES - len(indices))
        tiles = routes.tiling(kernel, job.count, Across.STORES if job.across[1] else Across(job.across[0]), self.gpu)
        fields: Fields = []
        for i, side in enumerate((job.source, job.target)):
            fields += [*(index.strides[i] for index in indices), side.stride, side.points, side.longer_rows]
            if side.factors is None:
                fields += [0, 0, job.across[i]]
            else:
                table = np.zeros((len(side.factors), max(table_widths[i], side.factors.shape[1])), self.dtype)
                table[:, : side.factors.shape[1]] = side.factors
                fields += [table, table.shape[1] * (len(table) > 1), job.across[i]]
        fields += [job.count, tiles.lines, *_divisor(indices[0].extent), *_divisor(indices[1].extent)]
        return tiles, [*fields, row_index, is_flat, *job.nyquist]

    def _launch(
        self, source: Path, name: str, kernel: Kernel, job: Pass, tiles: Tiling, fields: Fields, **defines: object
    ) -> Launch:
        itemsize = self.gpu.itemsize
        defines |= {"RADICES": kernel.radices, "FROM": job.source.form.name, "TO": job.target.form.name}
        launch = self.device.kernel(source, name, T=self.dtype, THREADS=kernel.max_threads(itemsize), **defines)
        grid, block = (ceil_div(job.count, tiles.lines),), (tiles.threads,)
        shared = kernel.shared_bytes(tiles.lines, any(job.across), itemsize)
        argument, tables = self._argument(fields)

        def run(x: Array, out: Array, owned: Array = tables) -> None:
            launch(grid, block, (x, out, argument), shared)

        return run

    def _argument(self, fields: Fields) -> tuple[Array, Array]:
        """Uploads the tables in one piece. Returns the argument, with their addresses filled in, and the tables."""
        packed, offsets = bytearray(), {}
        for i, table in enumerate(fields):
            if isinstance(table, np.ndarray):
                offsets[i] = len(packed)
                packed += table.astype(self.dtype, copy=False).tobytes()
                packed += bytes(128 - len(packed) % 128)  # so that the upload is never empty
        tables = self.device.to_device(np.frombuffer(packed, np.uint8))
        self.table_bytes += len(packed)
        numbers = (tables.data.ptr + offsets[i] if i in offsets else int(field) for i, field in enumerate(fields))
        return struct(*numbers), tables
