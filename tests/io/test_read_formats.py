"""The binary formats and containers: variables, axes, dtypes and refusals."""

import datetime
import re
import struct
import subprocess
import sys
import wave
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from explorer.core.errors import ReadError
from explorer.io.matrices import AmbiguousVariable, read_header, read_matrix
from tests.io.matrix_writers import WRITERS, save_market, save_netcdf, save_v73, save_workbook

A = np.array([[1.5, 0, 3], [4, -5, 0]])
MATLAB = pytest.mark.parametrize("save", [scipy.io.savemat, save_v73])


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("m.npz", lambda path, found: np.savez(path, **found)),
        ("m.mat", scipy.io.savemat),
        ("m.mat", save_v73),
        (
            "m.xlsx",
            lambda path, found: save_workbook(path, **{k: np.atleast_2d(v).tolist() for k, v in found.items()}),
        ),
    ],
)
def test_variables_are_listed_and_picked(tmp_path, name, save):
    path = tmp_path / name
    save(path, {"A": A, "B": A.T, "note": "hello"})
    picked = read_matrix(f"{path}:B")
    assert (picked.array.tolist(), picked.source) == (A.T.tolist(), f"{name}:B")
    with pytest.raises(AmbiguousVariable, match=f"2 matrices.*{name}:A") as rejection:
        read_matrix(path)
    assert (rejection.value.code, rejection.value.names) == ("ambiguous_variable", ["A", "B"])
    with pytest.raises(ReadError, match="Choose from: A, B"):
        read_matrix(f"{path}:C")
    with pytest.raises(ReadError, match="not a matrix of numbers"):
        read_matrix(f"{path}:note")
    save(path, {"note": "hello", "A": A})
    assert read_matrix(path).array.tolist() == A.tolist()


