"""What is known of an array before it exists."""

import math
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a NumPy or a CuPy array
Module: TypeAlias = Any  # numpy or cupy
Shape: TypeAlias = tuple[int, ...]
View: TypeAlias = tuple[Shape, Shape]  # shape, and strides in bytes
# Entered wherever the host meets the card: a copy either way, or a wait. A capture of launches pauses there.
host_sync_hook: ContextVar[Callable[[], AbstractContextManager[object]]] = ContextVar("meeting", default=nullcontext)


@dataclass(frozen=True)
class Spec:
    """An array's shape and dtype. NumPy has no complex32, so `half` stands for complex64 rounded to float16."""

    shape: Shape
    dtype: np.dtype[Any]
    half: bool = False

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def to_host(array: Array) -> Array:
    """The array as a NumPy array: itself, or a copy from the GPU."""
    if isinstance(array, np.ndarray | np.generic):
        return array
    with host_sync_hook.get()():
        return array.get(order="A")


def module_of(array: Array) -> Module:
    """numpy or cupy, whichever holds the array."""
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["cupy"]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def round_to_half(array: Array) -> Array:
    """A float32 or complex64 array with every real number rounded to float16."""
    parts = module_of(array).ascontiguousarray(array).view(np.float32)
    with np.errstate(over="ignore"):
        return parts.astype(np.float16).astype(np.float32).view(array.dtype)
