"""expm_product in plain Python."""

from explorer.codegen import python
from explorer.codegen.snippet import Code
from explorer.core.arrays import Spec
from explorer.core.dtypes import widest
from explorer.experiments.expm_product.batched_ops import real_dtype
from explorer.experiments.expm_product.problem import ExpmProblem

_LOOP = """\
from {scipy}.linalg import expm
out = {xp}.eye(len(a), dtype=a.dtype)
for value in v:
    out = out @ expm(a + value * b){caution}"""

_BATCHED = """\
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


out = {xp}.eye(len(a), dtype=a.dtype)
for start in range(0, len(v), {chunk}):
    factors = exponentials(a + v[start : start + {chunk}, None, None] * b)
    while len(factors) > 1:  # neighbours are multiplied in pairs, which keeps their order
        paired = len(factors) // 2 * 2
        factors = {xp}.concatenate([factors[:paired:2] @ factors[1:paired:2], factors[paired:]])
    out = out @ factors[0]"""


def _loop(problem: ExpmProblem, xp: str) -> str:
    caution = "  # CuPy's expm gives NaN for a stiff matrix" * (xp == "cp")
    return _LOOP.format(xp=xp, scipy="cupyx.scipy" if xp == "cp" else "scipy", caution=caution)


def _batched(problem: ExpmProblem, xp: str) -> str:
    chunk = max(1, (1 << 26) // max(1, problem.output.nbytes))
    return _BATCHED.format(xp=xp, chunk=chunk, degree=18 if problem.precision.is_double else 10)


def _operands(problem: ExpmProblem, xp: str) -> dict[str, str]:
    """Skew-Hermitian matrices keep the product unitary, however many steps there are."""
    data, dtype = problem.params.data, problem.output.dtype
    wide = python.dtype(widest(dtype), xp)
    steps = Spec((problem.params.steps,), real_dtype(dtype))
    if data in ("integers", "constant"):
        v = python.generated(steps, data, xp) + " / 4" * (data == "integers")
    else:
        v = f"2 * {python.generated(steps, 'uniform', xp)} - 1"
    return {
        "upper": f"{xp}.triu({python.generated(Spec((2, *problem.output.shape), dtype), data, xp)})",
        "skew": "upper - upper.conj().swapaxes(1, 2)",
        "powers": f"[{xp}.linalg.matrix_power(x.conj().T @ x, 8) for x in skew.astype({wide})]",
        "norms": f"[float({xp}.linalg.norm(x)) ** (1 / 16) or 1 for x in powers]  # just above the 2-norms",
        "a": "skew[0] * (1 / norms[0])",
        "b": "skew[1] * (0.5 / norms[1])",
        "v": f"({v}).astype({python.dtype(dtype, xp)})" if dtype.kind == "c" else v,
    }


CODE = Code(_loop, {"loop": _loop, "taylor": _batched}, operands=_operands)
