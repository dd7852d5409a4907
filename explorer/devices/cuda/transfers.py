"""Moves large arrays between the host and a GPU, through a bounded pool of pinned buffers.

CUDA copies ordinary (pageable) memory at a fraction of the bus's speed, because one thread stages it. Here an array is
cut into pieces, and a few threads each take the next piece through a pinned buffer, so that one piece is on the bus
while others are being staged.
"""

from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver

from explorer.core import host
from explorer.core.arrays import Array, HostArray, ceil_div, round_up
from explorer.core.tasks import Helpers, Tasks

_BUFFER_BYTES = 4 << 20  # smaller pieces are slower, because every call hands the GIL to another thread
_MOST_BUFFERS = 8
_FEWEST_PIECES = 4
_PAGE = 4096


class _Buffer:
    """Pinned memory, and a stream for the copies through it. The stream is idle whenever a method has returned."""

    def __init__(self) -> None:
        self._stream = cupy.cuda.Stream(non_blocking=True)
        # Not from CuPy's pinned pool, whose size other code reads and limits.
        pointer = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(_BUFFER_BYTES), 0)
        self._bytes, self._address = np.frombuffer(pointer, np.uint8, _BUFFER_BYTES), pointer.ptr

    def upload(self, source: HostArray, target: Any) -> None:
        self._bytes[: len(source)] = source
        try:
            target.copy_from_host_async(self._address, len(source), self._stream)
        finally:
            self._stream.synchronize()

    def download(self, target: HostArray, source: Any) -> None:
        try:
            source.copy_to_host_async(self._address, len(target), self._stream)
        finally:
            self._stream.synchronize()
        target[:] = self._bytes[: len(target)]


_Move = Callable[[_Buffer, HostArray, Any], None]


def _set_up_thread(device_id: int) -> None:
    cupy.cuda.runtime.setDevice(device_id)
    # Otherwise this thread's waits would end a graph capture in another thread.
    driver.cuThreadExchangeStreamCaptureMode(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)


def _touch(memory: HostArray) -> None:
    memory[::_PAGE] = 0


class TransferPool:
    """For one GPU. Each method returns tasks that have yet to be started. They wait for no stream."""

    def __init__(self) -> None:
        self._width = min(_MOST_BUFFERS, host.cores())
        self._idle: SimpleQueue[_Buffer] = SimpleQueue()
        for _ in range(self._width):
            self._idle.put(_Buffer())
        set_up = partial(_set_up_thread, cupy.cuda.runtime.getDevice())
        self._movers = Helpers("explorer-transfer", self._width - 1, set_up)  # one buffer is left for the caller
        self._touchers = Helpers("explorer-pages", self._width - 1)

    def upload(self, source: HostArray, target: Array) -> Tasks:
        """Both arrays are contiguous, in the same order."""
        return self._transfer(_Buffer.upload, source, target)

    def download(self, source: Array, target: HostArray) -> Tasks:
        return self._transfer(_Buffer.download, target, source)

    def touch(self, new: HostArray) -> Tasks:
        """Touches a new array's pages, which takes longer than a download."""
        pieces = self._pieces(new) if new.nbytes >= host.UNMAPPED_BYTES else {}
        return Tasks([partial(_touch, piece) for piece in pieces.values()], self._touchers)

    def _transfer(self, move: _Move, on_host: HostArray, on_gpu: Array) -> Tasks:
        pieces = self._pieces(on_host).items()
        return Tasks([partial(self._move, move, piece, on_gpu.data + start) for start, piece in pieces], self._movers)

    def _pieces(self, array: HostArray) -> dict[int, HostArray]:
        """A contiguous array's bytes in equal pieces, by their offsets."""
        flat = array.ravel("K").view(np.uint8)
        count = max(ceil_div(len(flat), _BUFFER_BYTES), _FEWEST_PIECES)
        if count > self._width:
            count = round_up(count, self._width)  # so that every thread gets as many
        step = round_up(ceil_div(len(flat), count), _PAGE)
        return {start: flat[start : start + step] for start in range(0, len(flat), step)}

    def _move(self, move: _Move, on_host: HostArray, on_gpu: Any) -> None:
        taken: list[_Buffer] = []
        try:
            taken.extend(map(SimpleQueue.get, [self._idle]))  # in one step, so that Ctrl-C cannot lose the buffer
            move(taken[0], on_host, on_gpu)
        finally:
            if taken:
                self._idle.put(taken[0])
