"""Searches the ways to divide a batch of products between blocks, by predicting the time of each of many tilings."""

import itertools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from explorer.core.arrays import ceil_div
from explorer.core.dtypes import Precision
from explorer.devices import DeviceProperties
from explorer.experiments.common.blocked.costs import Table, cycles, job_facts
from explorer.experiments.common.blocked.geometry import Products, Stack, Tiling, Variant, step, sum_bytes

MOST_PARTIAL_BYTES = 32 << 20
# The (tm, tn, threads) of the compiled variants, by the bytes of one sum.
_SCALAR = {
    4: ((1, 1, 1024), (2, 2, 1024), (4, 1, 1024), (4, 2, 1024), (4, 4, 1024), (8, 4, 640)),
    8: ((1, 1, 1024), (2, 2, 1024), (4, 1, 1024), (4, 2, 1024), (4, 4, 640)),
    16: ((1, 1, 1024), (2, 2, 1024), (4, 2, 640)),
}
_MMA = {
    4: ((2, 1, 1024), (4, 2, 1024), (6, 2, 768), (4, 4, 768), (6, 3, 640), (6, 5, 512), (4, 7, 512), (10, 3, 512)),
    8: ((2, 1, 1024), (4, 1, 1024), (2, 2, 1024), (2, 3, 1024), (2, 5, 640), (2, 7, 512), (4, 4, 512), (6, 3, 512)),
    16: ((1, 1, 1024), (1, 2, 1024), (2, 1, 1024), (2, 2, 768), (5, 1, 640), (3, 2, 640), (4, 2, 512), (3, 3, 512)),
}
# The KB of shared memory and the threads that a block aims for.
_BLOCKS = np.array([(6, 64), (12, 128), (24, 128), (24, 256), (48, 128), (48, 256), (96, 128), (96, 256)], np.float32)
_BLOCKS_PER_SM = np.arange(4, dtype=np.float32)  # that splitting k aims for; 0 leaves k whole
_MOST_THREADS, _MOST_PASSES = 512, 32
_MARGIN = 1.5  # on the estimate of shared memory, for the padding that alignment may need


def _has_mma(precision: Precision, props: DeviceProperties) -> bool:
    """Single precision uses the float64 tensor cores from compute capability 9.0, where they are as fast."""
    if precision.is_16bit:
        return props.has_tensor_cores(precision) and props.capability >= 75
    return props.fast_double and props.capability >= (80 if precision.is_double else 90)


def variants(precision: Precision, props: DeviceProperties) -> list[Variant]:
    found = [Variant(False, *sizes) for sizes in _SCALAR[sum_bytes(precision, False)]]
    return found + [Variant(True, *sizes) for sizes in _MMA[sum_bytes(precision, True)] if _has_mma(precision, props)]


def smallest_variant(precision: Precision, props: DeviceProperties) -> Variant:
    mma = _has_mma(precision, props)
    return Variant(mma, *(_MMA if mma else _SCALAR)[sum_bytes(precision, mma)][0])


def _up(x: Any, y: Any) -> Any:
    return np.ceil(x / y)


def _select(c: Table, which: Any) -> Table:
    return SimpleNamespace(**{name: values[which] for name, values in vars(c).items()})


def _sides(length: int, unit: int, most: int) -> set[int]:
    """Tile sides that divide `length` evenly. A side that is not all of it is a multiple of `unit` and of 8."""
    unit = max(unit, 8)
    parts = {1, 2, 3, *(ceil_div(length, unit << shift) for shift in range(10))}
    return {side for count in parts if (side := min(length, ceil_div(length, count * unit) * unit)) <= most}


