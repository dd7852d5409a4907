"""cuFFT through nvmath's bindings. Only a few plans are cached, and they hold no work area between calls."""

import math
import threading
import weakref
from collections import OrderedDict
from functools import lru_cache
from typing import Any, NamedTuple

import cupy
import numpy as np
from nvmath.bindings import cufft

from explorer.core import units
from explorer.core.arrays import Array, Shape, ceil_div
from explorer.core.dtypes import real_dtype
from explorer.core.errors import UnsupportedMethodError
from explorer.core.fft_lengths import with_lengths
from explorer.devices.cuda import copies
from explorer.devices.cuda.compiler import KERNELS, load
from explorer.devices.protocol import BlasLibrary, Transform, struct

_HERMITIAN = KERNELS / "hermitian.cu"
_MAX_PLANS = 8
_MAX_POINTS = 1 << 24  # caps the total length of the cached plans, because their tables grow with it
_REAL, _COMPLEX = {2: 2, 4: 0, 8: 1}, {2: 6, 4: 4, 8: 5}  # cudaDataType, by the bytes in a real number


class _Key(NamedTuple):
    kind: str  # "fft" for both complex directions
    lengths: Shape
    batch: int
    interleaved: tuple[bool, bool]  # the batch is the fastest axis of the input, and of the output
    real_bytes: int


