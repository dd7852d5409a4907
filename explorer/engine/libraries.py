"""Calls the engine with NumPy, CuPy, PyTorch or JAX arrays, and returns the result as the same type."""

import sys
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from explorer import devices
from explorer.core.arrays import Array
from explorer.core.dtypes import BFLOAT16, FLOAT8, FLOAT8_DTYPES, STORAGE_DTYPES, STORED_DTYPES
from explorer.core.errors import InsufficientMemoryError, InvalidTypeError, InvalidValueError, OperandError
from explorer.engine.compute import Computation, computation
from explorer.engine.conversion import as_array, cuda_interop, is_instance, library_of, needs_gradient
from explorer.experiments import Experiment

# Takes NumPy or CuPy arrays, and `out` or None. Returns None to leave the job to the arrays' own library.
Work = Callable[[list[Array], Array | None], Array | None]
_TINY = 64 * 64  # elements
_MOST_AXES = 32  # that numpy.broadcast_shapes takes
_ACCELERATED = frozenset((*STORAGE_DTYPES, *FLOAT8))
_16BIT = (np.dtype("float16"), BFLOAT16)


def is_tiny(x: Any) -> bool:
    """Whether x is a NumPy array for which no GPU repays the trip, so that none is even looked for."""
    return type(x) is np.ndarray and x.size <= _TINY


def call(work: Work, operands: Sequence[Any], out: Any = None) -> Any:
    """The result of `work`, on the operands' device, and ordered on their library's current stream.

    None if the job is left to that library: for a tensor that needs a gradient, an array that JAX is tracing, a
    subclass of NumPy's array, or anything else that is not a plain array.
    """
    kind: Any = type(operands[0])
    if (out is None or type(out) is kind) and (name := library_of(kind)) in ("numpy", "cupy", "torch"):
        for x in operands:
            if type(x) is not kind:
                break
        else:
            return _call_with_torch(work, operands, out) if name == "torch" else work(list(operands), out)
    name = library(operands)
    if not name or (out is not None and (library([out]) != name or isinstance(out, list | tuple) or name == "jax")):
        return None
    if name == "torch":
        return _call_with_torch(work, operands, out)
    if name == "jax":
        return _call_with_jax(work, operands)
    try:
        arrays = [as_array("an operand", x) for x in operands]
    except OperandError:  # a list that is ragged, or holds other objects than numbers
        return None
    return work(arrays, out)


def on_gpu(
    experiment: Experiment[Any], names: Sequence[str], arrays: list[Array], settings: dict[str, Any]
) -> Computation | None:
    """The job's computation, or None where the arrays' own library does better: for other dtypes, and on the CPU."""
    for x in arrays:
        if x.dtype not in _ACCELERATED or x.ndim > _MOST_AXES:
            return None
    try:
        job = computation(experiment, names, arrays, settings)
    except InsufficientMemoryError:
        if all(isinstance(x, np.ndarray) for x in arrays):  # nobody asked for the GPU
            return None
        raise
    return None if job.device.xp is np else job


def cast_into(out: Array | None, result: Array, core_axes: int = 0) -> Array:
    """As a NumPy ufunc does: `out` may have a dtype of the same kind, and further batch axes."""
    if out is None:
        return result
    xp = namespace([result])
    if namespace([out]) is not xp or not hasattr(out, "dtype") or xp.__name__ == "jax.numpy":
        raise InvalidTypeError("out must be an array from the same library as the operands, and not from JAX.")
    is_tensor = xp.__name__ == "torch"
    can_cast = xp.can_cast if is_tensor else partial(np.can_cast, casting="same_kind")
    if not can_cast(result.dtype, out.dtype):
        raise InvalidTypeError(f"The result is {result.dtype}, which cannot be cast to the dtype of out, {out.dtype}.")
    core = result.shape[result.ndim - core_axes :]
    if out.shape[out.ndim - core_axes :] != core or np.broadcast_shapes(out.shape, result.shape) != out.shape:
        raise InvalidValueError(f"out has shape {out.shape}, but the result's is {result.shape}.")
    out[...] = result if is_tensor else devices.cast(result, out.dtype)
    return out


def library(operands: Sequence[Any]) -> str:
    """The name of the operands' library, or "" if it is none of the four. NumPy arrays and lists go with any."""
    kinds: set[Any] = set(map(type, operands))
    names = {"numpy" if kind in (list, tuple) else library_of(kind) for kind in kinds}
    others = sorted(names - {"numpy", ""})
    if len(others) > 1:
        raise InvalidTypeError(f"The operands mix {' and '.join(others)} arrays. Convert them to one library.")
    return others[0] if others else "" if "" in names else "numpy"


