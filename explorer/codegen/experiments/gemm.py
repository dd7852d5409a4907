"""gemm in plain Python and in C."""

import math
from functools import partial

from explorer.codegen import cublas, python
from explorer.codegen.snippet import Code, Layout, Snippet
from explorer.experiments.gemm import padded
from explorer.experiments.gemm.params import GemmProblem

_LOOP = """\
left, right = ({xp}.broadcast_to(x, {batch} + x.shape[-2:]) for x in ({a}, {b}))
out = {xp}.empty({problem.output.shape}, a.dtype)
for entry in np.ndindex({batch}):
    {xp}.matmul(left[entry], right[entry], out=out[entry])"""

_PADDED = """\
def padded(x, rows, cols):
    copy = {xp}.zeros((*x.shape[:-2], rows, cols), x.dtype)
    copy[..., : x.shape[-2], : x.shape[-1]] = x
    return copy


# Every row of the copies is 16-byte aligned, which the fast kernels need.
out = (padded({a}, {sizes[0]}, {sizes[2]}) @ padded({b}, {sizes[2]}, {sizes[1]}))[..., :{m}, :{n}]"""

_STREAMED = """\
def multiply(a, b, out, step=4096):
    \"""Only a few step x step blocks are on the GPU at a time.\"""
    rows, cols, panels = ([slice(i, i + step) for i in range(0, size, step)] for size in (*out.shape, len(b)))
    for i in rows:
        for j in cols:
            tile = cp.zeros(out[i, j].shape, cp.{problem.precision.accumulator})
            for panel in panels:
                tile += cp.asarray(a[i, panel]) @ cp.asarray(b[panel, j])
            out[i, j] = tile.get()


"""


def _factors(problem: GemmProblem) -> list[str]:
    pairs = ("a", problem.params.trans_a), ("b", problem.params.trans_b)
    return [python.op(name, problem.inputs[name].shape, trans, problem.precision.is_complex) for name, trans in pairs]


def _function(problem: GemmProblem) -> str:
    return f"explorer.matmul({', '.join(_factors(problem))})" * python.is_plain_product(problem)


def _python(template: str, problem: GemmProblem, xp: str) -> str:
    p, batch, (a, b) = problem.params, problem.output.shape[:-2], _factors(problem)
    product = template.format(xp=xp, a=a, b=b, problem=problem, m=p.m, n=p.n, batch=batch, sizes=padded.sizes(problem))
    return python.combined(problem, xp, product, "c")


def _streaming(problem: GemmProblem, xp: str) -> str:
    single = "out = np.empty({problem.output.shape}, a.dtype)\nmultiply({a}, {b}, out)"
    calls = _LOOP.replace("{xp}.matmul", "multiply") if len(problem.output.shape) > 2 else single
    return _python(_STREAMED + calls, problem, xp)


def _c(problem: GemmProblem, method: str, layout: Layout) -> list[Snippet]:
    p = problem.params
    a, b = cublas.Matrix("a", "m", "k", p.trans_a), cublas.Matrix("b", "k", "n", p.trans_b)
    writer = cublas.Writer(p.dtype, layout, {"m": p.m, "n": p.n, "k": p.k}, p.batch)
    what = f"c = alpha * op(a) * op(b) + beta * c, with {layout} matrices: {a.size}, {b.size}, c is m x n."
    forms = cublas.batch_forms(p.batch, *(math.prod(problem.inputs[name].shape[:-2]) for name in "ab"))

    def snippet(form: cublas.Form) -> Snippet:
        call, notes = writer.gemm(a, b, "c", form), [cublas.FORM_NOTES[form], cublas.no_aliasing("c", "a", "b")]
        return writer.snippet("gemm", what, ("ab", "c"), [call], notes, alpha=p.alpha, beta=p.beta)

    return [snippet(form) for form in (forms[::-1] if method == "pointer_array" else forms)]


CODE = Code(
    partial(_python, "out = {a} @ {b}"),
    {"loop": partial(_python, _LOOP), "padded": partial(_python, _PADDED), "streaming": _streaming},
    _c,
    function=_function,
)
