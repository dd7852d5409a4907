"""The operations on stacks of matrices that the algorithms need, in NumPy and as CUDA kernels."""

from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from explorer.core.arrays import Array, HostArray, ceil_div, round_up
from explorer.core.dtypes import real_dtype
from explorer.devices import Device

MAX_COMBINED, MAX_INVERTED, MAX_DEGREES, MAX_TERMS, MAX_VARIABLES = 4, 32, 48, 512, 6
MAX_IN_RUNS, RUN = 16, 8
SOURCES = {source.stem: source for source in Path(__file__).parent.glob("*.cu")}


def as_rows(stack: Array) -> Array:
    """A view of a contiguous stack in which each matrix is one row of real numbers."""
    rows = stack.reshape(len(stack), -1)
    return rows.view(real_dtype(stack.dtype)) if stack.dtype.kind == "c" else rows


def diagonals(stack: Array) -> Array:
    """A writable view of a contiguous stack's diagonals."""
    return stack.reshape(len(stack), -1)[:, :: stack.shape[-1] + 1]


def add_to_diagonals(stack: Array, addend: Array | float) -> None:
    view = diagonals(stack)
    view += addend


class BatchedOps:
    """The operations in NumPy. A stack is a contiguous (count, n, n) array, unless a docstring says otherwise."""

    def __init__(self, device: Device) -> None:
        self.device, self.xp, self.empty, self.gemm = device, device.xp, device.empty, device.blas.gemm

    def multiply(self, a: Array, b: Array, alpha: float = 1.0) -> Array:
        out = self.empty((*a.shape[:-1], b.shape[-1]), a.dtype)
        self.gemm(a, b, out, alpha)
        return out

    def halve(self, stack: Array) -> Array:
        """The products of adjacent pairs, followed by the last matrix if the count is odd."""
        pairs, odd = divmod(len(stack), 2)
        out = self.empty((pairs + odd, *stack.shape[1:]), stack.dtype)
        self.gemm(stack[: 2 * pairs : 2], stack[1::2], out[:pairs])
        if odd:
            self.device.copy(stack[-1], out[-1])
        return out

    def shorten(self, stack: Array) -> Array:
        """One level of the tree: a stack with the same ordered product, at most half as long (rounded up)."""
        return self.halve(stack)

    def pencil(self, a: Array, b: Array, v: Array, scale: float, out: Array) -> None:
        """out[i] = scale·(a + Σⱼ v[i, j]·b[j])."""
        self.xp.multiply(v[:, 0, None, None], b[0], out=out)
        out += a
        for control in range(1, len(b)):
            out += v[:, control, None, None] * b[control]
        out *= scale

    def combine(self, weights: HostArray, stacks: Array, first: Array | None = None) -> Array:
        """out[q] = Σₚ weights[q, p]·stacks[p]. The weights are real, and have at most MAX_COMBINED rows and columns.

        `first` takes the place of stacks[0], which may then be overwritten.
        """
        if first is not None:
            stacks[0] = first
        out = self.empty((len(weights), *stacks.shape[1:]), stacks.dtype)
        self.xp.matmul(weights.astype(real_dtype(stacks.dtype)), as_rows(stacks), out=as_rows(out))
        return out

    def norms(self, stack: Array, out: Array | None = None, normalise: bool = False) -> Array:
        """The Frobenius norms, in float64 on the device.

        With `normalise`, each matrix is divided by its norm in place.
        """
        rows = as_rows(stack)
        top = np.maximum(np.abs(rows).max(axis=1).astype(float), 1e-300)
        scaled = rows / top[:, None]
        root = np.linalg.norm(scaled, axis=1)
        if normalise:
            rows[...] = scaled / np.where(root == 0, 1, root)[:, None]
        return self.xp.multiply(top, root, out=out)

    def invert(self, stack: Array, out: Array) -> None:
        """Inverts matrices Q with ‖Q − I‖ < 1 and n ≤ MAX_INVERTED. The arrays may be views, with equal strides."""
        out[...] = np.linalg.inv(stack)

    def weights(self, v: Array, centre: HostArray, radius: HostArray, terms: HostArray) -> Array:
        """The Chebyshev weights Tᵢ(x)·Tⱼ(y)·…, with a row for each row of v and a column for each term (i, j, …).

        The columns of v are mapped to x, y, … in [−1, 1].
        """
        x = np.clip((v.astype(float) - centre) / radius, -1, 1)
        tables: HostArray = np.polynomial.chebyshev.chebvander(x.T, int(terms.max())).astype(v.dtype)
        columns = (table[:, degrees] for table, degrees in zip(tables, terms.T, strict=True))
        return np.asarray(reduce(np.multiply, columns))


