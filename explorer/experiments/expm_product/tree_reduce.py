"""The ordered product of a long sequence of matrices that are made a chunk at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from explorer.core import progress
from explorer.core.arrays import Array, ceil_div
from explorer.devices import Device
from explorer.experiments.expm_product.batched_ops import Stacks

_SHRINKS = 32  # a chunk is reduced by this much; the last levels, too short to fill a GPU, are done for many at once
_WAITING = 8


@dataclass(frozen=True)
class Factors:
    """`make` maps up to `chunk` values of v to a new stack with the same ordered product."""

    make: Callable[[Array], Array]
    chunk: int
    step_s: float  # a rough time for one step, its product included
    note: str
    is_direct: bool = False


def paced(device: Device, total: int, chunk: int, step_s: float) -> Iterator[slice]:
    """Slices of the work, with progress between them.

    Python queues launches far faster than a GPU does them. So it waits whenever the device's queue is long
    enough, and reports only what has been done.
    """
    done = 0
    for start in range(0, total, chunk):
        if (start - done) * step_s >= device.queue_s:
            device.synchronize()
            done = start
        progress.advance(done, total)
        yield slice(start, min(start + chunk, total))


def ordered_product(stacks: Stacks, factors: Factors, v: Array) -> Array:
    chunks = paced(stacks.device, len(v), factors.chunk, factors.step_s)
    if len(v) <= factors.chunk:
        return reduce(stacks, factors.make(v[next(chunks)]))[0].copy()
    waiting, held = None, 0
    for chunk in chunks:
        stack = factors.make(v[chunk])
        if waiting is None:
            kept = ceil_div(len(stack), _SHRINKS)
            waiting = stacks.empty((1 + min(_WAITING, len(stack)) * kept, *stack.shape[1:]), stack.dtype)
        while len(stack) > kept:
            stack = stacks.shorten(stack)
        if held + len(stack) > len(waiting):
            waiting[:1], held = reduce(stacks, waiting[:held]), 1
        stacks.device.copy(stack, waiting[held : held + len(stack)])
        held += len(stack)
        del stack
    return reduce(stacks, waiting[:held])[0].copy()  # type: ignore[index]


def reduce(stacks: Stacks, stack: Array) -> Array:
    while len(stack) > 1:
        stack = stacks.shorten(stack)
    return stack


def power(stacks: Stacks, matrix: Array, exponent: int) -> Array:
    """By repeated squaring, for an exponent of at least 1."""
    result = matrix.copy()
    for bit in f"{exponent:b}"[1:]:
        result = stacks.multiply(result, result)
        if bit == "1":
            result = stacks.multiply(result, matrix)
    return result
