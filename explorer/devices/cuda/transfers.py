"""Moves large arrays between the host and a GPU, through a bounded pool of pinned buffers.

CUDA copies ordinary (pageable) memory at a fraction of the bus's speed, because one thread stages it. Here each of
a few threads has two pinned buffers and a stream, and fills or empties one buffer while the other is on the bus.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import cupy
import numpy as np

from explorer.core import host
from explorer.core.arrays import Array, HostArray, ceil_div, round_up

_BUFFER_BYTES = 4 << 20
_MOST_THREADS = 8  # so the pool pins at most 64 MiB
_PAGE = 4096


class _Lane:
    """One thread's stream and its two buffers, each with an event that marks the end of its last copy."""

    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        # Not from CuPy's pinned pool, whose size other code reads and limits.
        memories = [cupy.cuda.PinnedMemory(_BUFFER_BYTES) for _ in range(2)]
        self.buffers = [np.frombuffer(cupy.cuda.PinnedMemoryPointer(m, 0), np.uint8, _BUFFER_BYTES) for m in memories]
        self.events = [cupy.cuda.Event(disable_timing=True) for _ in range(2)]

    # A lane is idle between transfers, so only a piece after the second has to wait for its buffer. Every call that can
    # be left out matters, because each hands the GIL to another thread.
    def upload(self, source: HostArray, target: Any) -> None:
        pieces = _pieces(len(source))
        for number, piece in enumerate(pieces):
            buffer, event = self.buffers[number % 2][: piece.stop - piece.start], self.events[number % 2]
            if number >= 2:
                event.synchronize()
            np.copyto(buffer, source[piece])
            (target + piece.start).copy_from_host_async(buffer.ctypes.data, len(buffer), self.stream)
            if number + 2 < len(pieces):
                event.record(self.stream)

    def download(self, target: HostArray, source: Any) -> None:
        pieces = _pieces(len(target))

        def request(number: int) -> None:
            if number < len(pieces):
                piece, address = pieces[number], self.buffers[number % 2].ctypes.data
                (source + piece.start).copy_to_host_async(address, piece.stop - piece.start, self.stream)
                self.events[number % 2].record(self.stream)

        request(0)
        request(1)
        for number, piece in enumerate(pieces):
            self.events[number % 2].synchronize()
            np.copyto(target[piece], self.buffers[number % 2][: piece.stop - piece.start])
            request(number + 2)


def _equal_parts(nbytes: int, count: int) -> list[slice]:
    step = round_up(ceil_div(nbytes, count), _PAGE)
    return [slice(start, min(start + step, nbytes)) for start in range(0, nbytes, step)]


def _pieces(nbytes: int) -> list[slice]:
    return _equal_parts(nbytes, ceil_div(nbytes, _BUFFER_BYTES))


def _touch(memory: HostArray) -> None:
    memory[::_PAGE] = 0


class TransferPool:
    """For one GPU. It moves one array at a time, in order with the work on the current stream."""

    def __init__(self) -> None:
        runtime, self._lock = cupy.cuda.runtime, threading.Lock()
        self._lanes = [_Lane() for _ in range(min(_MOST_THREADS, host.cores()))]
        self._threads = ThreadPoolExecutor(
            len(self._lanes), "explorer-transfer", runtime.setDevice, (runtime.getDevice(),)
        )
        self._touching = ThreadPoolExecutor(len(self._lanes), "explorer-pages")

    def upload(self, source: HostArray, target: Array) -> None:
        """Both arrays are contiguous, in the same order. The source may be changed as soon as this returns."""
        self._share_out(_Lane.upload, source, target)

    def download(self, source: Array, target: HostArray) -> None:
        self._share_out(_Lane.download, target, source)

    def touch(self, new: HostArray) -> list[Future[None]]:
        """Starts to touch each page of a new array. Those first touches take longer than a download into it."""
        flat = new.ravel("K").view(np.uint8)
        return [self._touching.submit(_touch, flat[part]) for part in self._shares(len(flat))]

    def _shares(self, nbytes: int) -> list[slice]:
        return _equal_parts(nbytes, min(len(self._lanes), ceil_div(nbytes, 2 * _BUFFER_BYTES)))

    def _share_out(self, move: Callable[[_Lane, HostArray, Any], None], on_host: HostArray, on_gpu: Array) -> None:
        flat, ready = on_host.ravel("K").view(np.uint8), cupy.cuda.get_current_stream().record()

        def work(lane: _Lane, part: slice) -> None:
            lane.stream.wait_event(ready)
            try:
                move(lane, flat[part], on_gpu.data + part.start)
            finally:
                lane.stream.synchronize()  # so `on_gpu` outlives every copy, even if the caller was interrupted

        with self._lock:
            futures = [
                self._threads.submit(work, self._lanes[i], part) for i, part in enumerate(self._shares(len(flat)))
            ]
            try:
                for future in futures:
                    future.result()
            finally:
                wait(futures)  # no lane may be used by two transfers at once
