"""Families of problems: the shapes that users bring, as random draws. Tuning and the benchmarks draw from them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from explorer.core.arrays import Shape, next_power_of_two, round_up

T = TypeVar("T")

COMMON_DTYPES = ("float16", "float32", "float64", "complex64")


class Draw(NamedTuple):
    """One problem of a family. `shapes` is for operands that the parameters cannot describe, such as broadcast ones."""

    params: Mapping[str, Any]
    shapes: Mapping[str, Shape] | None = None


class Sampler:
    """Seeded random choices for drawing a problem."""

    def __init__(self, seed: int | Sequence[int]) -> None:
        self._rng = np.random.default_rng(seed)

    def size(self, low: float, high: float) -> int:
        """A log-uniform integer from `low` to `high`."""
        return int(min(high, math.exp(self._rng.uniform(math.log(low), math.log(high + 1)))))

    def chosen_size(self, low: int, high: float) -> int:
        """Like `size`, but often a power of two or a small multiple of one, as the sizes that people choose are."""
        size = self.size(low, high)
        step = 1 << max(0, size.bit_length() - self.choice(1, 3, 64, 64, 64))
        return max(low, size // step * step)

    def choice(self, *options: T) -> T:
        return options[self._rng.integers(len(options))]

    def chance(self, probability: float) -> bool:
        return bool(self._rng.random() < probability)


Family = Callable[[Sampler], Draw]


def alignment(*row_bytes: int) -> int:
    """The largest power of two, up to 16, that divides the bytes of every row."""
    return math.gcd(16, *row_bytes)


def tile_features(m: int, n: int, batch: int) -> dict[str, float]:
    """For a batch of m×n products. cuBLAS is at its best when they fill its tiles, and so is hard to beat."""
    features = {f"fill of {side}×{side}": m * n / (round_up(m, side) * round_up(n, side)) for side in (16, 32, 64, 128)}
    return features | {"outputs": m * n * batch, "batch": batch, "batched": batch > 1}


def row_features(row_bytes: int) -> dict[str, float]:
    """For a sum over a matrix. The threads that share a row are a power of two, so some may be idle."""
    fills = {
        "fill of a power of two": row_bytes / next_power_of_two(row_bytes),
        "fill of 4 KiB": row_bytes / round_up(row_bytes, 4096),
    }
    return fills | {"row bytes": row_bytes, "alignment": alignment(row_bytes)}
