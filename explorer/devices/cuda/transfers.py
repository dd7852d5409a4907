"""Moves large arrays between the host and a GPU, through a bounded pool of pinned buffers.

CUDA copies ordinary (pageable) memory at a fraction of the bus's speed, because one thread stages it. Here an array is
cut into pieces, and a few threads each take the next piece through a pinned buffer, so that one piece is on the bus
while others are being staged.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver

from explorer.core import host
from explorer.core.arrays import Array, HostArray, ceil_div, round_up

_BUFFER_BYTES = 4 << 20  # smaller pieces are slower, because every call hands the GIL to another thread
_MOST_BUFFERS = 8
_FEWEST_PIECES = 4
_PAGE = 4096
_UNMAPPED_BYTES = 32 << 20  # glibc returns this much to the system when it is freed, so such an array has no pages yet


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


class _Tasks:
    """Calls that any number of threads may take in turn.

    Nobody waits for a thread that has taken none. That matters when the cores are busy, as they are for a while after
    NumPy has called BLAS.
    """

    def __init__(self, calls: Sequence[Callable[[], None]]) -> None:
        self._left, self._count = deque(calls), len(calls)
        self._outcomes: SimpleQueue[Exception | None] = SimpleQueue()

    def work(self) -> None:
        while True:
            try:
                call = self._left.popleft()
            except IndexError:
                return
            try:
                call()
                del call  # so that no array is still held here when `finish` returns
                self._outcomes.put(None)
            except Exception as error:
                self._outcomes.put(error)

    def finish(self) -> None:
        """Makes the calls that are left, waits for the others, and raises the first error."""
        try:
            self.work()
        finally:
            self._left.clear()  # after Ctrl-C
        count, self._count = self._count, 0
        for error in [self._outcomes.get() for _ in range(count)]:
            if error is not None:
                raise error


def _serve(requests: SimpleQueue[_Tasks], device_id: int) -> None:
    cupy.cuda.runtime.setDevice(device_id)
    # Otherwise this thread's waits would end a graph capture in another thread.
    driver.cuThreadExchangeStreamCaptureMode(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    while True:
        requests.get().work()


def _pieces(array: HostArray) -> list[tuple[int, HostArray]]:
    """A contiguous array's bytes in equal pieces, each with its offset."""
    flat = array.ravel("K").view(np.uint8)
    count = max(ceil_div(len(flat), _BUFFER_BYTES), _FEWEST_PIECES)
    step = round_up(ceil_div(len(flat), count), _PAGE)
    return [(start, flat[start : start + step]) for start in range(0, len(flat), step)]


def _touch(memory: HostArray) -> None:
    memory[::_PAGE] = 0


class TransferPool:
    """For one GPU. A transfer starts when the current stream's work has finished, and is complete when it returns."""

    def __init__(self) -> None:
        self._width = min(_MOST_BUFFERS, host.cores())
        self._idle: SimpleQueue[_Buffer] = SimpleQueue()
        for _ in range(self._width):
            self._idle.put(_Buffer())
        # A ThreadPoolExecutor's locks and futures would add a fifth to a transfer's time.
        self._requests: SimpleQueue[_Tasks] = SimpleQueue()
        arguments = self._requests, cupy.cuda.runtime.getDevice()
        for _ in range(2 * self._width):  # half of them touch a result's pages during an upload
            threading.Thread(target=_serve, args=arguments, name="explorer-transfer", daemon=True).start()

    def upload(self, source: HostArray, target: Array) -> None:
        """Both arrays are contiguous, in the same order."""
        self._transfer(_Buffer.upload, source, target)

    def download(self, source: Array, target: HostArray) -> None:
        self._transfer(_Buffer.download, target, source)

    def touch(self, new: HostArray) -> Callable[[], None]:
        """Starts to touch a new array's pages, which takes longer than a download. Returns a function that waits."""
        pieces = _pieces(new) if new.nbytes >= _UNMAPPED_BYTES else []
        return self._start([partial(_touch, piece) for _, piece in pieces]).finish

    def _transfer(self, move: _Move, on_host: HostArray, on_gpu: Array) -> None:
        calls = [partial(self._through_buffer, move, piece, on_gpu.data + start) for start, piece in _pieces(on_host)]
        cupy.cuda.get_current_stream().synchronize()
        self._start(calls).finish()

    def _through_buffer(self, move: _Move, on_host: HostArray, on_gpu: Any) -> None:
        taken: list[_Buffer] = []
        try:
            taken.extend(map(SimpleQueue.get, [self._idle]))  # in one step, so that Ctrl-C cannot lose the buffer
            move(taken[0], on_host, on_gpu)
        finally:
            if taken:
                self._idle.put(taken[0])

    def _start(self, calls: Sequence[Callable[[], None]]) -> _Tasks:
        tasks = _Tasks(calls)
        for _ in range(min(len(calls), self._width) - 1):  # the caller works too
            self._requests.put(tasks)
        return tasks
