"""How kernels/skinny.cu divides a matrix among its blocks and threads."""

import math
from typing import NamedTuple

from explorer.core.arrays import Shape, ceil_div, next_power_of_two, round_up
from explorer.devices import DeviceProperties
from explorer.devices.protocol import BLOCK_COUNTERS

THREADS = 256  # in a block
_RESIDENT = 5  # blocks on an SM, by the registers that a sum typically takes
_UNSPLIT_ROUNDS = 3  # of loads; so many in turn take less time than adding up the sums of several blocks
_SHORT_ROW, _SHORT_ROW_BYTES = 32, 128  # a row in memory is short if it has at most so many elements or bytes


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


class Tiling(NamedTuple):
    """The values of the kernel's macros of the same names, and the `shares` into which each sum is split."""

    tile_q: int
    lanes_q: int
    unroll: int
    vector: int
    tile_p: int = 1
    lanes_p: int = 1
    shares: int = 1

    @property
    def groups(self) -> int:
        return THREADS // (self.lanes_p * self.lanes_q)

    def ranges(self, m: MatrixView) -> int:
        """The number of blocks across the width."""
        return ceil_div(m.width, self.lanes_q * self.tile_q)

    def rounds(self, m: MatrixView) -> int:
        """The iterations of the kernel's loop for a whole sum. In each, a thread loads `unroll` terms."""
        return ceil_div(m.depth, self.groups * self.unroll)

    def split(self, m: MatrixView, blocks: int, unsplit_rounds: int = _UNSPLIT_ROUNDS) -> "Tiling":
        """With equal shares, and as many as keep the grid within so many blocks."""
        ranges, rounds = self.ranges(m), self.rounds(m)
        if ranges > BLOCK_COUNTERS or self.groups == 1 or rounds <= unsplit_rounds or blocks < 2 * ranges:
            return self
        return self._replace(shares=ceil_div(rounds, ceil_div(rounds, blocks // ranges)))


def _power_of_two(least: int, most: int) -> int:
    return min(most, next_power_of_two(least))


def for_sums(m: MatrixView, vector: int, is_weighted: bool, props: DeviceProperties) -> Tiling:
    """Neighbouring threads read neighbouring elements."""
    row = m.depth if m.depth_fast else m.width
    if row <= _SHORT_ROW or row * m.itemsize <= _SHORT_ROW_BYTES:
        return _for_short_rows(m, vector).split(m, (2 if m.itemsize == 16 else 4) * props.sm_count)
    tile, unroll = _thread_tile(m, vector, is_weighted)
    blocks = (Tiling(tile, 1 << k, unroll, vector) for k in (range(6) if m.depth_fast else range(2, 9)))
    options = {block.split(m, per_sm * props.sm_count, 1) for block in blocks for per_sm in (0, 1, 2, 4)}
    return min(options, key=lambda tiling: (_cost(tiling, m, props), tiling))


def _thread_tile(m: MatrixView, vector: int, is_weighted: bool) -> tuple[int, int]:
    """A thread's sums, and the terms of each that it loads at once. Several sums share the loads of their weights."""
    has_nothing_to_share = vector == 1 and not is_weighted
    if m.depth_fast:
        loads = 4 if vector * m.itemsize == 16 else 16 if vector == 1 and m.itemsize < 8 else 8
        tile = 1 if m.width == 1 or (has_nothing_to_share and m.itemsize < 16) else 2
        return tile, loads // tile * vector
    tile = 8 if m.itemsize == 2 and vector > 1 else min(4, 16 // m.itemsize)
    return ceil_div(tile, 2) if has_nothing_to_share else tile, 2 if vector == 8 and not is_weighted else 4


def _cost(t: Tiling, m: MatrixView, props: DeviceProperties) -> float:
    """The part of the time that depends on the tiling, in rounds. The terms are fitted to measurements on an H200."""
    outputs = t.lanes_q * t.tile_q / THREADS
    waves = ceil_div(t.ranges(m) * t.shares, _RESIDENT * props.sm_count)
    block = ceil_div(t.rounds(m), t.shares) + (t.groups > 1) * (0.55 + 1.5 * outputs)
    contiguous_bytes = (t.groups * t.vector if m.depth_fast else t.lanes_q * t.tile_q) * m.itemsize
    scattered = 2.7e7 * m.depth * m.width * m.itemsize / props.bytes_per_s / contiguous_bytes
    return waves * block + scattered + (t.shares > 1) * (2.7 + t.shares * (0.067 * outputs + 0.0175))


def _for_short_rows(m: MatrixView, vector: int) -> Tiling:
    """A block's lanes, or its groups, cover just one row. Each thread keeps 64 to 128 bytes in flight."""
    if m.depth_fast:
        loads, most = ceil_div(m.depth, vector), 4 if vector * m.itemsize >= 8 else 8
        groups = _power_of_two(ceil_div(loads, most), THREADS) if m.depth * m.itemsize > 32 else 1
        each = min(most, ceil_div(loads, groups))
        tile = 2 if each * vector * m.itemsize > 32 else 4
        return Tiling(min(tile, m.width), THREADS // groups, each * vector, vector)
    tile = 4 if vector == 1 else max(vector, min(4, 16 // m.itemsize))
    lanes = next_power_of_two(ceil_div(m.width, tile))
    tile = min(tile, round_up(ceil_div(m.width, lanes), vector))
    unroll = min(16, max(2, (128 if vector > 1 else 64) // _power_of_two(tile * max(4 // vector, m.itemsize), 64)))
    return Tiling(tile, lanes, _power_of_two(ceil_div(m.depth, THREADS // lanes), unroll), vector)


def most_gram_columns(itemsize: int) -> int:
    """The widest Gram matrix whose sums fit in shared memory: 8×8 lanes with 4×4 tiles, or 3×3 in complex128."""
    return 32 if itemsize < 16 else 24


def for_gram(m: MatrixView, props: DeviceProperties) -> Tiling:
    vector, lanes = min(4, m.vector), _power_of_two(ceil_div(8 * m.width, most_gram_columns(m.itemsize)), 8)
    tile = round_up(ceil_div(m.width, lanes), 1 if m.depth_fast else vector)
    unroll = 8 if m.itemsize * tile <= 24 else 4 if m.itemsize <= 8 else 2
    return Tiling(tile, lanes, unroll, vector, tile, lanes).split(m, 2 * props.sm_count)
