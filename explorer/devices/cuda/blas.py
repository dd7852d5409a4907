"""cuBLAS through nvmath's bindings, on the current stream, with a handle and a workspace separate from CuPy's."""

import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import cupy
import numpy as np
from nvmath.bindings import cublas

from explorer.core.arrays import Array, View, ceil_div
from explorer.core.dtypes import BFLOAT16, FIXED_POINT, FLOAT8, TF32, Arithmetic, Precision, real_dtype
from explorer.devices.cuda import blaslt
from explorer.devices.cuda.compiler import KERNELS, load
from explorer.devices.cuda.layout import C, GemmLayout, N, T, gemm_layout, gemv_layout, split_product, transposing
from explorer.devices.protocol import Addend

_SUPPORT = KERNELS / "blas_support.cu"
_SINGLE, _DOUBLE = int(cublas.ComputeType.COMPUTE_32F), int(cublas.ComputeType.COMPUTE_64F)
_INTEGER = int(cublas.ComputeType.COMPUTE_32I)
_FAST_COMPUTE: dict[Arithmetic | None, int] = {
    TF32: int(cublas.ComputeType.COMPUTE_32F_FAST_TF32),
    FIXED_POINT: 79,  # CUBLAS_COMPUTE_64F_EMULATED_FIXEDPOINT
}
_ANY_ALGORITHM = -1
_UPPER = 1
_AS_USUAL = nullcontext()
_Bound = Callable[[Any, Any, Any, complex, complex], None]  # takes the `data` of a, b and out, then α and β

# For each dtype: its cudaDataType, the compute type, the dtype of α and β, and BLAS's letter.
_TYPES: dict[np.dtype[Any], tuple[int, int, str, str]] = {
    FLOAT8[0]: (28, _SINGLE, "float32", ""),
    FLOAT8[1]: (29, _SINGLE, "float32", ""),
    np.dtype("int8"): (3, _INTEGER, "int32", ""),
    np.dtype("int32"): (10, _INTEGER, "int32", ""),
    np.dtype("float16"): (2, _SINGLE, "float32", ""),
    BFLOAT16: (14, _SINGLE, "float32", ""),
    np.dtype("float32"): (0, _SINGLE, "float32", "s"),
    np.dtype("float64"): (1, _DOUBLE, "float64", "d"),
    np.dtype("complex64"): (4, _SINGLE, "complex64", "c"),
    np.dtype("complex128"): (5, _DOUBLE, "complex128", "z"),
}


@lru_cache(maxsize=256)
def _scalars(dtype: str, *values: complex) -> tuple[Any, ...]:
    """The host addresses of the values, followed by the array that holds them, which the caller must keep alive."""
    holder = np.array(values, dtype)
    return (*(holder.ctypes.data + i * holder.itemsize for i in range(len(values))), holder)


def _packed(array: Array, conjugate: bool) -> Array:
    return cupy.conjugate(array, out=cupy.empty(array.shape, array.dtype)) if conjugate else array.copy("C")


class _Handle:
    """One thread's cuBLAS handle. The workspace comes from the stream's memory pool, so streams never share one."""

    def __init__(self, workspace_bytes: int) -> None:
        self.handle = cublas.create()
        weakref.finalize(self, cublas.destroy, self.handle).atexit = False
        cublas.set_math_mode(self.handle, cublas.Math.DISALLOW_REDUCED_PRECISION_REDUCTION)
        self.stream = None
        self.workspace_bytes = workspace_bytes

    def move_to(self, stream: Any) -> None:
        cublas.set_stream(self.handle, stream.ptr)
        self.workspace = cupy.cuda.alloc(self.workspace_bytes)
        cublas.set_workspace(self.handle, self.workspace.ptr, self.workspace_bytes)
        self.stream = stream


