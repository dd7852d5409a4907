"""The one operand loader: whatever the user passes becomes a NumPy or a CuPy array, and then the problem's dtype."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from explorer.core.arrays import Array, module_of
from explorer.core.dtypes import STORAGE_DTYPES
from explorer.core.errors import OperandError
from explorer.core.records import Operand
from explorer.devices import Device
from explorer.engine import casting
from explorer.engine.conversion import as_array, cuda_interop, labels, library_of, needs_gradient, rounds_integers
from explorer.experiments import Experiment, Problem


class OperandSpec(NamedTuple):
    """What planning needs to know about one of the user's operands. It is hashable, and holds no values."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    device_id: int | None  # None for host memory
    is_broadcast: bool  # a view with a stride of 0, such as the placeholder for a file that has not been read


def operand_key(name: str, x: Array) -> tuple[Any, ...]:
    """The fields of an OperandSpec. A plain tuple is quicker to make, and every call of `compute` makes one."""
    device_id = None if isinstance(x, np.ndarray) else x.data.device_id
    if device_id is not None and x._c_contiguous:  # type: ignore[attr-defined]  # quicker than reading the strides
        return name, x.shape, x.dtype, device_id, False
    is_broadcast = 0 in x.strides and any(n > 1 and not step for n, step in zip(x.shape, x.strides, strict=True))
    return name, x.shape, x.dtype, device_id, is_broadcast


@dataclass(slots=True)
class UserArray:
    """One of the user's operands, in the memory where the user keeps it."""

    array: Array
    source: str = "array"  # or a file's name
    notes: tuple[str, ...] = ()
    signal_axes: tuple[int, ...] | None = None  # the axes along which a sound file's samples run
    warnings: tuple[str, ...] = ()  # data may have been lost or misread
    owner: object = None  # another library's GPU array, of which `array` is a view
    needs_gradient: bool = False
    sample_rate: float | None = None  # a sound file's, in Hz


