"""The methods that use the FFT library: with strided plans, or with row plans and transposes between them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from explorer.core import fft_lengths
from explorer.core.arrays import Array, Shape, ceil_div
from explorer.devices import Device, Transform
from explorer.experiments.common.blas_common import op_shape
from explorer.experiments.common.method import Function, Plan, Problem

MULTIPLY_SOURCE = Path(__file__).with_name("multiply.cu")
_THREADS = 256


def workspace(problem: Problem[Any]) -> int:
    """A contiguous x, its spectrum, and a work area. A length with a large prime factor is padded to about double."""
    return problem.output.nbytes * (3 if all(map(fft_lengths.is_fast, problem.output.shape[-2:])) else 10)


def strided(problem: Problem[Any], device: Device) -> Plan:
    """The filters act on different axes, so they commute, and one 2-D transform serves both."""
    return Plan(either_order(problem, device, lambda problem: filtering(problem, device, (-2, -1))))


def either_order(problem: Problem[Any], device: Device, prepare: Callable[[Problem[Any]], Function]) -> Function:
    """Adapts functions that need C-contiguous operands to any layout. A column-major x is filtered as its transpose."""
    dense, by_rows = device.xp.ascontiguousarray, prepare(problem)

    @cache
    def by_columns() -> Function:
        return prepare(_swapped_axes(problem))

    def run(x: Array, hx: Array, hy: Array) -> Array:
        if x.flags.c_contiguous or x.ndim > 2 or not x.flags.f_contiguous:
            return by_rows(dense(x), dense(hx), dense(hy))
        return by_columns()(x.T, dense(hy), dense(hx)).T

    return run


def filtering(problem: Problem[Any], device: Device, axes: Shape) -> Function:
    """Filters a contiguous x along `axes`, which are among −2 and −1. The filter of any other axis is not applied."""
    shape, transform = problem.output.shape, device.fft.transform
    lengths, places = tuple(shape[axis] for axis in axes), tuple(len(shape) + axis for axis in axes)
    forward, inverse = Transform("fft", places, lengths), Transform("ifft", places, lengths)
    multiply = _multiply_on_host(axes) if device.xp is np else _multiply_on_gpu(problem, device, axes)
    return lambda x, hx, hy: transform(multiply(transform(x, forward), hx, hy), inverse)


def _multiply_on_host(axes: Shape) -> Function:
    def multiply(spectrum: Array, hx: Array, hy: Array) -> Array:
        for axis in axes:
            h = hx if axis == -1 else hy[:, None]
            spectrum *= h / len(h)
        return spectrum

    return multiply


def _multiply_on_gpu(problem: Problem[Any], device: Device, axes: Shape) -> Function:
    """One pass over the spectrum, for the filters and the normalisation together."""
    out = problem.output
    each, factor = 32 // out.dtype.itemsize, 1 / math.prod(out.shape[axis] for axis in axes)
    launch = device.kernel(MULTIPLY_SOURCE, "multiply", T=out.dtype, EACH=each, ALONG_X=-1 in axes, ALONG_Y=-2 in axes)
    grid = (ceil_div(out.size, each * _THREADS),)
    numbers = (*map(np.int64, (out.size, *out.shape[-2:])), np.float64(factor))

    def multiply(spectrum: Array, hx: Array, hy: Array) -> Array:
        spectrum = device.xp.ascontiguousarray(spectrum)
        launch(grid, (_THREADS,), (spectrum, hx, hy, *numbers))
        return spectrum

    return multiply


def transposed(problem: Problem[Any], device: Device) -> Plan:
    along_x, along_y = filtering(problem, device, (-1,)), filtering(_swapped_axes(problem), device, (-1,))
    dense = device.xp.ascontiguousarray

    def run(x: Array, hx: Array, hy: Array) -> Array:
        hx, hy = dense(hx), dense(hy)
        x = dense(along_x(dense(x), hx, hy).swapaxes(-1, -2))
        return dense(along_y(x, hy, hx).swapaxes(-1, -2))

    return Plan(run)


def _swapped_axes(problem: Problem[Any]) -> Problem[Any]:
    """The job with its output's rows and columns swapped."""
    return replace(problem, output=replace(problem.output, shape=op_shape(problem.output.shape, "T")))
