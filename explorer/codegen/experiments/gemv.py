"""gemv in plain Python and in C."""

import math

from explorer.codegen import cublas, python
from explorer.codegen.cublas import Matrix
from explorer.codegen.snippet import Code, Layout, Snippet
from explorer.experiments.gemv import GemvProblem


def _plain(problem: GemvProblem, xp: str) -> str:
    a = python.op("a", problem.inputs["a"].shape, problem.params.trans, problem.precision.is_complex)
    product = f"{a} @ x" if len(problem.inputs["x"].shape) == 1 else f"({a} @ x[..., None])[..., 0]"
    return python.combined(problem, xp, f"out = {product}", "y")


def _c(problem: GemvProblem, method: str, layout: Layout) -> list[Snippet]:
    p = problem.params
    a, x = Matrix("a", "m", "n", p.trans), Matrix("x", "n", "1")
    writer = cublas.CublasWriter(
        problem.precision.storage.name, layout, {"m": p.m, "n": p.n} | cublas.batch_size(p.batch)
    )
    batches = math.prod(problem.inputs["a"].shape[:-2]), math.prod(problem.inputs["x"].shape[:-1])
    return [
        writer.snippet(
            "gemv",
            f"y = alpha * op(a) * x + beta * y, where {a.size} and {layout}, x has n entries and y has m.",
            ("ax", "y"),
            [writer.gemm(a, x, "y", form) if form else writer.gemv(a, "x", "y")],
            scalars={"alpha": p.alpha, "beta": p.beta},
            notes=[cublas.FORM_NOTES[form] or writer.why_not_gemv(a), cublas.no_aliasing("y", "a", "x")],
        )
        for form in cublas.batch_forms(p.batch, *batches)
    ]


CODE = Code(_plain, c=_c)