def test_paths(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", A)
    for home in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(home, str(tmp_path))
    assert read_matrix("~/a.npy").source == "a.npy"
    for path, message in (
        ("~/b.npy", "no file"),
        ("~", "a folder"),
        ("~/a.npy:x", "no variables"),
        ("x" * 5000, "no file"),
    ):
        with pytest.raises(ReadError, match=message):
            read_matrix(path)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no colons in names")
def test_a_colon_in_a_path_is_not_a_variable(tmp_path):
    (tmp_path / "C:").mkdir()
    path = tmp_path / "C:" / "12:30.npz"
    np.savez(path, a=A)
    assert read_matrix(path).source == read_matrix(f"{path}:a").source == "12:30.npz:a"


@pytest.mark.parametrize("name", WRITERS)
def test_the_contents_decide_the_format_and_peek_agrees(tmp_path, name):
    WRITERS[name](tmp_path / name, A)
    path = (tmp_path / name).rename(tmp_path / ("upload.MAT" if name == "v4.mat" else "upload"))
    loaded, seen = read_matrix(path), read_header(path)
    assert (loaded.array.tolist(), loaded.warnings) == (A.tolist(), ())
    assert (seen.array.shape, seen.array.dtype, seen.source) == (A.shape, np.float64, loaded.source)


def test_npy_needs_no_other_reader(tmp_path):
    np.save(tmp_path / "a.npy", A)
    code = (
        "import sys; from explorer.io.matrices import read_matrix; before = set(sys.modules);"
        "read_matrix(sys.argv[1]);"
        "print(*(set(sys.modules) - before), *{'h5py', 'openpyxl', 'scipy.io'} & before)"
    )
    added = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.npy"], text=True).split()
    assert "explorer.io.matrices.numpy_files" in added
    assert not {name.partition(".")[0] for name in added} & {"scipy", "h5py", "openpyxl"}


@MATLAB
def test_matlab_batch_axes_come_first(tmp_path, save):
    stored = np.arange(120.0).reshape(2, 3, 4, 5)
    save(tmp_path / "a.mat", {"a": stored})
    loaded = read_matrix(tmp_path / "a.mat")
    assert loaded.array.shape == read_header(tmp_path / "a.mat").array.shape == (4, 5, 2, 3)
    assert np.array_equal(loaded.array[3, 1], stored[:, :, 3, 1])
    assert "2×3×4×5 array is read as 4×5×2×3" in loaded.notes[0]


@MATLAB
@pytest.mark.parametrize("dtype", ["float32", "complex64", "int16", "uint64", "bool"])
def test_matlab_classes_keep_their_dtype(tmp_path, save, dtype):
    stored = abs(A).astype(dtype)
    save(tmp_path / "a.mat", {"Problem": {"inner": {"A": stored}}})
    np.testing.assert_array_equal(read_matrix(f"{tmp_path / 'a.mat'}:Problem.inner.A").array, stored, strict=True)


def test_hdf5_from_a_matlab_that_calls_it_version_7(tmp_path):
    path = tmp_path / "a.mat"
    save_v73(path, {"a": A})
    path.write_bytes(path.read_bytes().replace(b"MATLAB 7.3", b"MATLAB 7.0"))
    assert read_matrix(path).array.tolist() == A.tolist()


NAN = np.nan
PACKING = {"scale_factor": 0.5, "add_offset": 100.0}


@pytest.mark.parametrize(
    ("stored", "attributes", "expected", "cause"),
    [
        (np.int16([2, 4, -1]), {**PACKING, "_FillValue": np.int16([-1])}, [101, 102, NAN], "_FillValue"),
        (np.array([2, 4], ">i2"), PACKING, [101.0, 102], None),
        (np.int16([2, 4]), {"scale_factor": np.float32(0.5)}, np.float32([1, 2]), None),
        (np.int16([30001]), {"scale_factor": np.int16(1001)}, [30031001.0], None),
        (np.int8([2, 127]), {"add_offset": 1.5}, [3.5, 128.5], None),
        (np.int32([7, -9, -8]), {"missing_value": [-9, -8]}, [7, NAN, NAN], "missing_value"),
        (np.float32([7, 1e20]), {"missing_value": 1e20}, np.float32([7, NAN]), "missing_value"),
        (np.int16([7, 8]), {"_FillValue": np.int16(-1)}, np.int16([7, 8]), None),
        (np.int16([-1, 0, 4, 5]), {**PACKING, "valid_range": np.int16([0, 4])}, [NAN, 100, 102, NAN], "valid_range"),
        (np.int16([-1, 0, 4, 5]), {**PACKING, "valid_range": [100.0, 102]}, [NAN, 100, 102, NAN], "valid_range"),
        (np.float64([0, 1, 3]), {"valid_min": 1, "valid_max": 2}, [NAN, 1, NAN], "valid_min and valid_max"),
        (np.int8([1, -2]), {"_Unsigned": np.bytes_("true")}, np.uint8([1, 254]), None),
        (np.array([-2, -1], ">i2"), {"_Unsigned": "true", "_FillValue": np.int16(-1)}, [65534, NAN], "_FillValue"),
        (np.float32([1, 9.969209968386869e36]), {}, np.float32([1, NAN]), "netCDF's default fill value"),
        (np.int16([2, -32767]), PACKING, [101, NAN], "netCDF's default fill value"),
        (np.int16([2, -32767]), {"_FillValue": np.int16(0)}, np.int16([2, -32767]), None),
        (np.uint8([2, 255]), {}, np.uint8([2, 255]), None),
    ],
)
def test_netcdf_values_are_unpacked_and_masked(tmp_path, stored, attributes, expected, cause):
    save_netcdf(tmp_path / "a.nc", stored, **attributes)
    loaded = read_matrix(tmp_path / "a.nc")
    np.testing.assert_array_equal(loaded.array, expected, strict=True)
    assert [warning.partition("going by ")[2] for warning in loaded.warnings] == ([f"{cause}."] if cause else [])
    assert any("Unpacked" in note for note in loaded.notes) == bool(attributes.keys() & PACKING)
    if cause is None:
        assert read_header(tmp_path / "a.nc").array.dtype == loaded.array.dtype


def test_plain_hdf5_has_the_attributes_but_no_default_fill_value(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["a"] = np.uint16([65535, 0])
        file["a"].attrs.update(scale_factor=2.0, missing_value=0)
    np.testing.assert_array_equal(read_matrix(tmp_path / "a.h5").array, [131070, NAN])


@pytest.mark.parametrize("attributes", [{"scale_factor": "half"}, {"add_offset": [1, 2]}, {"missing_value": "-"}])
def test_a_netcdf_attribute_that_cannot_be_applied_is_named(tmp_path, attributes):
    save_netcdf(tmp_path / "a.nc", np.int16([1, 2]), **attributes)
    with pytest.raises(ReadError, match=f"its attribute {next(iter(attributes))} is"):
        read_matrix(tmp_path / "a.nc")


def two_arrays(path):
    with path.open("wb") as file:
        np.save(file, A)
        np.save(file, A)


def writes(contents):
    return lambda path: path.write_text(contents)


@pytest.mark.parametrize(
    ("save", "warning"),
    [
        (two_arrays, "Skipped the data after the first array"),
        (writes("%%MatrixMarket matrix coordinate real general\n1 1 2\n1 1 3\n1 1 4\n"), "were summed"),
        (writes(f"%%MatrixMarket matrix array integer general\n1 1\n{2**53 + 1}\n"), f"cannot hold '{2**53 + 1}'"),
        (writes(f"# name: a\n# type: int64 scalar\n{2**53 + 1}\n"), f"cannot hold '{2**53 + 1}'"),
        (writes("# name: a\n# type: scalar\nNA\n"), "1 missing value"),
        (lambda path: save_netcdf(path, np.int64([2**53 + 1, 0]), _FillValue=0), f"cannot hold '{2**53 + 1}'"),
    ],
)
def test_what_may_lose_data_is_a_warning(tmp_path, save, warning):
    save(tmp_path / "a")
    assert warning in read_matrix(tmp_path / "a").warnings[0]


def element(code, data):
    return struct.pack(">II", code, len(data)) + data + bytes(-len(data) % 8)


def big_endian_mat(path, *variables):
    body = b"".join(element(14, b"".join(parts)) for parts in variables)
    path.write_bytes(b"MATLAB 5.0 MAT-file".ljust(124) + b"\x01\x00MI" + body)
    return path


def double(flags, *parts):
    """A 1×2 variable of the class double."""
    return [
        element(6, struct.pack(">II", 6 | flags, 0)),
        element(5, struct.pack(">ii", 1, 2)),
        element(1, b"a"),
        *parts,
    ]


def test_matlab_doubles_stored_as_integers_beside_an_object(tmp_path):
    string = [element(6, struct.pack(">II", 17, 0)), element(1, b"label"), element(1, b"MCOS")]
    loaded = read_matrix(big_endian_mat(tmp_path / "a.mat", string, double(0, element(2, b"\x07\xff"))))
    np.testing.assert_array_equal(loaded.array, [[7.0, 255.0]], strict=True)
    assert loaded.notes == ("Skipped what is not a matrix: label (an object).",)


def test_matlab_complex_with_an_int32_real_part_keeps_its_digits(tmp_path):
    parts = element(5, struct.pack(">ii", 2**24 + 1, 0)), element(9, struct.pack(">dd", 0.1, np.inf))
    array = read_matrix(big_endian_mat(tmp_path / "a.mat", double(0x800, *parts))).array
    assert array.tolist() == [[complex(2**24 + 1, 0.1), complex(0, np.inf)]]


def test_matlab_type_code_that_would_crash_scipy(tmp_path):
    with pytest.raises(ReadError, match="damaged"):
        read_matrix(big_endian_mat(tmp_path / "a.mat", double(0, element(14, bytes(16)))))


OCTAVE = {
    "scalar\n2.5": [[2.5]],
    "float complex matrix\n# rows: 1\n# columns: 2\n (1,2) (3,-4)": [[1 + 2j, 3 - 4j]],
    "int32 matrix\n# ndims: 2\n 2 2\n 1\n 2\n 3\n 4": [[1, 3], [2, 4]],
    "matrix\n# ndims: 3\n 1 2 2\n 1\n 2\n 3\n 4": [[[1, 2]], [[3, 4]]],
    "diagonal matrix\n# rows: 2\n# columns: 2\n7\n8": [[7, 0], [0, 8]],
    "sparse matrix\n# nnz: 1\n# rows: 2\n# columns: 3\n2 3 9": [[0, 0, 0], [0, 0, 9]],
    "double_range\n# base, limit, increment\n1 2 0.5": [[1, 1.5, 2]],
}


def test_octave_text(tmp_path):
    path = tmp_path / "saved.txt"
    saved = [*OCTAVE, "string\n# elements: 1\n# length: 2\nhi"]
    path.write_text(
        "# Created by Octave\n" + "".join(f"# name: v{at}\n# type: {text}\n\n\n" for at, text in enumerate(saved))
    )
    with pytest.raises(AmbiguousVariable) as rejection:
        read_matrix(path)
    assert [read_matrix(f"{path}:{name}").array.tolist() for name in rejection.value.names] == list(OCTAVE.values())


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.coo_array])
@pytest.mark.parametrize("symmetry", ["symmetric", "skew-symmetric", "hermitian"])
def test_market_fills_the_other_triangle(tmp_path, form, symmetry):
    z = np.arange(9).reshape(3, 3) ** 2 * (1 + 2j)
    matrix = z + {"symmetric": z.T, "skew-symmetric": -z.T, "hermitian": z.conj().T}[symmetry]
    save_market(tmp_path / "a.mtx", form(matrix), symmetry=symmetry)
    assert np.array_equal(read_matrix(tmp_path / "a.mtx").array, matrix)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("coordinate pattern general\n% note\n\n2 2 1\n2 1\n", [[0, 0], [1, 0]]),
        ("coordinate integer general\n1 2 2\n1 2 3\n1 2 4\n", [[0, 7]]),
        ("coordinate real general\n1 1 0\n", [[0]]),
        ("array real general\r\n1 2\r\n1.5D+02\r\n2 ", [[150, 2]]),
        ("array real general\n1 2\n1.5\n2,5\n", "line 4, column 1 holds '2,5'"),
        ("array real symmetric\n2 2\n1\n2\n", "declares 3 values, and 2 follow"),
        ("coordinate real general\n2 2 1\n0 1 5\n", "count from 1"),
        ("coordinate real symmetric\n2 2 2\n1 2 5\n2 1 5\n", "both triangles"),
        ("coordinate integer general\n1 1 1\n1 1 2.5\n", "declares integers"),
        ("coordinate real general\n2 2\n", "rows, columns and entries"),
    ],
)
def test_market_text(tmp_path, text, expected):
    path = tmp_path / "a.mtx"
    path.write_bytes(f"%%MatrixMarket matrix {text}".encode())
    if isinstance(expected, str):
        with pytest.raises(ReadError, match=expected):
            read_matrix(path)
    else:
        assert read_matrix(path).array.tolist() == expected


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[], [None, "Title"], [], [None, "a", "b"], [None, 1.5, 2], [], [None, 3, "4"]], [[1.5, 2], [3, 4]]),
        ([[None, 0, 1], [0, 1.5, 2], [1, 3, 4]], [[1.5, 2], [3, 4]]),
        ([["day", "x\ny"], [datetime.date(2024, 1, 1), 1.5], [datetime.date(2024, 1, 2), 2]], [[1.5], [2]]),
        ([["1,5", 2.125], ["1.234,5", True]], [[1.5, 2.125], [1234.5, 1]]),
        ([["1+2i", 3]], [[1 + 2j, 3]]),
        ([[1, 2, 3], [4, None, 6]], "row 2, column B is empty"),
        ([[1, 2, 3], [4, 5], [7, 8, 9]], "row 2, column C is empty"),
        ([[1, 2], ["#DIV/0!", 4]], "row 2, column A holds '#DIV/0!'"),
        ([[1, 2], [3, datetime.date(2024, 5, 1)]], "row 2, column B holds '2024-05-01"),
        ([[1, "=A1*2"], [3, "=A2*2"]], "formula in cell B1 has no saved value"),
        ([["5.000", 2]], "'5.000' in row 1 can be a fraction or a number of thousands"),
        ([["1,234", 2.5]], "decimal=','"),
    ],
)
def test_sheets(tmp_path, rows, expected):
    save_workbook(tmp_path / "a.xlsx", data=rows)
    if isinstance(expected, str):
        with pytest.raises(ReadError, match=expected):
            read_matrix(tmp_path / "a.xlsx")
    else:
        assert read_matrix(tmp_path / "a.xlsx").array.tolist() == expected