def flatten(experiment: Experiment[Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The operands among the arguments, in the experiment's order. A list's items get names like "matrices[0]"."""
    found = {name: arguments[name] for name in experiment.operand_names if arguments.get(name) is not None}
    if not (experiment.variadic and found):
        return found
    ((name, items),) = found.items()
    if not isinstance(items, list | tuple) or len(items) < 2:
        raise OperandError(f"{name} must be a list of at least two arrays or files.", name)
    return {f"{name}[{position}]": item for position, item in enumerate(items)}


def load(
    experiment: Experiment[Any], arguments: Mapping[str, Any], header_only: bool = False, borrow: bool = False
) -> dict[str, UserArray]:
    """The operands among the arguments, named as by `flatten`. An operand that is loaded already is kept.

    With `header_only`, a file that declares its shape is not read, and a placeholder stands for its array. With
    `borrow`, the arrays are valid only for as long as the arguments are.
    """
    if (read := arguments.get("read")) is not None:
        from explorer.io.matrices import ReadOptions

        ReadOptions.parse(read)  # a mistake in the options is rejected even if no file is read
    loaded: dict[str, UserArray] = {}
    label_orders: dict[frozenset[Any], tuple[str, Any]] = {}
    ordered_gpu = None  # one on which PyTorch's current stream is known to be ours
    for name, value in flatten(experiment, arguments).items():
        library = library_of(type(value))
        if library in ("numpy", "cupy") and value.dtype in STORAGE_DTYPES:  # the usual case comes first
            loaded[name] = UserArray(value)
        elif library == "torch":
            array = owner = None
            if value.is_cuda:
                interop, device_id = cuda_interop(), value.get_device()
                if borrow and (device_id == ordered_gpu or interop.shares_stream(device_id)):
                    array, ordered_gpu = interop.borrow(value, device_id), device_id
                owner = value if array is None else None
            loaded[name] = operand = UserArray(as_array(name, value) if array is None else array)
            operand.owner, operand.needs_gradient = owner, needs_gradient(value)
        elif name in experiment.stacks and isinstance(value, list | tuple) and any(map(_is_matrix, value)):
            loaded[name] = _stacked(name, value, read)
        elif isinstance(value, UserArray):
            loaded[name] = value
        elif isinstance(value, (str, os.PathLike)) or hasattr(value, "signal_axes"):
            loaded[name] = from_file(name, value, read, header_only, name in experiment.vectors)
        else:
            array = as_array(name, value)
            owner = None if array is value or isinstance(array, np.ndarray) else value
            warnings = () if name in experiment.indices else _label_warnings(name, value, label_orders)
            if rounds_integers(value, array):
                warnings += (f"Some integers in {name} are above 2⁵³, and were rounded to {array.dtype}.",)
            loaded[name] = UserArray(array, warnings=warnings, owner=owner)
    return loaded


def _is_matrix(item: Any) -> bool:
    return isinstance(item, (str, os.PathLike)) or len(getattr(item, "shape", ())) == 2


def _stacked(name: str, items: Sequence[Any], read: Any) -> UserArray:
    """One array from a list of arrays or files. It is on the GPU if any of them is."""
    parts = [
        from_file(name, x, read, False, False) if isinstance(x, (str, os.PathLike)) else UserArray(as_array(name, x))
        for x in items
    ]
    arrays = [part.array for part in parts]
    if len(shapes := dict.fromkeys(x.shape for x in arrays)) > 1:
        raise OperandError(
            f"The matrices in {name} must have one shape, but have {' and '.join(map(str, shapes))}.", name
        )
    xp = next((module_of(x) for x in arrays if not isinstance(x, np.ndarray)), np)
    return UserArray(
        xp.stack([xp.asarray(x) for x in arrays]),
        notes=tuple(note for part in parts for note in part.notes),
        warnings=tuple(text for part in parts for text in part.warnings),
        needs_gradient=any(library_of(type(x)) == "torch" and needs_gradient(x) for x in items),
    )


def file_defaults(experiment: Experiment[Any], operands: Mapping[str, UserArray]) -> dict[str, Any]:
    """The default parameters that the operands' files imply."""
    defaults: dict[str, Any] = {}
    rates = {name: operand.sample_rate for name, operand in operands.items() if operand.sample_rate}
    for operand in operands.values():
        if operand.signal_axes:
            defaults |= experiment.signal_defaults(operand.signal_axes, operand.sample_rate)
    if defaults and len(set(rates.values())) > 1:
        listed = " and ".join(f"{name} at {rate:,.0f} Hz" for name, rate in rates.items())
        raise OperandError(f"The recordings have different sample rates: {listed}. Resample one of them first.")
    return defaults


def with_loaded_operands(experiment: Experiment[Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The same arguments with their operands loaded, so that using them again reads no file."""
    loaded = {
        name: x if x.source != "array" or x.warnings else x.array for name, x in load(experiment, arguments).items()
    }
    if experiment.variadic and loaded:
        return {**arguments, experiment.operand_names[0]: list(loaded.values())}
    return {**arguments, **loaded}


def from_file(name: str, source: Any, read: Any, header_only: bool, is_vector: bool) -> UserArray:
    """`source` is a path, or what a reader has returned for one."""
    from explorer.io import matrices

    if not isinstance(source, matrices.Loaded):
        reader = matrices.read_header if header_only else matrices.read_matrix
        source = reader(source, matrices.ReadOptions.parse(read))
    array = source.array.reshape(-1) if source.vector and is_vector else source.array
    return UserArray(
        as_array(name, array),
        source.source,
        source.notes,
        source.signal_axes,
        tuple(f"{source.source}: {text}" for text in source.warnings),
        sample_rate=source.sample_rate,
    )


def _label_warnings(name: str, value: Any, orders: dict[frozenset[Any], tuple[str, Any]]) -> tuple[str, ...]:
    """pandas matches rows and columns by label, and we match them by position. `orders` holds the labels so far."""
    for index in labels(value):
        first_name, first = orders.setdefault(frozenset(index), (name, index))
        if len(first) == len(index) and not first.equals(index):
            where = f"on two axes of {name}" if first_name == name else f"in {first_name} and {name}"
            return (
                f"The same labels are in different orders {where}. Values are matched by position, where pandas "
                f"would match them by label: use {name}.reindex(...) first, or {name}.to_numpy() to keep the order.",
            )
    return ()


def prepare_inputs(
    experiment: Experiment[Any], problem: Problem[Any], given: Mapping[str, UserArray], device: Device
) -> tuple[list[Array], tuple[Operand, ...], tuple[str, ...]]:
    """The user's or generated operands on the device, their records, and notes on how they were interpreted."""
    records, arrays = [], []
    for name, spec in problem.inputs.items():
        record = Operand(name=name, shape=spec.shape, dtype=spec.dtype.name)
        if user := given.get(name):
            array, lost = (user.array, "") if name in experiment.indices else casting.cast(name, user.array, spec)
            warnings, rounding = (*user.warnings, *filter(None, [lost])), casting.rounding(user.array, array)
            record = record.replace(source=user.source, notes=user.notes, rounding=rounding, warnings=warnings)
            arrays.append(array if name in experiment.indices else device.to_device(array))
        records.append(record)
    arrays = arrays or experiment.generate(problem, device)
    return arrays, tuple(records), experiment.validate_inputs(problem, arrays, device)
