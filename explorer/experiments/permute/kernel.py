"""Launches permute.cu, in the way that suits a's layout."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from explorer.core.arrays import Array, Shape, ceil_div, round_up
from explorer.devices import Device
from explorer.experiments.common.method import Function, Plan, Problem

SOURCE = Path(__file__).with_name("permute.cu")
_PACK = 16  # bytes in one load or store
_THREADS = 256
_BAND_BYTES = 16 << 10
_BYTES_PER_THREAD = 64
_MAX_HELD = {2: 48, 4: 48, 8: 20}  # by word size: the words that fit a thread's 64 registers, in a block of 1024
_MAX_PIECES = 4  # each piece of an output row reads the whole row of a


def index_type(problem: Problem[Any]) -> str:
    return "int" if problem.inputs["order"].dtype.itemsize == 4 else "int64"


def prepare(problem: Problem[Any], device: Device) -> Plan:
    shape, size, props = problem.output.shape, problem.output.dtype.itemsize, device.properties
    n = shape[-1]
    m = problem.output.size // n

    @lru_cache(maxsize=16)
    def launcher(strides: Shape, aligned: bool) -> Function:
        down, across = (stride // size for stride in strides)
        if m > 1 and n > 1 and abs(down) < abs(across):
            return _by_columns(problem, device, down, across, aligned)
        if 32 * m < max(size, 8) * props.sm_count:  # a block for each row would leave most of the GPU idle
            return _by_rows(problem, device, down, across)
        if n * size + _PACK > props.shared_bytes:
            pieces = ceil_div(n, 1024 * _MAX_HELD[size]) if across == 1 and size in _MAX_HELD else 0
            if pieces <= _MAX_PIECES and 3 * m * pieces >= props.sm_count:
                return _through_windows(problem, device, down, pieces)
            return _by_rows(problem, device, down, across)
        # Small jobs use thinner bands, so that every SM gets work.
        band = min(_BAND_BYTES, max(2048, problem.output.nbytes // (4 * props.sm_count)))
        return _through_shared(problem, device, down, across, max(1, band // (n * size)))

    def run(a: Array, order: Array) -> Array:
        a = a if a.ndim == 2 else a.reshape(m, n)
        return launcher(a.strides, a.data.ptr % _PACK == 0)(a, order)

    return Plan(run)


def _launching(
    problem: Problem[Any], device: Device, launch: Callable[..., None], sizes: tuple[int, int, int], *numbers: object
) -> Function:
    """`sizes` are the number of blocks, the threads per block, and the bytes of shared memory per block."""
    shape, dtype, (blocks, threads, shared) = problem.output.shape, problem.output.dtype, sizes

    def run(a: Array, order: Array) -> Array:
        out = device.empty(shape, dtype)
        launch((blocks,), (threads,), (a, order, out, *numbers), shared)
        return out

    return run


def _through_shared(problem: Problem[Any], device: Device, down: int, across: int, rows: int) -> Function:
    n, size = problem.output.shape[-1], problem.output.dtype.itemsize
    m, band = problem.output.size // n, rows * n * size
    launch = device.kernel(SOURCE, "through_shared", BYTES=size, INDEX="int", EVEN=n * size % _PACK == 0)
    threads = min(1024, max(128, round_up(band // _BYTES_PER_THREAD, 32)))
    numbers = np.int64(m), np.int32(n), np.int32(rows), np.int64(down), np.int64(across)
    return _launching(problem, device, launch, (ceil_div(m, rows), threads, band + _PACK), *numbers)


def _through_windows(problem: Problem[Any], device: Device, down: int, pieces: int) -> Function:
    n, size = problem.output.shape[-1], problem.output.dtype.itemsize
    window = ceil_div(n, ceil_div(n, (device.properties.shared_bytes - _PACK) // size))
    held = round_up(ceil_div(n, 1024 * pieces), 4)
    launch = device.kernel(SOURCE, "through_windows", BYTES=size, INDEX="int", HELD=held)
    sizes = problem.output.size // n * pieces, 1024, window * size + _PACK
    return _launching(problem, device, launch, sizes, *map(np.int32, (n, pieces, window)), np.int64(down))


def _gathering(problem: Problem[Any], device: Device, word: int, by_columns: bool, *line: int) -> Function:
    """`line` is a line's length, and a's strides between lines and along one, all in words of `word` bytes."""
    launch = device.kernel(SOURCE, "gather", BYTES=word, INDEX=index_type(problem), BY_COLUMNS=by_columns)
    sizes = ceil_div(problem.output.nbytes, _PACK * _THREADS), _THREADS, 0
    return _launching(problem, device, launch, sizes, *map(np.int64, (problem.output.nbytes // word, *line)))


def _by_rows(problem: Problem[Any], device: Device, down: int, across: int) -> Function:
    return _gathering(problem, device, problem.output.dtype.itemsize, False, problem.output.shape[-1], down, across)


def _by_columns(problem: Problem[Any], device: Device, down: int, across: int, aligned: bool) -> Function:
    """Gives a column-major output, as NumPy's indexing does. Aligned columns move as 16-byte words."""
    shape, size = problem.output.shape, problem.output.dtype.itemsize
    m, width = problem.output.size // shape[-1], _PACK // size
    width = width if aligned and down == 1 and m % width == across % width == 0 else 1
    columns = _gathering(problem, device, width * size, True, m // width, across // width, down)
    return lambda a, order: columns(a, order).reshape(-1, m).T.reshape(shape)
