"""The dtypes that a job can have, the arithmetic that each asks for, and how operands' dtypes map onto them."""

from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import ml_dtypes
import numpy as np

BFLOAT16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
FLOAT8: tuple[np.dtype[Any], ...] = (np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2))
ML_DTYPES = (BFLOAT16, *FLOAT8)  # the dtypes that NumPy itself lacks

# A method lists the dtypes that it supports, usually as one of these groups.
FULL_DTYPES = ("float32", "float64", "complex64", "complex128")
STORED_DTYPES = ("float16", "bfloat16", *FULL_DTYPES)
GEMM_DTYPES = ("tf32", *STORED_DTYPES)
FLOAT8_DTYPES = ("float8_e4m3fn", "float8_e5m2")
EIGHT_BIT_DTYPES = (*FLOAT8_DTYPES, "int8")


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """How a method multiplies and adds. It sets the error that the checker allows and the peak that bounds the time."""

    name: str  # the format in which values are multiplied
    accumulator: np.dtype[Any]
    peak: str  # the dtype of the gemm whose measured FLOP/s this arithmetic cannot exceed
    input_roundoff: float = 0.0  # the relative error of rounding the operands before multiplying them
    tensor_cores: int = 0  # the compute capability that its tensor cores need, or 0; they truncate their sums
    passes: int = 1  # the products in the peak's dtype that emulate one product
    sum_roundoff: float = 0.0  # the relative error of adding a term, if short runs are summed with fewer bits


@dataclass(frozen=True)
class Precision:
    """A value of the `dtype` parameter: how the arrays are stored, and the arithmetic that it asks for."""

    name: str
    storage: np.dtype[Any]
    arithmetic: Arithmetic

    @property
    def accumulator(self) -> np.dtype[Any]:
        return self.arithmetic.accumulator

    @property
    def full_arithmetic(self) -> Arithmetic:
        """Ordinary IEEE arithmetic that is as accurate as the accumulator, without tensor cores."""
        return _FULL_ARITHMETIC[self.numpy_dtype]

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        """The dtype in which NumPy does the job. BLAS has no integers, but float64 holds int8's sums exactly."""
        return np.dtype(np.float64) if self.is_integer else self.accumulator

    @property
    def outputs(self) -> tuple[str, ...]:
        """The dtypes that a product's result may have. The first is the default."""
        if self.is_8bit:
            return ("int32",) if self.is_integer else ("float32", "bfloat16", "float16")
        return (self.name, "float32") if self.is_16bit else (self.storage.name,)

    @property
    def is_integer(self) -> bool:
        return self.storage.kind == "i"

    @property
    def is_8bit(self) -> bool:
        return self.storage.itemsize == 1

    @property
    def is_complex(self) -> bool:
        return self.storage.kind == "c"

    @property
    def is_16bit(self) -> bool:
        return self.storage.itemsize == 2

    @property
    def is_double(self) -> bool:
        return self.name in ("float64", "complex128")

    @cached_property
    def roundoff(self) -> float:
        """The unit roundoff of a stored value."""
        return 0.0 if self.is_integer else float(ml_dtypes.finfo(self.storage).eps) / 2

    @cached_property
    def largest(self) -> float:
        return float((np.iinfo if self.is_integer else ml_dtypes.finfo)(self.storage).max)

    @cached_property
    def smallest_normal(self) -> float:
        return 0.0 if self.is_integer else float(ml_dtypes.finfo(self.storage).smallest_normal)

    @cached_property
    def smallest_subnormal(self) -> float:
        return 0.0 if self.is_integer else float(ml_dtypes.finfo(self.storage).smallest_subnormal)

    @property
    def flops_per_term(self) -> int:
        """Real operations in one multiply-add."""
        return 8 if self.is_complex else 2


_FLOAT32 = np.dtype("float32")
_FULL_ARITHMETIC = {np.dtype(name): Arithmetic(name, np.dtype(name), name) for name in FULL_DTYPES}
TF32 = Arithmetic("tf32", _FLOAT32, "tf32", input_roundoff=2.0**-11, tensor_cores=80)
# These two keep the accuracy of their dtype, so the checker allows them nothing extra.
SPLIT_FLOAT16 = Arithmetic("pairs of float16 numbers", _FLOAT32, "float16", passes=3)
FIXED_POINT = Arithmetic("fixed point", np.dtype("float64"), "float64")
_FP8 = partial(Arithmetic, accumulator=_FLOAT32, peak="float8_e4m3fn", tensor_cores=89, sum_roundoff=2.0**-14)
PRECISIONS = {
    **{dtype.name: Precision(dtype.name, dtype, _FP8(dtype.name)) for dtype in FLOAT8},
    "int8": Precision("int8", np.dtype("int8"), Arithmetic("int8", np.dtype("int32"), "int8", tensor_cores=75)),
    "float16": Precision("float16", np.dtype("float16"), Arithmetic("float16", _FLOAT32, "float16", tensor_cores=70)),
    "bfloat16": Precision("bfloat16", BFLOAT16, Arithmetic("bfloat16", _FLOAT32, "bfloat16", tensor_cores=80)),
    "tf32": Precision("tf32", _FLOAT32, TF32),
    **{full.name: Precision(full.name, dtype, full) for dtype, full in _FULL_ARITHMETIC.items()},
}
STORAGE_DTYPES = frozenset(PRECISIONS[name].storage for name in STORED_DTYPES)


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or dtype in ML_DTYPES


@cache
def promote(dtypes: frozenset[np.dtype[Any]]) -> str:
    """The common precision of operands with these dtypes: NumPy's result_type, with integers as float64.

    Beside a wider dtype, fp8 counts as bfloat16, or as float16 beside that. Both hold it exactly.
    """
    distinct = {dtype if dtype in ML_DTYPES else dtype.newbyteorder("=") for dtype in dtypes}
    if distinct <= set(FLOAT8):
        return distinct.pop().name if len(distinct) == 1 else "float32"
    half = np.dtype(np.float16) if np.dtype(np.float16) in distinct else BFLOAT16
    distinct = {half if dtype in FLOAT8 else dtype for dtype in distinct}
    if distinct == {BFLOAT16}:
        return "bfloat16"
    common = np.result_type(*(np.float32 if dtype == BFLOAT16 else dtype for dtype in distinct))
    if common.name in STORED_DTYPES:
        return common.name
    return "complex128" if common.kind == "c" else "float64"


def widest(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The double-precision dtype that holds every value of `dtype`."""
    return np.dtype(np.complex128 if dtype.kind == "c" else np.float64)


def real_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of a complex number's parts. Any other dtype is returned as it is."""
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype
