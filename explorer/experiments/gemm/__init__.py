"""gemm: α·op(A)·op(B) + β·C."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from explorer.accuracy.matmul_reference import Product
from explorer.core import units
from explorer.core.arrays import Array, Module, Shape, Spec
from explorer.core.dtypes import EIGHT_BIT_DTYPES, FLOAT8_DTYPES, GEMM_DTYPES, PRECISIONS
from explorer.core.errors import DtypeError, ShapeError
from explorer.devices import Device
from explorer.experiments.common import SampledExperiment, Shapes, array_api_methods, blas_common
from explorer.experiments.common.blas_common import leading_part, op, op_shape, op_view
from explorer.experiments.common.experiment import Division
from explorer.experiments.common.method import Function, Method, Plan, Problem
from explorer.experiments.gemm import cublas, eight_bit, emulated, families, kernels, padded, scales, streaming
from explorer.experiments.gemm.params import GemmParams, GemmProblem

_TILE_ROWS = 256  # a multiple of the usual tiles' heights, so that cutting between rows leaves no partial tile
_FLOAT8_NOTE = "The error leaves out the rounding of the operands to fp8, which keeps only about one digit of each."


def _expression(xp: Module, problem: GemmProblem) -> Function:
    p, precision = problem.params, problem.precision
    plain = blas_common.combine(xp, problem, lambda a, b: op(a, p.trans_a) @ op(b, p.trans_b))
    if problem.output.dtype == precision.storage:
        return plain

    def widened(*operands: Array, alpha: complex = p.factor, beta: complex = p.beta) -> Array:
        out = plain(*(x.astype(precision.numpy_dtype, copy=False) for x in operands), alpha=alpha, beta=beta)
        return (out.astype(np.int64) if precision.is_integer else out).astype(problem.output.dtype, copy=False)

    return widened


def _numpy_workspace(problem: GemmProblem) -> int:
    if not problem.precision.is_8bit:
        return _PLAIN_NUMPY.workspace(problem)
    elements = sum(spec.size for spec in problem.inputs.values()) + 2 * problem.output.size
    return elements * problem.precision.numpy_dtype.itemsize


_CUPY, _PLAIN_NUMPY = array_api_methods(_expression, GEMM_DTYPES, blas_common.array_api_workspace, batches_above=2)
_NUMPY = replace(_PLAIN_NUMPY, dtypes=(*GEMM_DTYPES, *EIGHT_BIT_DTYPES), workspace=_numpy_workspace, any_output=True)


class Gemm(SampledExperiment[GemmParams]):
    name, title, formula, menu_order = "gemm", "Matrix product", "α·op(A)·op(B) + β·C", 1
    operand_names, optional, addend = ("a", "b", "c"), ("c",), "c"
    product_sizes = ("m", "n", "k")
    params = GemmParams
    methods = (
        cublas.CUBLAS,
        cublas.BLAS,
        eight_bit.CUBLASLT,
        eight_bit.WIDENED,
        _CUPY,
        _NUMPY,
        cublas.NO_SPLIT_K,
        cublas.POINTER_ARRAY,
        cublas.LOOP,
        kernels.SMALL,
        kernels.BLOCKED,
        padded.PADDED,
        *emulated.METHODS,
        kernels.TILED,
        kernels.NAIVE,
        streaming.STREAMING,
    )
    expression, features = staticmethod(_expression), staticmethod(families.features)
    families = families.FAMILIES

    def infer(self, p: GemmParams, user_shapes: Shapes) -> dict[str, Any]:
        for name in "ab":
            blas_common.require_axes(name, user_shapes[name], 2, hint="For a matrix times a vector, use gemv.")
        (m, k), (inner, n) = op_shape(user_shapes["a"], p.trans_a)[-2:], op_shape(user_shapes["b"], p.trans_b)[-2:]
        if k != inner:
            raise _mismatch(p, user_shapes["a"], user_shapes["b"])
        batch = _batch(user_shapes)
        blas_common.check_addend("c", user_shapes.get("c"), (*batch, m, n), p)
        return {"m": m, "n": n, "k": k, "batch": math.prod(batch)}

    def problem(self, p: GemmParams, user_shapes: Shapes) -> GemmProblem:
        batch = _batch(user_shapes) if user_shapes else blas_common.batch_axes(p.batch)
        output, precision = (*batch, p.m, p.n), PRECISIONS[p.dtype]
        a, b = op_shape((*batch, p.m, p.k), p.trans_a), op_shape((*batch, p.k, p.n), p.trans_b)
        shapes = user_shapes or {"a": a, "b": b, **({"c": output} if p.beta else {})}
        dtype = np.dtype(_out_dtype(p))
        inputs = {name: Spec(shape, dtype if name == "c" else precision.storage) for name, shape in shapes.items()}
        flops = precision.flops_per_term * math.prod(output) * p.k if p.alpha else 0
        chosen = p.out_dtype * (p.out_dtype not in ("auto", precision.outputs[0]))
        notes = (*blas_common.scalar_notes(p, "c", shapes), *[_FLOAT8_NOTE] * (p.dtype in FLOAT8_DTYPES))
        return Problem(p, inputs, Spec(output, dtype), flops, notes, out_dtype=chosen)

    def common_dtype(self, specs: Mapping[str, Spec], given: Mapping[str, Any]) -> str:
        """C has the result's dtype, so it has no say where that differs from the factors'."""
        of_factors = super().common_dtype({name: specs[name] for name in "ab"}, given)
        is_apart = of_factors in FLOAT8_DTYPES or given.get("out_dtype", "auto") != "auto"
        return of_factors if is_apart else super().common_dtype(specs, given)

    def parse_scalars(self, problem: GemmProblem, given: Mapping[str, object]) -> dict[str, complex]:
        return scales.validated(problem, super().parse_scalars(problem, given))

    def prepare(self, method: Method[GemmParams], problem: GemmProblem, device: Device) -> Plan:
        """No built-in method sees a scale, so none can ignore one."""
        if problem.params.dtype in FLOAT8_DTYPES and method.trusted:
            return scales.with_scales(problem, super().prepare(method, scales.folded(problem), device))
        return super().prepare(method, problem, device)

    def reference(self, problem: GemmProblem, operands: Sequence[Array]) -> Product:
        p, (a, b, *c) = problem.params, operands
        factors = op_view(a, p.trans_a), op_view(b, p.trans_b)
        conjugated = tuple(i for i in (0, 1) if p.conjugate[i])
        product = Product(problem.output_precision, factors, conjugated, p.factor, p.beta, c[0] if c else None)
        return replace(product, scales=scales.named(p))

    def subproblem_operands(self, problem: GemmProblem, operands: Sequence[Array], share: float) -> Sequence[Array]:
        axis = blas_common.longest_batch_axis(problem.output.shape, 2)
        if axis is not None:
            return [leading_part(x, axis, share) for x in operands]
        a, b, *c = operands
        rows = -2 if problem.params.trans_a == "N" else -1
        return [leading_part(a, rows, share), b, *(leading_part(x, -2, share) for x in c)]

    def division(self, problem: GemmProblem) -> Division | None:
        """By the first batch axis, or else by rows."""
        output = problem.output.shape
        along = [name for name, x in problem.inputs.items() if len(x.shape) == len(output) and x.shape[0] == output[0]]
        if len(output) > 2:
            return Division(tuple(along))
        is_by_rows = problem.params.trans_a == "N"
        return Division(tuple(name for name in along if name != "b"), _TILE_ROWS) if is_by_rows else None


def _out_dtype(p: GemmParams) -> str:
    allowed = PRECISIONS[p.dtype].outputs
    if p.out_dtype not in ("auto", *allowed):
        fix = (
            "Choose the dtype int8: integer operands do not imply it."
            if p.out_dtype == "int32"
            else "Leave out_dtype out, and use astype afterwards."
        )
        raise DtypeError(f"A product in {p.dtype} gives {' or '.join(allowed)}, not {p.out_dtype}. {fix}", "out_dtype")
    return allowed[0] if p.out_dtype == "auto" else p.out_dtype


def _batch(user_shapes: Shapes) -> Shape:
    return blas_common.common_batch({name: shape[:-2] for name, shape in user_shapes.items()})


def _mismatch(p: GemmParams, a: Shape, b: Shape) -> ShapeError:
    def changes(**wanted: str) -> str:
        return " and ".join(f"{name}={t!r}" for name, t in wanted.items() if (t == "N") != (getattr(p, name) == "N"))

    pairs = itertools.product("NT", repeat=2)
    fitting = [changes(trans_a=ta, trans_b=tb) for ta, tb in pairs if op_shape(a, ta)[-1] == op_shape(b, tb)[-2]]
    hint = f"They would fit with {', or with '.join(fitting)}." if fitting else "No transpose makes them fit."
    return ShapeError(
        f"a is {units.shape(a)} and b is {units.shape(b)}: op(a) has {op_shape(a, p.trans_a)[-1]} columns "
        f"but op(b) has {op_shape(b, p.trans_b)[-2]} rows. {hint}"
    )


EXPERIMENT = Gemm()
