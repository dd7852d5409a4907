"""Writes matrices as other programs do, for the formats that no library here can write."""

import gzip
import io

import h5py
import numpy as np
import openpyxl
import scipy.io
import scipy.io.wavfile
import scipy.sparse

MATLAB_CLASSES = {
    "float64": "double",
    "complex128": "double",
    "float32": "single",
    "complex64": "single",
    "bool": "logical",
}


def _stored(values):
    if values.dtype.kind != "c":
        return values.astype("uint8") if values.dtype == bool else values
    return np.rec.fromarrays([values.real, values.imag], names="real,imag")


def _put_v73(group, name, value):
    if isinstance(value, dict):
        item, kind = group.create_group(name), "struct"
        for key, field in value.items():
            _put_v73(item, key, field)
    elif isinstance(value, str):
        item, kind = group.create_dataset(name, data=[[ord(char)] for char in value], dtype="uint16"), "char"
    else:
        kind = MATLAB_CLASSES.get(value.dtype.name, value.dtype.name)
        if scipy.sparse.issparse(value):
            item, value = group.create_group(name), value.tocsc()
            item.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
            item["jc"] = value.indptr.astype("uint64")
            if value.nnz:
                item["data"], item["ir"] = _stored(value.data), value.indices.astype("uint64")
        else:
            item = group.create_dataset(name, data=_stored(value.T), compression="gzip")
    item.attrs["MATLAB_class"] = np.bytes_(kind)


def save_v73(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            _put_v73(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_hdf5(path, array):
    with h5py.File(path, "w") as file:
        file["group/a"] = array


def save_netcdf(path, array, **attributes):
    """One variable, beside the dataset with which netCDF-4 records a dimension that has no coordinates."""
    with h5py.File(path, "w") as file:
        file.attrs["_NCProperties"] = np.bytes_("version=2")
        file.create_dataset("x", array.shape[-1:], "f4").make_scale(
            f"This is a netCDF dimension but not a netCDF variable.{array.shape[-1]:10}"
        )
        file["v"] = array
        file["v"].attrs.update(attributes)


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


def save_market(path, matrix, **options):
    text = io.BytesIO()
    scipy.io.mmwrite(text, matrix, **options)
    path.write_bytes(gzip.compress(text.getvalue(), mtime=0) if path.suffix == ".gz" else text.getvalue())


def save_octave(path, array):
    is_complex = array.dtype.kind == "c"
    rows = ["".join(f" ({x.real!r},{x.imag!r})" if is_complex else f" {x!r}" for x in row) for row in array.tolist()]
    kind = "complex matrix" if is_complex else "matrix"
    keys = f"# name: a\n# type: {kind}\n# rows: {len(array)}\n# columns: {array.shape[1]}"
    path.write_text("\n".join(["# Created by Octave 9.2.0", keys, *rows, "", ""]))


# File name: how a 2-D array is saved under it.
WRITERS = {
    "a.npy": np.save,
    "swapped.npy": lambda path, a: np.save(path, np.asfortranarray(a.astype(a.dtype.newbyteorder()))),
    "a.npz": np.savez,
    "packed.npz": np.savez_compressed,
    "csr.npz": lambda path, a: scipy.sparse.save_npz(path, scipy.sparse.csr_array(a)),
    "coo.npz": lambda path, a: scipy.sparse.save_npz(path, scipy.sparse.coo_array(a), compressed=False),
    "v4.mat": lambda path, a: scipy.io.savemat(path, {"a": a}, format="4"),
    "v6.mat": lambda path, a: scipy.io.savemat(path, {"a": a}),
    "v7.mat": lambda path, a: scipy.io.savemat(path, {"a": a}, do_compression=True),
    "sparse.mat": lambda path, a: scipy.io.savemat(path, {"s": {"a": scipy.sparse.csc_array(a), "note": "x"}}),
    "v73.mat": lambda path, a: save_v73(path, {"a": a}),
    "sparse73.mat": lambda path, a: save_v73(path, {"s": {"a": scipy.sparse.csc_array(a), "note": "x"}}),
    "a.h5": save_hdf5,
    "array.mtx": save_market,
    "sparse.mtx.gz": lambda path, a: save_market(path, scipy.sparse.coo_array(a)),
    "sparse.mtx": lambda path, a: save_market(path, scipy.sparse.coo_array(a)),
    "octave.mat": save_octave,
    "a.txt": np.savetxt,
    "a.csv.gz": lambda path, a: np.savetxt(path, a, delimiter=","),
    "a.xlsx": lambda path, a: save_workbook(path, data=[["x"] * a.shape[1], *a.tolist()]),
    "a.wav": lambda path, a: scipy.io.wavfile.write(path, 8000, a.T),
}
REAL_ONLY = {"a.xlsx", "a.wav"}
