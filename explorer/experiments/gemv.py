"""gemv: α·op(A)·x + β·y."""

import math
from collections.abc import Sequence
from typing import Any

from explorer.accuracy.matmul_reference import Product
from explorer.core import units
from explorer.core.arrays import Array, Module, Shape, Spec
from explorer.core.downsample import DisplayAxes
from explorer.core.dtypes import GEMM_DTYPES, PRECISIONS
from explorer.core.errors import ShapeError
from explorer.devices import Device
from explorer.experiments.common import SampledExperiment, Shapes, blas_common, blocked, params, skinny_products
from explorer.experiments.common.blas_common import leading_part, op, op_shape, op_view
from explorer.experiments.common.epilogue import adding
from explorer.experiments.common.families import COMMON_DTYPES, Draw, Sampler, row_features
from explorer.experiments.common.library_methods import array_api_methods, library_methods
from explorer.experiments.common.method import Function, Method, Plan, Problem, stored_arithmetic
from explorer.experiments.common.params import Count, Dtype, Params, Scalar, Size, batch_param, dtype_param, param


class GemvParams(Params):
    m: Size = param(1024, "Rows of op(A): the length of the result.", largest=32_000_000)
    n: Size = param(1024, "Columns of op(A): the length of x.", largest=65536)
    batch: Count = batch_param()
    alpha: Scalar = param(1.0, "Multiplies the product.", label="α")
    beta: Scalar = param(0.0, "Multiplies y, which is then added. With 0, y is not read.", label="β")
    trans: params.Transpose = params.transpose_param("A")
    dtype: Dtype = dtype_param()

    @property
    def conjugate(self) -> bool:
        return self.trans == "C" and self.dtype.startswith("complex")


GemvProblem = Problem[GemvParams]


def _expression(xp: Module, problem: GemvProblem) -> Function:
    trans = problem.params.trans
    if len(problem.inputs["x"].shape) == 1:
        return blas_common.combine(xp, problem, lambda a, x: op(a, trans) @ x)
    return blas_common.combine(xp, problem, lambda a, x: (op(a, trans) @ x[..., None])[..., 0])


def _library(problem: GemvProblem, device: Device) -> Plan:
    """gemv is memory-bound and has no TF32 form, so a tf32 job runs in float32."""
    p, gemv = problem.params, device.blas.gemv
    trans, conjugate = p.trans, p.conjugate
    return blas_common.accumulating(
        problem, device, lambda a, x, out, alpha, beta: gemv(op_view(a, trans), x, out, alpha, beta, conjugate)
    )


def _skinny(problem: GemvProblem, device: Device) -> Plan:
    p = problem.params
    add = skinny_products.row_sum(device, problem.precision, p.conjugate)

    def multiply(a: Array, x: Array, y: Array, out: Array, alpha: complex, beta: complex) -> None:
        if out.ndim > 1:  # batch axes of length 1
            a, x = a[(0,) * (a.ndim - 2)], x[(0,) * (x.ndim - 1)]
        add(x, a.T if p.trans == "N" else a, out, alpha, beta, y)

    return adding(problem, device, multiply)


def _blocked(problem: GemvProblem, device: Device) -> Plan:
    p, gemm = problem.params, blocked.multiplier(device, problem.precision, (problem.params.conjugate, False))

    def multiply(a: Array, x: Array, y: Any, out: Array, alpha: complex, beta: complex) -> None:
        gemm(op_view(a, p.trans), x[..., None], y[..., None] if beta else None, out[..., None], alpha, beta)

    return adding(problem, device, multiply)


_SKINNY = Method(
    "skinny",
    "Tall-skinny kernel",
    "A custom kernel that keeps the whole GPU busy, even if the matrix has few columns or few rows.",
    _skinny,
    "cuda",
    dtypes=GEMM_DTYPES,
    skip=lambda problem, props: "it is for a single matrix, not a batch." if problem.params.batch > 1 else "",
    tunable=True,
    sources=(skinny_products.SOURCE,),
)
_BLOCKED = blocked.method(_blocked, lambda p: 1, axes=(2, 1, 1))


