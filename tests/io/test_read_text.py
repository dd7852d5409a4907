"""Text tables as people's programs save them."""

import numpy as np
import pytest

from explorer.core.errors import ParameterError, ReadError
from explorer.io.matrices import ReadOptions, read_matrix

A = [[1.5, -2, 3], [4, 5.25, 6000]]
Z = [[1 + 2j, -3.5 - 4j], [5, 6j]]


@pytest.fixture
def read(tmp_path):
    def read(text, saved_as="utf-8", **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode(saved_as))
        return read_matrix(path, ReadOptions.parse(options))

    return read


SAME_MATRIX = {
    "clean": "1.5,-2,3\n4,5.25,6000\n",
    "old Mac, no last end": "1.5,-2,3\r4,5.25,6000",
    "doubled ends": "1.5,-2,3\r\r\n4,5.25,6000\r\r\n",
    "bars": "1.5|-2|3\n4|5.25|6000\n",
    "padded": " 1.5, -2 ,\t3\n4,  5.25, 6000 \n",
    "tabs and spaces": "1.5 -2\t3\n4\t5.25  6000\n",
    "quoted": '"1.5","-2","3"\n"4","5.25","6000"\n',
    "Excel in Germany": "sep=;\r\nMessung 2;;\r\n;;\r\na;b;c\r\n1,5;-2;3\r\n4;5,25;6.000\r\n;;\r\n",
    "Excel in France": "1,5\t−2\t3\n4\t5,25\t6\u202f000\n",
    "Excel with thousands": 'a,b,c\n1.5,-2,3\n4,5.25,"6,000.00"\n',
    "Excel off the corner": ",,,\n,a,b,c\n,1.5,-2,3\n,,,\n,4,5.25,6000\n",
    "quoted decimal commas": '"1,5",-2,3\n4,"5,25",6000\n',
    "spaces and decimal commas": "1,5 -2 3\n4 5,25 6000\n",
    "details": "2024 results\nExported:,2024-05-01\nRows,2\n\nx,y,z\nm,kg,1/s\n1.5,-2,3\n4,5.25,6000\n",
    "names with digits": "1st,2nd,3rd\n1.5,-2,3\n4,5.25,6000\n",
    "pandas": ",0,1,2\n0,1.5,-2.0,3\n1,4.0,5.25,6000\n",
    "pandas, filtered": ",a,b,c\n17,1.5,-2.0,3\n4,4.0,5.25,6000\n",
    "pandas, no index": "0,1,2\n1.5,-2.0,3\n4.0,5.25,6000\n",
    "pandas, below a title": "Trial\n0,1,2\n1.5,-2.0,3\n4.0,5.25,6000\n",
    "pandas, named index": "id,0,1,2\n0,1.5,-2.0,3\n1,4.0,5.25,6000\n",
    "pandas, saved twice": ",Unnamed: 0,a,b,c\n0,0,1.5,-2.0,3\n1,1,4.0,5.25,6000\n",
    "pandas, dates": "day,a,b,c\n2024-01-01 10:00:00,1.5,-2,3\n2024-01-02 10:00:00,4,5.25,6000\n",
    "pandas, named rows": ",0,1,2\nNew York,1.5,-2,3\n#2,4,5.25,6000\n",
    "pandas, printed": "     0     1     2\n0  1.5 -2.00     3\n1  4.0  5.25  6000\n",
    "R write.csv": '"","V1","V2","V3"\n"1",1.5,-2,3\n"2",4,5.25,6000\n',
    "R write.csv2": '"";"V1";"V2";"V3"\n"1";1,5;-2;3\n"2";4;5,25;6000\n',
    "R write.table": '"V1" "V2" "V3"\n"1" 1.5 -2 3\n"2" 4 5.25 6000\n',
    "R, no quotes": "V1 V2 V3\n1 1.5 -2 3\n2 4 5.25 6000\n",
    "R, tabs": "a\tb\tc\n1\t1.5\t-2\t3\n2\t4\t5.25\t6000\n",
    "R, no column names": '"1" 1.5 -2 3\n"2" 4 5.25 6000\n',
    "R, printed": "     [,1]  [,2] [,3]\n[1,]  1.5 -2.00    3\n[2,]  4.0  5.25 6000\n",
    "names with spaces": "Sample 1\t1.5\t-2\t3\nSample 2\t4\t5.25\t6000\n",
    "names with commas": '"Lee, A",1.5,-2,3\n"Kim, B",4,5.25,6000\n',
    "a last column of text": "a,b,c,kind\n1.5,-2,3,cat\n4,5.25,6000,dog\n",
    "MATLAB -tabs": "% a\n   1.5e+00\t  -2.0e+00\t   3.0e+00\t\n   4.0e+00\t   5.25e+00\t   6.0e+03\t\n",
    "Fortran": " Matrix A, 2 by 3\n  0.15D+01 -0.2d1  3.\n ! next\n  .4E+01  0.525+001  6.0D+03\n",
    "comments": "# a b c\n1.5 -2 3  # first\n\n// more\n4 5.25 6000\n",
    "code fence": "```csv\n1.5,-2,3\n4,5.25,6000\n```\n",
}


