"""Launches scale.cu on any view. The output's axes lie in memory in the same order as a's."""

from functools import lru_cache, partial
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
    launcher = lru_cache(maxsize=16)(partial(_launcher, problem, device))

    def run(a: Array, alpha: complex = problem.params.alpha) -> Array:
        if not alpha:
            return device.xp.zeros(a.shape, a.dtype)
        return launcher(a.strides, a.data.ptr % _PACK == 0, isinstance(alpha, complex))(a, alpha)

    return Plan(run)


def _launcher(problem: Problem[Any], device: Device, strides: Shape, aligned: bool, complex_alpha: bool) -> Function:
    shape, dtype, count = problem.output.shape, problem.output.dtype, problem.output.size
    axes = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]) if shape[axis] > 1 else 0)
    levels = _levels([(shape[axis], strides[axis] // dtype.itemsize) for axis in axes])
    if len(levels) > 2:
        dense = prepare(problem, device).run
        return lambda a, alpha: dense(a.copy("C"), alpha)
    (_, between), (length, along) = [(1, 0), (1, 1), *levels][-2:]
    packed = aligned and length == count and along == 1
    wide = problem.precision.accumulator
    scalar = wide if complex_alpha else np.dtype(wide.char.lower())  # a real α saves two thirds of the operations
    launch = device.kernel(SOURCE, "scale", T=dtype, ALPHA=scalar, PACKED=packed)
    numbers = tuple(map(np.int64, (count,) if packed else (count, length, between, along)))
    grid = (ceil_div(problem.output.nbytes, _PACK * _THREADS),)
    stored = tuple(shape[axis] for axis in axes)
    back = None if axes == sorted(axes) else [axes.index(axis) for axis in range(len(axes))]

    def run(a: Array, alpha: complex) -> Array:
        out = device.empty(stored, dtype)
        launch(grid, (_THREADS,), (a, out, scalar.type(alpha), *numbers))
        return out if back is None else out.transpose(back)

    return run


def _levels(axes: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The fewest (length, stride) pairs that visit the same elements in the same order."""
    levels: list[tuple[int, int]] = []
    for length, stride in axes:
        if levels and levels[-1][1] == length * stride:
            levels[-1] = (levels[-1][0] * length, stride)
        elif length > 1:
            levels.append((length, stride))
    return levels
