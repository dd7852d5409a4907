"""permute in plain Python and in C."""

from explorer.codegen import cublas, python
from explorer.codegen.snippet import Code, Layout, Snippet
from explorer.experiments.permute import PermuteProblem


def _product(problem: PermuteProblem, xp: str) -> str:
    return (
        f"p = ({xp}.arange({problem.params.n})[:, None] == order).astype(a.dtype)\n"
        "out = a @ p  # a NaN or an infinity in a spreads over its whole row"
    )


def _c(problem: PermuteProblem, method: str, layout: Layout) -> list[Snippet]:
    p = problem.params
    if method != "gemm" or len(problem.output.shape) > 2:
        return []
    writer = cublas.Writer(p.dtype, layout, {"m": p.m, "n": p.n})
    what = f"out = a * p, all {layout}: a is m x n, and p is n x n, with 1 at (order[j], j) and 0 elsewhere."
    call = writer.gemm(cublas.Matrix("a", "m", "n"), cublas.Matrix("p", "n", "n"), "out")
    return [writer.snippet("permute", what, ("ap", ["out"]), [call], [cublas.no_aliasing("out", "a", "p")])]


def _operands(problem: PermuteProblem, xp: str) -> dict[str, str]:
    p = problem.params
    order = f"np.random.default_rng({p.seed}).permutation({p.n})"
    return {
        "a": python.generated(problem.inputs["a"], p.data, xp),
        "order": f"cp.asarray({order})" if xp == "cp" else order,
    }


CODE = Code(lambda problem, xp: "out = a[..., order]  # order counts from 0", {"gemm": _product}, _c, _operands)