# The header of these may be a row of values.
NUMBERED_COLUMNS = {"pandas, no index", "pandas, below a title"}


@pytest.mark.parametrize("form", SAME_MATRIX)
def test_saved_forms_give_the_clean_matrix(read, form):
    loaded = read(SAME_MATRIX[form])
    assert loaded.array.tolist() == A
    assert loaded.array.dtype == np.float64
    assert len(loaded.warnings) == (form in NUMBERED_COLUMNS)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("header", ["", "Größe\tµ\t°C\r\n"])
def test_encodings(read, encoding, header):
    assert read(header + "1.5\t-2\t3\r\n4\t5.25\t6000\r\n", encoding).array.tolist() == A


def test_encoding_option(read):
    assert read("1\xa0234,5;2", "cp1252", encoding="cp1252").array.tolist() == [[1234.5, 2]]


@pytest.mark.parametrize(
    "text",
    [
        "1+2i,-3.5-4i\n5+0i,0+6i\n",
        "1+2i,-3.5-4i\n5,6i\n",
        " (1+2j)  (-3.5+-4j)\n (5+0j)  (0+6j)\n",
        ",0,1\n0,(1+2j),(-3.5-4j)\n1,(5+0j),6j\n",
        "   1.0 + 2.0i  -3.5 - 4.0i\n   5.0 + 0.0i   0.0 + 6.0i\n",
        " (1.0,2.0) ( -0.35D+01, -4.0)\n (5.0,0.0) (0.0,6.0)\n",
        "(1,2),(-3.5,-4)\n(5,0),(0,6)\n",
        "1+2i;-3,5-4i\n5;6i\n",
    ],
)
def test_complex_numbers(read, text):
    assert read(text).array.tolist() == Z


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2\n3,4\n5,6\n", [[1, 2], [3, 4], [5, 6]]),
        ("0,1\n1,0\n", [[0, 1], [1, 0]]),
        ("0,1,2\n3,4,5\n", [[0, 1, 2], [3, 4, 5]]),
        ("0,1,2\n", [[0, 1, 2]]),
        ("My matrix\n1 2 3\n2 4 6\n", [[1, 2, 3], [2, 4, 6]]),
        ("t,x\n0,1.5\n1,2.5\n2,3.5\n", [[0, 1.5], [1, 2.5], [2, 3.5]]),
        ("a,1,2\nb,3,4\n", [[1, 2], [3, 4]]),
        ("1,05\n-0,5\n3\n", [[1.05], [-0.5], [3]]),
        (",0\n0,1.5\n1,2.5\n", [[1.5], [2.5]]),
        ('"x"\n"1" 1.5\n"2" 2.5\n', [[1.5], [2.5]]),
        ("1,234;2,345\n", [[1.234, 2.345]]),
        ("1.234\t2\n", [[1.234, 2]]),
        ("TRUE,FALSE\nFALSE,TRUE\n", [[1, 0], [0, 1]]),
        ('Title\n""\nx\n1\n2\n', [[1], [2]]),
        ("i,j\n1,2\n", [[1, 2]]),
        ("7\n\n8\n\n9\n\n", [[7], [8], [9]]),
    ],
)
def test_small_tables(read, text, expected):
    assert read(text).array.tolist() == expected


