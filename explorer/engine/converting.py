"""Whatever a user passes as an operand, as a NumPy or a CuPy array."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from explorer.core import units
from explorer.core.arrays import Array, Spec
from explorer.core.dtypes import is_numeric
from explorer.core.errors import ParameterError

_DLPACK_CUDA = (2, 13)  # device and managed memory


def as_array(name: str, value: Any) -> Array:
    """A NumPy array, or a CuPy array for whatever is on a GPU. Copies only what is not yet an array."""
    try:
        array = _convert(value)
    except (TypeError, ValueError, RuntimeError, BufferError, ImportError) as error:
        raise ParameterError(f"{name} cannot be read as an array: {error}", name) from None
    if not is_numeric(array.dtype):
        if isinstance(value, Mapping):
            raise ParameterError(_pick_one(name, value), name)
        what = type(value).__name__ if array.ndim == 0 else f"an array of {array.dtype}"
        raise ParameterError(f"{name} must hold numbers, but it is {what}. Give an array or a file's path.", name)
    return array


def _pick_one(name: str, mapping: Mapping[Any, Any]) -> str:
    """For what numpy.load, scipy.io.loadmat and h5py.File return."""
    from explorer.io.matrices.base import listed

    keys = [repr(key) for key in mapping if not str(key).startswith("__")]  # loadmat adds __header__ and the like
    if not keys:
        return f"{name} is an empty archive or mapping. Give an array or a file's path."
    return f"{name} is an archive or mapping, which holds {listed(keys, 40)}. Pick one array, by adding [{keys[0]}]."


def _convert(value: Any) -> Array:
    if "cupy" in sys.modules and isinstance(value, sys.modules["cupy"].ndarray):
        return value
    if np.ma.is_masked(value):
        raise ValueError("it has masked entries. Choose their value with .filled(value).")
    if getattr(value, "requires_grad", False):  # PyTorch shares only a tensor that is outside its graph
        value = value.detach()
    on_gpu = hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_CUDA
    if on_gpu or (not hasattr(value, "__dlpack_device__") and hasattr(value, "__cuda_array_interface__")):
        from explorer.devices.cuda.interop import share

        return share(value)
    if hasattr(value, "toarray"):  # sparse
        return _dense(value)
    only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
    return np.from_dlpack(value) if only_dlpack else np.asarray(value)


def _dense(sparse: Any) -> Array:
    from explorer.core.host import free_memory

    needed = Spec(sparse.shape, sparse.dtype).nbytes
    if needed > free_memory():
        raise ValueError(f"made dense, it needs {units.size(needed)}, and {units.size(free_memory())} is free.")
    return sparse.toarray()
