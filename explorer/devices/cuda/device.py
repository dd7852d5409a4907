"""One CUDA GPU, through CuPy."""

import os
import threading
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, cast

import cupy
import numpy as np
from cuda.bindings import driver
from nvmath.bindings import cublas, cufft

from explorer.core.arrays import Array, HostArray, Module, Spec, host_sync_hook, raw, to_host
from explorer.core.dtypes import FLOAT8, PRECISIONS
from explorer.core.errors import DeviceError, ParameterError
from explorer.core.records import Conditions, DeviceInfo, Kernel
from explorer.devices.cpu import CpuDevice, WallTimer
from explorer.devices.cuda import architectures, compiler, copies, nvml, staging, timer
from explorer.devices.cuda.blas import CudaBlas
from explorer.devices.cuda.fft import CudaFft
from explorer.devices.cuda.transfers import TransferPool
from explorer.devices.protocol import (
    BLOCK_COUNTERS,
    PINNED_BYTES,
    Device,
    DeviceProperties,
    Launcher,
    StagingBuffer,
    Timer,
)

_runtime = cupy.cuda.runtime
_LONGEST_LAUNCH_S = 0.25  # at the GPU's nominal rate; a display's watchdog allows about 2 s
_ALREADY_ACTIVE = nullcontext()
_ARITHMETIC_VARIABLES = ("NVIDIA_TF32_OVERRIDE", "CUPY_TF32", "CUBLAS_EMULAT")


def describe_gpus() -> list[DeviceInfo]:
    return [_describe(index) for index in range(_runtime.getDeviceCount())]


def _describe(index: int) -> DeviceInfo:
    properties = _runtime.getDeviceProperties(index)
    _, identity = driver.cuDeviceGetUuid(index)
    return DeviceInfo(
        kind="cuda",
        name=properties["name"].decode(),
        index=index,
        uuid=f"GPU-{uuid.UUID(bytes=bytes(identity.bytes))}",
        memory_bytes=properties["totalGlobalMem"],
        processors=properties["multiProcessorCount"],
        capability=f"{properties['major']}.{properties['minor']}",
    )


def _version(library: Any, parts: int = 3) -> str:
    return ".".join(str(library.get_property(part)) for part in range(parts))


def _empty_like(x: HostArray) -> Array:
    return cast(Array, cupy.empty(x.shape, raw(x).dtype).view(x.dtype))


def open_gpu(index: int | None) -> Device:
    """The GPU of that index, or CuPy's current one."""
    return _open(_runtime.getDevice() if index is None else index)


@cache
def _open(index: int) -> Device:
    if index >= _runtime.getDeviceCount():
        gpus = ", ".join(f"cuda:{gpu.index} ({gpu.name})" for gpu in describe_gpus())
        raise ParameterError(f"There is no cuda:{index}. Choose from: {gpus}.", "device")
    return CudaDevice(index)


