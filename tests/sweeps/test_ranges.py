"""Lists and ranges as text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from explorer import ExplorerError
from explorer.sweeps.ranges import MAX_POINTS, parse_values


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("256, 512,256", "256 512"),
        ("64:512:x2", "64 128 256 512"),
        ("64:500:x2", "64 128 256"),
        ("100:130:10", "100 110 120 130"),
        ("1:3", "1 2 3"),
        ("7:7:x2", "7"),
        ("3:-1:-2", "3 1 -1"),
        ("512:64:x0.5", "512 256 128 64"),
        ("1:6:x1.5", "1 2 3 5"),
        ("1e3:1e5:x10", "1000 10000 100000"),
        ("0:0.3:0.1", "0 0.1 0.2 0.3"),
        ("1,10:20:10,5", "1 10 20 5"),
        ("2048x2048,4096x4096", "2048x2048 4096x4096"),
        ("16x32:64x128:x2", "16x32 32x64 64x128"),
        ("16x3:64x3:x2", "16x3 32x3 64x3"),
        ("float16,1+2j", "float16 1+2j"),
    ],
)
def test_values(text, expected):
    assert parse_values(text, "n") == expected.split()


def test_a_scalar_range_is_not_rounded():
    assert parse_values("1e-3:1:x10", "alpha", whole=False) == ["0.001", "0.01", "0.1", "1"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1,,2", "empty item"),
        ("1:9:0", "never leads"),
        ("9:1:2", "never leads"),
        ("1:9:x1", "never leads"),
        ("0:9:x2", "zero"),
        ("1:9:x-2", "positive factor"),
        ("1:nine", "not a number"),
        ("1:inf", "not a number"),
        ("1:", "not a number"),
        ("1:2:3:4", "START:END:STEP"),
        ("2x2:8", "numbers of axes"),
        ("2x2:4x16:x2", "numbers of steps"),
        ("1:1e15", "10,000 points"),
        ("1:1e99:x1.0001", "10,000 points"),
    ],
)
def test_rejections(text, words):
    with pytest.raises(ExplorerError, match=f"^n cannot sweep.*{words}"):
        parse_values(text, "n")


@given(st.integers(-99, 99), st.integers(0, 20), st.integers(1, 9))
def test_a_linear_range_is_pythons_with_its_end(start, steps, step):
    end = start + steps * step
    assert parse_values(f"{start}:{end}:{step}", "n") == [str(n) for n in range(start, end + 1, step)]


@given(st.lists(st.text("019.e-x ", max_size=5), min_size=2, max_size=3).map(":".join))
def test_any_text_gives_values_or_a_refusal(text):
    try:
        assert 1 <= len(parse_values(text, "n")) <= MAX_POINTS
    except ExplorerError as error:
        assert error.parameter == "n"  # noqa: PT017
