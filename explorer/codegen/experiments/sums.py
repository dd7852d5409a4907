"""sums in plain Python and in C."""

from explorer.codegen import cublas
from explorer.codegen.snippet import Code, Layout, Snippet
from explorer.experiments.sums import SumsProblem


def _plain(problem: SumsProblem, xp: str) -> str:
    p = problem.params
    terms = f"(a * weights{'' if p.axis else '[:, None]'})" if p.weighted else "a"
    return f"out = {terms}.sum(axis={p.axis})"


def _as_product(problem: SumsProblem, xp: str) -> str:
    p = problem.params
    product = "{} @ weights" if p.axis else "weights @ {}"
    ones = "" if p.weighted else f"weights = {xp}.ones(a.shape[{p.axis}], a.real.dtype)\n"
    if p.weighted or not problem.precision.is_complex:
        return f"{ones}out = {product.format('a')}"
    return (
        f"{ones}# The parts are summed separately, because a complex product with 1 would turn an infinity into NaN.\n"
        f"out = {xp}.empty({problem.output.shape}, a.dtype)\n"
        f"out.real, out.imag = {product.format('a.real')}, {product.format('a.imag')}"
    )


def _c(problem: SumsProblem, method: str, layout: Layout) -> list[Snippet]:
    p = problem.params
    writer = cublas.Writer(p.dtype, layout, {"m": p.m, "n": p.n})
    a = cublas.Matrix("a", "m", "n") if p.axis else cublas.Matrix("a", "n", "m", "T")
    weights = f"{a.cols} {'entries' if p.weighted else 'ones'}"
    what = f"out = the {a.rows} sums along axis {p.axis}, where {a.size} and {layout}, and weights holds {weights}."
    column = cublas.Matrix("weights", a.cols, "1")
    call = writer.gemm(a, column, "out") if method == "gemm" else writer.gemv(a, "weights", "out")
    notes = [writer.why_not_gemv(a), cublas.no_aliasing("out", "a", "weights")]
    if problem.precision.is_complex and not p.weighted:
        notes.append("An infinite element gives NaN here, because it is multiplied by the zero imaginary part of 1.")
    return [writer.snippet("sums", what, (["a", "weights"], ["out"]), [call], notes)]


CODE = Code(_plain, {"gemv": _as_product, "gemm": _as_product}, _c)
