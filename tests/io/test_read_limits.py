"""Nothing is unpickled, and a vast matrix is rejected before it is allocated."""

import gzip
import pickle
import tracemalloc
import zipfile

import h5py
import numpy as np
import openpyxl
import pytest
import scipy.io
import scipy.sparse

from explorer.core import host
from explorer.core.errors import InsufficientMemoryError, ReadError
from explorer.io.matrices import ReadOptions, input_file, read_header, read_matrix
from tests.io.matrix_writers import save_market, save_v73, save_workbook


class Trap:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npy", np.save),
        ("a.npz", np.savez),
        (
            "sparse.npz",
            lambda path, a: np.savez(path, format="csr", shape=[1, 1], data=[1], indptr=[0, 1], indices=a),
        ),
        ("pickled.npy", lambda path, a: path.write_bytes(pickle.dumps(a))),
    ],
)
def test_nothing_is_unpickled(tmp_path, name, save):
    save(tmp_path / name, np.array([Trap(tmp_path / "sprung")]))
    with pytest.raises(ReadError, match="pickle"):
        read_matrix(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


def unwritten_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("a", (10**6, 10**6), "f8", chunks=(10, 10))


VAST = scipy.sparse.coo_array(([1.0], ([0], [0])), shape=(10**9, 1000))
DECLARED = {
    "a.mtx": lambda path: save_market(path, VAST),
    "a.npz": lambda path: scipy.sparse.save_npz(path, VAST),
    "a.mat": lambda path: scipy.io.savemat(path, {"a": VAST}),
    "v73.mat": lambda path: save_v73(path, {"a": VAST}),
    "a.h5": unwritten_hdf5,
    "octave.txt": lambda path: path.write_text("# name: a\n# type: range\n# base, limit, increment\n1 1e12 1\n"),
}


@pytest.mark.parametrize("name", DECLARED)
def test_a_vast_declared_matrix_is_rejected_but_can_be_planned(tmp_path, name):
    DECLARED[name](tmp_path / name)
    with pytest.raises(InsufficientMemoryError, match=r"needs [\d.]+ TB of memory"):
        read_matrix(tmp_path / name)
    assert read_header(tmp_path / name).array.size == 10**12


def test_npy_that_declares_more_than_it_holds(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    for read in (read_matrix, read_header):
        with pytest.raises(ReadError, match=r"cut short.*8 TB"):
            read(tmp_path / "a.npy")


def padded_workbook(path):
    save_workbook(path, data=[[1]])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", bytes(50_000_000))


ZEROS = np.broadcast_to(0.0, (4000, 2000))  # 64 MB
PACKED = {
    "a.npz": lambda path: np.savez_compressed(path, a=ZEROS),
    "a.mat": lambda path: scipy.io.savemat(path, {"a": ZEROS}, do_compression=True),
    "struct.mat": lambda path: scipy.io.savemat(path, {"s": {"a": ZEROS}}, do_compression=True),
    "a.csv.gz": lambda path: path.write_bytes(gzip.compress((b"0," * 1999 + b"0\n") * 4000)),
    "line.csv.gz": lambda path: path.write_bytes(gzip.compress(b"0," * 9_000_000)),
    "blank.csv.gz": lambda path: path.write_bytes(gzip.compress(b"\n" * 64_000_000)),
    "a.xlsx": padded_workbook,
}


@pytest.mark.parametrize("name", PACKED)
def test_a_small_file_that_unpacks_beyond_memory_is_rejected_early(tmp_path, monkeypatch, name):
    PACKED[name](tmp_path / name)
    monkeypatch.setattr(host, "free_memory", lambda: 40_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(InsufficientMemoryError, match="40 MB is free"):
            read_matrix(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 40_000_000
    finally:
        tracemalloc.stop()


def test_workbooks_that_fit_but_would_take_minutes(tmp_path):
    padded_workbook(tmp_path / "a.xlsx")
    with pytest.raises(ReadError, match="unpacks to 50 MB"):
        read_matrix(tmp_path / "a.xlsx")
    save_workbook(tmp_path / "a.xlsx", data=[{"XFD": 1}] * 1000)
    with pytest.raises(ReadError, match="vast, empty range"):
        read_matrix(tmp_path / "a.xlsx")


def test_a_workbook_with_two_far_corners(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = 1, 2
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(ReadError, match=r"limit of 10,000,000 empty cells.*range="):
        read_matrix(tmp_path / "a.xlsx")
    assert read_matrix(tmp_path / "a.xlsx", ReadOptions(range="A1:D9")).array.tolist() == [[1]]


def test_a_workbook_with_huge_shared_strings(tmp_path):
    save_workbook(tmp_path / "a.xlsx", data=[[1]])
    with zipfile.ZipFile(tmp_path / "a.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b"<sst>" + b"<si/>" * 600_000 + b"</sst>")
    with pytest.raises(ReadError, match=r"text and formatting unpacks to 3.* MB, past the limit of 50 times"):
        read_matrix(tmp_path / "a.xlsx")


MARKET = b"%%MatrixMarket matrix array real general\n"
STARTS = {"table": b"1\n" * 300, "Matrix Market": MARKET + b"1 1\n", "Octave": b"# name: a\n# type: scalar\n1\n"}
FILLERS = {
    "empty lines": (b"\n", 2_000_000, "1,000,000 such lines"),
    "comments": (b"% c\n", 1_200_000, "1,000,000 such lines"),
    "long empty lines": (b" " * 999 + b"\n", 20_000, "16,000,000 characters"),
    "one line": (b" ", 70_000_000, "64,000,000 characters"),
}


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("filler", FILLERS)
def test_a_gzipped_file_without_values_is_not_unpacked_to_its_end(tmp_path, monkeypatch, start, filler):
    piece, repeats, limit = FILLERS[filler]
    # The checksum is cut off, so a reader that reached the end would report damage instead.
    (tmp_path / "a.gz").write_bytes(gzip.compress(STARTS[start] + piece * repeats, 1)[:-8])
    monkeypatch.setattr(host, "free_memory", lambda: 10**12)
    with pytest.raises(ReadError, match=f"limit for a gzipped file.*{limit}"):
        read_matrix(tmp_path / "a.gz")


def test_a_long_gzipped_table_may_have_an_empty_line_after_each_row(tmp_path, monkeypatch):
    monkeypatch.setattr(input_file, "_MAX_FILLER_LINES", 100)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"1.5 2\r\r\n" * 1000))
    assert read_matrix(tmp_path / "a.gz").array.shape == (1000, 2)


def test_market_stops_at_more_values_than_it_declares(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(MARKET + b"1 1\n" + b"1\n" * 1_000_000)[:-8])
    with pytest.raises(ReadError, match="declares 1 value, and more follow"):
        read_matrix(tmp_path / "a.gz")


def test_hdf5_does_not_read_other_files(tmp_path):
    (tmp_path / "other").write_bytes(bytes(8))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", (8,), "u1", external=[(str(tmp_path / "other"), 0, 8)])
        file["link"] = h5py.ExternalLink("other", "/")
        file["loop"] = file["/"]
    with pytest.raises(ReadError, match="kept in other files"):
        read_matrix(tmp_path / "a.h5")


def test_sparse_indices_outside_the_matrix(tmp_path):
    np.savez(tmp_path / "a.npz", format="csr", shape=[1, 1], data=[1.0], indptr=[0, 1], indices=[10**9])
    with pytest.raises(ReadError, match="damaged"):
        read_matrix(tmp_path / "a.npz")