def _tiles(p: Products, choices: list[Variant]) -> Iterator[tuple[int, ...]]:
    """The variant, whether to transpose and to fold, and the tile's least entries, rows and columns."""
    least_tm = {v.mma: min(other.tm for other in choices if other.mma == v.mma) for v in choices}
    for (index, v), (transpose, q) in itertools.product(enumerate(choices), enumerate((p, p.transposed))):
        fold = v.mma and q.batch > 1 and not q.a.entry
        oversized = (v.tm > least_tm[v.mma] and v.height >= 2 * q.m) or (v.tn > 1 and v.width >= 2 * q.n and not fold)
        if oversized or (transpose and (p.same or v.height == v.width == v.tm)):
            continue
        most = 64 if v.mma else 2048  # items
        for rows in _sides(q.m, v.height, most * v.height):
            down = ceil_div(rows, v.height)
            for cols in _sides(q.n, v.width, most // down * v.width):
                yield index, transpose, False, 1, rows, cols
            for across in (1, 2, 4, 8) if fold else ():
                if (entries := min(q.batch, across * v.width // q.n)) > 1 and across * down <= most:
                    yield index, transpose, True, entries, rows, q.n


def _tile(c: Table, stacks: tuple[Stack, Stack], rows: Any, cols: Any, itemsize: int) -> tuple[Any, Any]:
    """The bytes and the runs of one entry's tile. It is of the second stack where the products are transposed."""
    x, y = stacks
    by_columns, line = np.where(c.transpose, y.by_columns, x.by_columns), np.where(c.transpose, y.line, x.line)
    lines, length = np.where(by_columns, cols, rows), np.where(by_columns, rows, cols) * itemsize
    whole = line == length
    ragged = (line % 16 > 0) | bool(x.entry % 16 or y.entry % 16 or not x.aligned)
    entry = np.where(c.transpose, y.entry, x.entry)
    gap = 32 * ((entry != 0) & (entry != lines * length))
    return lines * np.where(whole, length, 16 * (_up(length, 16) + ragged)) + gap, np.where(whole, 1, lines)


def _conflicts(c: Table, stacks: tuple[Stack, Stack], rows: Any, itemsize: int) -> Any:
    """How many of the threads that take consecutive values of k read the same bank, if the tile is not padded."""
    x, y = stacks
    stride = np.where(c.transpose, y.col, x.col)
    width = max(4, itemsize)
    together = np.minimum(c.slices, 128 // width) * np.gcd(np.where(stride == rows * itemsize, stride, 16), 128) / 128
    return np.where((c.mma > 0) | (stride == itemsize), 1, np.maximum(1, together))


def _outlines(p: Products, precision: Precision, props: DeviceProperties) -> Table:
    """Each tile with each size of block, and as many entries as suit that size."""
    size, choices = precision.storage.itemsize, variants(precision, props)
    c = SimpleNamespace()
    c.variant, c.transpose, c.folded, c.least, c.rows, c.cols = np.array(list(_tiles(p, choices)), float).T
    table = np.array([(*v, v.height, v.width, step(v.mma, size), sum_bytes(precision, v.mma)) for v in choices], float)
    c.mma, c.tm, c.tn, c.most, c.height, c.width, c.step, c.sum_bytes = table[c.variant.astype(int)].T
    c.tiles = _up(np.where(c.transpose, p.n, p.m), c.rows) * _up(np.where(c.transpose, p.m, p.n), c.cols)
    c.own_b, c.team = ~(p.same & (c.tiles == 1)), 1 + 31 * c.mma
    c.a_stacked, c.b_stacked = (np.where(c.transpose, y.entry, x.entry) != 0 for x, y in ((p.a, p.b), (p.b, p.a)))
    c.a_bytes, c.b_bytes = _tile(c, (p.a, p.b), c.rows, p.k, size)[0], _tile(c, (p.b, p.a), c.cols, p.k, size)[0]
    c.out_bytes, c.out_runs = _tile(c, (p.out, p.out.transposed), c.rows, c.cols, size)
    # Once there are tiles enough for many waves, smaller ones only read the operands more often.
    reads = c.tiles * (c.a_bytes + c.b_bytes + c.out_bytes)
    wasteful = (p.batch * c.tiles > 16 * props.sm_count) & (reads > 3 * reads.min()) & (c.rows * c.cols < 512)
    c = _select(c, ~wasteful | (c.folded > 0))

    count = len(c.rows)
    c = _select(c, np.repeat(np.arange(count), len(_BLOCKS)))
    c.budget, c.threads = np.tile(_BLOCKS.T, count) * np.array([[1024.0], [1.0]])
    fixed = c.a_bytes * ~c.a_stacked + c.b_bytes * ~c.b_stacked
    fitting = (c.budget - fixed) // (c.a_bytes * c.a_stacked + c.b_bytes * c.b_stacked * c.own_b + c.out_bytes)
    entries = np.maximum(c.least, np.minimum(fitting, _up(p.batch * c.tiles, 2 * props.sm_count)).clip(1, p.batch))
    down, across = _up(c.rows, c.height), _up(c.cols, c.width)
    per_pass = np.where(c.folded, c.least, np.maximum(1, c.threads // (down * across * c.team)))
    c.entries = np.where(entries > per_pass, np.minimum(entries // per_pass, _MOST_PASSES) * per_pass, entries)
    c.items = down * np.where(c.folded, _up(c.entries * c.cols, c.width), c.entries * across)
    return c


def _split(c: Table, p: Products, precision: Precision, props: DeviceProperties) -> Table:
    """Each outline with all of k, and with k in shares if it has too few blocks."""
    groups = _up(p.batch, c.entries) * c.tiles
    room = min(MOST_PARTIAL_BYTES, 1.5 * precision.storage.itemsize * p.k * (p.m + p.n * (not p.same)))
    most = min(p.k // 8, room // (p.batch * p.m * p.n * precision.accumulator.itemsize))
    wanted = np.minimum(most, _BLOCKS_PER_SM[:, None] * props.sm_count // groups)
    useful = np.diff(wanted.clip(1), axis=0, prepend=0) > 0
    c = _select(c, which := np.nonzero(useful)[1])
    c.share = np.minimum(p.k, 8 * _up(p.k, 8 * wanted[useful].clip(1)))
    c.shares = _up(p.k, c.share)
    c.blocks = groups[which] * c.shares
    c.triangular = ~c.own_b & (c.mma * (c.shares > 1) * (c.entries == 1) * (1 - c.folded) > 0)
    for lower in range(1, 16 * p.same):
        c.items -= c.triangular * (lower * c.height < c.rows) * (lower * c.height // c.width)
    return c


def candidates(p: Products, precision: Precision, props: DeviceProperties) -> Table:
    """Every tiling worth considering, with what the model of its time needs."""
    c, size = _split(_outlines(p, precision, props), p, precision, props), precision.storage.itemsize
    spare = np.minimum(c.threads / (c.items * c.team), c.share / (2 * c.step))
    c.slices = 2 ** np.floor(np.log2(np.maximum(1, spare)))
    a_count, b_count = np.where(c.a_stacked, c.entries, 1), np.where(c.b_stacked, c.entries, 1) * c.own_b
    per_k, unit = (c.a_bytes * a_count + c.b_bytes * b_count) / p.k, np.maximum(8, c.slices * c.step)
    largest = np.maximum(1, c.budget // (3 * per_k * unit)) * unit
    chunk = np.minimum(c.share, _up(c.share, _up(c.share, largest) * unit) * unit)
    c.chunk = np.where(per_k * c.share <= c.budget, c.share, chunk)
    c.chunks = _up(c.share, c.chunk)
    c.stages = np.minimum(3, c.chunks + 1)
    lanes = c.items * c.slices * c.team
    c.passes = np.where((c.chunks > 1) | (lanes <= 1.5 * c.threads), 1, _up(lanes, c.threads))
    c.threads = np.maximum(32 * _up(lanes, 32 * c.passes), c.threads / 2)

    a_bytes, a_runs = _tile(c, (p.a, p.b), c.rows, c.chunk, size)
    b_bytes, b_runs = _tile(c, (p.b, p.a), c.cols, c.chunk, size)
    writes = c.entries * (c.shares == 1)
    c.a_bytes, c.b_bytes, c.out_bytes = a_bytes * a_count, b_bytes * b_count, c.out_bytes * writes
    c.a_runs, c.b_runs, c.out_runs = (
        np.where(runs > 1, runs * count, count > 0)
        for runs, count in ((a_runs, a_count), (b_runs, b_count), (c.out_runs, writes))
    )
    operands = (c.a_bytes + c.b_bytes) * np.minimum(c.stages, c.chunks)
    c.sums = c.tm * c.tn * (1 + c.mma)
    staged = np.where(c.passes > 1, operands + c.out_bytes, np.maximum(operands, c.out_bytes))
    c.shared = np.maximum(staged, (c.slices * c.team > 32) * c.threads * c.sums * c.sum_bytes)
    c.a_conflicts, c.b_conflicts = _conflicts(c, (p.a, p.b), c.rows, size), _conflicts(c, (p.b, p.a), c.cols, size)
    fits = _MARGIN * c.shared + 2048 <= props.shared_bytes
    return _select(c, fits & (c.threads <= _MOST_THREADS) & (c.passes <= _MOST_PASSES) & (c.share < 1 << 30))


def tiling(c: Table, index: int, choices: list[Variant]) -> Tiling:
    variant, *fields = (int(getattr(c, name)[index]) for name in Tiling._fields[:-1])
    return Tiling._make((choices[variant], *fields, True))


def search(p: Products, precision: Precision, props: DeviceProperties) -> Tiling:
    c = candidates(p, precision, props)
    return tiling(c, cycles(c, job_facts(p, precision), props).argmin(), variants(precision, props))
