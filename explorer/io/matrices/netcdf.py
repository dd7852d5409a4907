"""netCDF's attributes for packed and missing values, which plain HDF5 files use too.

The rules are those of the CF conventions: missing values are marked among the stored numbers, and the other numbers
are unpacked as stored × scale_factor + add_offset.
"""

from typing import Any

import numpy as np

from explorer.core.arrays import HostArray
from explorer.core.errors import ReadError
from explorer.io.matrices.base import ReadLog, counted, quoted, require_memory, rounding_warning

# What netCDF stores where nothing was written, if there is no _FillValue. Bytes have no such value.
_DEFAULT_FILLS = {
    "int16": -32767,
    "uint16": 65535,
    "int32": -2147483647,
    "uint32": 4294967295,
    "int64": -9223372036854775806,
    "uint64": 18446744073709551614,
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
}
_COUNTS = {"scale_factor": 1, "add_offset": 1, "valid_min": 1, "valid_max": 1, "valid_range": 2}


def is_bare_dimension(dataset: Any) -> bool:
    """Whether this is the dataset of zeros with which netCDF-4 records the length of a dimension."""
    return _text(dataset, "NAME").startswith("This is a netCDF dimension but not a netCDF variable")


def decoded_dtype(dataset: Any) -> np.dtype[Any]:
    """The dtype that `decode` returns, except that integers become float64 if any is missing."""
    stored = _stored_dtype(dataset)
    packing = [dataset.attrs.get_id(key).dtype for key in ("scale_factor", "add_offset") if key in dataset.attrs]
    return np.result_type(stored, *(np.float32 if one == np.float32 else np.float64 for one in packing))


def decode(dataset: Any, stored: HostArray, log: ReadLog) -> HostArray:
    """Unpacks a dataset's stored numbers, and replaces the missing ones with NaN. May change `stored`."""
    if _stored_dtype(dataset).kind != stored.dtype.kind:
        stored = stored.view(stored.dtype.str.replace("i", "u"))
        log.notes.append("Read as unsigned integers, as its attribute _Unsigned says.")
    values, scale, offset = stored, _numbers(dataset, "scale_factor"), _numbers(dataset, "add_offset")
    if scale.size or offset.size:
        dtype = decoded_dtype(dataset)
        require_memory(stored.size * (dtype.itemsize + 2), "unpacking it")
        values, factor, shift = stored.astype(dtype), scale.prod(), offset.sum()  # an absent attribute gives 1 or 0
        values *= factor
        values += shift
        log.notes.append(f"Unpacked by its attributes scale_factor and add_offset, as stored × {factor:g} + {shift:g}.")
    missing, causes = _missing(dataset, stored, values)
    if not causes:
        return values
    if values.dtype.kind not in "fc":
        require_memory(8 * stored.size, "marking its missing values")
        large = stored[~missing & ((stored > 2**53) | (stored < -(2**53)))]
        if rounded := next((whole for whole in map(int, large) if float(whole) != whole), None):
            log.warnings.append(rounding_warning(str(rounded)))
        values = values.astype(np.float64)
    values[missing] = np.nan
    count = counted(int(np.count_nonzero(missing)), "missing value")
    log.warnings.append(f"Read {count} as NaN, going by {' and '.join(causes)}.")
    return values


def _missing(dataset: Any, stored: HostArray, unpacked: HostArray) -> tuple[HostArray, list[str]]:
    """Returns a mask of the missing values, and the attributes that marked any."""
    tests: list[tuple[str, np.ufunc, Any]] = []
    tests += [(key, np.equal, mark) for key in ("_FillValue", "missing_value") for mark in _numbers(dataset, key)]
    tests += [("valid_min", np.less, bound) for bound in _numbers(dataset, "valid_min")]
    tests += [("valid_max", np.greater, bound) for bound in _numbers(dataset, "valid_max")]
    if (bounds := _numbers(dataset, "valid_range")).size:
        tests += [("valid_range", np.less, bounds[0]), ("valid_range", np.greater, bounds[1])]
    if "_FillValue" not in dataset.attrs and stored.dtype.name in _DEFAULT_FILLS:
        fill = stored.dtype.type(_DEFAULT_FILLS[stored.dtype.name])
        if "_NCProperties" in dataset.file.attrs or dataset.fillvalue == fill:
            tests.append(("netCDF's default fill value", np.equal, fill))
    missing, causes = np.zeros(stored.shape, bool), {}
    for cause, compare, mark in tests:
        # Floating-point bounds on packed integers are in the unpacked units.
        values = unpacked if compare is not np.equal and mark.dtype.kind == "f" and stored.dtype.kind != "f" else stored
        # A float32 of 1e20 differs from a float64 attribute of 1e20, until the attribute is rounded too.
        if (found := compare(values, mark.astype(values.dtype) if values.dtype.kind == "f" else mark)).any():
            missing |= found
            causes[cause] = True
    return missing, list(causes)


def _stored_dtype(dataset: Any) -> np.dtype[Any]:
    if dataset.dtype.kind == "i" and _text(dataset, "_Unsigned").lower() == "true":
        return np.dtype(f"u{dataset.dtype.itemsize}")
    return np.dtype(str(dataset.dtype.name))


def _text(dataset: Any, key: str) -> str:
    value = np.ravel(dataset.attrs.get(key, "")).tolist()
    return " ".join(part.decode("latin-1") if isinstance(part, bytes) else str(part) for part in value)


def _numbers(dataset: Any, key: str) -> HostArray:
    """An attribute's numbers, or an empty array if the dataset has no such attribute."""
    if key not in dataset.attrs:
        return np.zeros(0)
    numbers = np.ravel(dataset.attrs[key])
    if numbers.dtype.kind not in "biufc" or numbers.size != _COUNTS.get(key, numbers.size):
        wanted = counted(_COUNTS[key], "number") if key in _COUNTS else "numbers"
        raise ReadError(
            f"its attribute {key} is {quoted(_text(dataset, key))}, and should hold {wanted}. Fix the attribute, or "
            "decode the values yourself and save them with numpy.save."
        )
    # With _Unsigned, the marks and bounds are stored as signed integers too.
    is_mark = key not in ("scale_factor", "add_offset") and numbers.dtype.name == dataset.dtype.name
    return numbers.astype(_stored_dtype(dataset)) if is_mark else numbers
