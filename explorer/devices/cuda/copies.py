"""Launches kernels/copies.cu: casts that keep subnormal numbers, and broadcasts and transposes at full bandwidth."""

import math
from typing import Any

import cupy
import numpy as np

from explorer.core.arrays import Array, Shape, ceil_div, raw
from explorer.core.dtypes import BFLOAT16, FLOAT8, real_dtype
from explorer.devices.cuda.compiler import KERNELS, load

_SOURCE = KERNELS / "copies.cu"
_WORDS = {2: "short", 4: "int", 8: "uint2", 16: "uint4"}
_FLUSHED = (BFLOAT16, np.dtype("float32"), np.dtype("float64"))  # CuPy's casts between these lose subnormals


def cast(x: Array, dtype: np.dtype[Any]) -> Array:
    """Like `x.astype(dtype, copy=False)`, which in CuPy flushes float32's subnormal numbers to zero, and lacks fp8."""
    if x.dtype in FLOAT8 or dtype in FLOAT8:
        return x if x.dtype == dtype else _cast_float8(x, dtype)
    source, target = real_dtype(x.dtype), real_dtype(dtype)
    if source == target or source not in _FLUSHED or target not in _FLUSHED or not x.size:
        return x.astype(dtype, copy=False)
    if x.flags.f_contiguous and not x.flags.c_contiguous:
        return cast(x.T, dtype).T
    x = x if x.flags.c_contiguous else x.copy("C")
    out: Array = cupy.ndarray(x.shape, dtype if x.dtype.kind == "c" else target)
    count = out.nbytes // target.itemsize
    load(_SOURCE, "convert", FROM=source, TO=target)((ceil_div(count, 1024),), (256,), (x, out, np.int64(count)))
    return out.astype(dtype, copy=False)


def _cast_float8(x: Array, dtype: np.dtype[Any]) -> Array:
    narrow, wide = (x.dtype, dtype) if x.dtype in FLOAT8 else (dtype, x.dtype)
    if wide not in (*_FLUSHED, np.dtype("float16")):
        return cast(cast(x, np.dtype("float32")), dtype)
    if x.flags.f_contiguous and not x.flags.c_contiguous:
        return _cast_float8(x.T, dtype).T
    source = raw(x) if x.flags.c_contiguous else raw(x).copy("C")
    out: Array = cupy.ndarray(x.shape, wide if dtype == wide else np.uint8)
    name, mantissa = "from_float8" if dtype == wide else "to_float8", 3 if narrow == FLOAT8[0] else 2
    if x.size:
        launch = load(KERNELS / "float8.cu", name, T=wide, MANTISSA=mantissa)
        launch((ceil_div(x.size * wide.itemsize, 16 * 256),), (256,), (source, out, np.int64(x.size)))
    return out.view(dtype)


def assign(out: Array, x: Array) -> None:
    """`out[...] = x` for a packed `out` of x's dtype. It is quickest where x is a row or a matrix that repeats."""
    if not (x.flags.c_contiguous and out.shape[out.ndim - x.ndim :] == x.shape and 0 < x.size < out.size):
        out[...] = x
        return
    word = math.gcd(16, x.nbytes, x.data.ptr, out.data.ptr)
    count, launch = out.nbytes // word, load(_SOURCE, "repeat_row", ROW_WORD=_WORDS[word])
    launch((ceil_div(count, 1024),), (256,), (x, out, np.int64(count), np.int64(x.nbytes // word)))


def transposed(x: Array, order: Shape) -> Array:
    """`x.transpose(order)`, packed and aligned. It is quickest for a packed x of which one run of axes moves last."""
    moved, same = x.transpose(order), tuple(range(x.ndim))
    start, stop = next((i for i in same if order[i] != i), x.ndim), order[-1] + 1
    rows, cols = math.prod(x.shape[start:stop]), math.prod(x.shape[stop:])
    if moved.flags.c_contiguous and x.data.ptr % 16 == 0:
        return moved
    if not x.flags.c_contiguous or order != same[:start] + same[stop:] + same[start:stop] or min(rows, cols) < 8:
        return moved.copy("C")
    out: Array = cupy.ndarray(moved.shape, x.dtype)
    tiles = math.prod(x.shape[:start]) * ceil_div(rows, 32) * ceil_div(cols, 32)
    load(_SOURCE, "transpose", TILE_WORD=_WORDS[x.itemsize])(
        (tiles,), (32, 8), (x, out, np.int64(rows), np.int64(cols))
    )
    return out
