"""The one operand loader: whatever the user passes becomes a NumPy or a CuPy array, and then the problem's dtype."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from explorer.core import host, units
from explorer.core.arrays import Array, Spec, all_finite, isfinite, module_of, round_to_half, to_host
from explorer.core.dtypes import is_numeric, widest
from explorer.core.errors import DtypeError, OperandError
from explorer.core.records import Operand
from explorer.devices import Device
from explorer.experiments import Experiment, Problem

_DLPACK_CUDA = (2, 13)  # device and managed memory
_SAMPLE = 1 << 17  # elements from which a cast's rounding is measured


class OperandSpec(NamedTuple):
    """What planning needs to know about one of the user's operands. It is hashable, and holds no values."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    device_id: int | None  # None for host memory
    is_broadcast: bool  # a view with a stride of 0, such as the placeholder for a file that has not been read
    signal_axes: tuple[int, ...] | None


@dataclass(slots=True)
class UserArray:
    """One of the user's operands, in the memory where the user keeps it."""

    array: Array
    source: str = "array"  # or a file's name
    notes: tuple[str, ...] = ()
    signal_axes: tuple[int, ...] | None = None  # the axes along which a sound file's samples run

    def key(self, name: str) -> tuple[Any, ...]:
        """The fields of its OperandSpec. A plain tuple is quicker to make, and `compute` makes one in every call."""
        x = self.array
        device_id = None if isinstance(x, np.ndarray) else x.data.device_id
        is_broadcast = 0 in x.strides and any(n > 1 and not step for n, step in zip(x.shape, x.strides, strict=True))
        return name, x.shape, x.dtype, device_id, is_broadcast, self.signal_axes


