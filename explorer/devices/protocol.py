"""What an experiment may ask of a device."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, Protocol, cast

import numpy as np

from explorer.core.arrays import Array, HostArray, Module, RandomGenerator, Shape, View
from explorer.core.dtypes import Arithmetic, Precision
from explorer.core.records import Conditions, DeviceInfo, Kernel

BLOCK_COUNTERS = 4096
Launcher = Callable[..., None]  # (grid, block, arguments, shared_mem=0), as for a CuPy RawKernel


def struct(*fields: int) -> Array:
    """A kernel's argument of a struct of 64-bit integers and pointers. It packs quicker than so many arguments."""
    return np.array(fields, np.int64).view(_struct_dtype(len(fields)))


@cache
def _struct_dtype(count: int) -> np.dtype[Any]:
    """Plain bytes: CuPy asks NumPy to describe the dtype at every launch, which is slow for named fields."""
    return np.dtype((np.void, 8 * count))


@dataclass(frozen=True)
class DeviceProperties:
    """A device as plain data: all that planning needs, with no CUDA context.

    The rates come from the device's specification. They serve to predict, and are never reported.
    """

    info: DeviceInfo
    free_bytes: int
    bytes_per_s: float
    single_flops_per_s: float
    double_flops_per_s: float
    tensor_flops_per_s: float  # for 16-bit products; 0 on a GPU without tensor cores
    capability: int = 0  # 90 for sm_90; 0 if no kernel can be compiled for it
    l2_bytes: int = 0
    shared_bytes: int = 0  # the most that one block can have
    watchdog: bool = False  # drives a display, so a long kernel is killed
    product_s: float = 5e-7  # the least that a processor spends on one matrix product of a batch, however small
    half_fft: bool = True  # can transform in 16 bits
    bfloat16: bool = True  # its array library has that dtype
    host_arrays: bool = False  # its arrays are NumPy's, so SciPy can take them

    @property
    def sm_count(self) -> int:
        return self.info.processors

    @property
    def runs_kernels(self) -> bool:
        return self.capability > 0

    @property
    def fast_double(self) -> bool:
        return self.double_flops_per_s * 4 >= self.single_flops_per_s

    def has_tensor_cores(self, precision: Precision) -> bool:
        return self.tensor_flops_per_s > 0 and 0 < precision.arithmetic.tensor_cores <= self.capability

    def rate(self, precision: Precision) -> float:
        if precision.is_16bit and (self.has_tensor_cores(precision) or self.info.kind == "cpu"):
            return self.tensor_flops_per_s
        return self.double_flops_per_s if precision.is_double else self.single_flops_per_s


@dataclass(frozen=True)
class Transform:
    """An FFT over `axes`, times `factor`. `lengths` are the signal's; real kinds halve the last of `axes`."""

    kind: Literal["fft", "ifft", "rfft", "irfft"]
    axes: tuple[int, ...]
    lengths: tuple[int, ...]
    factor: float = 1.0
    half: bool = False

    @property
    def inverse(self) -> bool:
        return self.kind.startswith("i")


class BlasLibrary(Protocol):
    """Operands are views with any strides, never empty, and never changed. `out` overlaps none of them."""

    def gemm(
        self,
        a: Array,
        b: Array,
        out: Array,
        alpha: complex = 1.0,
        beta: complex = 0.0,
        conjugate: tuple[bool, bool] = (False, False),
        arithmetic: Arithmetic | None = None,
    ) -> None:
        """out = α·a·b + β·out. Leading axes broadcast to out's, whose rows are contiguous.

        `arithmetic` permits a faster way than the arrays' dtype implies, which a device may ignore.
        """

    def gemv(
        self, a: Array, x: Array, out: Array, alpha: complex = 1.0, beta: complex = 0.0, conjugate: bool = False
    ) -> None:
        """out = α·a·x + β·out, for a contiguous out. Leading axes broadcast."""

    def gram(self, a: Array, out: Array, conjugate_left: bool) -> None:
        """out = ā·aᵀ or a·āᵀ, by syrk or herk, with both triangles filled. `a` is 2-D and not 16-bit."""

    def scal(self, x: Array, alpha: complex) -> None:
        """x *= α, in place, for a C- or Fortran-contiguous x."""


class FftLibrary(Protocol):
    def transform(self, x: Array, transform: Transform) -> Array:
        """NumPy's result for x. It leaves x as it is."""


class Timer(Protocol):
    clock: Literal["device", "wall"]

    def sample(self, work: Callable[[], object]) -> float:
        """Seconds that one call of `work` takes."""


class Device(Protocol):
    xp: Module
    info: DeviceInfo
    queue_s: float  # the work to queue between two waits for the device, so that the waits cost next to nothing

    @property
    def blas(self) -> BlasLibrary: ...

    @property
    def fft(self) -> FftLibrary: ...

    @property
    def properties(self) -> DeviceProperties:
        """The device's properties when idle: `free_bytes` is all of its memory. Reading them costs nothing."""

    def query(self) -> DeviceProperties:
        """The same properties, with the memory that is free now."""

    def versions(self) -> dict[str, str]: ...

    def active(self) -> AbstractContextManager[object]:
        """Makes this the current device. Everything below assumes that it is."""

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Array: ...

    def nan_filled(self) -> AbstractContextManager[object]:
        """Within it, new arrays start full of NaN, so that an element that is never written shows."""

    def to_device(self, array: Array) -> Array:
        """The array on this device: itself if it is there, else a copy."""

    def copy(self, source: Array, target: Array) -> None:
        """The fastest copy between two contiguous arrays of this device."""

    def generator(self, seed: int) -> RandomGenerator:
        """A random generator with NumPy's interface."""

    def kernel(self, source: Path, name: str, /, **defines: object) -> Launcher:
        """Compiles and loads a kernel of a .cu file, with `defines` as macros. For a GPU that runs kernels."""

    def synchronize(self) -> None: ...

    def timer(self, cold: bool, call_s: float) -> Timer:
        """A timer for work whose warm call takes about `call_s`."""

    def conditions(self, cold: bool) -> Conditions: ...

    def healthy(self) -> bool:
        """False once a fault has left the device unusable in this process."""

    def release(self) -> None:
        """Gives cached memory back."""


class StagingBuffer(Protocol):
    """Carries pieces of host arrays to the GPU and back, while the GPU computes."""

    @property
    def blas(self) -> BlasLibrary:
        """With a workspace of the size that was asked for."""

    def send(self, *pieces: HostArray) -> list[Array]:
        """Copies on the GPU, good for the work that is queued before the next `send`."""

    def fetch(self, array: Array, target: HostArray) -> None:
        """Copies a packed array into a host view, at the latest when the conveyor closes."""


class Gpu(Device, Protocol):
    """What only a method that needs cuda may ask for."""

    def block_counters(self) -> Array:
        """TICKETS counters for the current stream, all zero. A kernel must leave them so."""

    def scratch(self, nbytes: int) -> Any:
        """Bare memory, like an array's `data`, and quicker to get. Adding bytes to it gives a place within."""

    def bind_gemm(
        self, views: tuple[View, View, View], precision: Precision, conjugate: tuple[bool, bool]
    ) -> Callable[[Any, Any, Any, complex, complex], None]:
        """A quicker `gemm` for packed a, b and out of these layouts. It takes each array's `data`, then α and β."""

    def staging(self, slot_bytes: int, blas_bytes: int) -> AbstractContextManager[StagingBuffer]:
        """Takes twice `slot_bytes` on the GPU, and `blas_bytes`. One `send` fits a slot."""

    def launches(self, work: Callable[[], object], untrusted: bool = False) -> tuple[tuple[Kernel, ...], str]:
        """What warm `work` launches, and a note on whatever is missing. Users' code is `foreign`."""


def as_gpu(device: Device) -> Gpu:
    return cast(Gpu, device)
