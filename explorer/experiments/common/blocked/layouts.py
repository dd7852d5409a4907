"""Lays out a block's tiles in shared memory, with the padding that best avoids bank conflicts."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from explorer.core.arrays import ceil_div, round_up
from explorer.core.dtypes import Precision
from explorer.experiments.common.blocked.geometry import Products, Stack, Tiling, step, sum_bytes

_MOST_GROWTH = 1.5  # of a tile, by padding that is optional
_LANES = np.arange(32)
_Places = tuple[NDArray[np.int64], ...]  # the entry, row and column that each lane of a warp accesses


class Layout(NamedTuple):
    """See Layout in shared_tiles.cuh."""

    pitches: tuple[int, int, int]
    merged: int
    words: int
    runs: int
    nbytes: int
    all_runs: int  # of all entries


def _span(nbytes: int, alignment: int) -> int:
    """The least pitch at which runs share no 16-byte word."""
    return round_up(nbytes, alignment) + 16 - alignment


def _options(x: Stack, entries: int, rows: int, cols: int, itemsize: int, paddings: int) -> list[Layout]:
    """The layouts with up to `paddings` different paddings, from the most runs to the fewest."""
    lines, length = (cols, rows * itemsize) if x.by_columns else (rows, cols * itemsize)
    entries, stride = entries if x.entry else 1, x.line
    alignment = math.gcd(16 if x.aligned else itemsize, x.entry)

    def layout(entry: int, line: int, merged: int, span: int) -> Layout:
        pitches = (entry, itemsize, line) if x.by_columns else (entry, line, itemsize)
        runs, words = 1 if merged else lines, ceil_div(span, 16)
        nbytes = (entries - 1) * entry * (merged < 2) + (runs - 1) * line + 16 * words + 16
        return Layout(pitches, merged, words, runs, round_up(nbytes, 16), runs * entries if merged < 2 else 1)

    def pitches(least: int, stride: int) -> range:
        first = least + (stride - least) % 16
        return range(first, first + 16 * paddings, 16)

    options = []
    if stride != length or paddings > 1:
        least = _span(length, math.gcd(alignment, stride))
        for line in pitches(least, stride):
            options.append(layout(pitches(lines * line, x.entry)[0] if x.entry else 0, line, 0, least))
    if stride == length:
        least = _span(lines * length, alignment)
        spaced = pitches(least, x.entry)[: None if entries > 1 else 1] if x.entry else [0]
        options += [layout(entry, length, 1, least) for entry in spaced]
        if x.entry == lines * length:
            options.append(layout(x.entry, length, 2, _span(entries * x.entry, alignment)))
    return options


def _bank_cycles(addresses: NDArray[np.int64], itemsize: int) -> NDArray[np.int64]:
    """For each row of 32 addresses, the cycles in which shared memory serves them."""
    width = max(4, itemsize)
    banks = 128 // width  # which is also how many lanes are served together
    words = np.sort(addresses.reshape(-1, banks) // width)
    distinct = np.ones(words.shape, bool)
    distinct[:, 1:] = words[:, 1:] > words[:, :-1]
    keys = words % banks + banks * np.arange(len(words))[:, None]
    counts = np.bincount(keys[distinct], minlength=words.size)
    return np.asarray(counts.reshape(len(addresses), -1, banks).max(2).sum(1))


def _best(x: Stack, shape: tuple[int, int, int], itemsize: int, places: _Places, accesses: float) -> Layout:
    """Weighs the bank conflicts of a warp's `accesses` against the work of the copy, and the memory taken."""
    options = _options(x, *shape, itemsize, 8)
    most = _MOST_GROWTH * min(option.nbytes for option in options)
    options = [option for option in options if option.nbytes <= most]
    clipped = np.minimum(places, np.array(shape)[:, None] - 1)
    cycles = _bank_cycles(np.array([option.pitches for option in options]) @ clipped, itemsize)
    copies = [o.words * o.all_runs * (0.4 if o.all_runs == 1 else 1.2) + o.nbytes / 10 for o in options]
    return options[int(np.argmin(accesses * cycles + copies))]


def _padded(p: Products, t: Tiling, itemsize: int) -> tuple[Layout, Layout, Layout]:
    v, items = t.variant, t.down * t.across * (1 if t.folded else t.entries)
    if t.triangular:
        items -= sum(lower * v.height // v.width for lower in range(t.down))
    if v.mma:
        entry, row, k = 0 * _LANES, _LANES // 4, _LANES % 4
        wide = t.cols if t.folded else 32
        b_places, out_places = (row // wide, row % wide, k), (2 * k // wide, row, 2 * k % wide)
        warps, reads = float(items), 2 if itemsize == 2 else 1
    else:
        item, k = np.divmod(_LANES, t.slices)
        line, col = np.divmod(item, t.across)
        entry, row = np.divmod(line, t.down)
        b_places, out_places, warps, reads = (entry, col, k), (entry, row, col), items / 32, 1
    steps = warps * reads * t.chunk / step(v.mma, itemsize)
    a = _best(p.a, (t.entries, t.rows, t.chunk), itemsize, (entry, row, k), steps * v.tm)
    b = _best(p.b, (t.entries, t.cols, t.chunk), itemsize, b_places, steps * v.tn)
    out = _best(p.out, (t.entries, t.rows, t.cols), itemsize, out_places, warps * v.tm * v.tn * (1 + v.mma))
    return a, b, out


class SharedMemory(NamedTuple):
    """The tiles of one chunk of A and of B, and of the result. Offsets and sizes are in bytes."""

    a: Layout  # it is at the start of each stage
    b: Layout
    out: Layout
    b_at: int
    out_at: int
    stage: int
    total: int


def shared_memory(p: Products, t: Tiling, precision: Precision, most_bytes: int) -> SharedMemory:
    """`p` is already transposed."""
    v, itemsize = t.variant, precision.storage.itemsize
    if t.padded:
        a, b, out = _padded(p, t, itemsize)
    else:
        shapes = (t.rows, t.chunk), (t.cols, t.chunk), (t.rows, t.cols)
        a, b, out = (_options(x, t.entries, *shape, itemsize, 1)[-1] for x, shape in zip(p[4:7], shapes, strict=True))
    b, b_at = (a, 0) if p.same and t.rows == t.cols == p.m else (b, a.nbytes)
    operands = (b_at + b.nbytes) * min(t.stages, ceil_div(t.share, t.chunk))
    out_at = operands if t.passes > 1 else 0
    sums = t.threads * v.tm * v.tn * (1 + v.mma) * sum_bytes(precision, v.mma)
    total = max(operands, (out_at + out.nbytes) * (t.share == p.k), sums * (t.slices > (1 if v.mma else 32)))
    if total > most_bytes and t.padded:
        return shared_memory(p, t._replace(padded=False), precision, most_bytes)
    return SharedMemory(a, b, out, b_at, out_at, b_at + b.nbytes, total)
