"""gemv in plain Python and in C."""

import math

from explorer.codegen import cublas, python
from explorer.codegen.snippet import Code, Layout, Snippet
from explorer.experiments.gemv import GemvProblem


def _matrix(problem: GemvProblem) -> str:
    return python.op("a", problem.inputs["a"].shape, problem.params.trans, problem.precision.is_complex)


def _function(problem: GemvProblem) -> str:
    is_one_vector = len(problem.inputs["x"].shape) == 1
    return f"explorer.matmul({_matrix(problem)}, x)" * (is_one_vector and python.is_plain_product(problem))


def _plain(problem: GemvProblem, xp: str) -> str:
    a = _matrix(problem)
    product = f"{a} @ x" if len(problem.inputs["x"].shape) == 1 else f"({a} @ x[..., None])[..., 0]"
    return python.combined(problem, xp, f"out = {product}", "y")


def _c(problem: GemvProblem, method: str, layout: Layout) -> list[Snippet]:
    p = problem.params
    a, x = cublas.Matrix("a", "m", "n", p.trans), cublas.Matrix("x", "n", "1")
    writer = cublas.Writer(problem.precision.storage.name, layout, {"m": p.m, "n": p.n}, p.batch)
    batches = math.prod(problem.inputs["a"].shape[:-2]), math.prod(problem.inputs["x"].shape[:-1])
    what = f"y = alpha * op(a) * x + beta * y, where {a.size} and {layout}, x has n entries and y has m."

    def snippet(form: cublas.Form) -> Snippet:
        call = writer.gemm(a, x, "y", form) if form else writer.gemv(a, "x", "y")
        notes = [cublas.FORM_NOTES[form] or writer.why_not_gemv(a), cublas.no_aliasing("y", "a", "x")]
        return writer.snippet("gemv", what, ("ax", "y"), [call], notes, alpha=p.alpha, beta=p.beta)

    return [snippet(form) for form in cublas.batch_forms(p.batch, *batches)]


CODE = Code(_plain, c=_c, function=_function)
