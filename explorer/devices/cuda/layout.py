"""How strided views map onto cuBLAS's column-major arguments. Pure arithmetic on shapes and strides."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from explorer.core.arrays import Array, Shape, View

N, T, C = 0, 1, 2  # cublasOperation_t


def transposing(view: View, itemsize: int, conjugate: bool = False) -> tuple[int, int] | None:
    """The operation and leading dimension that give the (conjugate) transpose of a view's matrices.

    None when no such pair exists, so that the view has to be copied.
    """
    (rows, cols), (down, across) = view[0][-2:], view[1][-2:]
    if not conjugate and (lead := _leading(rows, cols, down, across, itemsize)):
        return N, lead
    if lead := _leading(cols, rows, across, down, itemsize):
        return C if conjugate else T, lead
    return None


def _leading(lines: int, length: int, between: int, within: int, itemsize: int) -> int:
    """The distance between contiguous lines, in elements; 0 if they are not contiguous, or overlap."""
    if length > 1 and within != itemsize:
        return 0
    if lines == 1:
        return length
    return between // itemsize if between >= length * itemsize and between % itemsize == 0 else 0


def batch_levels(batch: Shape, *views: View) -> list[tuple[int, Shape]]:
    """Merges the batch axes into the fewest nested loops. Returns each loop's length, and each view's stride in it."""
    levels: list[tuple[int, Shape]] = []
    for axis, length in enumerate(batch, -len(batch) - 2):
        if length == 1:
            continue
        strides = tuple(0 if -axis > len(shape) or shape[axis] == 1 else steps[axis] for shape, steps in views)
        if levels and levels[-1][1] == tuple(length * stride for stride in strides):
            length *= levels.pop()[0]
        levels.append((length, strides))
    return levels


@dataclass(frozen=True, eq=False)  # hashed by identity, which makes it a fast cache key
class GemmLayout:
    """The arguments that compute out = a·b as outᵀ = bᵀ·aᵀ. `a` or `b` is None if that operand must be copied."""

    m: int
    n: int
    k: int
    a: tuple[int, int] | None
    b: tuple[int, int] | None
    ldc: int
    levels: tuple[tuple[int, Shape], ...]
    count: int
    strides: Shape | None  # of the batch in a, b and out, in elements; None unless each has one positive stride

    @property
    def leading_arguments(self) -> tuple[int, int, int, int, int]:
        """cuBLAS's transa, transb, m, n and k. cuBLAS's first operand is b, and its second is a."""
        assert self.a is not None
        assert self.b is not None
        return self.b[0], self.a[0], self.n, self.m, self.k


@lru_cache(maxsize=512)
def gemm_layout(a: View, b: View, out: View, itemsizes: Shape, conjugate: tuple[bool, bool]) -> GemmLayout:
    (m, n), k, itemsize = out[0][-2:], a[0][-1], itemsizes[0]
    levels = batch_levels(out[0][:-2], a, b, out)
    if levels and levels[-1][1] == (m * a[1][-2], 0, m * out[1][-2]):
        # A stack of a's times one b is done as one taller product, because cuBLAS forbids a batch stride of zero.
        taller = ((m * levels[-1][0], k), a[1][-2:])
        if transposing(taller, itemsize, conjugate[0]):
            m, a = m * levels.pop()[0], taller
    ldc = n if m == 1 else out[1][-2] // itemsizes[2]
    strided = len(levels) == 1 and min(levels[0][1]) > 0
    strides = tuple(stride // size for stride, size in zip(levels[0][1], itemsizes, strict=True)) if strided else None
    left, right = transposing(a, itemsize, conjugate[0]), transposing(b, itemsize, conjugate[1])
    return GemmLayout(m, n, k, left, right, ldc, tuple(levels), math.prod(length for length, _ in levels), strides)


def gemv_layout(a: View, itemsize: int, conjugate: bool) -> tuple[int, int, int, int] | None:
    """cuBLAS's trans, m, n and lda for the product of a matrix and a vector. None if the view has to be copied."""
    shape = a[0]
    found = transposing((shape[::-1], a[1][::-1]), itemsize, conjugate)
    if found is None:
        return None
    rows, cols = shape if found[0] == N else shape[::-1]
    return found[0], rows, cols, found[1]


def split_product(a: Array, b: Array, out: Array, most_terms: float) -> Iterator[tuple[Array, Array, Array]]:
    """Views that divide out = a·b into products of at most `most_terms` multiply-adds. No sum is ever cut."""
    if out.size * a.shape[-1] <= most_terms or out.size == 1:
        yield a, b, out
        return
    batch_axes = [axis for axis in range(-out.ndim, -2) if out.shape[axis] > 1]
    axis = batch_axes[0] if batch_axes else max((-2, -1), key=out.shape.__getitem__)
    middle = out.shape[axis] // 2
    middle -= middle % 128 if middle > 128 else 0  # whole tiles, and aligned rows
    for half in (slice(middle), slice(middle, None)):
        index = (..., half, *[slice(None)] * (-axis - 1))
        left = a[index] if axis != -1 and a.ndim >= -axis and a.shape[axis] > 1 else a
        right = b[index] if axis != -2 and b.ndim >= -axis and b.shape[axis] > 1 else b
        yield from split_product(left, right, out[index], most_terms)
