"""Seeded properties: every format round-trips, and a damaged file gets a clear error."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from explorer.core.errors import ExplorerError
from explorer.io.matrices import read_matrix
from tests.io.matrix_writers import REAL_ONLY, WRITERS

SHAPES = array_shapes(min_dims=2, max_dims=2, max_side=5)
SAMPLE = np.random.default_rng(0).normal(size=(6, 4)).round(3)
CHECKSUMMED = {"a.npz", "packed.npz", "csr.npz", "v7.mat", "sparse.mtx.gz", "a.csv.gz", "a.xlsx"}


def seeded(examples):
    return settings(derandomize=True, database=None, deadline=None, max_examples=examples)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("matrices")


@pytest.mark.parametrize("name", WRITERS)
@seeded(15)
@given(data=st.data())
def test_round_trip(folder, name, data):
    dtype = "float64" if name in REAL_ONLY else data.draw(st.sampled_from(["float64", "complex128"]))
    # A workbook has no NaN or infinity, and is written with 16 digits.
    elements = st.integers(-(10**9), 10**9).map(lambda n: n / 1000) if name == "a.xlsx" else None
    if name == "v4.mat" or "sparse" in name or name == "coo.npz":
        elements = {"allow_nan": False, "allow_infinity": False}
    array = data.draw(arrays(dtype, SHAPES, elements=elements))
    if not array.any():  # a sparse file without values does not say that they are complex
        array = array.real
    WRITERS[name](folder / name, array)
    found = read_matrix(folder / name).array
    np.testing.assert_array_equal(np.atleast_2d(found), array, strict=True)


@seeded(200)
@given(
    array=arrays("float64", array_shapes(min_dims=2, max_dims=2, min_side=2), elements=st.floats(allow_nan=False)),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,", "|."]),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    extras=st.sets(st.sampled_from(["title", "comment", "header", "names", "quotes", "gap", "trailing"])),
)
def test_any_mix_of_text_habits(folder, array, marks, end, encoding, extras):
    separator, decimal = marks
    rows = [[f"{value:.17e}".replace(".", decimal) for value in row] for row in array]
    if "names" in extras:
        rows = [[f"row{at}", *row] for at, row in enumerate(rows)]
    if "header" in extras:
        rows.insert(0, [f"c{at}" for at in range(len(rows[0]))])
    quote = '"' * ("quotes" in extras)
    lines = [separator.join(quote + cell + quote for cell in row) + separator * ("trailing" in extras) for row in rows]
    lines[-1:-1] = [""] * ("gap" in extras)
    lines[:0] = ["Results of the trial", ""] * ("title" in extras) + ["# 3, 4; 5"] * ("comment" in extras)
    (folder / "habits.csv").write_bytes(end.join(lines).encode(encoding))
    np.testing.assert_array_equal(read_matrix(folder / "habits.csv").array, array, strict=True)


def read_or_refuse(path, contents):
    """The array, or None after a refusal that names the file. Any other exception fails the test."""
    path.write_bytes(contents)
    try:
        return read_matrix(path).array
    except ExplorerError as error:
        message = str(error)
    assert path.name in message
    assert len(message) < 600
    return None


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_rejected(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path, SAMPLE)
    whole = path.read_bytes()
    for length in np.random.default_rng(1).integers(0, len(whole) - 12, 40):
        array = read_or_refuse(path, whole[:length])
        if name == "a.txt" and array is not None:
            kept = array.ravel()[:-1]  # the last number may have lost digits
            assert np.array_equal(kept, SAMPLE.ravel()[: len(kept)])
        else:
            assert array is None, length


@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_file_is_rejected_or_read(tmp_path, name):
    path, random = tmp_path / name, np.random.default_rng(2)
    WRITERS[name](path, SAMPLE)
    whole, rejected = np.frombuffer(path.read_bytes(), np.uint8), 0
    for _ in range(60):
        damaged = whole.copy()
        damaged[random.integers(0, len(whole), 3)] = random.integers(0, 256, 3)
        array = read_or_refuse(path, damaged.tobytes())
        rejected += array is None
        if array is not None and name in CHECKSUMMED:
            assert np.array_equal(array, SAMPLE)
    assert rejected


@seeded(300)
@given(st.text('0123456789.,;\t \n\n"-+eDij()#a', max_size=40))
def test_any_text_is_read_or_rejected_with_its_own_cause(folder, text):
    (folder / "any.csv").write_bytes(text.encode())
    try:
        outcome = read_matrix(folder / "any.csv").array.size > 0
    except ExplorerError as error:
        outcome = error.__cause__ is None  # the catch-all for damaged files sets a cause
    assert outcome