class _CufftPlan:
    def __init__(self, key: _Key) -> None:
        self.handle, self._stream = cufft.create(), 0
        weakref.finalize(self, cufft.destroy, self.handle).atexit = False
        cufft.set_auto_allocation(self.handle, 0)
        full, halved = list(key.lengths), [*key.lengths[:-1], key.lengths[-1] // 2 + 1]
        real, complex_ = _REAL[key.real_bytes], _COMPLEX[key.real_bytes]
        signal = (full, complex_ if key.kind == "fft" else real)
        spectrum = (full if key.kind == "fft" else halved, complex_)
        sides: list[object] = []
        in_and_out = (spectrum, signal) if key.kind == "irfft" else (signal, spectrum)
        for (dims, kind), is_interleaved in zip(in_and_out, key.interleaved, strict=True):
            sides += [dims, *((key.batch, 1) if is_interleaved else (1, math.prod(dims))), kind]
        try:
            self.work_bytes = cufft.xt_make_plan_many(self.handle, len(full), full, *sides, key.batch, complex_)
        except cufft.cuFFTError as error:
            if error.status == cufft.Result.ALLOC_FAILED:
                raise MemoryError("cuFFT could not allocate its plan") from None
            raise UnsupportedMethodError(
                f"cuFFT cannot plan a transform of {units.shape(key.lengths)} ({error}). The GPU may be full, or "
                "the length too large for it: free the GPU, or use a length with small factors "
                "(scipy.fft.next_fast_len)."
            ) from None

    def execute(self, x: Array, out: Array, inverse: bool) -> None:
        if (stream := cupy.cuda.get_current_stream().ptr) != self._stream:
            cufft.set_stream(self.handle, stream)
            self._stream = stream
        if self.work_bytes:
            work = cupy.cuda.alloc(self.work_bytes)  # the pool reuses it only for later work on this stream
            cufft.set_work_area(self.handle, work.ptr)
        cufft.xt_exec(self.handle, x.data.ptr, out.data.ptr, 1 if inverse else -1)


class _Route(NamedTuple):
    """The plan for a C-ordered array. If `order` is set, the output's axes are in that order."""

    order: Shape | None
    key: _Key
    shape: Shape  # of the output, in that order
    dtype: np.dtype[Any]  # of the output


def _resized_shape(shape: Shape, t: Transform) -> Shape:
    """The last axis of an irfft is cut or padded later, by the copy that makes it Hermitian."""
    count = len(t.axes) - (t.kind == "irfft")
    return with_lengths(shape, t.axes[:count], t.lengths[:count])


def _resized(x: Array, shape: Shape) -> Array:
    kept = tuple(map(slice, map(min, shape, x.shape)))
    if (cut := x[kept]).shape == shape:
        return cut
    padded: Array = cupy.zeros(shape, x.dtype)
    padded[kept] = cut
    return padded


@lru_cache(maxsize=256)
def _route(shape: Shape, transform: Transform, dtype: np.dtype[Any]) -> _Route | None:
    """None if the array must first be cut or padded."""
    if _resized_shape(shape, transform) != shape:
        return None
    real = np.dtype("f") if transform.half else real_dtype(dtype)
    out_dtype, real_bytes = (
        real if transform.kind == "irfft" else np.dtype(real.char.upper()),
        2 if transform.half else real.itemsize,
    )
    kind = "fft" if transform.kind == "ifft" else transform.kind
    pairs = list(zip(transform.axes, transform.lengths, strict=True))
    axes, lengths = zip(*(sorted(pairs) if kind == "fft" else [*sorted(pairs[:-1]), pairs[-1]]), strict=True)
    others = tuple(axis for axis in range(len(shape)) if axis not in axes)
    batch = math.prod(shape[axis] for axis in others)
    out = list(shape)
    out[axes[-1]] = lengths[-1] // 2 + 1 if kind == "rfft" else lengths[-1]

    def in_memory_order(order: Shape) -> bool:
        long = [axis for axis in order if axis in axes or shape[axis] > 1]
        return long == sorted(long)

    key = _Key(kind, lengths, batch, (False, False), real_bytes)
    if kind != "irfft" and not transform.half:
        if in_memory_order(others + axes):
            return _Route(None, key, tuple(out), out_dtype)
        if in_memory_order(axes + others) and (kind == "fft" or len(axes) == 1):
            key = key._replace(interleaved=transform.strided)
        if key.interleaved[1]:
            return _Route(None, key, tuple(out), out_dtype)
    return _Route(others + axes, key, tuple(out[axis] for axis in others + axes), out_dtype)


class CudaFft:
    def __init__(self, blas: BlasLibrary) -> None:
        self._blas = blas
        self._local = threading.local()

    def plans(self) -> OrderedDict[_Key, _CufftPlan]:
        """This thread's plans, the most recently used last."""
        plans: OrderedDict[_Key, _CufftPlan] = self._local.__dict__.setdefault("plans", OrderedDict())
        return plans

    def _plan(self, key: _Key) -> _CufftPlan:
        plans = self.plans()
        if key not in plans:
            while plans and (len(plans) >= _MAX_PLANS or sum(sum(k.lengths) for k in plans) > _MAX_POINTS):
                plans.popitem(last=False)
            plans[key] = _CufftPlan(key)
        plans.move_to_end(key)
        return plans[key]

    def transform(self, x: Array, transform: Transform, out: Array | None = None) -> Array:
        flags = x.flags
        if flags.f_contiguous and not flags.c_contiguous:
            mirrored = transform._replace(axes=tuple(x.ndim - 1 - axis for axis in transform.axes))
            return _into(out, self.transform(x.T, mirrored).T)
        if x.data.ptr % x.itemsize and flags.c_contiguous:  # no kernel can load a view that starts mid-value
            misaligned, x = x, cupy.ndarray(x.shape, x.dtype)
            x.data.copy_from_device_async(misaligned.data, x.nbytes)
        if (route := _route(x.shape, transform, x.dtype)) is None:
            return self.transform(_resized(x, _resized_shape(x.shape, transform)), transform, out)
        order, key, shape, dtype = route
        source, factor = x, transform.factor
        if order is not None and order != tuple(range(x.ndim)) and not key.interleaved[0]:
            source = copies.transposed(x, order)
        elif not flags.c_contiguous or x.data.ptr % (2 * key.real_bytes):
            source = x.copy("C")
        if key.kind == "irfft":  # the copy also scales, except in half precision, whose range is too narrow
            early, factor = (1.0, factor) if transform.half else (factor, 1.0)
            source = _real_spectrum(source, key.lengths, early)
        if transform.half:
            result: Array = self._in_half(source, key, shape, transform.inverse).view(dtype)
        else:
            result = cupy.ndarray(shape, dtype) if out is None or order is not None else out
            self._plan(key).execute(source, result, transform.inverse)
        if factor != 1:
            self._blas.scal(result, factor)
        return result if order is None else _into(out, result.transpose([order.index(i) for i in range(x.ndim)]))

    def _in_half(self, source: Array, key: _Key, shape: Shape, inverse: bool) -> Array:
        """Transforms in half precision, and returns the output's real numbers as float32.

        NumPy has no complex32, so a complex number is passed to cuFFT as a pair of float16 values.
        """
        if source.dtype.kind == "c":
            source = source.view(np.float32).astype(np.float16)
        out: Array = cupy.empty(shape if key.kind == "irfft" else (*shape[:-1], 2 * shape[-1]), np.float16)
        self._plan(key).execute(source, out, inverse)
        return out.astype(np.float32)


def _into(out: Array | None, result: Array) -> Array:
    if out is None:
        return result
    out[...] = result
    return out


def _real_spectrum(x: Array, lengths: Shape, factor: float) -> Array:
    """A scaled copy of x that cuFFT may overwrite, cut or padded to the length, and with Hermitian symmetry."""
    (rows, cols), width = (1, 1, *lengths[:-1])[-2:], lengths[-1] // 2 + 1
    out: Array = cupy.ndarray((*x.shape[:-1], width), x.dtype)
    sizes = struct(out.size, rows, cols, x.shape[-1], width, 0 if lengths[-1] % 2 else width - 1)
    scale = np.float32(factor) if x.itemsize == 8 else np.float64(factor)
    load(_HERMITIAN, "real_spectrum", T=x.dtype)((ceil_div(out.size, 1024),), (256,), (x, out, sizes, scale))
    return out
