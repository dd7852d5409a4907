"""Puts a job's operands where its methods want them, in the job's dtype."""

import numpy as np

from explorer.core import units
from explorer.core.arrays import Array, Spec, module_of, round_to_half, to_host
from explorer.core.dtypes import widest
from explorer.core.errors import ParameterError
from explorer.core.records import Operand
from explorer.devices import Device
from explorer.engine.request import Request, UserArray

_SAMPLE = 1 << 17  # elements from which a cast's rounding is measured


def place(request: Request, device: Device) -> tuple[list[Array], tuple[Operand, ...], tuple[str, ...]]:
    """The operands on the device, their records, and what the experiment understood of them."""
    experiment, problem = request.experiment, request.problem
    records, arrays = [], []
    for name, spec in problem.inputs.items():
        record = Operand(name=name, shape=spec.shape, dtype=spec.dtype.name)
        if user_arrays := request.user_arrays.get(name):
            array = user_arrays.array if name in experiment.indices else cast(name, user_arrays.array, spec)
            record = record.replace(
                source=user_arrays.source, notes=user_arrays.notes, rounding=_rounding(user_arrays, array)
            )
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
        if (wait or xp is np) and not bool(xp.isfinite(converted).all()):
            lost = xp.isfinite(array) & ~xp.isfinite(converted)
            if bool(lost.any()):
                raise ParameterError(
                    f"{name} holds {units.figure(float(xp.abs(array[lost]).max()))}, which overflows "
                    f"{'float16' if spec.half else spec.dtype}. Choose a wider dtype, or scale {name} down.",
                    "dtype",
                )
    return converted


def _rounding(user_arrays: UserArray, converted: Array) -> float | None:
    """The cast's relative error, on elements drawn from all over the array."""
    if converted is user_arrays.array or converted.size == 0:
        return None
    size, pair = converted.size, (user_arrays.array, converted)
    if size > _SAMPLE:
        chosen = np.unravel_index(np.sort(np.random.default_rng(0).integers(size, size=_SAMPLE)), converted.shape)
        pair = user_arrays.array[chosen], converted[chosen]
    # Long double holds a 64-bit integer exactly, where it is wider than double.
    wide = (
        np.longdouble
        if user_arrays.array.dtype.kind in "iu" and converted.dtype.kind != "c"
        else widest(converted.dtype)
    )
    before, after = (np.asarray(to_host(x)).astype(wide) for x in pair)
    finite = np.isfinite(before)
    before, after = before[finite], after[finite]
    top = np.abs(before).max(initial=0)
    return float(np.linalg.norm((after - before) / top) / np.linalg.norm(before / top)) if top else 0.0
