"""Other libraries' GPU arrays as CuPy arrays, with no copy, and safe to read from asynchronous work.

DLPack orders the producer's work before ours, but not ours before the producer's next use of the memory. So after
our work is queued, `release` makes the producer's stream wait for it where that stream is known, and otherwise
keeps the array alive until the work has finished. Neither makes the caller wait.
"""

import math
import queue
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver

from explorer.core.arrays import Array, ceil_div
from explorer.core.dtypes import FLOAT8_DTYPES, STORED_DTYPES

_POLL_S = 0.002


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def share(value: Any) -> Array:
    """A view of the same memory. The producer's queued work comes before whatever the current stream does next."""
    if (name := str(getattr(value, "dtype", "")).removeprefix("torch.")) in FLOAT8_DTYPES:  # CuPy's DLPack lacks fp8
        return share(value.view(sys.modules["torch"].uint8 if is_tensor(value) else np.uint8)).view(np.dtype(name))
    array: Array = cupy.from_dlpack(value) if hasattr(value, "__dlpack__") else cupy.asarray(value)
    return array


def shares_stream(device_id: int) -> bool:
    """Whether PyTorch's current stream on this GPU is also CuPy's."""
    pointer: int = cupy.cuda.get_current_stream(device_id).ptr
    return pointer == _torch_stream(device_id)


def borrow(tensor: Any, device_id: int) -> Array | None:
    """A view of a packed tensor on that GPU, or else None. Call it only if `shares_stream`; it needs no `release`.

    It is many times quicker than `share`, but the view does not keep the tensor alive: use it only within one call.
    """
    try:
        if tensor.layout is not sys.modules["torch"].strided or not tensor.is_contiguous() or tensor.is_neg():
            return None
        dtype = tensor.dtype
        if dtype.is_complex and tensor.is_conj():
            return None
        return _view(tensor.data_ptr(), tensor.shape, dtype, device_id)
    except RuntimeError:  # it has no memory of its own, or no shape
        return None


@lru_cache(maxsize=1024)
def _view(address: int, shape: tuple[int, ...], torch_dtype: object, device_id: int) -> Array | None:
    """PyTorch's allocator gives a loop the same addresses again and again."""
    if not (address and all(shape)) or (dtype := _numpy_dtype(torch_dtype)) is None:
        return None
    memory = cupy.cuda.UnownedMemory(address, math.prod(shape) * dtype.itemsize, None, device_id)
    array: Array = cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))
    return array


def release(shared: Sequence[tuple[Any, Array]]) -> None:
    """Call after queuing the work that reads these arrays, each of which is given with its view from `share`."""
    stream = cupy.cuda.get_current_stream()
    waiting, kept = set(), []
    for value, view in shared:
        if is_tensor(value):  # PyTorch reuses memory in stream order, so a tensor need not be kept
            waiting.add(_torch_stream(view.data.device_id))
        else:
            kept.append((value, view))
            if not hasattr(value, "__dlpack__"):
                waiting.add(value.__cuda_array_interface__.get("stream") or stream.ptr)
    waiting.discard(stream.ptr)
    if (waiting or kept) and not (stream.ptr and stream.is_capturing()):
        finished = stream.record(cupy.cuda.Event(disable_timing=True))
        for pointer in waiting:
            cupy.cuda.runtime.streamWaitEvent(pointer, finished.ptr)
        if kept:
            keep_until(lambda: finished.done, kept)


def keep_until(is_done: Callable[[], bool], held: object) -> None:
    """Holds a reference to `held` until `is_done()`, which a background thread polls."""
    _releaser().put((cupy.cuda.runtime.getDevice(), is_done, held))


