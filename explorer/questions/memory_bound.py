"""Questions about jobs that mostly move data: tall matrices, sums, permutations and scaling."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from explorer.core import units
from explorer.core.arrays import HostArray
from explorer.core.result import Result
from explorer.questions.model import Question, Run, run
from explorer.questions.text import against_peak, library, method_times, sizes, timed

_TOPIC = "Tall matrices, sums and rearranging"
_HARMONICS = 32


def _times_only(job: str, *names: str) -> Callable[[Result], Iterator[str]]:
    """An answer that only lists the methods' times. `job` has a {} for the shape given by the parameters `names`."""

    def words(result: Result) -> Iterator[str]:
        yield from (method_times(result, job.format(sizes(result, *names))), against_peak(result))

    return words


def _skinny_runs(divisor: int) -> list[Run]:
    return [run("three columns", "gemv", m=20_000_000 // divisor, n=3)]


def _gram_runs(divisor: int) -> list[Run]:
    return [
        run("inner, AᵀA", "gram", rows=800_000 // divisor, cols=3, side="inner", dtype="float64"),
        replace(run("outer, AAᵀ", "gram", rows=800_000, cols=3, side="outer", dtype="float64"), may_not_fit=True),
    ]


def _gram_words(inner: Result, outer: Result) -> Iterator[str]:
    shape, size = sizes(outer, "rows", "rows"), units.size(8 * outer.params["rows"] ** 2)
    if timed(outer):
        yield method_times(outer, f"For A·Aᵀ, which is {shape} and {size} in float64")
    else:
        yield (
            f"A·Aᵀ would be {shape}, {size} in float64, so it is rejected. If you need it, compute blocks of its rows, "
            "or apply it to a vector as A·(Aᵀ·x)."
        )
    yield "Aᵀ·A is a different matrix, only 3×3, and is often the one that people want."
    yield method_times(inner, f"For Aᵀ·A with {inner.params['rows']:,} rows")
    yield against_peak(inner)


def _sum_runs(divisor: int) -> list[Run]:
    n = max(3000 // divisor, 50)
    return [run(label, "sums", m=n, n=n, axis=axis) for label, axis in (("row sums", 1), ("column sums", 0))]


def _sum_words(rows: Result, columns: Result) -> Iterator[str]:
    yield "A sum is a product with a vector of ones, so gemv and gemm can do it too."
    yield method_times(rows, f"For the row sums of {sizes(rows, 'm', 'n')}")
    yield against_peak(rows)
    yield method_times(columns, "For the column sums")


def _tall_sum_runs(divisor: int) -> list[Run]:
    return [run("column sums", "sums", m=20_000_000 // divisor, n=3, axis=0)]


def square_wave(points: int) -> dict[str, HostArray]:
    """Odd sine harmonics as the rows of A, and the weights that add them up to a square wave."""
    orders = np.arange(1, 2 * _HARMONICS, 2)
    basis = np.sin(orders[:, None] * np.linspace(0, 2 * np.pi, points))
    return {"a": basis.astype(np.float32), "weights": (4 / (np.pi * orders)).astype(np.float32)}


def _curve_runs(divisor: int) -> list[Run]:
    points = max(262_144 // divisor, 1024)
    plain = run("a square wave", "sums", m=_HARMONICS, n=points, axis=0, weighted=True)
    return [replace(plain, operands=partial(square_wave, points))]


def _curve_words(result: Result) -> Iterator[str]:
    yield "Put each function's samples in a row of A. The curve is then coefficients·A: one gemv, with no loop."
    yield method_times(result, f"For a square wave from {result.params['m']} sines at {result.params['n']:,} points")
    if (best := timed(result)) and best.method.error:
        yield f"The curve agrees with NumPy's to {units.error(best.method.error.relative)}."


def _square_runs(experiment: str, divisor: int, **arguments: float) -> list[Run]:
    n = max(8192 // divisor, 64)
    return [run(f"{n}×{n}", experiment, m=n, n=n, **arguments)]


def _permute_words(result: Result) -> Iterator[str]:
    yield "Index with A[:, order], or multiply by a permutation matrix into a new array: gemm cannot work in place."
    yield method_times(result, f"For {sizes(result, 'm', 'n')}")
    yield against_peak(result)


def _scale_words(result: Result) -> Iterator[str]:
    if scal := library(result):
        count = result.params["m"] * result.params["n"]
        yield f"Yes: scal treats the matrix as a vector of {count:,} elements, and scales it in place in {scal.takes}."
    yield method_times(result, f"For {sizes(result, 'm', 'n')}")
    yield against_peak(result)


QUESTIONS = (
    Question(
        "skinny",
        _TOPIC,
        "What is the fastest matrix times vector with few columns?",
        _skinny_runs,
        _times_only("For a {} matrix", "m", "n"),
    ),
    Question("gram", _TOPIC, "A is 800,000×3 and I want its product with its transpose.", _gram_runs, _gram_words),
    Question("sums", _TOPIC, "How do I sum the rows, or the columns, of a 3000×3000 matrix?", _sum_runs, _sum_words),
    Question(
        "tall-sums",
        _TOPIC,
        "How do I sum the columns of a very tall matrix?",
        _tall_sum_runs,
        _times_only("For the column sums of {}", "m", "n"),
    ),
    Question(
        "curve", _TOPIC, "How do I build a curve from basis functions and coefficients?", _curve_runs, _curve_words
    ),
    Question("permute", _TOPIC, "How do I permute columns?", partial(_square_runs, "permute"), _permute_words),
    Question("scal", _TOPIC, "Can scal scale a matrix?", partial(_square_runs, "scale", alpha=2.5), _scale_words),
)
