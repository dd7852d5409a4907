"""Makes sparse matrices dense."""

from typing import Any

from explorer.core.arrays import Array
from explorer.io.matrices.loaded import counted


def dense(matrix: Any, notes: list[str]) -> Array:
    """A SciPy sparse matrix as an array. The caller has checked that it fits."""
    if hasattr(matrix, "check_format"):
        # toarray trusts the indices, and would write outside the array if they were damaged.
        matrix.check_format(full_check=True)
        if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
            raise ValueError("the sparse index is out of order")
    notes.append(f"Made dense from a sparse matrix of {counted(matrix.nnz, 'stored value')}.")
    return matrix.toarray()
