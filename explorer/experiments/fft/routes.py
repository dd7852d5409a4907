"""Chooses the kernels that transform one axis, and how each divides its lines among blocks and threads."""

import math
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from explorer.core.arrays import Shape, ceil_div, round_up
from explorer.core.fft_lengths import next_fast, prime_factors
from explorer.experiments.common import block_fft

_RADIX = 25  # the largest for mixed_radix.cu, unless it is a prime
_LARGEST_PRIME = {8: 61, 16: 47}  # by itemsize; a larger butterfly does not fit in the registers
_BLUESTEIN_POINTS = 16  # a thread of bluestein.cu usually takes so many points
_LAUNCH_COST = 10  # of a second pass, in the units of `cost`
_REGISTERS = 1 << 16  # of a multiprocessor
_SECTOR, _CACHE_LINE = 32, 128  # bytes

# The few lengths that Bluestein's method pads to, as radices. Each is compiled when it is first used. In single
# precision there are enough registers to save a pass by radix 32.
_PADDED = (
    *((16, radix) for radix in (5, 6, 8, 10, 12, 13, 16, 20, 24)),
    *((16, 8, radix) for radix in (4, 5, 6, 8)),
    *((16, radix, 8) for radix in (10, 12, 16)),
    *((16, 16, radix) for radix in (10, 12, 14, 16, 18, 20, 24)),
    *((16, radix, 8, 8) for radix in (8, 9, 10, 12, 14, 16)),
    *((16, 16, radix, 8) for radix in (10, 12)),
)
_SINGLE_PADDED = {math.prod(radices): radices for radices in ((16, 32), (32, 20), (32, 24), (16, 32, 32))}


class Hardware(NamedTuple):
    itemsize: int  # of a complex number
    shared_bytes: int
    sm_count: int


class Across(IntEnum):
    """Which accesses of a pass have neighbouring lines next to each other in memory, as the columns of a matrix are."""

    NONE = 0
    LOADS = 1
    STORES = 2


