"""Other libraries' GPU arrays as CuPy arrays, with no copy."""

from typing import cast

import cupy

from explorer.core.arrays import Array


def share(value: object) -> Array:
    return cast(Array, cupy.from_dlpack(value) if hasattr(value, "__dlpack__") else cupy.asarray(value))