def test_a_formula_gives_its_saved_value(tmp_path):
    save_workbook(tmp_path / "a.xlsx", data=[[4, "=A1*2"]])
    with zipfile.ZipFile(tmp_path / "a.xlsx") as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"</f><v ?(/>|></v>)", b"</f><v>8</v>", old.read(name)))
    assert read_matrix(tmp_path / "b.xlsx").array.tolist() == [[4, 8]]


@pytest.mark.parametrize(("channels", "expected"), [(1, [1, -2, 3, -4]), (2, [[1, 3], [-2, -4]])])
def test_wav_channels_are_a_batch(tmp_path, channels, expected):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((channels, 2, 44100, 0, "NONE", ""))
        file.writeframes(struct.pack("<4h", 1, -2, 3, -4))
    loaded = read_matrix(tmp_path / "a.wav")
    assert (loaded.array.tolist(), loaded.signal_axes) == (expected, (-1,))
    assert "44,100 Hz" in loaded.notes[0]


@pytest.mark.parametrize(
    ("name", "start", "message"),
    [
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1", r"Save it as a plain \.xlsx"),
        ("a.csv", b"<!DOCTYPE html>\n1,2", "web page"),
        ("a.npy", b"version https://git-lfs.github.com/spec/v1\nsize 12", "git lfs pull"),
        ("a.nc", b"CDF\x01" + bytes(28), "classic netCDF.*nccopy"),
        ("a.nc", b"CDF\x05" + bytes(44), "classic netCDF"),
        ("a.hdf", b"\x0e\x03\x13\x01\0", "HDF4"),
        ("a.mtx", b"2 2 1\n1 1 5\n", "MatrixMarket"),
        ("a.bin", np.arange(9.0).tobytes(), "binary data.*numpy.fromfile"),
    ],
)
def test_other_files_are_named(tmp_path, name, start, message):
    (tmp_path / name).write_bytes(start)
    with pytest.raises(ReadError, match=message):
        read_matrix(tmp_path / name)