class Kernel(NamedTuple):
    """A transform of `length` points in one pass. If the radices multiply to more, it is by Bluestein's method."""

    length: int
    radices: Shape

    @property
    def padded(self) -> int:
        return math.prod(self.radices)

    @property
    def is_bluestein(self) -> bool:
        return self.padded > self.length

    def line_step(self, lines: int, across: bool, itemsize: int) -> int:
        """The cells between lines in shared memory. It spreads what neighbouring threads touch over the banks."""
        cells, banks = block_fft.cells(self.radices) or self.length, 128 // itemsize
        if across and banks % lines == 0:
            return cells + (banks // lines - cells) % banks
        return cells | across

    def shared_bytes(self, lines: int, across: bool, itemsize: int) -> int:
        return lines * self.line_step(lines, across, itemsize) * itemsize

    @property
    def thread_points(self) -> int:
        """The points of a line for each of its threads."""
        largest = max(self.radices)
        return _BLUESTEIN_POINTS if self.is_bluestein and largest < 2 * _BLUESTEIN_POINTS else largest

    def max_threads(self, itemsize: int) -> int:
        """The threads for which a multiprocessor has registers. Each holds a butterfly, and needs some to work in."""
        largest = max(self.radices)
        if self.is_bluestein:
            registers = max(_BLUESTEIN_POINTS, (0.84 if itemsize == 16 else 0.7) * largest) * itemsize / 2
        else:
            registers = max(64, 5.44 * largest + 36 if itemsize == 16 else 2.5 * largest + 22)
        return max(int(_REGISTERS / registers) // 128 * 128, 256)


class Route(NamedTuple):
    """One kernel, or two for a signal that is split into a matrix of their lengths.

    If those multiply to more than the signal's length, the matrix is the padded signal of Bluestein's method. The first
    kernel then runs before and after a convolution of the second one's length.
    """

    kernels: tuple[Kernel, ...]
    paired: bool = False  # a real signal is transformed as half as many complex points

    @property
    def points(self) -> int:
        return math.prod(kernel.length for kernel in self.kernels) * (2 if self.paired else 1)


class Tiling(NamedTuple):
    lines: int  # in a block
    threads: int


def has_radices(primes: list[int], itemsize: int) -> bool:
    """Whether mixed_radix.cu takes the length with these prime factors."""
    return max(primes, default=1) <= _LARGEST_PRIME[itemsize]


@lru_cache(maxsize=4096)
def mixed_radix(n: int, across: Across, itemsize: int) -> Kernel | None:
    """The fewest radices, the largest first. With only one, a thread would load a whole line, which suits columns."""
    if not has_radices(primes := prime_factors(n), itemsize):
        return None
    large = [prime for prime in reversed(primes) if prime > _RADIX]
    options = block_fft.splits(n // math.prod(large), _RADIX)
    radices = min(options, key=lambda r: (max(len(r) + len(large), 1 if across else 2), sum(x * x for x in r)))
    return Kernel(n, (*large, *radices) or (1,))


def bluestein(n: int, inputs: int, outputs: int, itemsize: int) -> Kernel | None:
    """Only the lags between the `inputs` points that are not zero and the `outputs` that are kept must not overlap."""
    for radices in _PADDED:
        if (padded := math.prod(radices)) >= max(inputs + outputs - 1, n + 1):
            return Kernel(n, _SINGLE_PADDED.get(padded, radices) if itemsize == 8 else radices)
    return None


def tiling(kernel: Kernel, count: int, across: Across, gpu: Hardware) -> Tiling:
    """For `count` lines. Blocks are small, so that some compute while others wait for memory."""
    itemsize, most, each = gpu.itemsize, kernel.max_threads(gpu.itemsize), kernel.thread_points

    def resident(lines: int) -> int:
        return gpu.shared_bytes // kernel.shared_bytes(lines, bool(across), itemsize)

    threads = 256 if across else 64
    if kernel.is_bluestein:
        threads = 96 if itemsize == 16 else 160
    lines = max(1, min(threads * each // kernel.padded, 512, ceil_div(count, 2 * gpu.sm_count)))
    if across or kernel.is_bluestein:
        lines = 1 << (lines.bit_length() - 1)
    while not resident(lines) and lines > 1:
        lines //= 2
    # Wider accesses waste less of the memory system, and a narrow store is worse than a narrow load.
    least, wanted = ((0, 0), (_SECTOR // 2, _SECTOR), (_SECTOR, _CACHE_LINE))[across]
    while lines < count and lines * itemsize < wanted and resident(2 * lines):
        if lines * itemsize >= least and (resident(2 * lines) < 2 or 4 * lines * kernel.padded > most * each):
            break
        lines *= 2
    if (kernel.is_bluestein or not across) and resident(lines) > 1:
        most //= 2
    work = ceil_div(lines * kernel.padded, each)
    return Tiling(lines, round_up(ceil_div(work, ceil_div(work, most)), 32))


def cost(kernel: Kernel | None, across: Across, gpu: Hardware) -> float:
    """An estimate of a pass's time, where a copy takes 42. The terms are fitted to measurements on sm_90."""
    if kernel is None or kernel.shared_bytes(1, True, gpu.itemsize) > gpu.shared_bytes:
        return math.inf
    crowding = min(kernel.shared_bytes(1, False, gpu.itemsize) / gpu.shared_bytes, 0.55)  # few blocks hide less latency
    if kernel.is_bluestein:
        work = (14 + 20 * len(kernel.radices) + 60 * crowding) * kernel.padded / (2 * kernel.length)
    else:
        work = 24 + 60 * crowding + sum(4.5 + r * r / 130 * (r > _RADIX) for r in kernel.radices)
    work += across * 300 / (tiling(kernel, 1 << 30, across, gpu).lines * gpu.itemsize)
    return max(work, 40 + work / 10)


def _one_pass(n: int, inputs: int, outputs: int, across: Across, gpu: Hardware) -> Iterator[tuple[float, Kernel]]:
    for kernel in (mixed_radix(n, across, gpu.itemsize), bluestein(n, inputs, outputs, gpu.itemsize)):
        if kernel and (estimate := cost(kernel, across, gpu)) < math.inf:
            yield estimate, kernel


def candidates(
    n: int, inputs: int, outputs: int, is_real: bool, across: Across, gpu: Hardware
) -> list[tuple[float, Route]]:
    """The routes that fit the GPU, with their estimated costs."""
    found = [(estimate, Route((kernel,))) for estimate, kernel in _one_pass(n, inputs, outputs, across, gpu)]
    half = mixed_radix(n // 2, across, gpu.itemsize) if is_real and n % 2 == 0 else None
    if half and (estimate := cost(half, across, gpu)) < math.inf:
        found.append((0.65 * estimate, Route((half,), paired=True)))
    for small in (divisor for divisor in range(2, math.isqrt(n) + 1) if n % divisor == 0):
        large = n // small
        first = min(_one_pass(large, large, large, Across.LOADS, gpu), default=None)
        second = min(_one_pass(small, small, small, Across.STORES, gpu), default=None)
        if first and second:
            found.append((first[0] + second[0] + _LAUNCH_COST, Route((first[1], second[1]))))
    if not found:
        rows = Kernel(2048, (16, 16, 8))
        least = ceil_div(max(inputs + outputs - 1, n + 1), rows.length)
        if columns := mixed_radix(next_fast(least), Across.STORES, gpu.itemsize):
            found.append((0, Route((columns, rows))))
    return found


@lru_cache(maxsize=4096)
def route(n: int, inputs: int, outputs: int, is_real: bool, across: Across, gpu: Hardware) -> Route | None:
    """For a transform of n points, of which `inputs` are not zero and `outputs` are kept."""
    return min(candidates(n, inputs, outputs, is_real, across, gpu), default=(0, None))[1]
