"""Warnings and hints about tables, and the read options that they name."""

import csv
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from explorer.core.errors import ReadError
from explorer.io.matrices import ReadOptions, read_matrix
from tests.io.matrix_writers import save_workbook

A = [[1.5, 2], [4, 3.5]]


def typed(cell):
    return float(cell) if re.fullmatch(r"[\d.]+", cell) else cell or None


@pytest.fixture(params=["a.csv", "a.xlsx"])
def read(request, tmp_path):
    """Reads lines of comma-separated cells, saved as text or as a sheet."""

    def read(text, **options):
        path = tmp_path / request.param
        if path.suffix == ".csv":
            path.write_text(text)
        else:
            save_workbook(path, data=[list(map(typed, row)) for row in csv.reader(text.splitlines())])
        return read_matrix(path, ReadOptions.parse(options))

    return read


@pytest.fixture
def read_text(tmp_path):
    def read(text, **options):
        (tmp_path / "a.csv").write_text(text)
        return read_matrix(tmp_path / "a.csv", ReadOptions.parse(options))

    return read


def assert_each_option_settles(read, text, option, readings):
    """The first reading is the default one, and has a warning that names them all."""
    loaded = read(text)
    assert loaded.array.tolist() == next(iter(readings.values()))
    (warning,) = loaded.warnings
    for value, expected in readings.items():
        assert f"{option}={value!r}" in warning
        settled = read(text, **{option: value})
        assert (settled.array.tolist(), settled.warnings) == (expected, ())


@pytest.mark.parametrize(
    ("text", "option", "readings"),
    [
        ("Region,2005,2010\nNorth,1.5,2\nSouth,4,3.5", "header", {0: [[2005, 2010], *A], 1: A}),
        ("Sales\n\nRegion,2010,2005\nNorth,1.5,2\nSouth,4,3.5", "header", {2: [[2010, 2005], *A], 3: A}),
        ("Region,Code,2005,2010\nNorth,N,1.5,2\nSouth,S,4,3.5", "header", {0: [[2005, 2010], *A], 1: A}),
        ("Region,a,b\nYear,2005,2010\nNorth,1.5,2\nSouth,4,3.5", "header", {1: [[2005, 2010], *A], 2: A}),
        ("2005,2010\n1.5,2\n4,3.5", "header", {0: [[2005, 2010], *A], 1: A}),
        ("nm,400,450\np,1.5,2\nq,4,3.5", "header", {0: [[400, 450], *A], 1: A}),
        ("400,450\n1.5,2.5", "header", {0: [[400, 450], [1.5, 2.5]], 1: [[1.5, 2.5]]}),
        ("0,1\n1,0.5\n3,4", "header", {0: [[0, 1], [1, 0.5], [3, 4]], 1: [[1, 0.5], [3, 4]]}),
        ("0,1,2\n1.5,2.5,0.5", "header", {1: [[1.5, 2.5, 0.5]], 0: [[0, 1, 2], [1.5, 2.5, 0.5]]}),
        ("t,x\n1,5\n2,5\n3,5", "index", {0: [[1, 5], [2, 5], [3, 5]], 1: [[5]] * 3}),
        ("p,1.5,2\nq,4,3.5\nTotal,5.5,5.5", "footer", {0: [*A, [5.5, 5.5]], 1: A}),
        ("p,1.5,2\nq,4,3.5\n\nGrand total:,5.5,5.5\n# end\n,,\n", "footer", {0: [*A, [5.5, 5.5]], 2: A}),
        ("p,1.5,2\nq,4,3.5\nSUM,6,6\nMean,3,3", "footer", {0: [*A, [6, 6], [3, 3]], 2: A}),
        ("x,p,1.5,2\nx,q,4,3.5\nx,All,6,6", "footer", {0: [*A, [6, 6]], 1: A}),
        ("p,1.5,2\nSubtotal,1.5,2\nq,4,3.5", "range", {"A1:3": [A[0], *A]}),
        ("r,a,b,Total\np,1.5,2,3.5\nq,4,3.5,7.5", "range", {"A:D": [[1.5, 2, 3.5], [4, 3.5, 7.5]], "A:C": A}),
        ("a,b,Row sum,Mean\n1.5,2,4,2\n4,3.5,8,4", "range", {"A:D": [[1.5, 2, 4, 2], [4, 3.5, 8, 4]], "A:B": A}),
        ("Total,a\n1.5,2\n4,3.5", "range", {"A:B": A}),
    ],
)
def test_a_doubtful_row_or_column_has_a_warning_until_an_option_settles_it(read, text, option, readings):
    assert_each_option_settles(read, text, option, readings)


