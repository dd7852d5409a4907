"""Launches kernels/skinny.cu: weighted sums of a matrix's rows, and the Gram matrix of a few columns."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from explorer.core.arrays import Array, Shape
from explorer.core.dtypes import Precision
from explorer.devices import Device
from explorer.devices.protocol import as_gpu, struct
from explorer.experiments.common.skinny_tiling import THREADS, MatrixView, Tiling, for_gram, for_sums

SOURCE = Path(__file__).parent / "kernels" / "skinny.cu"
_ONES, _ARRAY, _SAME = 0, 1, 2
_LONGEST_FIXED_STRIDE = 32  # longer strides are kernel arguments, so that changing a size does not recompile

Launch = Callable[..., None]  # (left, right, out, α=1, β=0, addend=None)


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
        tiling = for_sums(matrix, vector, left is not None, device.properties)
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
        return _launcher(device, precision, for_gram(matrix, device.properties), _SAME, matrix, matrix, conjugate)

    return lambda a, out: prepared(a.shape, a.strides, a.data.ptr % 16)(a, a, out)


def _launcher(
    device: Device,
    precision: Precision,
    tiling: Tiling,
    kind: int,
    left: MatrixView,
    right: MatrixView,
    conjugate: tuple[bool, bool],
) -> Launch:
    fixed = tuple(s if 0 < s <= _LONGEST_FIXED_STRIDE else 0 for s in (left.down, right.down, right.across))
    macros = {name.upper(): value for name, value in tiling._asdict().items() if name != "shares"}
    kernel = device.kernel(
        SOURCE, "skinny", T=precision.storage, LEFT=kind, GROUPS=tiling.groups, DEPTH_FAST=right.depth_fast,
        FIXED=fixed, CONJ_LEFT=conjugate[0], CONJ_RIGHT=conjugate[1], **macros,
    )  # fmt: skip
    ranges, shares = tiling.ranges(right), tiling.shares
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
        kernel(grid, (THREADS,), (*arrays, sizes, scalar(alpha), scalar(beta), flags[beta != 0]))

    return launch
