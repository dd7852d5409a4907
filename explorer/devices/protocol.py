"""The interface of a device, as the experiments use it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, cast

import numpy as np

from explorer.core.arrays import Array, HostArray, Module, RandomGenerator, Shape, Spec, View
from explorer.core.dtypes import Arithmetic, Precision
from explorer.core.records import Conditions, DeviceInfo, Kernel

BLOCK_COUNTERS = 4096
Launcher = Callable[..., None]  # (grid, block, arguments, shared_mem=0), as for a CuPy RawKernel
# A product's C: not read; one row that is added to every row; such a row with β = 1; or laid out like the output.
Addend = Literal["none", "row", "bias", "whole"]


PINNED_BYTES = 4 << 20  # from this size on, a transfer is faster through pinned buffers


def struct(*fields: int) -> Array:
    """A kernel argument that is a struct of 64-bit integers and pointers. It launches faster than separate ones."""
    return np.array(fields, np.int64).view(_struct_dtype(len(fields)))


@cache
def _struct_dtype(count: int) -> np.dtype[Any]:
    """A dtype of raw bytes. CuPy has NumPy describe the dtype at every launch, which is slow for named fields."""
    return np.dtype((np.void, 8 * count))


@dataclass(frozen=True)
class DeviceProperties:
    """All that planning needs to know about a device. It is plain data, and needs no CUDA context.

    The rates come from the device's specification. They are used only for predictions, and are never reported.
    """

    info: DeviceInfo
    free_bytes: int
    bytes_per_s: float
    single_flops_per_s: float
    double_flops_per_s: float
    tensor_flops_per_s: float  # for 16-bit products; 0 on a GPU without tensor cores
    capability: int = 0  # 90 for sm_90; 0 if no kernel can be compiled for it
    l2_bytes: int = 0
    shared_bytes: int = 0  # the most shared memory that one block can have
    watchdog: bool = False  # the GPU drives a display, so the driver kills a long kernel
    product_s: float = 5e-7  # the least time of an SM or a core for one product of a batch, however small
    half_fft: bool = True  # can transform in 16 bits
    bfloat16: bool = True  # its array library has that dtype
    fixed_point: bool = False  # its BLAS can emulate float64 on integer tensor cores
    host_arrays: bool = False  # its arrays are NumPy's, so SciPy can take them
    libraries: tuple[str, ...] = ()  # those whose version decides which method is fastest, as "cuBLAS 13.1"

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
        if precision.is_8bit and self.has_tensor_cores(precision):
            return 2 * self.tensor_flops_per_s
        if precision.is_16bit and (self.has_tensor_cores(precision) or self.info.kind == "cpu"):
            return self.tensor_flops_per_s
        return self.double_flops_per_s if precision.is_double or precision.is_integer else self.single_flops_per_s


class Transform(NamedTuple):
    """An FFT over `axes`, multiplied by `factor`.

    `lengths` are those of the signal. For the real kinds, the spectrum is halved along the last of `axes`.
    """

    kind: Literal["fft", "ifft", "rfft", "irfft"]
    axes: tuple[int, ...]
    lengths: tuple[int, ...]
    factor: float = 1.0
    half: bool = False
    # Whether the library may follow the strides as it reads, and as it writes. If not, each signal is contiguous there.
    strided: tuple[bool, bool] = (True, True)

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
        """out = α·a·b + β·out. The batch axes broadcast to those of `out`, whose rows are contiguous.

        `arithmetic` allows a faster format than the arrays' dtype, such as TF32. A device may ignore it.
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
    def transform(self, x: Array, transform: Transform, out: Array | None = None) -> Array:
        """NumPy's result for x, which is not changed. `out` is C-contiguous, and does not overlap x."""


class Timer(Protocol):
    clock: Literal["device", "wall"]

    def sample(self, work: Callable[[], object]) -> float:
        """Seconds that one call of `work` takes."""