def namespace(operands: Sequence[Any]) -> Any:
    """The module that has NumPy's functions for these operands: numpy, cupy, torch or jax.numpy."""
    name = library(operands) or "numpy"
    return sys.modules["jax.numpy" if name == "jax" else name]


def promoted(operands: Sequence[Any], least: str = "") -> tuple[Any, Sequence[Any]]:
    """The operands' `namespace`, and the operands as it needs them to accept what the engine accepts.

    PyTorch takes neither NumPy arrays nor mixed dtypes. 16-bit floats are converted to `least`, if that is given.
    """
    xp = namespace(operands)
    if xp is np:
        return xp, operands
    if xp.__name__ == "torch":
        home = next(x.device for x in operands if isinstance(x, xp.Tensor))
        operands = [x if isinstance(x, xp.Tensor) else xp.tensor(np.array(x), device=home) for x in operands]
        operands = [x.float() if x.itemsize == 1 and x.is_floating_point() else x for x in operands]  # fp8
        common = reduce(xp.promote_types, [x.dtype for x in operands])
        common = getattr(xp, least) if least and common in (xp.float16, xp.bfloat16) else common
        return xp, [x.to(common) for x in operands]
    return xp, [x.astype(least) if least and x.dtype in _16BIT else x for x in map(xp.asarray, operands)]


def _call_with_torch(work: Work, operands: Sequence[Any], out: Any) -> Any:
    torch = sys.modules["torch"]
    tensors = [x for x in (*operands, out) if library_of(type(x)) == "torch"]
    first = tensors[0]
    device_id, is_cuda = first.get_device(), first.is_cuda
    for x in tensors:
        if not (_is_plain_tensor(torch, x) and (x.is_cuda if is_cuda else x.is_cpu) and x.get_device() == device_id):
            return None
    if torch.is_autocast_enabled("cuda" if is_cuda else "cpu") or torch.autograd.forward_ad._current_level >= 0:
        return None
    if out is not None and (out.is_conj() or out.is_neg() or out.requires_grad):
        return None
    borrow = cuda_interop().borrow if is_cuda else None

    def view(x: Any) -> Array:
        array: Array | None = borrow(x, device_id) if borrow and library_of(type(x)) == "torch" else None
        return as_array("an operand", x) if array is None else array

    def on_views() -> Array | None:
        return work([view(x) for x in operands], None if out is None else view(out))

    result = cuda_interop().like_torch(device_id, first.dtype, on_views) if is_cuda else on_views()
    if result is None:
        return None
    if out is None:
        return cuda_interop().to_torch(result) if is_cuda else _host_tensor(result)
    torch.autograd.graph.increment_version(out)  # so that autograd sees if a saved tensor was overwritten
    return out


def _is_plain_tensor(torch: Any, x: Any) -> bool:
    """Whether its memory holds its values, and PyTorch would only compute with them."""
    if (type(x) is not torch.Tensor and type(x) is not torch.nn.Parameter) or x.layout is not torch.strided:
        return False
    return x.dtype in _torch_dtypes() and not (needs_gradient(x) or torch._C._functorch.is_functorch_wrapped_tensor(x))


@cache
def _torch_dtypes() -> set[Any]:
    names = (*STORED_DTYPES, *FLOAT8_DTYPES, "int64", "int32", "int16", "int8", "uint8", "bool")
    return {getattr(sys.modules["torch"], name) for name in names}


def _host_tensor(array: Any) -> Any:
    torch, array = sys.modules["torch"], np.asarray(array)
    return (
        torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        if array.dtype == BFLOAT16
        else torch.from_numpy(array)
    )


def _call_with_jax(work: Work, operands: Sequence[Any]) -> Any:
    jax = sys.modules["jax"]
    if any(is_instance(x, "jax.core", "Tracer") for x in operands):
        return None
    homes = {device for x in operands if isinstance(x, jax.Array) for device in x.devices()}
    if len(homes) > 1 or (device := homes.pop()).platform not in ("cpu", "gpu"):
        return None
    arrays = [as_array("an operand", x) for x in operands]
    result = work(arrays.copy(), None)
    if result is None or device.platform == "cpu":
        return None if result is None else jax.device_put(result, device)
    cuda_interop().release([(x, view) for x, view in zip(operands, arrays, strict=True) if isinstance(x, jax.Array)])
    return cuda_interop().to_jax(result)
