"""chain in plain Python and in C."""

import math
import string

from explorer.codegen import c, cublas
from explorer.codegen.snippet import Code, Layout, Snippet
from explorer.experiments.chain import ChainProblem, cheapest, left_to_right, shapes_of

_MAX_IN_C = 16  # the most matrices in a C snippet, where each is a parameter


def _plain(problem: ChainProblem, xp: str) -> str:
    return "out = matrices[0]\nfor matrix in matrices[1:]:\n    out = out @ matrix"


def _function(problem: ChainProblem) -> str:
    return "explorer.linalg.multi_dot(matrices)" * (len(problem.output.shape) == 2)


def _in_steps(problem: ChainProblem, xp: str) -> str:
    steps = (f"p[{i}] = p[{i}] @ p.pop({j})" for i, j, _ in cheapest(shapes_of(problem)).steps)
    return "\n".join(["p = dict(enumerate(matrices))  # the products so far", *steps, "out = p[0]"])


def _c(problem: ChainProblem, method: str, layout: Layout) -> list[Snippet]:
    p, shapes = problem.params, shapes_of(problem)
    if len(shapes) > _MAX_IN_C or any(math.prod(shape[:-2]) != p.batch for shape in shapes):
        return []
    order = (cheapest if method in ("cheapest", "fused") else left_to_right)(shapes)
    writer = cublas.Writer(p.dtype, layout, {f"d{i}": d for i, d in enumerate(p.dims)}, p.batch)
    inputs = [cublas.Matrix(string.ascii_lowercase[i], f"d{i}", f"d{i + 1}") for i in range(len(shapes))]
    products, outputs, calls = dict(enumerate(inputs)), [], []
    form = cublas.batch_forms(p.batch, p.batch)[0]
    for number, (i, j, _) in enumerate(order.steps, 1):
        left, right = products[i], products.pop(j)
        products[i] = cublas.Matrix("out" if number == len(order.steps) else f"t{number}", left.rows, right.cols)
        calls.append(writer.gemm(left, right, products[i].name, form))
        outputs.append(products[i])
    sizes = ",\n".join(c.packed([x.size for x in (*inputs, *outputs)]))
    what = f"out = {order.words.lower().replace('·', ' * ')}, with {layout} matrices:\n{sizes}."
    arrays = [x.name for x in inputs], [x.name for x in outputs]
    notes = [cublas.FORM_NOTES[form], "gemm's output must not alias an input, so each product has a buffer of its own."]
    return [writer.snippet("chain", what, arrays, calls, notes)]


CODE = Code(_plain, {"cheapest": _in_steps, "left_to_right": _plain}, _c, function=_function)