@pytest.mark.parametrize(
    ("text", "option", "readings"),
    [
        ("0,1,2\n7,8,9\n", "header", {1: [[7, 8, 9]], 0: [[0, 1, 2], [7, 8, 9]]}),
        ("0\n1.5\n", "header", {1: [[1.5]], 0: [[0], [1.5]]}),
        ("land,2020,2021\nDE,1.5,2\n", "header", {1: [[1.5, 2]], 0: [[2020, 2021], [1.5, 2]]}),
        ("0,.5\n1,.5\n2,.5\n", "index", {1: [[0.5]] * 3, 0: [[0, 0.5], [1, 0.5], [2, 0.5]]}),
        ("1,234\t5\n", "decimal", {",": [[1.234, 5]], ".": [[1234, 5]]}),
        ("1.234;5\n", "decimal", {",": [[1234, 5]], ".": [[1.234, 5]]}),
        ("1,5\n2\n", "decimal", {",": [[1.5], [2]]}),
        ("0,5312\n1,2534\n", "separator", {",": [[0, 5312], [1, 2534]]}),
        ("2 3\n1 2 3\n4 5 6\n", "header", {1: [[1, 2, 3], [4, 5, 6]]}),
        (",10,20\n5,1,2\n7,3,4\n", "header", {1: [[1, 2], [3, 4]]}),
        ("5 mg,1\n10 mg,3\n", "index", {1: [[1], [3]]}),
        ("5 mg\t1\n10 mg\t3\n", "index", {1: [[1], [3]]}),
        ("7,1,2\nb,3,4\n", "index", {1: [[1, 2], [3, 4]]}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, text, option, readings):
    with pytest.raises(ReadError) as rejection:
        read(text)
    for value, expected in readings.items():
        assert f"{option}={value!r}" in str(rejection.value)
        assert read(text, **{option: str(value)}).array.tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n4,5\n6,7,8\n", "line 2, '4,5', has 2 cells where the table has 3"),
        ("1 2\n3 4 5\n6 7\n", "line 2, '3 4 5', has 3 cells"),
        ("a,1,2\nb,3,4\nc,5,6,7\n", "line 3"),
        ("# c\n\n1,2,3\n4,,6\n", "line 4, column 2 is empty"),
        ("1,2,3\n4,5,\n7,8,9\n", "line 2, column 3 is empty"),
        (",2.5,3\n4,5,6\n", "line 1, column 1 is empty"),
        ("1\t\t3\n4\t5\t6\n", "line 1, column 2 is empty"),
        ("a,b,c\n1,2,\n3,4,\n", "line 2, column 3 is empty"),
        ("1.5\n\n2.5\n3.5\n", "line 2 is empty"),
        ('x\n1.5\n""\n3.5\n', "line 3, column 1 is empty"),
        ('x\n""\n1.5\n3.5\n', "line 2, column 1 is empty"),
        ("#DIV/0!,2\n3,4\n", "line 1, column 1 holds '#DIV/0!'"),
        ("1,2\n#N/A,4\n", "line 2, column 1 holds '#N/A'"),
        ("about 1,2,3\n4,5,6\n", "line 1, column 1 holds 'about 1'"),
        ("n/a,n/a\n4,5\n", "line 1, column 1 holds 'n/a'"),
        ("x\nabout 1.5\n2\n", "line 2, column 1 holds 'about'"),
        ("1 234\t5\n2 345\t6\n", "line 1, column 1 holds '1 234'"),
        (",,1,2\n0,5,6,7\n1,8,9,3\n", "line 1, column 1 is empty"),
        ("1," * 800 + "x" + ",1" * 800, "line 1, column 801 holds 'x'"),
        ("1,x,3\n", "line 1, column 2 holds 'x'"),
        ("a,b\n1,5%\n2,6%\n", "line 2, column 2 holds '5%'"),
        ("$1,5\n$2,6\n", "line 1, column 1 holds '$1'"),
        ("1.0 2.0\n3.0 ******\n", "line 2, column 2 holds '******'"),
        ("1.0 2.0\n3.0 1_0\n", "line 2, column 2 holds '1_0'"),
        ("1.0 2.0\n3.0 4.125-100.0\n", "line 2, column 2"),
        ("1.5;2\n3,5;4\n", "line 2, column 1 holds '3,5', but the decimal mark is '.'"),
        ("[[1, 2],\n [3, 4]]\n", "line 1"),
        ("1,2\n3,4\nSource: a survey\n", "line 3"),
        ("a,b\n", "holds no numbers"),
        ("\n \n", "holds no numbers"),
        ("", "it is empty"),
    ],
)
def test_a_fault_is_named_by_its_line(read, text, message):
    with pytest.raises(ReadError, match=r"table\.csv") as rejection:
        read(text)
    assert message in str(rejection.value)


