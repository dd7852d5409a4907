"""A batch of products as the kernel sees it, and how the kernel's work is divided."""

from typing import NamedTuple

from explorer.core.arrays import ceil_div
from explorer.core.dtypes import Precision


class Stack(NamedTuple):
    """A batch of matrices with one contiguous axis. The strides are in bytes, and `entry` is 0 for a shared matrix."""

    entry: int
    row: int
    col: int
    by_columns: bool
    aligned: bool  # its address is a multiple of 16

    @classmethod
    def of(cls, rows: int, cols: int, strides: tuple[int, ...], itemsize: int, aligned: bool) -> "Stack | None":
        """None if neither axis is contiguous. An axis of length 1 gets the stride that suits the kernel."""
        entry, row, col = strides
        if cols > 1 and col == itemsize:
            return cls(entry, row if rows > 1 else cols * itemsize, col, False, aligned)
        if rows > 1 and row == itemsize:
            return cls(entry, row, col if cols > 1 else rows * itemsize, True, aligned)
        if cols == 1:
            return cls(entry, row if rows > 1 else itemsize, itemsize, False, aligned)
        return cls(entry, itemsize, col, True, aligned) if rows == 1 else None

    @property
    def line(self) -> int:
        """The stride of the axis that is not contiguous."""
        return self.col if self.by_columns else self.row

    @property
    def transposed(self) -> "Stack":
        return Stack(self.entry, self.col, self.row, not self.by_columns, self.aligned)


class Products(NamedTuple):
    """out = A·Bᵀ for each entry of a batch, where A is m×k and B is n×k."""

    batch: int
    m: int
    n: int
    k: int
    a: Stack
    b: Stack
    out: Stack
    same: bool = False  # B is A

    @property
    def transposed(self) -> "Products":
        return Products(self.batch, self.n, self.m, self.k, self.b, self.a, self.out.transposed, self.same)


class Variant(NamedTuple):
    """One compiled form of the kernel: its macros of the same names."""

    mma: bool
    tm: int
    tn: int
    threads: int  # the most in a block, which limits the registers

    @property
    def height(self) -> int:
        """The rows of a team's tile."""
        return self.tm * (8 if self.mma else 1)

    @property
    def width(self) -> int:
        return self.tn * (8 if self.mma else 1)


class Tiling(NamedTuple):
    """The fields of the kernel's Job of the same names. With `transpose`, they are for the transposed products."""

    variant: Variant
    transpose: int
    folded: int
    triangular: int
    entries: int
    rows: int
    cols: int
    share: int
    chunk: int
    stages: int
    slices: int
    passes: int
    threads: int
    padded: bool = True  # shared memory may be padded against bank conflicts, which takes time to work out

    @property
    def down(self) -> int:
        return ceil_div(self.rows, self.variant.height)

    @property
    def across(self) -> int:
        return ceil_div(self.cols * (self.entries if self.folded else 1), self.variant.width)


def sum_bytes(precision: Precision, mma: bool) -> int:
    """The bytes of one sum in registers."""
    if mma and not precision.is_16bit:
        return 16 if precision.is_complex else 8
    return precision.accumulator.itemsize


def step(mma: bool, itemsize: int) -> int:
    """The values of k that a team takes at a time."""
    return 1 if not mma else 8 if itemsize == 2 else 4
