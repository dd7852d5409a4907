"""What MATLAB's and Octave's formats share: their classes, and a batch axis that comes last."""

from collections.abc import Callable
from typing import Any

import numpy as np

from explorer.core import units
from explorer.core.arrays import HostArray, Shape, Spec
from explorer.io.matrices.base import ReadLog, Variable, no_matrix

_INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
DTYPES = {"double": "float64", "single": "float32", "logical": "bool"} | {name: name for name in _INTEGERS}
_OTHERS = {"char": "text", "string": "text", "cell": "a cell array", "struct": "an array of structs"}


def dtype_of(kind: str, is_complex: bool) -> np.dtype[Any]:
    if is_complex:
        return np.dtype(np.complex64 if kind == "single" else np.complex128)
    return np.dtype(DTYPES[kind])


def to_complex(real: HostArray, imaginary: HostArray) -> HostArray:
    """Combines two parts into a complex array. `real + 1j * imaginary` would turn an infinity into NaN."""
    array = real.astype(np.complex64 if real.dtype.name == "float32" else np.complex128)
    array.imag = imaginary
    return array


def matlab_variable(
    name: str, kind: str, shape: Shape, is_complex: bool, read: Callable[[ReadLog], HostArray]
) -> Variable:
    """Describes a variable of a MATLAB class. `read` returns its values in MATLAB's order of axes."""
    if kind not in DTYPES:
        return no_matrix(name, _OTHERS.get(kind, "an object"))
    if 0 in shape:
        return no_matrix(name, "empty")
    if len(shape) < 2 or min(shape) < 0:
        raise ValueError(f"a variable has the size {shape}")
    spec = Spec(shape[2:] + shape[:2], dtype_of(kind, is_complex))

    def load(log: ReadLog) -> HostArray:
        array = read(log).astype(spec.dtype, copy=False).reshape(shape, order="F")
        if len(shape) > 2:
            stored, moved = units.shape(shape), units.shape(spec.shape)
            log.notes.append(f"MATLAB stores the batch axis last: its {stored} array is read as {moved}.")
        return np.moveaxis(array, (0, 1), (-2, -1))

    return Variable(name, load, spec, copies=3)