class Device(Protocol):
    xp: Module
    info: DeviceInfo
    is_always_active: bool  # it is the only GPU, so `active` does nothing
    queue_s: float  # seconds of work to enqueue between synchronizations, to make their cost negligible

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
        """A context in which this is the current device. The methods below must be called within it."""

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Array: ...

    def nan_filled(self) -> AbstractContextManager[object]:
        """A context in which new arrays are filled with NaN, so that an element that is never written is detected."""

    def to_device(self, array: Array) -> Array:
        """The array on this device: itself if it is there, else a copy."""

    def to_host(self, array: Array) -> HostArray:
        """An array of this device as a NumPy array, by the fastest copy."""

    def assign(self, out: Array, x: Array) -> None:
        """`out[...] = x`, for a C-contiguous `out`."""

    def transposed(self, x: Array, order: Shape) -> Array:
        """`x.transpose(order)` as a C-contiguous array, which is a copy unless the view is contiguous already."""

    def copy(self, source: Array, target: Array) -> None:
        """The fastest copy between two contiguous arrays of this device."""

    def generator(self, seed: int) -> RandomGenerator:
        """A random generator with NumPy's interface."""

    def kernel(self, source: Path, name: str, /, **defines: object) -> Launcher:
        """Compiles and loads a kernel from a .cu file, with `defines` as macros. Only a GPU can do this."""

    def synchronize(self) -> None: ...

    def timer(self, cold: bool, call_s: float) -> Timer:
        """A timer for work whose warm call takes about `call_s`."""

    def conditions(self, cold: bool) -> Conditions: ...

    def healthy(self) -> bool:
        """False once a fault has left the device unusable in this process."""

    def release(self, keep_bytes: int = 0) -> None:
        """Frees the memory that is cached for reuse, unless it is no more than `keep_bytes`."""


class StagingBuffer(Protocol):
    """Copies pieces of host arrays to the GPU and back, while the GPU computes."""

    @property
    def blas(self) -> BlasLibrary:
        """A BLAS library whose workspace has the size that was passed to `Gpu.staging`."""

    def send(self, *pieces: HostArray) -> list[Array]:
        """Uploads the pieces. The copies are valid for work that is enqueued before the next `send`."""

    def fetch(self, array: Array, target: HostArray) -> None:
        """Copies a contiguous array into a view on the host. The copy is complete when the buffer's context exits."""


class Gpu(Device, Protocol):
    """The further interface of a CUDA device, for methods that run only on a GPU."""

    def compile(self, source: Path, defines: Mapping[str, object]) -> None:
        """Compiles into the cache folder, so that `kernel` only has to load. Any thread may call it."""

    def is_compiled(self, source: Path, defines: Mapping[str, object]) -> bool:
        """Whether the cache folder has the kernel."""

    def expect_download(self, spec: Spec, out: HostArray | None = None) -> Callable[[Array], HostArray]:
        """A `to_host` for one array of this spec. Its host memory is made ready in the meantime, by other threads.

        It may download into `out`, a C-contiguous array of this spec, and then returns that.
        """

    def run_in_parts(
        self,
        work: Callable[..., Array],
        arrays: Sequence[HostArray],
        divided: Collection[int],
        parts: Sequence[slice],
        spec: Spec,
        out: HostArray | None = None,
    ) -> HostArray:
        """Fills `result[part]` with `work` of the uploaded arrays, and transfers other parts while the GPU computes.

        The arrays at the positions in `divided` are C-contiguous, and `work` gets only `array[part]` of them. The
        result has this spec, and is `out` if that is given.
        """

    def block_counters(self) -> Array:
        """BLOCK_COUNTERS atomic counters for the current stream, all zero. A kernel must reset those that it uses."""

    def scratch(self, nbytes: int) -> Any:
        """Allocates a raw pointer like an array's `data`, faster than `empty`. Adding a byte offset gives another."""

    def bind_gemm(
        self,
        views: tuple[View, View, View],
        precision: Precision,
        conjugate: tuple[bool, bool],
        out_dtype: np.dtype[Any] | None = None,
    ) -> Callable[[Any, Any, Any, complex, complex], None]:
        """A `gemm` with less overhead, for a, b and a packed out of these layouts.

        It takes their `data`, then α and β.
        """

    def bind_matmul(
        self,
        views: tuple[View, View, View],
        precision: Precision,
        out_dtype: np.dtype[Any],
        addend: Addend,
        conjugate: tuple[bool, bool] = (False, False),
        split_k: bool = True,
    ) -> Callable[[Any, Any, Any, Any, complex, complex], None] | None:
        """out = α·a·b + β·c by cuBLASLt, for a, b and a packed out of these layouts. None if it has no algorithm.

        It takes the `data` of a, b, c and out, which are 16-byte aligned, and then α and β. With `split_k`, the
        algorithm may divide each sum between several blocks.
        """

    def capturing(self, keep: list[object]) -> AbstractContextManager[object]:
        """For work that a CUDA graph is capturing: all that its replays will need is added to `keep`."""

    def staging(self, slot_bytes: int, blas_bytes: int) -> AbstractContextManager[StagingBuffer]:
        """Allocates two slots of `slot_bytes` and a workspace of `blas_bytes` on the GPU.

        A `send` must fit one slot.
        """

    def launches(self, work: Callable[[], object], untrusted: bool = False) -> tuple[tuple[Kernel, ...], str]:
        """The launches of `work`, which has run before, and a note on any omitted. A user's function is `untrusted`."""


def as_gpu(device: Device) -> Gpu:
    return cast(Gpu, device)
