"""Moves pieces of host arrays to the GPU and back while the GPU computes."""

from dataclasses import dataclass
from typing import Any, Self

import cupy
import cupyx
import numpy as np

from explorer.core.arrays import Array, HostArray, round_up
from explorer.devices.cuda.blas import CudaBlas


@dataclass
class _Slot:
    pinned: HostArray
    memory: Array
    arrived: Any  # an event: the copy to the GPU has finished
    consumed: Any  # an event: the work that reads it has finished


class PinnedDoubleBuffer:
    """Two slots are used in turn. While the GPU reads one, the host fills the other and a second stream uploads it."""

    def __init__(self, slot_bytes: int, blas_bytes: int) -> None:
        self.blas = CudaBlas(blas_bytes)
        self._work, self._copies = cupy.cuda.get_current_stream(), cupy.cuda.Stream(non_blocking=True)
        self._slots = [self._slot(slot_bytes), self._slot(slot_bytes)]
        self._return: tuple[Any, HostArray, HostArray] | None = None

    def _slot(self, nbytes: int) -> _Slot:
        memory = cupy.empty(nbytes, np.uint8)
        return _Slot(cupyx.empty_pinned(nbytes, np.uint8), memory, self._copies.record(), self._work.record())

    def send(self, *pieces: HostArray) -> list[Array]:
        slot, previous = self._slots
        self._slots.reverse()
        previous.consumed = self._work.record()
        slot.arrived.synchronize()
        arrays, end = [], 0
        for piece in pieces:
            turned = abs(piece.strides[-2]) < abs(piece.strides[-1])  # copy along the contiguous axis
            source, start = piece.swapaxes(-1, -2) if turned else piece, round_up(end, 256)
            end = start + piece.nbytes
            np.copyto(slot.pinned[start:end].view(piece.dtype).reshape(source.shape), source)
            array = cupy.ndarray(source.shape, piece.dtype, slot.memory.data + start)
            arrays.append(array.swapaxes(-1, -2) if turned else array)
        self._copies.wait_event(slot.consumed)
        slot.memory.data.copy_from_host_async(slot.pinned.ctypes.data, end, self._copies)
        slot.arrived = self._copies.record()
        self._work.wait_event(slot.arrived)
        return arrays

    def fetch(self, array: Array, target: HostArray) -> None:
        self._finish_fetch()
        pinned = cupyx.empty_pinned(array.nbytes, np.uint8)
        array.data.copy_to_host_async(pinned.ctypes.data, array.nbytes, self._work)
        self._return = self._work.record(), pinned.view(array.dtype).reshape(array.shape), target

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        cupy.cuda.get_current_stream().synchronize()  # no copy may outlive its buffers
        if error_type is None:
            self._finish_fetch()

    def _finish_fetch(self) -> None:
        if self._return is not None:
            (arrived, pinned, target), self._return = self._return, None
            arrived.synchronize()
            target[...] = pinned
