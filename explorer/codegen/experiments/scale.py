"""scale in plain Python and in C."""

from dataclasses import replace

from explorer.codegen import cublas, python
from explorer.codegen.snippet import Code, Layout, Snippet
from explorer.experiments.scale import ScaleProblem


def _plain(problem: ScaleProblem, xp: str) -> str:
    alpha, precision = problem.params.alpha, problem.precision
    if alpha == 0:
        return f"out = {xp}.zeros(a.shape, a.dtype)  # alpha is 0"
    if precision.is_16bit and xp == "cp":  # α could overflow or underflow in 16 bits
        return f"out = ({alpha!r} * a.astype(cp.float32)).astype(a.dtype)"
    return f"out = {alpha!r} * a"


def _in_place(problem: ScaleProblem, xp: str) -> str:
    if problem.params.alpha == 0 or problem.precision.is_16bit:
        return _plain(problem, xp)
    alpha = python.literal(problem.params.alpha)
    return f"out = a.copy()  # scal works in place: leave the copy out if a may change\nout *= {alpha}"


def _c(problem: ScaleProblem, method: str, layout: Layout) -> list[Snippet]:
    if layout != "row-major":
        return []
    writer = cublas.Writer(problem.params.dtype, layout, {"count": problem.output.size})
    what, call = "a = alpha * a, in place.", writer.scal("a", "count")
    note = "scal treats a dense matrix as one vector, so the same call works for both memory orders."
    snippet = writer.snippet("scale", what, ("", "a"), [call], [note], alpha=problem.params.alpha)
    return [replace(snippet, title=snippet.title.replace(layout, "either order"))]


CODE = Code(_plain, {"cublas": _in_place, "blas": _in_place}, _c)
