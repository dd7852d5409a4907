"""scale in plain Python and in C."""

from dataclasses import replace

from explorer.codegen import cublas, python
from explorer.codegen.snippet import Code, Layout, Snippet
from explorer.experiments.scale import ScaleProblem


def _plain(problem: ScaleProblem, xp: str) -> str:
    alpha, precision = problem.params.alpha, problem.precision
    if alpha == 0:
        return f"out = {xp}.zeros(a.shape, a.dtype)  # alpha is 0"
    if precision.is_16bit and xp == "cp":  # α itself could be lost in 16 bits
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
    writer = cublas.CublasWriter(problem.params.dtype, layout, {"count": problem.output.size})
    snippet = writer.snippet(
        "scale",
        "a = alpha * a, in place.",
        ("", "a"),
        [writer.scal("a", "count")],
        scalars={"alpha": problem.params.alpha},
        notes=["A dense matrix is a vector of all its elements, so the same call serves both memory orders."],
    )
    return [replace(snippet, title=snippet.title.replace(layout, "either order"))]


CODE = Code(_plain, {"cublas": _in_place, "blas": _in_place}, _c)
