"""gram in plain Python and in C."""

from explorer.codegen import cublas, python
from explorer.codegen.snippet import Code, Layout, Snippet
from explorer.core.dtypes import FULL_DTYPES
from explorer.experiments.gram import GramProblem, batch_size


def _plain(problem: GramProblem, xp: str) -> str:
    adjoint = python.op("a", problem.output.shape, "C", problem.precision.is_complex)
    return f"out = {adjoint} @ a" if problem.params.inner else f"out = a @ {adjoint}"


def _c(problem: GramProblem, method: str, layout: Layout) -> list[Snippet]:
    p, batch = problem.params, batch_size(problem)
    writer = cublas.Writer(p.dtype, layout, {"rows": p.rows, "cols": p.cols}, batch)
    a, adjoint = cublas.Matrix("a", "rows", "cols"), cublas.Matrix("a", "cols", "rows", "C")
    left, right = (adjoint, a) if p.inner else (a, adjoint)
    what = f"out = {'a^H * a' if p.inner else 'a * a^H'}, both {layout}: {a.size}, out is {left.rows} x {left.rows}."
    form = cublas.batch_forms(batch, batch)[0]
    triangle = method == "syrk" and p.dtype in FULL_DTYPES and not form
    call = writer.rank_k(left, "out") if triangle else writer.gemm(left, right, "out", form)
    notes = ["Only the lower triangle is written." * triangle, cublas.FORM_NOTES[form], cublas.no_aliasing("out", "a")]
    return [writer.snippet("gram", what, ("a", ["out"]), [call], notes)]


CODE = Code(_plain, c=_c)