class CudaBlas:
    def __init__(self, workspace_bytes: int) -> None:
        self.workspace_bytes = workspace_bytes
        # On a GPU that drives a display: for each dtype, the multiply-adds in a launch that the watchdog allows.
        self.most_terms: dict[np.dtype[Any], float] = {}
        self._local = threading.local()

    def handle(self) -> int:
        handle: int = self.state().handle
        return handle

    def state(self) -> _Handle:
        """This thread's handle, set to the current stream."""
        state: _Handle | None = getattr(self._local, "state", None)
        if state is None:
            state = self._local.state = _Handle(self.workspace_bytes)
        stream = cupy.cuda.get_current_stream()
        if stream is not state.stream:
            state.move_to(stream)
        return state

    def forget_stream(self) -> None:
        """Makes this thread's next call take a new workspace."""
        if state := getattr(self._local, "state", None):
            state.stream = None

    def gemm(
        self,
        a: Array,
        b: Array,
        out: Array,
        alpha: complex = 1.0,
        beta: complex = 0.0,
        conjugate: tuple[bool, bool] = (False, False),
        arithmetic: Arithmetic | None = None,
        pointers: bool = False,
    ) -> None:
        """`pointers` forces the pointer-array routine, even for a batch that the strided routine could take.

        With 16-bit operands, `out` may be float32.
        """
        if self.most_terms and out.size > 1 and out.size * a.shape[-1] > self.most_terms[a.dtype]:
            for piece in split_product(a, b, out, self.most_terms[a.dtype]):
                self.gemm(*piece, alpha, beta, conjugate, arithmetic, pointers)
                self._flush()
            return None
        views = (a.shape, a.strides), (b.shape, b.strides), (out.shape, out.strides)
        layout = gemm_layout(*views, (a.itemsize, b.itemsize, out.itemsize), conjugate)
        pointers = pointers or (layout.count > 1 and layout.strides is None)
        if layout.a is None or (pointers and not _is_dense(a)):
            return self.gemm(_packed(a, conjugate[0]), b, out, alpha, beta, (False, conjugate[1]), arithmetic, pointers)
        if layout.b is None or (pointers and not _is_dense(b)):
            return self.gemm(a, _packed(b, conjugate[1]), out, alpha, beta, (conjugate[0], False), arithmetic, pointers)
        if len(layout.levels) > 2:
            a, b = (cupy.broadcast_to(x, out.shape[:-2] + x.shape[-2:]) for x in (a, b))
            for entry in range(len(out)):
                self.gemm(a[entry], b[entry], out[entry], alpha, beta, conjugate, arithmetic)
            return
        with self._eagerly() if arithmetic is FIXED_POINT else _AS_USUAL:
            _bind(layout, a.dtype, out.dtype, arithmetic, pointers)(self, a.data, b.data, out.data, alpha, beta)

    @contextmanager
    def _eagerly(self) -> Iterator[None]:
        """Without this, cuBLAS ignores a request for emulation wherever it expects native arithmetic to be faster."""
        cublas.set_emulation_strategy(self.handle(), cublas.EmulationStrategy.EAGER)
        try:
            yield
        finally:
            cublas.set_emulation_strategy(self.handle(), cublas.EmulationStrategy.DEFAULT)

    @staticmethod
    def _flush() -> None:
        """Windows hands launches to the GPU in batches, which its watchdog times as one. A query ends a batch."""
        stream = cupy.cuda.get_current_stream()
        if not (stream.ptr and stream.is_capturing()):
            _ = stream.done

    def bind_gemm(
        self,
        views: tuple[View, View, View],
        precision: Precision,
        conjugate: tuple[bool, bool],
        out_dtype: np.dtype[Any] | None = None,
    ) -> _Bound:
        dtype = precision.storage
        dtypes = dtype, dtype, dtype if out_dtype is None else out_dtype
        layout = gemm_layout(*views, tuple(each.itemsize for each in dtypes), conjugate)
        if layout.a and layout.b and (layout.count == 1 or layout.strides) and not self.most_terms:
            return partial(_bind(layout, dtype, dtypes[2], precision.arithmetic, False), self)

        def through_arrays(x: Any, y: Any, z: Any, alpha: complex, beta: complex) -> None:
            arrays = zip(views, dtypes, (x, y, z), strict=True)
            a, b, out = (cupy.ndarray(shape, kind, at, strides) for (shape, strides), kind, at in arrays)
            self.gemm(a, b, out, alpha, beta, conjugate, precision.arithmetic)

        return through_arrays

    def bind_matmul(
        self,
        views: tuple[View, View, View],
        precision: Precision,
        out_dtype: np.dtype[Any],
        addend: Addend,
        conjugate: tuple[bool, bool] = (False, False),
        split_k: bool = True,
    ) -> Callable[[Any, Any, Any, Any, complex, complex], None] | None:
        dtype = precision.storage
        itemsizes = dtype.itemsize, dtype.itemsize, out_dtype.itemsize
        layout = gemm_layout(*views, itemsizes, conjugate)
        if not (layout.a and layout.b) or len(layout.levels) > 1 or layout.count >> 31:
            return None
        terms = layout.count * layout.m * layout.n * layout.k
        if self.most_terms and not precision.is_8bit and terms > self.most_terms[dtype]:
            return None  # it is left to `gemm`, which splits it
        if layout.levels:  # unlike cuBLAS, cuBLASLt allows a batch stride of zero
            strides = tuple(stride // size for stride, size in zip(layout.levels[0][1], itemsizes, strict=True))
            if min(strides) < 0:
                return None
            layout = replace(layout, strides=strides)
        out_kind, compute, scalar, _ = _TYPES[out_dtype]
        compute = _FAST_COMPUTE.get(precision.arithmetic, compute)
        types = blaslt.Types(_TYPES[dtype][0], out_kind, compute, _TYPES[np.dtype(scalar)][0])
        splits = blaslt.ANY_SPLIT if out_dtype == precision.accumulator else blaslt.WIDE_SPLIT
        bind = partial(blaslt.bind, self.state, partial(_scalars, scalar), layout, types)
        splits = splits if split_k else blaslt.NO_SPLIT
        # Only the kernels that sum in float32 have a bias epilogue. For float64, the library launches a second one.
        if addend == "bias" and scalar == "float32" and (call := bind("bias", splits)):
            return call
        if addend in ("bias", "row"):  # a batch is quicker after a copy of the row than with a stride of zero
            return bind("row", splits) if layout.count == 1 else None
        return bind(addend, splits)

    def gemv(
        self, a: Array, x: Array, out: Array, alpha: complex = 1.0, beta: complex = 0.0, conjugate: bool = False
    ) -> None:
        _, _, scalar, letter = _TYPES[out.dtype]
        if a.ndim == 2 and x.ndim > 1:  # one matrix for many vectors is one gemm
            many = x.reshape(-1, x.shape[-1])
            return self.gemm(many, a.T, out.reshape(len(many), -1), alpha, beta, (False, conjugate))
        found = gemv_layout((a.shape, a.strides), a.itemsize, conjugate) if out.ndim == 1 else None
        if found is None or not letter or x.strides[0] <= 0:  # no 16-bit gemv; no conjugate without a transpose
            return self.gemm(a, x[..., None], out[..., None], alpha, beta, (conjugate, False))
        operation, rows, cols, lda = found
        p_alpha, p_beta, _holder = _scalars(scalar, alpha, beta)
        getattr(cublas, f"{letter}gemv_64")(
            self.handle(), operation, rows, cols, p_alpha, a.data.ptr, lda,
            x.data.ptr, x.strides[0] // x.itemsize, p_beta, out.data.ptr, 1,
        )  # fmt: skip

    def gram(self, a: Array, out: Array, conjugate_left: bool) -> None:
        found = transposing((a.shape, a.strides), a.itemsize)
        if found is None:
            return self.gram(a.copy("C"), out, conjugate_left)
        (n, k), (row_major, lda) = a.shape, (found[0] == N, found[1])
        is_complex = a.dtype.kind == "c"
        p_one, p_zero, _holder = _scalars(real_dtype(a.dtype).name, 1.0, 0.0)
        operation = (C if is_complex else T) if row_major else N
        getattr(cublas, f"{_TYPES[a.dtype][3]}{'herk' if is_complex else 'syrk'}_64")(
            self.handle(), _UPPER, operation, n, k, p_one, a.data.ptr, lda, p_zero, out.data.ptr, n
        )
        # Read by rows, out now holds the lower triangle of a·āᵀ for a row-major a, and of ā·aᵀ otherwise.
        flip, tiles = is_complex and row_major == conjugate_left, ceil_div(n, 32)
        load(_SUPPORT, "mirror", T=a.dtype)((tiles, tiles), (32, 8), (out, np.int64(n), np.int32(flip)))

    def scal(self, x: Array, alpha: complex) -> None:
        if x.dtype.kind == "i":
            x[...] = x * int(alpha.real)
            return
        kind, _, scalar, _ = _TYPES[x.dtype]
        count = x.size
        if x.dtype.kind == "c" and not isinstance(alpha, complex):
            count, (kind, _, scalar, _) = 2 * count, _TYPES[real_dtype(x.dtype)]
        p_alpha, _holder = _scalars(scalar, alpha)
        scalar_kind = _TYPES[np.dtype(scalar)][0]
        cublas.scal_ex_64(self.handle(), count, p_alpha, scalar_kind, x.data.ptr, kind, 1, scalar_kind)


@lru_cache(maxsize=512)
def _bind(
    layout: GemmLayout, dtype: np.dtype[Any], out_dtype: np.dtype[Any], arithmetic: Arithmetic | None, pointers: bool
) -> Callable[..., None]:
    """The cuBLAS call for one layout, as a function that takes the CudaBlas and then the arguments of a _Bound."""
    assert layout.a is not None
    assert layout.b is not None
    kind, (out_kind, compute, scalar, _) = _TYPES[dtype][0], _TYPES[out_dtype]
    sizes, lda, ldb, ldc = layout.leading_arguments, layout.a[1], layout.b[1], layout.ldc
    tail = _FAST_COMPUTE.get(arithmetic, compute), _ANY_ALGORITHM

    if not (pointers or layout.strides):  # the usual case, with as little as possible left for each call
        (op_b, op_a, m, n, k), (compute, algorithm) = sizes, tail
        gemm = cublas.gemm_ex if max(m, n, k, lda, ldb, ldc) < 1 << 31 else cublas.gemm_ex_64
        usual = _scalars(scalar, 1.0, 0.0)

        def single(blas: CudaBlas, a: Any, b: Any, out: Any, alpha: complex, beta: complex) -> None:
            p_alpha, p_beta, _holder = usual if alpha == 1 and not beta else _scalars(scalar, alpha, beta)
            gemm(
                blas.state().handle, op_b, op_a, m, n, k, p_alpha, b.ptr, kind, ldb, a.ptr, kind, lda,
                p_beta, out.ptr, out_kind, ldc, compute, algorithm,
            )  # fmt: skip

        return single

    def batched(blas: CudaBlas, a: Any, b: Any, out: Any, alpha: complex, beta: complex) -> None:
        p_alpha, p_beta, _holder = _scalars(scalar, alpha, beta)
        head = (blas.handle(), *sizes, p_alpha)
        pa, pb, pc = a.ptr, b.ptr, out.ptr
        if pointers:
            table = _pointer_table(layout, (pa, pb, pc))
            pa, pb, pc = (table.data.ptr + 8 * layout.count * row for row in range(3))
            cublas.gemm_batched_ex_64(
                *head, pb, kind, ldb, pa, kind, lda, p_beta, pc, out_kind, ldc, layout.count, *tail
            )
        elif layout.strides:
            sa, sb, sc = layout.strides
            cublas.gemm_strided_batched_ex_64(
                *head, pb, kind, ldb, sb, pa, kind, lda, sa, p_beta, pc, out_kind, ldc, sc, layout.count, *tail
            )

    return batched


def _is_dense(array: Array) -> bool:
    """Whether the matrices are packed and aligned, which the pointer-array routine assumes without checking."""
    packed = array.flags.c_contiguous or array.swapaxes(-1, -2).flags.c_contiguous
    return bool(packed and array.data.ptr % 16 == 0)


def _pointer_table(layout: GemmLayout, bases: tuple[int, int, int]) -> Array:
    (_, outer), (length, inner) = ((1, (0, 0, 0)), (1, (0, 0, 0)), *layout.levels)[-2:]
    table: Array = cupy.empty(3 * layout.count, np.int64)
    numbers = (layout.count, length, *itertools.chain(*zip(bases, outer, inner, strict=True)))
    launch = load(_SUPPORT, "point", T="float")
    launch((ceil_div(layout.count, 256),), (256,), (table, *map(np.int64, numbers)))
    return table