def test_doubtful_commas_have_a_warning_until_an_option_settles_them(read_text):
    assert_each_option_settles(read_text, "1,234;2,345", "decimal", {",": [[1.234, 2.345]], ".": [[1234, 2345]]})
    assert_each_option_settles(read_text, "1,5\n7,5", "separator", {",": [[1, 5], [7, 5]]})


def test_the_options_for_years_and_totals_combine(read):
    text = "Region,2005,2010,2015\nNorth,1.5,2,7\nSouth,4,3.5,8\nTotal,5.5,5.5,15\n\nSource: a survey"
    with pytest.raises(ReadError, match="footer=1"):
        read(text)
    years, total = read(text, footer=1).warnings
    assert ("header=1" in years, "footer=3" in total) == (True, True)
    loaded = read(text, header=1, footer=3, range="A:C")
    assert (loaded.array.tolist(), loaded.warnings) == (A, ())


@pytest.mark.parametrize(
    "text",
    [
        "r,a,b\np,1,2\nq,3,4",
        "2024-01-01,1,2\n2024-01-02,3,4",
        "year,x\n2005,1.5\n2010,2.5",
        "name,born\np,1990\nq,1750",
        "r,total acid,b\nTotal acid,1,2\nSummer,3,4",
        "1,2,3\n4,5,6",
        f"x,y\n{2**53},1e300\n0.12345678901234567,12345678901234567.5",
    ],
)
def test_an_ordinary_table_has_no_warning(read, text):
    assert read(text).warnings == ()


@pytest.mark.parametrize("number", [str(2**53 + 1), "1e400", "9" * 5000])
def test_a_number_too_large_for_float64_has_a_warning(read_text, number):
    (warning,) = read_text(f"a,b\n1,-{number}\n").warnings
    assert f"float64 cannot hold '{number[:30]}" in warning


def test_totals_far_below_the_start(read_text):
    text = "p,1.5,2\n" * 100_000 + "Total,3,4\n"
    assert "Line 100001 is named 'Total'" in read_text(text).warnings[0]
    assert read_text(text, footer=1).array.shape == (100_000, 2)


SIDE_BY_SIDE = 'Report,,,,\n"Lee, A",a,b,,n/a\np,1.5,2,,7\n#2,4,3.5,,\nSource: a survey'


@pytest.mark.parametrize("cells", ["B3:C4", "$b$2:$c$4", "A2:C4", "B1:D4"])
def test_a_range_picks_the_table(read, cells):
    loaded = read(SIDE_BY_SIDE, range=cells)
    assert (loaded.array.tolist(), loaded.warnings) == (A, ())


def test_in_a_range_options_count_from_its_corner_and_messages_from_the_file_s(read):
    text = "Title\nx,id,2005,2010\nx,7,1.5,2\nx,9,4,3.5\nx,8,?,1"
    assert "header=1 to skip it" in read(text, range="C2:D4").warnings[0]
    assert read(text, range="B2:D", header=1, index=1, footer=1).array.tolist() == A
    with pytest.raises(ReadError, match=r"line 5, column 3 holds|row 5, column C holds"):
        read(text, range="C3:D5")


@pytest.mark.parametrize("options", [{"range": "F1:G2"}, {"range": "7:9"}, {"footer": 2}, {"footer": 9}, {"header": 2}])
def test_options_that_leave_nothing_are_named(read, options):
    with pytest.raises(ReadError, match=f"holds no numbers with {next(iter(options))}="):
        read("1.5,2\n4,3.5", **options)


PROSE = "".join(f"In {1990 + at} the survey had {at} sites\n" for at in range(60))


