"""gemm for operands that stay in host memory: panels go to the card, and β=1 adds up their products."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from explorer.core import progress
from explorer.core.arrays import Array, ceil_div, round_up
from explorer.devices import Card, Device
from explorer.devices.protocol import Conveyor, as_gpu
from explorer.experiments.common.blas_common import op_view
from explorer.experiments.common.method import Call, Method
from explorer.experiments.gemm.params import GemmJob

_MOST_BYTES = 2 << 30  # larger tiles gain nothing, and need as much pinned host memory
_LEAST_SIDE = 32
_LAUNCH_S = 0.25
_SLACK = 4096  # for the allocator's rounding


class Tiles(NamedTuple):
    """The sizes of what is on the card at one time."""

    entries: int
    m: int
    n: int
    k: int


def _blas_bytes(job: GemmJob) -> int:
    return min(32 << 20, job.budget // 16 // 512 * 512)


def _slot_bytes(job: GemmJob, tiles: Tiles) -> int:
    """A slot carries a panel of A and one of B, or a tile of C."""
    elements = max((tiles.m + tiles.n) * tiles.k, tiles.m * tiles.n * bool(job.params.beta))
    return tiles.entries * elements * job.output.dtype.itemsize + 512


def _device_bytes(job: GemmJob, tiles: Tiles) -> int:
    # A 16-bit tile is accumulated in float32, and narrowed once.
    per_element = job.precision.accumulator.itemsize + 2 * job.precision.is_half
    return 2 * _slot_bytes(job, tiles) + math.prod(tiles[:3]) * per_element + _blas_bytes(job) + _SLACK


def tiles_of(job: GemmJob, card: Card | None = None) -> Tiles:
    """Large tiles of C mean that A and B cross the bus few times, so k is kept the shortest side.

    On a card that drives a display, one product must also end well before the watchdog would stop it.
    """
    p = job.params
    most_flops = _LAUNCH_S * card.rate(job.precision) if card and card.watchdog else math.inf
    most_terms = most_flops / job.precision.flops_per_term
    tiles = Tiles((1, *job.output.shape[:-2])[-1], p.m, p.n, min(p.k, max(1024, (1 << 22) // max(1, p.m + p.n))))
    while _device_bytes(job, tiles) > min(job.budget, _MOST_BYTES) or math.prod(tiles) > most_terms:
        if tiles.entries > 1:
            tiles = tiles._replace(entries=ceil_div(tiles.entries, 2))
            continue
        sides = {name: side for name, side in zip("mnk", tiles[1:], strict=True) if side > _LEAST_SIDE}
        if not sides:
            break
        name = max(sides, key=lambda name: sides[name] * (4 if name == "k" else 1))
        tiles = tiles._replace(**{name: round_up(ceil_div(sides[name], 2), 16)})
    return tiles


def _cuts(length: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, length, step)]


def _places(shape: tuple[int, ...], tiles: Tiles) -> Iterator[tuple[tuple[int | slice, ...], slice, slice]]:
    """Each tile of the output: its place in the batch, its rows and its columns."""
    *outer, entries, m, n = shape
    batches = [(*place, cut) for place in np.ndindex(*outer) for cut in _cuts(entries, tiles.entries)]
    return itertools.product(batches, _cuts(m, tiles.m), _cuts(n, tiles.n))


def _prepare(job: GemmJob, device: Device) -> Call:
    p, tiles, batch = job.params, tiles_of(job, device.card()), job.output.shape[:-2] or (1,)
    shape, panels = (*batch, p.m, p.n), _cuts(p.k, tiles.k)

    def fill(conveyor: Conveyor, tile: Array, a: Array, b: Array, c: Array) -> None:
        if p.beta:
            (tile[...],) = conveyor.send(c)
        for number, panel in enumerate(panels):
            left, right = conveyor.send(a[..., panel], b[..., panel, :])
            conveyor.blas.gemm(left, right, tile, p.alpha, 1.0 if number else p.beta, p.conjugate, p.dtype == "tf32")

    def run(a: Array, b: Array, c: Array = 0) -> Array:
        a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (op_view(a, p.trans_a), op_view(b, p.trans_b)))
        c, out = np.broadcast_to(c, shape), np.empty(shape, job.output.dtype)
        places = list(_places(shape, tiles))
        sums = device.empty((math.prod(tiles[:3]),), job.precision.accumulator)
        narrowed = device.empty(sums.shape, out.dtype) if job.precision.is_half else sums
        with as_gpu(device).conveyor(_slot_bytes(job, tiles), _blas_bytes(job)) as conveyor:
            for done, (entries, rows, cols) in enumerate(places):
                progress.advance(done, len(places))
                target = out[(*entries, rows, cols)]
                tile, result = (x[: target.size].reshape(target.shape) for x in (sums, narrowed))
                fill(conveyor, tile, a[(*entries, rows)], b[entries][..., cols], c[(*entries, rows, cols)])
                if narrowed is not sums:
                    result[...] = tile
                conveyor.fetch(result, target)
        return out.reshape(job.output.shape)

    return Call(run, note=f"Tiles of {tiles.m}×{tiles.n}, panels {tiles.k} deep; its time includes the transfers.")


def _seconds(job: GemmJob, card: Card) -> float:
    return job.predicted_s(card) + job.bytes / 1e9


STREAMING = Method(
    "streaming",
    "Streamed panels",
    "Panels from host memory, accumulated with β=1, with the copies overlapping the products.",
    _prepare,
    "cuda",
    workspace=lambda job: _device_bytes(job, tiles_of(job)),
    seconds=_seconds,
    piecewise=True,
    on_host=True,
)
