"""expm_product in plain Python."""

import textwrap
from typing import Any

from explorer.codegen import python
from explorer.codegen.snippet import Code
from explorer.core.arrays import Spec
from explorer.core.dtypes import real_dtype, widest
from explorer.experiments import Problem
from explorer.experiments.expm_product.problem import ExpmProblem

_EXPONENTIALS = """\
def exponentials(x):
    \"\"\"Scales a stack to a norm of 1, sums the Taylor series, and undoes the scaling by squaring.\"\"\"
    squarings = int(np.ceil(np.log2(max(float(abs(x).sum(axis=-2).max()), 1))))
    x, identity = x / 2**squarings, {xp}.eye(x.shape[-1], dtype=x.dtype)
    series = identity
    for term in range({degree}, 0, -1):
        series = identity + x @ series / term
    for _ in range(squarings):
        series = series @ series
    return series


"""

_TREE = """\
for start in range(0, len({steps}), {chunk}):
    factors = exponentials({exponents})
    while len(factors) > 1:  # neighbours are multiplied in pairs, which keeps their order
        paired = len(factors) // 2 * 2
        factors = {xp}.concatenate([{first} @ {second}, factors[paired:]])
    out = {product}"""


def import_expm(xp: str) -> tuple[str, str]:
    """The import of the library's expm, and a comment for the line that calls it."""
    caution = "  # CuPy's expm gives NaN for a stiff matrix" * (xp == "cp")
    return f"from {'cupyx.' * (xp == 'cp')}scipy.linalg import expm\n", caution


def taylor(problem: Problem[Any], xp: str) -> str:
    return _EXPONENTIALS.format(xp=xp, degree=18 if problem.precision.is_double else 10)


def _identity(problem: ExpmProblem, xp: str) -> str:
    eye, pulses = f"{xp}.eye(len(a), dtype=a.dtype)", problem.output.shape[:-2]
    return f"out = {xp}.tile({eye}, {(*pulses, 1, 1)})\n" if pulses else f"out = {eye}\n"


def _v(problem: ExpmProblem) -> str:
    """v with an axis for the controls if b has one."""
    return "v.reshape(-1, len(b))" if len(problem.inputs["b"].shape) - 2 == len(problem.inputs["v"].shape) else "v"


def _in_order(problem: ExpmProblem, earlier: str, later: str) -> tuple[str, str]:
    return (later, earlier) if problem.params.order == "time" else (earlier, later)


def _loop(problem: ExpmProblem, xp: str) -> str:
    (header, caution), is_batch = import_expm(xp), len(problem.output.shape) > 2
    drive = f"{xp}.tensordot(value, b, 1)" if len(problem.inputs["b"].shape) > 2 else "value * b"
    out, steps = ("out[pulse]", "v[pulse]") if is_batch else ("out", _v(problem))
    loop = f"for value in {steps}:\n    {out} = {' @ '.join(_in_order(problem, out, f'expm(a + {drive})'))}{caution}"
    if is_batch:
        loop = f"for pulse in np.ndindex(out.shape[:-2]):\n{textwrap.indent(loop, '    ')}"
    return header + _identity(problem, xp) + loop


def _batched(problem: ExpmProblem, xp: str) -> str:
    chunk, axis = max(1, (1 << 26) // max(1, problem.output.nbytes)), len(problem.output.shape) - 2
    setup, steps = (f"steps = {xp}.moveaxis(v, {axis}, 0)\n", "steps") if axis else ("", _v(problem))
    values = f"{steps}[start : start + {chunk}"
    is_stack = len(problem.inputs["b"].shape) > 2
    drive = f"{xp}.tensordot({values}], b, 1)" if is_stack else f"{values}, ..., None, None] * b"
    first, second = _in_order(problem, "factors[:paired:2]", "factors[1:paired:2]")
    product = " @ ".join(_in_order(problem, "out", "factors[0]"))
    parts = {"steps": steps, "exponents": f"a + {drive}", "first": first, "second": second, "product": product}
    return taylor(problem, xp) + setup + _identity(problem, xp) + _TREE.format(xp=xp, chunk=chunk, **parts)


def _operands(problem: ExpmProblem, xp: str) -> dict[str, str]:
    """Skew-Hermitian matrices keep the product unitary, however many steps there are."""
    p, data, dtype = problem.params, problem.params.data, problem.output.dtype
    wide = python.dtype(widest(dtype), xp)
    steps = Spec(problem.inputs["v"].shape, real_dtype(dtype))
    if data in ("integers", "constant"):
        v = python.generated(steps, data, xp) + " / 4" * (data == "integers")
    else:
        v = f"2 * {python.generated(steps, 'uniform', xp)} - 1"
    stack = f"{xp}.stack([x * (0.5 / norm) for x, norm in zip(skew[1:], norms[1:])])"
    return {
        "upper": f"{xp}.triu({python.generated(Spec((1 + p.controls, p.n, p.n), dtype), data, xp)})",
        "skew": "upper - upper.conj().swapaxes(1, 2)",
        "powers": f"[{xp}.linalg.matrix_power(x.conj().T @ x, 8) for x in skew.astype({wide})]",
        "norms": f"[float({xp}.linalg.norm(x)) ** (1 / 16) or 1 for x in powers]  # just above the 2-norms",
        "a": "skew[0] * (1 / norms[0])",
        "b": stack if len(problem.inputs["b"].shape) > 2 else "skew[1] * (0.5 / norms[1])",
        "v": f"({v}).astype({python.dtype(dtype, xp)})" if dtype.kind == "c" else v,
    }


CODE = Code(_loop, {"loop": _loop, "taylor": _batched}, operands=_operands)
