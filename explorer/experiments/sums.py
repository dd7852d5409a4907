"""sums: A.sum(axis), or the same with a weight for each row or column that is summed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator

from explorer.accuracy.matmul_reference import Product
from explorer.core import units
from explorer.core.arrays import Array, Module, Spec, module_of
from explorer.core.dtypes import PRECISIONS, STORED_DTYPES, real_dtype
from explorer.core.errors import ShapeError
from explorer.devices import Device
from explorer.experiments.common import (
    SampledExperiment,
    Shapes,
    array_api_methods,
    blas_common,
    blocked,
    skinny_products,
)
from explorer.experiments.common.families import Draw, Sampler, row_features
from explorer.experiments.common.method import Function, Method, Plan, Problem, gemm_arithmetic, writing
from explorer.experiments.common.params import Numbered, Params, Size, StoredDtype, Switch, dtype_param, param

Axis = Annotated[Literal[0, 1], BeforeValidator(lambda axis: axis + 2 if axis in (-1, -2) else axis), Numbered]


class SumsParams(Params):
    m: Size = param(1000, "Rows of A.", largest=32_000_000)
    n: Size = param(1000, "Columns of A.", largest=65536)
    axis: Axis = param(0, "The axis to sum over: 0 gives each column's sum, 1 each row's.")
    weighted: Switch = param(False, "Multiply each term by a weight, as in a combination of basis functions.")
    dtype: StoredDtype = dtype_param()

    def lines(self, a: Array) -> Array:
        """A view of A whose rows are the terms."""
        return a.T if self.axis else a


SumsProblem = Problem[SumsParams]
_Multiply = Callable[[Array, Array, Array], None]  # takes the weights, the terms as rows, and the output

_SHORT_SUM = 32
_NOT_A_STACK = (
    "For a stack, axis could refer to the whole array or to each matrix. Reshape a to two axes, or use gemv "
    "with x all ones: that sums each matrix's rows, or with trans='T' its columns."
)


def _expression(xp: Module, problem: SumsProblem) -> Function:
    axis = problem.params.axis
    if problem.params.weighted:
        return lambda a, weights: (a * (weights if axis else weights[:, None])).sum(axis)
    return lambda a: a.sum(axis)


def _with_weights(problem: SumsProblem, device: Device, multiply: _Multiply) -> Plan:
    return writing(problem, device, lambda a, weights, out: multiply(weights, problem.params.lines(a), out))


def _by_blas(problem: SumsProblem, device: Device, multiply: _Multiply) -> Plan:
    """Without weights, this multiplies by real ones. A complex one would turn an infinite term into NaN."""
    p, real = problem.params, real_dtype(problem.output.dtype)
    if p.weighted:
        return _with_weights(problem, device, multiply)
    ones = device.xp.ones((p.m, p.n)[p.axis], real)
    device.synchronize()  # later calls may be on another stream

    def add_parts(a: Array, out: Array) -> None:
        lines = p.lines(a)
        has_dense_rows = lines.shape[1] == 1 or lines.strides[1] == lines.itemsize
        if has_dense_rows or device.xp is not np or len(lines) < _SHORT_SUM:  # one real matrix with twice the columns
            multiply(ones, (lines if has_dense_rows else lines.copy("C")).view(real), out.view(real))
        else:  # a real matrix with two columns for each sum, which on the CPU is faster than the copy
            multiply(ones, lines.T[..., None].view(real), out[:, None].view(real))

    if problem.precision.is_complex:
        return writing(problem, device, add_parts)
    return writing(problem, device, lambda a, out: multiply(ones, p.lines(a), out))


def _gemv(problem: SumsProblem, device: Device) -> Plan:
    return _by_blas(problem, device, lambda weights, lines, out: device.blas.gemv(lines.swapaxes(-1, -2), weights, out))


def _gemm(problem: SumsProblem, device: Device) -> Plan:
    return _by_blas(
        problem, device, lambda weights, lines, out: device.blas.gemm(weights[None], lines, out[..., None, :])
    )


def _blocked(problem: SumsProblem, device: Device) -> Plan:
    is_by_parts = problem.precision.is_complex and not problem.params.weighted
    precision = PRECISIONS[real_dtype(problem.output.dtype).name] if is_by_parts else problem.precision
    gemm = blocked.multiplier(device, precision, (False, False))
    return _by_blas(
        problem, device, lambda weights, lines, out: gemm(lines.T, weights[:, None], None, out[:, None], 1, 0)
    )


def _kernel(problem: SumsProblem, device: Device) -> Plan:
    p, add = problem.params, skinny_products.row_sum(device, problem.precision)
    if p.weighted:
        return _with_weights(problem, device, add)
    return writing(problem, device, lambda a, out: add(None, p.lines(a), out))


def _blas_workspace(problem: SumsProblem) -> int:
    """The ones, and the copy that a complex sum may need."""
    p = problem.params
    copy = problem.input_bytes if problem.precision.is_complex and not p.weighted else 0
    return (p.m, p.n)[p.axis] * problem.output.dtype.itemsize + copy


_blas_method = partial(
    Method[SumsParams], dtypes=STORED_DTYPES, arithmetic=gemm_arithmetic, multi_launch=True, workspace=_blas_workspace
)


def _matrices(draw: Sampler) -> Draw:
    elements = draw.size(1e4, 1e8)
    m = draw.size(2, elements / 2)
    options = {"axis": draw.choice(0, 1), "weighted": draw.chance(0.3), "dtype": draw.choice(*STORED_DTYPES)}
    return Draw({"m": m, "n": elements // m} | options)


_FAMILIES = {"matrices": _matrices}


class Sums(SampledExperiment[SumsParams]):
    name, title, formula, menu_order = "sums", "Row or column sums", "A.sum(axis), optionally weighted", 6
    operand_names, optional, vectors = ("a", "weights"), ("weights",), ("weights",)
    numpy_threads = 1
    params = SumsParams
    methods = (
        Method(
            "kernel",
            "Sum kernel",
            "A custom kernel that reads A once, and uses the whole GPU for any shape.",
            _kernel,
            "cuda",
            dtypes=STORED_DTYPES,
            tunable=True,
            sources=(skinny_products.SOURCE,),
        ),
        _blas_method(
            "gemv",
            "gemv",
            "gemv with a vector of ones, or of the weights.",
            _gemv,
            tunable=True,
        ),
        replace(
            blocked.method(_blocked, lambda p: 1),
            dtypes=STORED_DTYPES,
            workspace=lambda problem: _blas_workspace(problem) + blocked.workspace(problem),
        ),
        _blas_method("gemm", "gemm", "gemm with a row of ones, or of the weights.", _gemm),
        *array_api_methods(_expression, STORED_DTYPES, lambda problem: problem.input_bytes * problem.params.weighted),
    )
    families = _FAMILIES
    expression = staticmethod(_expression)

    def features(self, problem: SumsProblem) -> dict[str, float]:
        p, row = problem.params, problem.params.n * problem.output.dtype.itemsize
        sizes = {"terms": (p.m, p.n)[p.axis], "sums": problem.output.size, "shorter": min(p.m, p.n)}
        return sizes | row_features(row) | {"axis": p.axis, "weighted": p.weighted}

    def infer(self, p: SumsParams, user_shapes: Shapes) -> dict[str, Any]:
        a = user_shapes["a"]
        blas_common.require_axes("a", a, 2, 2, _NOT_A_STACK if len(a) > 2 else "For a vector, pass a[:, None].")
        if "weights" in user_shapes and user_shapes["weights"] != (a[p.axis],):
            hint = f" They would fit with axis={1 - p.axis}." if user_shapes["weights"] == (a[1 - p.axis],) else ""
            raise ShapeError(
                f"a is {units.shape(a)}, so a sum along axis {p.axis} needs a vector of {a[p.axis]} weights, "
                f"but weights is {units.shape(user_shapes['weights'])}.{hint}"
            )
        return {"m": a[0], "n": a[1], "weighted": "weights" in user_shapes}

    def problem(self, p: SumsParams, user_shapes: Shapes) -> SumsProblem:
        precision, shape = PRECISIONS[p.dtype], (p.m, p.n)
        shapes = {"a": shape, **({"weights": (shape[p.axis],)} if p.weighted else {})}
        inputs = {name: Spec(dims, precision.storage) for name, dims in shapes.items()}
        per_term = precision.flops_per_term if p.weighted else 1 + precision.is_complex
        return Problem(p, inputs, Spec((shape[1 - p.axis],), precision.storage), per_term * p.m * p.n)

    def reference(self, problem: SumsProblem, operands: Sequence[Array]) -> Product:
        a, *weights = operands
        lines, xp = problem.params.lines(a), module_of(a)
        vector = weights[0] if weights else xp.broadcast_to(xp.ones(1, a.real.dtype), (len(lines),))
        return Product(problem.precision, (lines.T, vector[:, None]), vector_axis=-1)

    def subproblem_operands(self, problem: SumsProblem, operands: Sequence[Array], share: float) -> Sequence[Array]:
        a, *weights = operands
        axis = 0 if problem.params.m >= problem.params.n else 1
        parts = [blas_common.leading_part(w, -1, share if axis == problem.params.axis else 1) for w in weights]
        return [blas_common.leading_part(a, axis - 2, share), *parts]


EXPERIMENT = Sums()
