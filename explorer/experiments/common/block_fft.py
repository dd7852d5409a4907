"""The host's side of block_fft.cuh and butterflies.cuh: radices, roots of unity and sizes in shared memory."""

import math
from functools import lru_cache

import numpy as np

from explorer.core.arrays import HostArray, Shape


def cells(radices: Shape) -> int:
    """The values of shared memory that one line takes. A single pass stays in registers."""
    return radices[0] * (math.prod(radices[1:]) | 1) if len(radices) > 1 else 0


@lru_cache(maxsize=4096)
def splits(n: int, largest: int) -> tuple[Shape, ...]:
    """Every way to write n as a product of factors in descending order, none above `largest`."""
    radices = (radix for radix in range(min(n, largest), 1, -1) if n % radix == 0)
    return tuple((radix, *rest) for radix in radices for rest in splits(n // radix, radix)) if n > 1 else ((),)


def even_split(n: int, largest: int) -> Shape:
    """The fewest radices, as nearly equal as possible. Empty if n has a prime factor above `largest`."""
    return min(splits(n, largest), key=lambda r: (len(r), max(r[0], 16), -r[-1], -r[0]), default=()) if n > 1 else ()


def roots(steps: HostArray, n: int, real: type[np.floating] = np.float64) -> HostArray:
    """exp(−2πi·steps / n) for integer steps, computed in the precision of `real`."""
    # Multiples of a quarter turn are exact, and the remaining angle is small enough to be accurate.
    quarters = (8 * steps + n) // (2 * n)
    angles = (4 * steps - quarters * n).astype(real) * (2 * np.arctan(real(1)) / n)
    result: HostArray = np.array([1, -1j, -1, 1j])[quarters % 4] * (np.cos(angles) - 1j * np.sin(angles))
    return result


def twiddle_tables(radices: Shape) -> HostArray:
    """The twiddle factors of all the passes in complex128, concatenated in the layout that block_fft.cuh describes."""
    tables, span = [np.empty(0, np.complex128)], math.prod(radices)
    for radix in radices:
        tables.append(roots(np.outer(np.arange(1, radix), np.arange(span // radix)).ravel(), span))
        span //= radix
    return np.concatenate(tables)