def test_notes_say_what_was_understood(read):
    loaded = read("# run 7\n;a;b\nx;1,5;NA\n\ny;Inf;1.000,5\n")
    assert loaded.source == "table.csv"
    assert loaded.notes == (
        "Cells are separated by semicolons.",
        "The decimal mark is a comma.",
        "Marks between thousands, as in '1.000,5', were dropped.",
        "Skipped as title or header: line 2 ('a b').",
        "Skipped as row names or text: column 1.",
        "Skipped 1 comment line.",
        "Skipped 1 empty line between the values: 4.",
        "Holds 1 NaN value.",
        "Holds 1 infinite value.",
    )
    assert loaded.warnings == ("Read 1 missing value, written NA, as NaN.",)


@pytest.mark.parametrize(("text", "vector"), [("1,2,3\n", True), ("1\n2\n", True), ("1,2\n3,4\n", False)])
def test_a_single_row_or_column_is_a_vector(read, text, vector):
    loaded = read(text)
    assert (loaded.vector, loaded.array.ndim) == (vector, 2)


class TestFarBelowTheStart:
    ROWS = 60_000
    START = "10;20;30\n" * ROWS

    @pytest.mark.parametrize(("last", "value"), [("0,5", 0.5), ("0.5", 0.5), ("2+3i", 2 + 3j)])
    def test_a_new_spelling_is_read(self, read, last, value):
        array = read(f"{self.START}1;2;{last}\n").array
        assert array[-1].tolist() == [1, 2, value]
        assert (array[:-1] == [10, 20, 30]).all()
        assert array.flags.writeable

    @pytest.mark.parametrize("last", ["1;2", "1;2;3;4", "1;;3", "1;x;3"])
    def test_a_fault_has_its_line(self, read, last):
        with pytest.raises(ReadError, match=f"line {self.ROWS + 1},"):
            read(f"{self.START}{last}\n")


def test_a_row_longer_than_a_block(read):
    row = np.arange(100_000) + 0.5
    assert np.array_equal(read(",".join(map(str, row))).array, [row])


def test_options_may_be_text():
    options = ReadOptions.parse({"separator": "tab", "decimal": "comma", "header": "true", "index": "2"})
    assert options == ReadOptions(separator="\t", decimal=",", header=1, index=2)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"seperator": ","}, "Did you mean 'separator'"),
        ({"separator": "1"}, "separator must be one character"),
        ({"decimal": ";"}, "decimal must be"),
        ({"header": "-1"}, "header must be"),
        ({"footer": "-1"}, "footer must be"),
        ({"range": "B2"}, "range must be the cells to read, such as 'B2:D9'"),
        ({"range": "D9:B2"}, "range must be"),
        ({"range": "A0:B2"}, "range must be"),
        ({"range": ":"}, "range must be"),
        ({"encoding": "rot13"}, "encoding must be"),
        ("decimal=,", "must be a dict"),
    ],
)
def test_bad_options_are_rejected(given, message):
    with pytest.raises(ParameterError, match=message):
        ReadOptions.parse(given)
