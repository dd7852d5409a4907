"""Launches kernels/skinny.cu: weighted sums of a matrix's rows, and the Gram matrix of a few columns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from explorer.core.arrays import Array, Shape, ceil_div, next_power_of_two, round_up
from explorer.core.dtypes import Precision
from explorer.devices import Device
from explorer.devices.protocol import BLOCK_COUNTERS, as_gpu, struct

SOURCE = Path(__file__).parent / "kernels" / "skinny.cu"
_THREADS, _FULL_GPU = 256, 1 << 16  # threads in a block, and enough to keep any GPU's memory busy
_UNSPLIT_ROUNDS = 3  # of loads; so many in turn take less time than adding up the sums of several blocks
_ONES, _ARRAY, _SAME = 0, 1, 2
_LONGEST_FIXED_STRIDE = 32  # longer strides are kernel arguments, so that changing a size does not recompile

Launch = Callable[..., None]  # (left, right, out, α=1, β=0, addend=None)


class MatrixView(NamedTuple):
    """A depth × width view. Its strides (`down`, `across`) and the alignment of its address are in elements."""

    depth: int
    width: int
    down: int
    across: int
    alignment: int
    itemsize: int

    @classmethod
    def of(cls, shape: Shape, strides: Shape, offset: int, itemsize: int) -> "MatrixView":
        down, across = (stride // itemsize if length > 1 else 0 for length, stride in zip(shape, strides, strict=True))
        return cls(shape[0], shape[1], down, across, math.gcd(offset, 16) // itemsize, itemsize)

    @property
    def depth_fast(self) -> bool:
        return self.width == 1 or 0 < abs(self.down) < abs(self.across)

    @property
    def vector(self) -> int:
        """The most elements that one aligned load can take."""
        if self.depth_fast:
            return math.gcd(self.alignment, self.depth, self.across) if self.down == 1 else 1
        return math.gcd(self.alignment, self.width, self.down) if self.across == 1 else 1


@dataclass(frozen=True)
class SumTiling:
    """The values of the kernel's macros of the same names. `blocks` is the blocks per SM for a long sum."""

    tile_q: int
    lanes_q: int
    unroll: int
    vector: int
    blocks: int = 4
    tile_p: int = 1
    lanes_p: int = 1

    @property
    def groups(self) -> int:
        return _THREADS // (self.lanes_p * self.lanes_q)


def _power_of_two(least: int, most: int) -> int:
    return min(most, next_power_of_two(least))


