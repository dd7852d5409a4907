"""HDF5: MATLAB's version 7.3, whose axes are stored in reverse, netCDF-4, and plain files."""

import math
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
import scipy.sparse

from explorer.core.arrays import HostArray, Spec
from explorer.core.errors import ReadError
from explorer.io.matrices import netcdf
from explorer.io.matrices.base import ReadLog, Variable, dense, no_matrix, require_memory
from explorer.io.matrices.input_file import InputFile
from explorer.io.matrices.matlab_arrays import matlab_variable, to_complex


def entries(source: InputFile) -> Iterator[Variable]:
    from_matlab = source.open().read(6) == b"MATLAB"
    file = source.enter_context(h5py.File(source.open(), "r"))
    for name, item in _walk(file, "", "." if from_matlab else "/", {file.id}):
        yield _matlab(name, item) if from_matlab else _generic(name, item)


def _walk(group: Any, prefix: str, joiner: str, seen: set[Any]) -> Iterator[tuple[str, Any]]:
    """Yields the variables under a group. Links are not followed, since they may lead to other files."""
    for key in group:
        if key.startswith("#") or not isinstance(group.get(key, getlink=True), h5py.HardLink):
            continue
        item = group[key]
        if isinstance(item, h5py.Dataset) or "MATLAB_sparse" in item.attrs:
            yield prefix + key, item
        elif isinstance(item, h5py.Group) and item.id not in seen:
            seen.add(item.id)
            yield from _walk(item, prefix + key + joiner, joiner, seen)


def _generic(name: str, dataset: Any) -> Variable:
    if dataset.dtype.kind not in "biufc":
        return no_matrix(name, "text or records")
    if not dataset.size:
        return no_matrix(name, "empty")
    if netcdf.is_bare_dimension(dataset):
        return no_matrix(name, "a netCDF dimension")
    spec = Spec(dataset.shape, netcdf.decoded_dtype(dataset))
    return Variable(name, lambda log: netcdf.decode(dataset, _values(dataset), log), spec)


def _matlab(name: str, item: Any) -> Variable:
    kind = item.attrs.get("MATLAB_class", "cell")
    kind = kind.decode("latin-1") if isinstance(kind, bytes) else str(kind)
    if "MATLAB_empty" in item.attrs:
        return no_matrix(name, "empty")
    if isinstance(item, h5py.Dataset):
        return matlab_variable(name, kind, item.shape[::-1], bool(item.dtype.names), lambda log: _values(item).T)
    parts = dict(_walk(item, "", ".", set()))
    shape = (int(item.attrs["MATLAB_sparse"]), parts["jc"].size - 1)

    def read(log: ReadLog) -> HostArray:
        # A matrix of zeros is saved without values and rows.
        values, rows, starts = (
            _values(parts[key]).ravel() if key in parts else np.zeros(0, int) for key in ("data", "ir", "jc")
        )
        return dense(scipy.sparse.csc_array((values, rows.astype(np.int64), starts.astype(np.int64)), shape), log)

    return matlab_variable(name, kind, shape, "data" in parts and bool(parts["data"].dtype.names), read)


def _values(dataset: Any) -> HostArray:
    if dataset.external or dataset.is_virtual:
        raise ReadError("its values are kept in other files, which are not opened. Save them in this file.")
    if dataset.dtype.hasobject:
        raise ValueError("its values are not stored as numbers")
    require_memory((dataset.size + math.prod(dataset.chunks or ())) * dataset.dtype.itemsize, "unpacking it")
    values = np.asarray(dataset[()])
    return to_complex(values["real"], values["imag"]) if values.dtype.names else values
