"""Validates a column order on the host, and caches the last few orders on the device."""

from typing import Any, NamedTuple

import numpy as np

from explorer.core.arrays import Array, HostArray, to_host
from explorer.core.errors import OperandError
from explorer.devices import Device

_MAX_CACHED = 4
_MAX_CACHED_BYTES = 1 << 26  # bytes
_NOTES = (
    "order was read as zero-based, as in NumPy: 0 is the first column.",
    "order was read as one-based, as in MATLAB: 1 is the first column.",
)


class _Validated(NamedTuple):
    key: tuple[object, ...]
    content: bytearray  # unlike bytes, a bytearray is compared with an array's memory without a copy
    order: Array
    note: str


_recent: list[_Validated] = []


def index_dtype(n: int) -> np.dtype[Any]:
    return np.dtype(np.int32 if n < 2**31 else np.int64)


def validate_inputs(given: Array, device: Device) -> tuple[Array, str]:
    """The order on the device, counted from 0, and a note on how it was read.

    An order is recognised by its bytes, so one that the caller has changed in place is validated again.
    """
    values = to_host(given).ravel()
    # The stream is part of the key, because an upload is ordered, and its memory reused, only within its stream.
    stream = None if device.xp is np else device.xp.cuda.get_current_stream()
    key, content = (device, stream, values.dtype), values.view(np.uint8).data
    for known in _recent:
        if known.key == key and known.content == content:
            return known.order, known.note
    counted, base = zero_based(values)
    order = device.xp.asarray(counted)
    if values.nbytes <= _MAX_CACHED_BYTES:
        _recent[:] = [_Validated(key, bytearray(content), order, _NOTES[base]), *_recent[: _MAX_CACHED - 1]]
    return order, _NOTES[base]


def zero_based(values: HostArray) -> tuple[HostArray, int]:
    """A zero-based copy, and the base (0 or 1) that `values` uses. Rejects values that are not a permutation."""
    n, values = len(values), _as_integers(values)
    if n == 0:
        return values.astype(index_dtype(n)), 0
    low, high = int(values.min()), int(values.max())
    base = int(low > 0)
    if low < 0 or high >= n + base:
        raise _out_of_range(low if low < 0 else high, n)
    order = values.astype(np.intp, copy=False)
    seen = np.zeros(n + base, bool)
    seen[order] = True
    if np.count_nonzero(seen) < n:
        raise _repeated(order, base)
    return np.subtract(order, base, dtype=index_dtype(n), casting="unsafe"), base


def _as_integers(values: HostArray) -> HostArray:
    """Rejects values that are not whole numbers. Floats, which text files give, are accepted if they are whole."""
    if values.dtype.kind in "iu":
        return values
    if values.dtype.kind in "bc":
        raise OperandError(f"order must hold column numbers, but its dtype is {values.dtype}.", "order")
    values = values.astype(np.float64, copy=False)
    broken = values[~np.isfinite(values) | (values != np.rint(values))]
    if broken.size:
        raise OperandError(f"order holds {broken[0]}, which is not a column number. Give whole numbers.", "order")
    return values


def _out_of_range(index: int, n: int) -> OperandError:
    held = f"both 0 and {n}" if index == n else f"{index}"
    return OperandError(
        f"order holds {held}, but a has {n} columns. Number them from 0 to {n - 1}, or from 1 to {n}.", "order"
    )


def _repeated(order: HostArray, base: int) -> OperandError:
    counts = np.bincount(order, minlength=len(order) + base)
    index, missing = int(np.argmax(counts > 1)), base + int(np.argmin(counts[base:]))
    return OperandError(
        f"order is not a permutation: index {index} is repeated, and {missing} is missing. Name each column once.",
        "order",
    )