class CudaDevice:
    xp: Module = cupy
    queue_s = 0.05  # a synchronization then costs under 0.1% of the time

    def __init__(self, index: int) -> None:
        self.index, self.is_always_active = index, _runtime.getDeviceCount() == 1
        self.info = _describe(index)
        self._capability = int(self.info.capability.replace(".", ""))
        self.blas = CudaBlas((32 if self._capability >= 90 else 4) << 20)  # workspace sizes from cuBLAS's manual
        self._local = threading.local()
        self.fft = CudaFft(self.blas)
        self.bind_gemm, self.bind_matmul, self.scratch = self.blas.bind_gemm, self.blas.bind_matmul, cupy.cuda.alloc
        if self.properties.watchdog:
            rates = {p.storage: self.properties.rate(p) / p.flops_per_term for p in PRECISIONS.values()}
            self.blas.most_terms = {dtype: _LONGEST_LAUNCH_S * rate for dtype, rate in rates.items()}

    @cached_property
    def properties(self) -> DeviceProperties:
        attributes = cupy.cuda.Device(self.index).attributes
        lanes = architectures.float32_lanes(self._capability)
        single = 2e3 * lanes * self.info.processors * attributes.get("ClockRate", 1.5e6)
        return DeviceProperties(
            self.info,
            self.info.memory_bytes,
            bytes_per_s=max(5e10, 250.0 * attributes.get("MemoryClockRate", 0) * attributes["GlobalMemoryBusWidth"]),
            single_flops_per_s=single,
            double_flops_per_s=single / attributes.get("SingleToDoublePrecisionPerfRatio", 32),
            tensor_flops_per_s=single * architectures.tensor_speedup(self.info.name, self._capability),
            capability=self._capability,
            l2_bytes=attributes["L2CacheSize"],
            shared_bytes=attributes["MaxSharedMemoryPerBlockOptin"],
            bfloat16=int(cupy.__version__.split(".")[0]) >= 14 and np.lib.NumpyVersion(np.__version__) >= "2.1.2",
            libraries=(f"cuBLAS {_version(cublas, 2)}", f"cuFFT {_version(cufft, 2)}"),
            fixed_point=self._capability >= 80 and (cublas.get_property(0), cublas.get_property(1)) >= (13, 1),
            watchdog=bool(attributes.get("KernelExecTimeout", 0)),
        )

    def query(self) -> DeviceProperties:
        try:
            with self.active():
                free = _runtime.memGetInfo()[0]
                pool = cupy.get_default_memory_pool()
                free = min(free + pool.free_bytes(), (pool.get_limit() or np.inf) - pool.used_bytes())
        except _runtime.CUDARuntimeError as error:
            raise DeviceError(
                f"{self.info.name} cannot be used ({error}). After an illegal memory access, restart Python; "
                "if the GPU is full, stop what else is using it."
            ) from None
        return replace(self.properties, free_bytes=int(free))

    def versions(self) -> dict[str, str]:
        runtime = _runtime.runtimeGetVersion()
        return CpuDevice.versions() | {
            "cupy": cupy.__version__,
            "cuda": f"{runtime // 1000}.{runtime % 1000 // 10}",
            "driver": nvml.driver() or "unknown",
            "cublas": _version(cublas),
            "cufft": _version(cufft),
        }

    def active(self) -> AbstractContextManager[object]:
        return _ALREADY_ACTIVE if _runtime.getDevice() == self.index else cupy.cuda.Device(self.index)

    empty = staticmethod(cupy.ndarray)

    def nan_filled(self) -> AbstractContextManager[object]:
        allocate = cupy.cuda.get_allocator()

        def allocate_nan(nbytes: int) -> Any:
            memory = allocate(nbytes)
            memory.memset_async(0xFF, nbytes)  # all ones is a NaN in every floating-point format
            return memory

        return cast(AbstractContextManager[object], cupy.cuda.using_allocator(allocate_nan))

    def to_device(self, array: Array) -> Array:
        """cupy.asarray is not used, because it would stage the whole array in pinned memory, and keep that memory."""
        if array.itemsize == 1 and array.dtype in FLOAT8:
            return self.to_device(raw(array)).view(array.dtype)
        if isinstance(array, cupy.ndarray):
            return cast(Array, array if array.data.device_id == self.index else array.copy())
        if not (array.flags.c_contiguous or array.flags.f_contiguous):
            array = np.ascontiguousarray(array)
        copy = cupy.empty(array.shape, array.dtype, "C" if array.flags.c_contiguous else "F")
        with host_sync_hook.get()():
            if array.nbytes < PINNED_BYTES:
                copy.set(array)
            else:
                cupy.cuda.get_current_stream().synchronize()  # queued work may still use the copy's memory
                self._transfers.upload(np.asarray(array), copy).finish()
        return cast(Array, copy)

    def to_host(self, array: Array) -> HostArray:
        if isinstance(array, np.ndarray) or array.nbytes < PINNED_BYTES:
            return to_host(array)
        return self.expect_download(Spec(array.shape, array.dtype))(array)

    def expect_download(self, spec: Spec, out: HostArray | None = None) -> Callable[[Array], HostArray]:
        if spec.nbytes < PINNED_BYTES or spec.dtype in FLOAT8:
            return to_host
        on_host, wait_for_pages = self._host_memory(spec, out)

        def download(array: Array) -> HostArray:
            if isinstance(array, np.ndarray) or Spec(array.shape, array.dtype, spec.half) != spec:  # a user's method
                return self.to_host(array)
            array = array if array.flags.c_contiguous or array.flags.f_contiguous else array.copy("C")
            if on_host is out and not array.flags.c_contiguous:
                return self.to_host(array)
            target = on_host if array.flags.c_contiguous else on_host.reshape(spec.shape[::-1]).T
            with host_sync_hook.get()():
                wait_for_pages()
                cupy.cuda.get_current_stream().synchronize()
                self._transfers.download(array, target).finish()
            return target

        return download

    def run_in_parts(
        self,
        work: Callable[..., Array],
        arrays: Sequence[HostArray],
        divided: Collection[int],
        parts: Sequence[slice],
        spec: Spec,
        out: HostArray | None = None,
    ) -> HostArray:
        (on_host, wait_for_pages), stream = self._host_memory(spec, out), cupy.cuda.get_current_stream()
        whole = {at: self.to_device(x) for at, x in enumerate(arrays) if at not in divided}
        copies = [{at: _empty_like(arrays[at][part]) for at in divided} for part in parts]
        stream.synchronize()  # queued work may still use the copies' memory
        with ExitStack() as started:
            uploads = [
                [started.enter_context(self._transfers.upload(arrays[at][part], copy[at])).start() for at in divided]
                for part, copy in zip(parts, copies, strict=True)
            ]
            results, downloads = [], []
            for copy, arriving in zip(copies, uploads, strict=True):
                for upload in arriving:
                    upload.finish()
                operands = [x for _, x in sorted((whole | copy).items())]
                results.append((cupy.ascontiguousarray(work(*operands)), stream.record()))
            wait_for_pages()
            for part, (result, computed) in zip(parts, results, strict=True):
                computed.synchronize()
                downloads.append(started.enter_context(self._transfers.download(result, on_host[part])).start())
            for download in downloads:
                download.finish()
        return on_host

    def _host_memory(self, spec: Spec, out: HostArray | None) -> tuple[HostArray, Callable[[], None]]:
        """`out` or else a new array, and a function to call before it is written to."""
        if out is not None:
            return out, lambda: None
        new = np.empty(spec.shape, spec.dtype)
        return new, self._transfers.touch(new).start().finish

    @cached_property
    def _transfers(self) -> TransferPool:
        return TransferPool()

    assign = staticmethod(copies.assign)
    transposed = staticmethod(copies.transposed)

    def copy(self, source: Array, target: Array) -> None:
        target.data.copy_from_device_async(source.data, source.nbytes)

    def generator(self, seed: int) -> Any:
        return cupy.random.Generator(cupy.random.Philox4x3210(seed))

    def kernel(self, source: Path, name: str, /, **defines: object) -> Launcher:
        return compiler.load(source, name, **defines)

    def compile(self, source: Path, defines: Mapping[str, object]) -> None:
        compiler.compile_kernels(source, defines, self._capability)

    def is_compiled(self, source: Path, defines: Mapping[str, object]) -> bool:
        return compiler.is_cached(source, defines, self._capability)

    def block_counters(self) -> Array:
        stream = cupy.cuda.get_current_stream()
        if getattr(self._local, "stream", None) is not stream:
            self._local.stream, self._local.block_counters = stream, cupy.zeros(BLOCK_COUNTERS, np.uint32)
        return cast(Array, self._local.block_counters)

    @contextmanager
    def capturing(self, keep: list[object]) -> Iterator[None]:
        """A graph replays the same addresses, so it gets a workspace and temporaries that nothing else will use."""
        allocate = cupy.cuda.get_allocator()

        def allocate_and_keep(nbytes: int) -> Any:
            keep.append(allocate(nbytes))
            return keep[-1]

        # PyTorch captures in a mode that forbids allocating, unless this thread is exempt.
        _, mode = driver.cuThreadExchangeStreamCaptureMode(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        self._forget_stream()
        try:
            with cupy.cuda.using_allocator(allocate_and_keep):
                yield
        finally:
            keep.extend(self.fft.plans().values())
            self._forget_stream()
            driver.cuThreadExchangeStreamCaptureMode(mode)

    def _forget_stream(self) -> None:
        self._local.stream = None
        self.blas.forget_stream()

    def staging(self, slot_bytes: int, blas_bytes: int) -> AbstractContextManager[StagingBuffer]:
        return staging.PinnedDoubleBuffer(slot_bytes, blas_bytes)

    def launches(self, work: Callable[[], object], untrusted: bool = False) -> tuple[tuple[Kernel, ...], str]:
        from explorer.devices.cuda.launch_info import launches

        sm_count = self.properties.sm_count
        return launches(work, self.blas, lambda: (self.blas.handle(), self.block_counters()), sm_count, untrusted)

    def synchronize(self) -> None:
        with host_sync_hook.get()():
            cupy.cuda.get_current_stream().synchronize()

    def timer(self, cold: bool, call_s: float) -> Timer:
        if call_s > 0.25:  # launch overhead and the cache's state are negligible
            return WallTimer(self.synchronize)
        return timer.DeviceTimer(self.properties, cold, call_s)

    def conditions(self, cold: bool) -> Conditions:
        variables = {name: value for name, value in os.environ.items() if name.startswith(_ARITHMETIC_VARIABLES)}
        state = nvml.state(self.info.uuid)
        return Conditions(cache="cold" if cold else "warm", busy=timer.is_shared(), environment=variables, **state)

    def healthy(self) -> bool:
        try:
            with self.active():
                _runtime.deviceSynchronize()
        except _runtime.CUDARuntimeError:
            return False
        return True

    def release(self, keep_bytes: int = 0) -> None:
        """Also clears CuPy's FFT plan cache, which by default has no limit on the bytes of its work areas."""
        with suppress(_runtime.CUDARuntimeError):
            if (plans := cupy.fft.config.get_plan_cache()).get_curr_size():  # clearing runs a slow garbage collection
                plans.clear()
            if cupy.get_default_memory_pool().free_bytes() > keep_bytes or not keep_bytes:
                cupy.get_default_memory_pool().free_all_blocks()
                cupy.get_default_pinned_memory_pool().free_all_blocks()
