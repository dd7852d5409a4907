"""Other libraries' GPU arrays as CuPy arrays, with no copy."""

import cupy

from explorer.core.arrays import Array


def share(value: object) -> Array:
    array: Array = cupy.from_dlpack(value) if hasattr(value, "__dlpack__") else cupy.asarray(value)
    return array