def _large(draw: Sampler) -> Draw:
    m = draw.size(4, 1e6)
    return Draw({"m": m, "n": max(1, draw.size(1e6, 1e8) // m), "dtype": draw.choice(*COMMON_DTYPES)})


def _assorted(draw: Sampler) -> Draw:
    elements = draw.size(1e3, 6e7)
    batch = draw.size(2, elements // 8) if draw.chance(0.2) else 1
    m = draw.size(1, elements // batch)
    sizes = {"m": m, "n": elements // (batch * m), "batch": batch}
    return Draw(sizes | {"trans": draw.choice("N", "T"), "dtype": draw.choice(*GEMM_DTYPES)})


_FAMILIES = {"large": _large, "assorted": _assorted}


class Gemv(SampledExperiment[GemvParams]):
    name, title, formula, menu_order = "gemv", "Matrix times vector", "α·op(A)·x + β·y", 2
    operand_names, optional, vectors, addend = ("a", "x", "y"), ("y",), ("x", "y"), "y"
    params = GemvParams
    methods = (
        *library_methods(
            _library,
            "One gemv call. Batches and 16-bit data use gemm with one column.",
            dtypes=GEMM_DTYPES,
            arithmetic=stored_arithmetic,
            tunable=True,
        ),
        *array_api_methods(_expression, GEMM_DTYPES, blas_common.array_api_workspace, batches_above=1),
        _SKINNY,
        _BLOCKED,
    )
    families = _FAMILIES
    expression = staticmethod(_expression)

    def features(self, problem: GemvProblem) -> dict[str, float]:
        p, a = problem.params, problem.inputs["a"]
        sizes = {"m": p.m, "n": p.n, "batch": p.batch, "batched": p.batch > 1, "shorter": min(p.m, p.n)}
        return sizes | row_features(a.shape[-1] * a.dtype.itemsize) | {"transposed": p.trans != "N"}

    def infer(self, p: GemvParams, user_shapes: Shapes) -> dict[str, Any]:
        a, x = user_shapes["a"], user_shapes["x"]
        blas_common.require_axes("a", a, 2)
        blas_common.require_axes("x", x, 1)
        m, n = op_shape(a, p.trans)[-2:]
        if x[-1] != n:
            hint = f" They would fit with trans={'T' if p.trans == 'N' else 'N'!r}." if x[-1] == m else ""
            hint = " For a column, pass x[..., 0]; for a matrix, use gemm." if x[-2:-1] == (n,) else hint
            raise ShapeError(
                f"a is {units.shape(a)} and x is {units.shape(x)}: op(a) has {n} columns, "
                f"but x has {x[-1]} entries along its last axis.{hint}"
            )
        blas_common.check_addend("y", user_shapes.get("y"), (*_batch(user_shapes), m), p)
        return {"m": m, "n": n, "batch": math.prod(_batch(user_shapes))}

    def problem(self, p: GemvParams, user_shapes: Shapes) -> GemvProblem:
        batch = _batch(user_shapes) if user_shapes else blas_common.batch_axes(p.batch)
        output, precision = (*batch, p.m), PRECISIONS[p.dtype]
        addend = {"y": output} if p.beta else {}
        shapes = user_shapes or {"a": op_shape((*output, p.n), p.trans), "x": (*batch, p.n), **addend}
        inputs = {name: Spec(shape, precision.storage) for name, shape in shapes.items()}
        flops = precision.flops_per_term * math.prod(output) * p.n if p.alpha else 0
        return Problem(p, inputs, Spec(output, precision.storage), flops, blas_common.scalar_notes(p, "y", shapes))

    def reference(self, problem: GemvProblem, operands: Sequence[Array]) -> Product:
        p, (a, x, *y) = problem.params, operands
        factors, conjugated = (op_view(a, p.trans), x[..., None]), (0,) if p.conjugate else ()
        return Product(problem.precision, factors, conjugated, p.alpha, p.beta, y[0] if y else None, vector_axis=-1)

    def subproblem_operands(self, problem: GemvProblem, operands: Sequence[Array], share: float) -> Sequence[Array]:
        a, x, *y = operands
        axis = blas_common.longest_batch_axis(problem.output.shape, 1)
        if axis is not None:
            return [leading_part(a, axis - 1, share), *(leading_part(v, axis, share) for v in (x, *y))]
        rows = -2 if problem.params.trans == "N" else -1
        return [leading_part(a, rows, share), x, *(leading_part(v, -1, share) for v in y)]

    def display_axes(self, problem: GemvProblem) -> DisplayAxes:
        return DisplayAxes(problem.output.shape, (len(problem.output.shape) - 1,), "vector")


def _batch(user_shapes: Shapes) -> Shape:
    """y is not counted: check_addend rejects a y with extra axes, so that a column is not mistaken for a batch."""
    return blas_common.common_batch({"a": user_shapes["a"][:-2], "x": user_shapes["x"][:-1]})


EXPERIMENT = Gemv()