@pytest.mark.parametrize(
    ("text", "option", "value", "expected"),
    [
        ("net,1,2\nside,l,r\n0,0.5,1.5\n1,2.5,3.5", "header", 2, [[0, 0.5, 1.5], [1, 2.5, 3.5]]),
        ("net,1,2\nside,l,r\np,1.5,2\nq,4,3.5", "header", 2, A),
        (PROSE + "a,b\n1.5,2\n4,3.5", "header", 61, A),
        (PROSE * 5 + "1.5,2\n4,3.5", "header", 300, A),
        ("1.5,2\n4,3.5\nTotal,5.5", "footer", 1, A),
        ("1.5,2\n4,3.5\n\nSource: a survey\n\nMade in 2020\n\n", "footer", 3, A),
    ],
    ids=range(6),
)
def test_a_rejection_names_the_one_option_that_reads_the_table(read_text, text, option, value, expected):
    with pytest.raises(ReadError) as rejection:
        read_text(text)
    assert re.findall(r"(\w+)=(\d+)", str(rejection.value)) == [(option, str(value))]
    assert read_text(text, **{option: value}).array.tolist() == expected


@pytest.mark.parametrize(
    "text", ["1,2\n3,x\n5,6\n7,8", "1,x\n3,4\n5,y\n7,8\n9,1", "1.5\nx\n2.5\n3.5", "a,b\n,2\n3,4\n5,6"]
)
def test_no_hint_skips_rows_of_values(read, text):
    with pytest.raises(ReadError) as rejection:
        read(text)
    assert not re.search("header=|footer=", str(rejection.value))


def test_where_either_of_two_tables_may_be_meant_both_options_are_named(read):
    text = "1.5,2\n4,3.5\nSettings\nruns,5\nseed,6"
    with pytest.raises(ReadError, match=r"header=3.*footer=3"):
        read(text)
    assert (read(text, footer=3).array.tolist(), read(text, header=3).array.tolist()) == (A, [[5], [6]])


def test_several_missing_values_in_a_single_column_are_not_spacing(read):
    with pytest.raises(ReadError, match="2 is empty"):
        read("1.5\n\n\n\n2.5\n3.5")


SENTENCES = [
    "Results of the trial",
    "In 2019, the survey had 14 sites",
    "3 of them were closed; 2 were new",
    "Note 7 applies to all of them",
    "1. Values are in kg, rounded to 0.5",
    "Exported: 2024-05-01 10:00",
    "12 sites",
    "",
    "# a comment",
]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    prose=st.lists(st.sampled_from(SENTENCES), max_size=6),
    repeats=st.sampled_from([1, 12]),
    headers=st.lists(st.sampled_from(["names", "years", "mixed"]), max_size=2, unique=True),
    shape=st.tuples(st.integers(2, 6), st.integers(2, 4)),
    named=st.booleans(),
    separator=st.sampled_from(",;\t| "),
)
def test_following_a_header_hint_gives_the_table_at_once(
    tmp_path_factory, prose, repeats, headers, shape, named, separator
):
    array = np.random.default_rng(shape).integers(-99, 99, shape) + 0.25
    forms = {"names": "c{}".format, "years": lambda at: str(2000 + 5 * at), "mixed": lambda at: str(at or "net")}
    rows = [["label"] * named + [forms[form](at) for at in range(shape[1])] for form in headers]
    rows += [[f"r{at}"] * named + list(map(str, row)) for at, row in enumerate(array)]
    path = tmp_path_factory.getbasetemp() / "hinted.csv"
    path.write_text("\n".join(prose * repeats + [separator.join(row) for row in rows]))
    try:
        loaded = read_matrix(path)
        if np.array_equal(loaded.array, array):
            return
        message = " ".join(loaded.warnings)
    except ReadError as error:
        message = str(error)
    # Where a message offers two values, the first one skips the row that may be column names.
    hint = re.search(r"header=(\d+)", message)
    assert hint, message
    np.testing.assert_array_equal(
        read_matrix(path, ReadOptions(header=int(hint[1]))).array, array, message, strict=True
    )
