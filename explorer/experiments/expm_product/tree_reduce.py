"""The ordered product of a long sequence of matrices, which are computed one chunk at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from explorer.core import progress
from explorer.core.arrays import Array, ceil_div
from explorer.devices import Device
from explorer.experiments.expm_product.batched_ops import BatchedOps

_REDUCTION = 32  # a chunk shrinks by this factor; the last levels cannot fill a GPU, so chunks share them
_MAX_PARTIALS = 8


@dataclass(frozen=True)
class Factors:
    """A source of factors. `make` maps up to `chunk` values of v to a new stack with the same ordered product."""

    make: Callable[[Array], Array]
    chunk: int
    step_s: float  # a rough time for one step, its product included
    note: str
    is_direct: bool = False


def chunks_with_progress(device: Device, total: int, chunk: int, step_s: float) -> Iterator[slice]:
    """Yields the slices of the work, and reports progress between them.

    Python enqueues launches much faster than a GPU runs them. So this synchronizes whenever enough work is queued, and
    reports only the work that has finished.
    """
    done = 0
    for start in range(0, total, chunk):
        if (start - done) * step_s >= device.queue_s:
            device.synchronize()
            done = start
        progress.advance(done, total)
        yield slice(start, min(start + chunk, total))


def ordered_product(ops: BatchedOps, factors: Factors, v: Array) -> Array:
    chunks = chunks_with_progress(ops.device, len(v), factors.chunk, factors.step_s)
    if len(v) <= factors.chunk:
        return reduce(ops, factors.make(v[next(chunks)]))[0].copy()
    partials, held = None, 0
    for chunk in chunks:
        stack = factors.make(v[chunk])
        if partials is None:
            reduced_length = ceil_div(len(stack), _REDUCTION)
            partials = ops.empty((1 + min(_MAX_PARTIALS, len(stack)) * reduced_length, *stack.shape[1:]), stack.dtype)
        while len(stack) > reduced_length:
            stack = ops.shorten(stack)
        if held + len(stack) > len(partials):
            partials[:1], held = reduce(ops, partials[:held]), 1
        ops.device.copy(stack, partials[held : held + len(stack)])
        held += len(stack)
        del stack
    assert partials is not None
    return reduce(ops, partials[:held])[0].copy()


def reduce(ops: BatchedOps, stack: Array) -> Array:
    while len(stack) > 1:
        stack = ops.shorten(stack)
    return stack


def power(ops: BatchedOps, matrix: Array, exponent: int) -> Array:
    """The matrix power by repeated squaring, for an exponent of at least 1."""
    result = matrix.copy()
    for bit in f"{exponent:b}"[1:]:
        result = ops.multiply(result, result)
        if bit == "1":
            result = ops.multiply(result, matrix)
    return result