def flatten(experiment: Experiment[Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The operands among the arguments, in the experiment's order, with a list's items named one by one."""
    found = {name: arguments[name] for name in experiment.operand_names if arguments.get(name) is not None}
    if not (experiment.variadic and found):
        return found
    ((name, items),) = found.items()
    if not isinstance(items, list | tuple) or len(items) < 2:
        raise OperandError(f"{name} must be a list of at least two arrays or files.", name)
    return {f"{name}[{position}]": item for position, item in enumerate(items)}


def load(experiment: Experiment[Any], arguments: Mapping[str, Any], header_only: bool = False) -> dict[str, UserArray]:
    """The operands among the arguments, named as by `flatten`. An operand that is loaded already is kept.

    With `header_only`, a file that declares its shape is not read, and a placeholder stands for its array.
    """
    if (read := arguments.get("read")) is not None:
        from explorer.io.matrices import ReadOptions

        ReadOptions.parse(read)  # a mistake in the options is rejected even if no file is read
    loaded = {}
    for name, value in flatten(experiment, arguments).items():
        if (type(value) is np.ndarray or _is_cupy(value)) and value.dtype.kind in "fc":  # the usual case comes first
            loaded[name] = UserArray(value)
        elif isinstance(value, UserArray):
            loaded[name] = value
        elif isinstance(value, (str, os.PathLike)) or hasattr(value, "signal_axes"):
            loaded[name] = _from_file(name, value, read, header_only, name in experiment.vectors)
        else:
            loaded[name] = UserArray(as_array(name, value))
    return loaded


def with_loaded_operands(experiment: Experiment[Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The same arguments with their operands loaded, so that using them again reads no file."""
    loaded = {name: x.array if x.source == "array" else x for name, x in load(experiment, arguments).items()}
    if experiment.variadic and loaded:
        return {**arguments, experiment.operand_names[0]: list(loaded.values())}
    return {**arguments, **loaded}


def _from_file(name: str, source: Any, read: Any, header_only: bool, is_vector: bool) -> UserArray:
    """`source` is a path, or what a reader has returned for one."""
    from explorer.io import matrices

    if not isinstance(source, matrices.Loaded):
        reader = matrices.read_header if header_only else matrices.read_matrix
        source = reader(source, matrices.ReadOptions.parse(read))
    array = source.array.reshape(-1) if source.vector and is_vector else source.array
    return UserArray(as_array(name, array), source.source, source.notes, source.signal_axes)


def as_array(name: str, value: Any) -> Array:
    """A NumPy array, or a CuPy array for whatever is on a GPU. Only what is not yet an array is copied."""
    try:
        array: Array = _convert(value)
    except (TypeError, ValueError, RuntimeError, BufferError, ImportError) as error:
        raise OperandError(f"{name} cannot be read as an array: {error}", name) from None
    if is_numeric(array.dtype):
        return array
    if isinstance(value, Mapping):
        raise OperandError(_pick_one(name, value), name)
    what = type(value).__name__ if array.ndim == 0 else f"an array of {array.dtype}"
    raise OperandError(f"{name} must hold numbers, but it is {what}. Give an array or a file's path.", name)


def _is_cupy(value: object) -> bool:
    return "cupy" in sys.modules and isinstance(value, sys.modules["cupy"].ndarray)


def _pick_one(name: str, mapping: Mapping[Any, Any]) -> str:
    """The message for what numpy.load, scipy.io.loadmat and h5py.File return."""
    from explorer.io.matrices.base import listed

    keys = [repr(key) for key in mapping if not str(key).startswith("__")]  # loadmat adds __header__ and the like
    if not keys:
        return f"{name} is an empty archive or mapping. Give an array or a file's path."
    return f"{name} is an archive or mapping, which holds {listed(keys, 40)}. Pick one array, by adding [{keys[0]}]."


def _convert(value: Any) -> Any:
    if _is_cupy(value):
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


def _dense(sparse: Any) -> Any:
    needed, free = Spec(sparse.shape, sparse.dtype).nbytes, host.free_memory()
    if needed > free:
        raise ValueError(f"made dense, it needs {units.size(needed)}, and {units.size(free)} is free.")
    return sparse.toarray()


def prepare_inputs(
    experiment: Experiment[Any], problem: Problem[Any], given: Mapping[str, UserArray], device: Device
) -> tuple[list[Array], tuple[Operand, ...], tuple[str, ...]]:
    """The user's or generated operands on the device, their records, and notes on how they were interpreted."""
    records, arrays = [], []
    for name, spec in problem.inputs.items():
        record = Operand(name=name, shape=spec.shape, dtype=spec.dtype.name)
        if user := given.get(name):
            array = user.array if name in experiment.indices else cast(name, user.array, spec)
            record = record.replace(source=user.source, notes=user.notes, rounding=_rounding(user.array, array))
            arrays.append(array if name in experiment.indices else device.to_device(array))
        records.append(record)
    arrays = arrays or experiment.generate(problem, device)
    return arrays, tuple(records), experiment.validate_inputs(problem, arrays, device)


def cast(name: str, array: Array, spec: Spec, *, wait: bool = True) -> Array:
    """The array in the job's dtype. Rejects an overflow, unless seeing it would mean waiting for the GPU."""
    if array.dtype == spec.dtype and not spec.half:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(spec.dtype, copy=False)
        converted = round_to_half(converted) if spec.half else converted
        xp = module_of(array)
        if (wait or xp is np) and not all_finite(converted):
            lost = isfinite(array) & ~isfinite(converted)
            if bool(lost.any()):
                raise DtypeError(
                    f"{name} holds {units.figure(float(xp.abs(array[lost]).max()))}, which overflows "
                    f"{'float16' if spec.half else spec.dtype}. Choose a wider dtype, or scale {name} down.",
                    "dtype",
                )
    return converted


def _rounding(original: Array, converted: Array) -> float | None:
    """The cast's relative error, on elements drawn from all over the array."""
    if converted is original or converted.size == 0:
        return None
    size, pair = converted.size, (original, converted)
    if size > _SAMPLE:
        chosen = np.unravel_index(np.sort(np.random.default_rng(0).integers(size, size=_SAMPLE)), converted.shape)
        pair = original[chosen], converted[chosen]
    # Long double holds a 64-bit integer exactly, where it is wider than double.
    wide = np.longdouble if original.dtype.kind in "iu" and converted.dtype.kind != "c" else widest(converted.dtype)
    before, after = (np.asarray(to_host(x)).astype(wide) for x in pair)
    finite = np.isfinite(before)
    before, after = before[finite], after[finite]
    top = np.abs(before).max(initial=0)
    return float(np.linalg.norm((after - before) / top) / np.linalg.norm(before / top)) if top else 0.0
