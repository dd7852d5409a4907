"""Records a call's launches in CUDA graphs. A graph is executed only if the call then reads a value back."""

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import cupy
from cuda.bindings import driver
from cupy_backends.cuda.libs import cublas as cupy_cublas
from nvmath.bindings import cublas

from explorer.core.arrays import host_sync_hook
from explorer.devices.cuda.blas import CudaBlas

_RELAXED = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED  # the pool may have to call cudaMalloc
# The routines behind CuPy's matmul, and nvmath's names for the same C functions.
_PRODUCTS = {
    "gemmEx": "gemm_ex",
    "gemmBatchedEx": "gemm_batched_ex",
    "gemmStridedBatchedEx": "gemm_strided_batched_ex",
    **{f"{letter}gemmStridedBatched": f"{letter}gemm_strided_batched" for letter in "sdcz"},
    **{f"{letter}gemmBatched": f"{letter}gemm_batched" for letter in "sdcz"},
}
_COMPUTE_TYPES = {2: 64, 0: 68, 4: 68, 1: 70, 5: 70}  # CuPy may name a compute type by a cudaDataType


def capture(
    work: Callable[[], object], read: Callable[[Any], None], blas: CudaBlas, warm: Callable[[], object], untrusted: bool
) -> Exception | None:
    """Passes each graph of `work` to `read`. Returns the exception that ended the capture early, if there was one.

    `warm` allocates the resources that each stream needs. Untrusted work may launch on the legacy default stream, where
    it would read arrays that were never computed, so it is captured on a blocking stream, which makes the driver reject
    such launches. Other work is captured on a non-blocking stream, which does not affect other threads.
    """
    stream = cupy.cuda.Stream(non_blocking=not untrusted)
    cupy.cuda.get_current_stream().synchronize()
    recorder = _Recorder(stream, read)
    with _borrowing_memory(), stream, _forwarding_products(stream, blas), ExitStack() as undo:
        warm()
        stream.synchronize()
        if gc.isenabled():  # a finalizer that frees a plan waits for the GPU, which would end the capture
            undo.callback(gc.enable)
            gc.disable()
        if not untrusted:
            undo.callback(host_sync_hook.reset, host_sync_hook.set(recorder.paused))
        return recorder.record(work)


class _Recorder:
    def __init__(self, stream: Any, read: Callable[[Any], None]) -> None:
        self._stream, self._read, self._capturing = stream, read, False

    def record(self, work: Callable[[], object]) -> Exception | None:
        error = None
        try:
            self._begin()
            work()
        except Exception as caught:
            error = caught.with_traceback(None)  # its frames would keep arrays alive
        finally:  # even Ctrl-C must not leave the stream capturing
            try:
                self._end(run=False)
            except RuntimeError as caught:
                error = error or caught.with_traceback(None)
        return error

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Pauses the capture because the work needs values from the GPU, and executes what was captured so far."""
        self._end(run=True)
        yield
        self._stream.synchronize()
        self._begin()

    def _begin(self) -> None:
        checked(driver.cuStreamBeginCapture(self._stream.ptr, _RELAXED))
        self._capturing = True

    def _end(self, run: bool) -> None:
        if not self._capturing:
            return
        self._capturing = False
        with ExitStack() as undo:
            graph = checked(driver.cuStreamEndCapture(self._stream.ptr))
            undo.callback(driver.cuGraphDestroy, graph)
            self._read(graph)
            if run:
                runnable = checked(driver.cuGraphInstantiate(graph, 0))
                undo.callback(driver.cuGraphExecDestroy, runnable)
                checked(driver.cuGraphLaunch(runnable, self._stream.ptr))
                self._stream.synchronize()


def checked(reply: tuple[Any, ...]) -> Any:
    """The first value of a driver call's reply, if it has one."""
    status, *values = reply
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(status.name)
    return values[0] if values else None


def _borrowing_memory() -> Any:
    """Makes the capture allocate from the pool of the caller's stream.

    CuPy has a memory pool for each stream. The caller's stream is idle, so the capture can reuse the blocks that the
    timing left in its pool.
    """
    caller_stream, allocate = cupy.cuda.get_current_stream(), cupy.cuda.get_allocator()

    def allocate_on_caller_stream(nbytes: int) -> Any:
        with caller_stream:
            return allocate(nbytes)

    return cupy.cuda.using_allocator(allocate_on_caller_stream)


@contextmanager
def _forwarding_products(stream: Any, blas: CudaBlas) -> Iterator[None]:
    """Redirects CuPy's matrix products on this stream, and no other, to the same cuBLAS functions in nvmath.

    CuPy rejects cuBLAS calls on a stream that is being captured, although cuBLAS allows them. The arguments and the
    math mode are unchanged.
    """

    def forward(original: Callable[..., Any], nvmath_name: str, handle: int, *arguments: int) -> Any:
        if cupy.cuda.get_current_stream() is not stream:
            return original(handle, *arguments)
        if nvmath_name.endswith("_ex"):
            *head, compute, algorithm = arguments
            arguments = (*head, _COMPUTE_TYPES.get(compute, compute), algorithm)
        ours = blas.handle()
        mode = cublas.get_math_mode(ours)
        cublas.set_math_mode(ours, cupy_cublas.getMathMode(handle))
        try:
            return getattr(cublas, nvmath_name)(ours, *arguments)
        finally:
            cublas.set_math_mode(ours, mode)

    with ExitStack() as undo:
        for name, nvmath_name in _PRODUCTS.items():
            if original := getattr(cupy_cublas, name, None):
                undo.callback(setattr, cupy_cublas, name, original)
                setattr(cupy_cublas, name, partial(forward, original, nvmath_name))
        yield
