"""Moves large arrays between the host and a GPU, through a bounded pool of pinned buffers.

CUDA copies ordinary (pageable) memory at a fraction of the bus's speed, because one thread stages it. Here each of
a few threads has two pinned buffers and a stream, and fills or empties one buffer while the other is on the bus.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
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

    def upload(self, source: HostArray, target: Any) -> None:
        for number, start in enumerate(range(0, len(source), _BUFFER_BYTES)):
            piece, buffer, event = (
                source[start : start + _BUFFER_BYTES],
                self.buffers[number % 2],
                self.events[number % 2],
            )
            event.synchronize()
            np.copyto(buffer[: len(piece)], piece)
            (target + start).copy_from_host_async(buffer.ctypes.data, len(piece), self.stream)
            event.record(self.stream)

    def download(self, target: HostArray, source: Any) -> None:
        starts = range(0, len(target), _BUFFER_BYTES)

        def request(number: int) -> None:
            if number < len(starts):
                nbytes = min(_BUFFER_BYTES, len(target) - starts[number])
                (source + starts[number]).copy_to_host_async(self.buffers[number % 2].ctypes.data, nbytes, self.stream)
                self.events[number % 2].record(self.stream)

        request(0)
        request(1)
        for number, start in enumerate(starts):
            # Most of a download's time goes on the first touch of each new page: do that while the GPU still works.
            if not self.events[number % 2].done and number == 0:
                target[::_PAGE] = 0
            self.events[number % 2].synchronize()
            piece = target[start : start + _BUFFER_BYTES]
            np.copyto(piece, self.buffers[number % 2][: len(piece)])
            request(number + 2)


class TransferPool:
    """For one GPU. It moves one array at a time, in order with the work on the current stream."""

    def __init__(self) -> None:
        self._device_id, self._lock = cupy.cuda.runtime.getDevice(), threading.Lock()
        self._lanes = [_Lane() for _ in range(min(_MOST_THREADS, host.cores()))]
        self._threads = ThreadPoolExecutor(len(self._lanes), "explorer-transfer")

    def upload(self, source: HostArray, target: Array) -> None:
        """Both arrays are contiguous, in the same order. The source may be changed as soon as this returns."""
        self._share_out(_Lane.upload, source, target)

    def download(self, source: Array, target: HostArray) -> None:
        self._share_out(_Lane.download, target, source)

    def _share_out(self, move: Callable[[_Lane, HostArray, Any], None], on_host: HostArray, on_gpu: Array) -> None:
        flat, stream = on_host.ravel("K").view(np.uint8), cupy.cuda.get_current_stream()
        share = max(_BUFFER_BYTES, round_up(ceil_div(len(flat), len(self._lanes)), _PAGE))
        ready = stream.record()

        def work(lane: _Lane, start: int) -> None:
            cupy.cuda.runtime.setDevice(self._device_id)
            lane.stream.wait_event(ready)
            try:
                move(lane, flat[start : start + share], on_gpu.data + start)
            finally:
                lane.stream.synchronize()  # so `on_gpu` outlives every copy, even if the caller was interrupted

        with self._lock:
            futures = list(
                map(self._threads.submit, [work] * len(self._lanes), self._lanes, range(0, len(flat), share))
            )
            try:
                for future in futures:
                    future.result()
            finally:
                wait(futures)  # no lane may be used by two transfers at once
