"""Launches scale.cu on any view. The output's axes lie in memory in the same order as a's."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from explorer.core.arrays import Array, Shape, ceil_div
from explorer.devices import Device
from explorer.experiments.common.method import Function, Plan, Problem

SOURCE = Path(__file__).with_name("scale.cu")
_PACK = 16  # bytes that one thread makes
_THREADS = 256


def prepare(problem: Problem[Any], device: Device) -> Plan:
    launcher = lru_cache(maxsize=16)(lambda strides, aligned: _launcher(problem, device, strides, aligned))
    return Plan(lambda a: launcher(a.strides, a.data.ptr % _PACK == 0)(a))


def _launcher(problem: Problem[Any], device: Device, strides: Shape, aligned: bool) -> Function:
    shape, dtype, count = problem.output.shape, problem.output.dtype, problem.output.size
    axes = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]) if shape[axis] > 1 else 0)
    levels = _levels([(shape[axis], strides[axis] // dtype.itemsize) for axis in axes])
    if len(levels) > 2:
        return _after_copy(problem, device)
    (_, between), (length, along) = [(1, 0), (1, 1), *levels][-2:]
    packed = aligned and length == count and along == 1
    alpha = _alpha(problem)
    launch = device.kernel(SOURCE, "scale", T=dtype, ALPHA=alpha.dtype, PACKED=packed)
    numbers = (alpha, *map(np.int64, (count,) if packed else (count, length, between, along)))
    grid = (ceil_div(problem.output.nbytes, _PACK * _THREADS),)
    stored = tuple(shape[axis] for axis in axes)
    back = None if axes == sorted(axes) else [axes.index(axis) for axis in range(len(axes))]

    def run(a: Array) -> Array:
        out = device.empty(stored, dtype)
        launch(grid, (_THREADS,), (a, out, *numbers))
        return out if back is None else out.transpose(back)

    return run


def _after_copy(problem: Problem[Any], device: Device) -> Function:
    dense = prepare(problem, device).run
    return lambda a: dense(a.copy("C"))


def _levels(axes: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The fewest (length, stride) pairs that visit the same elements in the same order."""
    levels: list[tuple[int, int]] = []
    for length, stride in axes:
        if levels and levels[-1][1] == length * stride:
            levels[-1] = (levels[-1][0] * length, stride)
        elif length > 1:
            levels.append((length, stride))
    return levels


def _alpha(problem: Problem[Any]) -> np.generic:
    """In the precision of the arithmetic, and real if it can be, which saves two thirds of the operations."""
    alpha, wide = problem.params.alpha, problem.precision.accumulator
    scalar: np.generic = (wide if isinstance(alpha, complex) else np.dtype(wide.char.lower())).type(alpha)
    return scalar