class CudaBatchedOps(BatchedOps):
    def _kernel(self, name: str, **defines: Any) -> Any:
        return self.device.kernel(SOURCES[name], name, **defines)

    def shorten(self, stack: Array) -> Array:
        count, n, _ = stack.shape
        if n > MAX_IN_RUNS:  # smaller matrices would waste most of cuBLAS's smallest tile
            return self.halve(stack)
        out = self.empty((ceil_div(count, RUN), n, n), stack.dtype)
        self._kernel("runs", T=stack.dtype, N=n, RUN=RUN)(
            (ceil_div(len(out) * n, 128),), (128,), (stack, out, np.int64(count))
        )
        return out

    def pencil(self, a: Array, b: Array, v: Array, scale: float, out: Array) -> None:
        real, across = real_dtype(a.dtype), min(a.size, 256)
        down = 256 // across
        self._kernel("pencil", T=a.dtype, REAL=real, V=v.dtype, CONTROLS=len(b))(
            (ceil_div(a.size, across), min(ceil_div(len(v), 8 * down), 65535)),
            (across, down),
            (a, b, v, out, np.int64(a.size), np.int64(len(v)), real.type(scale)),
        )

    def combine(self, weights: HostArray, stacks: Array, first: Array | None = None) -> Array:
        out, real = self.empty((len(weights), *stacks.shape[1:]), stacks.dtype), real_dtype(stacks.dtype)
        size = stacks.nbytes // len(stacks) // real.itemsize
        table = _by_value(weights, real, (MAX_COMBINED, MAX_COMBINED))
        self._kernel("combine", REAL=real, MOST=MAX_COMBINED)(
            (ceil_div(size, 256),),
            (256,),
            (
                stacks if first is None else first,
                stacks,
                out,
                np.int64(size),
                np.int32(len(stacks)),
                np.int32(len(out)),
                table,
            ),
        )
        return out

    def norms(self, stack: Array, out: Array | None = None, normalise: bool = False) -> Array:
        out, real = self.empty((len(stack),), np.dtype(float)) if out is None else out, real_dtype(stack.dtype)
        size = stack.nbytes // len(stack) // real.itemsize
        self._kernel("norms", REAL=real)(
            (len(stack),), (min(1024, round_up(size, 32)),), (stack, np.int64(size), out, np.int32(normalise))
        )
        return out

    def invert(self, stack: Array, out: Array) -> None:
        count, n, _ = stack.shape
        side = 4 if n <= 4 else 16 if n <= 16 else 32
        between, down, _ = (np.int64(stride // stack.itemsize) for stride in stack.strides)
        self._kernel("invert", T=stack.dtype, SIDE=side)(
            (ceil_div(count * side, 128),), (128,), (stack, out, np.int32(n), np.int64(count), down, between)
        )

    def weights(self, v: Array, centre: HostArray, radius: HostArray, terms: HostArray) -> Array:
        count, variables = v.shape
        out = self.empty((len(terms), round_up(count, 4)), v.dtype)  # cuBLAS is faster with aligned rows
        box = _by_value(np.array([centre, radius]), np.dtype(float), (2, variables))
        degrees = _by_value(terms, np.dtype("u1"), (MAX_TERMS, variables))
        sizes = np.int64(count), np.int64(out.shape[1]), np.int32(terms.max() + 1), np.int32(len(terms))
        self._kernel("weights", REAL=v.dtype, DEGREES=MAX_DEGREES, TERMS=MAX_TERMS, VARIABLES=variables)(
            (ceil_div(count, 128), min(len(terms), ceil_div(1 << 16, count))), (128,), (v, out, *sizes, box, degrees)
        )
        return out[:, :count].T


def _by_value(table: HostArray, dtype: np.dtype[Any], shape: tuple[int, int]) -> HostArray:
    """A small table as a kernel's struct argument, which avoids an upload and the synchronization that it needs."""
    struct = np.zeros(1, [("at", dtype, shape)])
    struct["at"][0, : table.shape[0], : table.shape[1]] = table
    return struct


def ops_for(device: Device) -> BatchedOps:
    return CudaBatchedOps(device) if device.properties.runs_kernels else BatchedOps(device)