def _sum_tiling(m: MatrixView, vector: int) -> SumTiling:
    """Neighbouring threads read neighbouring elements, and each keeps 64 to 128 bytes in flight."""
    if m.depth_fast:
        loads, most = ceil_div(m.depth, vector), 4 if vector * m.itemsize >= 8 else 8
        groups = _power_of_two(ceil_div(loads, most), _THREADS) if m.depth * m.itemsize > 32 else 1
        each = min(most, ceil_div(loads, groups))
        tile = 2 if each * vector * m.itemsize > 32 else 4
        return SumTiling(min(tile, m.width), _THREADS // groups, each * vector, vector)
    tile = max(vector, min(4, 16 // m.itemsize))
    if m.depth <= 8 or (m.depth <= 32 and m.width >= _FULL_GPU * tile):  # a thread can take a whole sum
        return SumTiling(tile, _THREADS, min(4, m.depth), vector)
    # A small job's time is mostly latency. Narrow blocks take more rows at once, so that no sum has to be split.
    is_small = 64 < m.depth <= 768 and m.depth * m.width * m.itemsize <= 4 << 20
    lanes = _power_of_two(ceil_div(m.width, 4 if vector == 1 else tile), 8 if is_small else 32)
    tile = min(4, ceil_div(m.width, lanes)) if vector == 1 else min(tile, round_up(ceil_div(m.width, lanes), vector))
    unroll = min(16, max(2, (128 if vector > 1 else 64) // _power_of_two(tile * max(4 // vector, m.itemsize), 64)))
    unroll = _power_of_two(ceil_div(m.depth, _THREADS // lanes), unroll)
    return SumTiling(tile, lanes, unroll, vector, 2 if m.itemsize == 16 else 4)


def most_gram_columns(itemsize: int) -> int:
    """The widest Gram matrix whose sums fit in shared memory: 8×8 lanes with 4×4 tiles, or 3×3 in complex128."""
    return 32 if itemsize < 16 else 24


def _gram_tiling(m: MatrixView) -> SumTiling:
    vector, lanes = min(4, m.vector), _power_of_two(ceil_div(8 * m.width, most_gram_columns(m.itemsize)), 8)
    tile = round_up(ceil_div(m.width, lanes), 1 if m.depth_fast else vector)
    unroll = 8 if m.itemsize * tile <= 24 else 4 if m.itemsize <= 8 else 2
    return SumTiling(tile, lanes, unroll, vector, 2, tile, lanes)


def row_sum(device: Device, precision: Precision, conjugate: bool = False) -> Launch:
    """Returns f(weights, matrix, out, α, β, addend), which sets out = α·Σᵢ weights[i]·matrix[i] + β·addend.

    If `weights` is None, every weight is 1. The addend is a vector or a single value.
    """
    itemsize = precision.storage.itemsize

    @lru_cache(maxsize=8)
    def prepared(shape: Shape, strides: Shape, offset: int, weights: tuple[int, int] | None) -> Launch:
        matrix = MatrixView.of(shape, strides, offset, itemsize)
        left = weights and MatrixView.of((shape[0], 1), (weights[0], 0), weights[1], itemsize)
        vector = min(matrix.vector, left.vector) if left and matrix.depth_fast else matrix.vector
        kind = _ARRAY if left else _ONES
        tiling = _sum_tiling(matrix, vector)
        return _launcher(device, precision, tiling, kind, left or matrix, matrix, (False, conjugate))

    def launch(weights: Array | None, matrix: Array, out: Array, *scaling: Any) -> None:
        layout = None if weights is None else (weights.strides[0], weights.data.ptr % 16)
        work = prepared(matrix.shape, matrix.strides, matrix.data.ptr % 16, layout)
        work(matrix if weights is None else weights, matrix, out, *scaling)

    return launch


def gram(device: Device, precision: Precision, conjugate_left: bool) -> Callable[[Array, Array], None]:
    """Returns f(a, out), which sets out = āᵀ·a if `conjugate_left`, and aᵀ·ā otherwise."""

    @lru_cache(maxsize=8)
    def prepared(shape: Shape, strides: Shape, offset: int) -> Launch:
        matrix = MatrixView.of(shape, strides, offset, precision.storage.itemsize)
        conjugate = (conjugate_left, not conjugate_left) if precision.is_complex else (False, False)
        return _launcher(device, precision, _gram_tiling(matrix), _SAME, matrix, matrix, conjugate)

    return lambda a, out: prepared(a.shape, a.strides, a.data.ptr % 16)(a, a, out)


def _launcher(
    device: Device,
    precision: Precision,
    tiling: SumTiling,
    kind: int,
    left: MatrixView,
    right: MatrixView,
    conjugate: tuple[bool, bool],
) -> Launch:
    """A sum is split between blocks in equal shares, and only as far as is needed to fill the GPU."""
    fixed = tuple(s if 0 < s <= _LONGEST_FIXED_STRIDE else 0 for s in (left.down, right.down, right.across))
    macros = {name.upper(): value for name, value in vars(tiling).items() if name != "blocks"}
    kernel = device.kernel(
        SOURCE, "skinny", T=precision.storage, LEFT=kind, GROUPS=tiling.groups, DEPTH_FAST=right.depth_fast,
        FIXED=fixed, CONJ_LEFT=conjugate[0], CONJ_RIGHT=conjugate[1], **macros,
    )  # fmt: skip
    ranges = ceil_div(right.width, tiling.lanes_q * tiling.tile_q)
    rounds = ceil_div(right.depth, tiling.groups * tiling.unroll)
    can_split = ranges <= BLOCK_COUNTERS and tiling.groups > 1 and rounds > _UNSPLIT_ROUNDS
    wanted = tiling.blocks * device.properties.sm_count // ranges if can_split else 1
    shares = ceil_div(rounds, ceil_div(rounds, max(1, wanted)))
    partials = (ranges * shares * tiling.tile_p * tiling.tile_q * tiling.lanes_p * tiling.lanes_q,)
    wide, grid, block_counters = precision.accumulator, (ranges, shares), as_gpu(device).block_counters
    p = right.width if kind == _SAME else 1
    fields = right.depth, p, right.width, left.down, left.across, right.down, right.across
    plain = struct(*fields, 0)
    scalar, flags = wide.type, (np.int32(0), np.int32(1))

    def launch(a: Array, b: Array, out: Array, alpha: complex = 1.0, beta: complex = 0.0, addend: Any = None) -> None:
        sizes = struct(*fields, addend.strides[-1] // addend.itemsize) if beta and addend.size > 1 else plain
        scratch = (device.empty(partials, wide), block_counters()) if shares > 1 else (out, out)
        arrays = a, b, addend if beta else out, out, *scratch
        kernel(grid, (_THREADS,), (*arrays, sizes, scalar(alpha), scalar(beta), flags[beta != 0]))

    return launch