@cache
def _releaser() -> "queue.SimpleQueue[tuple[int, Callable[[], bool], object]]":
    pending: queue.SimpleQueue[tuple[int, Callable[[], bool], object]] = queue.SimpleQueue()

    def release_next() -> None:
        device_id, is_done, _held = pending.get()
        with suppress(RuntimeError):  # after a fault on the GPU, or the deletion of an array, nothing reads it any more
            cupy.cuda.runtime.setDevice(device_id)
            while not is_done():
                time.sleep(_POLL_S)

    def release_all() -> None:
        # Otherwise this thread's queries would end a graph capture in another thread.
        driver.cuThreadExchangeStreamCaptureMode(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        while True:
            release_next()

    threading.Thread(target=release_all, name="explorer-release", daemon=True).start()
    return pending


class _TensorMemory(cupy.cuda.UnownedMemory):  # type: ignore[misc]
    """Memory from PyTorch's allocator, which `tensor` holds as a vector."""

    tensor: Any


def like_torch(device_id: int, dtype: object, work: Callable[[], Array | None]) -> Array | None:
    """Calls `work` on PyTorch's current stream, with memory from PyTorch's allocator. The result likely has `dtype`."""
    if cupy.cuda.runtime.getDevice() != device_id:
        with cupy.cuda.Device(device_id):
            return like_torch(device_id, dtype, work)
    if not shares_stream(device_id):
        with (
            _wrapped_stream(device_id, _torch_stream(device_id)),
            cupy.cuda.using_allocator(_torch_allocator(device_id, dtype)),
        ):
            return work()
    with cupy.cuda.using_allocator(_torch_allocator(device_id, dtype)):
        return work()


@cache
def _torch_allocator(device_id: int, dtype: Any) -> Callable[[int], Any]:
    """Memory that has the result's dtype from the start saves `to_torch` a view."""
    torch, pointer = sys.modules["torch"], cupy.cuda.MemoryPointer
    example = torch.empty(0, dtype=dtype, device=device_id)  # its new_empty is quicker than naming the dtype and device
    empty, itemsize = example.new_empty, example.itemsize

    def allocate(nbytes: int) -> Any:
        try:
            tensor = empty(ceil_div(nbytes, itemsize))
        except torch.cuda.OutOfMemoryError as error:
            raise MemoryError(str(error).partition(". GPU")[0]) from None
        memory = _TensorMemory(tensor.data_ptr(), nbytes, tensor, device_id)
        memory.tensor = tensor
        return pointer(memory, 0)

    return allocate


def to_torch(array: Array) -> Any:
    """A result that was computed by `like_torch`, as a tensor of the same memory."""
    pointer, dtype, size = array.data, _torch_dtype(array.dtype), array.itemsize
    if not array.size:
        return sys.modules["torch"].empty(array.shape, dtype=dtype, device=pointer.device_id)
    memory = pointer.mem
    vector = memory.tensor if memory.tensor.dtype is dtype else memory.tensor.view(dtype)
    return vector.as_strided(array.shape, _in_elements(array.strides, size), (pointer.ptr - memory.ptr) // size)


@lru_cache(maxsize=1024)
def _in_elements(strides: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(stride // itemsize for stride in strides)


def to_jax(array: Array) -> Any:
    """A copy in JAX's memory. JAX could let go of a view of ours while its own kernels were still reading it."""
    jax = sys.modules["jax"]
    packed = array if array.flags.c_contiguous else array.copy("C")
    with jax.ensure_compile_time_eval():  # inside jax.jit, the copy would otherwise only be traced
        copy = jax.numpy.copy(jax.dlpack.from_dlpack(packed))
    keep_until(copy.is_ready, packed)
    return copy


@cache
def _torch_dtype(dtype: np.dtype[Any]) -> object:
    return getattr(sys.modules["torch"], dtype.name)


@lru_cache(maxsize=64)
def _wrapped_stream(device_id: int, pointer: int) -> AbstractContextManager[object]:
    """The same object every time, since cuBLAS's workspace is replaced whenever the stream object changes."""
    stream: AbstractContextManager[object] = (
        cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, pointer)))
        if pointer
        else cupy.cuda.Stream.null
    )
    return stream


def _torch_stream(device_id: int) -> int:
    """torch.cuda.current_stream(device_id).cuda_stream, by the much quicker call that Triton uses too."""
    pointer: int = sys.modules["torch"]._C._cuda_getCurrentRawStream(device_id)
    return pointer


@cache
def _numpy_dtype(torch_dtype: object) -> np.dtype[Any] | None:
    name = str(torch_dtype).removeprefix("torch.")
    return np.dtype(name) if name in (*STORED_DTYPES, *FLOAT8_DTYPES, "int8") else None
