"""Moves large arrays between the host and a GPU, through a bounded pool of pinned buffers.

CUDA copies ordinary (pageable) memory at a fraction of the bus's speed, because one thread stages it. Here an array is
cut into pieces, and a few threads each take the next piece through a pinned buffer, so that one piece is on the bus
while others are being staged.
"""

import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any

import cupy
import numpy as np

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


class _Threads:
    """Threads that wait for work. A ThreadPoolExecutor's locks and futures would add a fifth to a transfer's time."""

    def __init__(self, count: int) -> None:
        self._tasks: SimpleQueue[tuple[Callable[[], None], SimpleQueue[Exception | None]]] = SimpleQueue()
        for _ in range(count):
            arguments = (cupy.cuda.runtime.getDevice(),)
            threading.Thread(target=self._serve, args=arguments, name="explorer-transfer", daemon=True).start()

    def start(self, work: Callable[[], None], count: int) -> Callable[[], None]:
        """Calls `work` on so many threads. Call the returned function once: it waits, and raises the first error."""
        outcomes: SimpleQueue[Exception | None] = SimpleQueue()
        for _ in range(count):
            self._tasks.put((work, outcomes))

        def wait() -> None:
            for error in [outcomes.get() for _ in range(count)]:
                if error is not None:
                    raise error

        return wait

    def _serve(self, device_id: int) -> None:
        cupy.cuda.runtime.setDevice(device_id)
        while True:
            work, outcomes = self._tasks.get()
            outcome = _error_of(work)
            del work  # an idle thread must not keep the arrays alive
            outcomes.put(outcome)
            del outcome, outcomes


def _error_of(work: Callable[[], None]) -> Exception | None:
    try:
        work()
    except Exception as error:
        return error
    return None


class TransferPool:
    """For one GPU. A transfer starts when the current stream's work has finished, and is complete when it returns."""

    def __init__(self) -> None:
        self._count = min(_MOST_BUFFERS, host.cores())
        self._idle: SimpleQueue[_Buffer] = SimpleQueue()
        for _ in range(self._count):
            self._idle.put(_Buffer())
        self._threads = _Threads(2 * self._count)  # half of them touch a result's pages during an upload

    def upload(self, source: HostArray, target: Array) -> None:
        """Both arrays are contiguous, in the same order."""
        self._move(_Buffer.upload, source, target)

    def download(self, source: Array, target: HostArray) -> None:
        self._move(_Buffer.download, target, source)

    def touch(self, new: HostArray) -> Callable[[], None]:
        """Starts to touch a new array's pages, which takes longer than a download. Returns a function that waits."""
        flat = new.ravel("K").view(np.uint8)
        pieces, threads = self._pieces(len(flat))

        def work() -> None:
            for piece in pieces:
                flat[piece][::_PAGE] = 0

        return self._threads.start(work, threads if len(flat) >= _UNMAPPED_BYTES else 0)

    def _pieces(self, nbytes: int) -> tuple[Iterator[slice], int]:
        """Equal pieces, in an iterator that the threads share, and the number of threads that they keep busy."""
        count = max(ceil_div(nbytes, _BUFFER_BYTES), _FEWEST_PIECES)
        step = round_up(ceil_div(nbytes, count), _PAGE)
        return iter([slice(start, start + step) for start in range(0, nbytes, step)]), min(count, self._count)

    def _move(self, move: Callable[[_Buffer, HostArray, Any], None], on_host: HostArray, on_gpu: Array) -> None:
        flat = on_host.ravel("K").view(np.uint8)
        pieces, threads = self._pieces(len(flat))

        def work() -> None:
            taken: list[_Buffer] = []
            try:
                taken.extend(map(SimpleQueue.get, [self._idle]))  # in one step, so that Ctrl-C cannot lose the buffer
                for piece in pieces:
                    move(taken[0], flat[piece], on_gpu.data + piece.start)
            finally:
                if taken:
                    self._idle.put(taken[0])

        cupy.cuda.get_current_stream().synchronize()
        wait = self._threads.start(work, threads - 1)
        try:
            work()
        finally:
            wait()
