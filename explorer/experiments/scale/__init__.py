"""scale: α·A."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from explorer.accuracy.matmul_reference import Product
from explorer.core.arrays import Array, Module, Shape, Spec, ceil_div
from explorer.core.dtypes import PRECISIONS, STORED_DTYPES, real_dtype
from explorer.devices import Device
from explorer.devices.cuda.layout import batch_levels
from explorer.experiments.common import SampledExperiment, Shapes, blas_common
from explorer.experiments.common.families import Draw, Sampler
from explorer.experiments.common.library_methods import array_api_methods, library_methods
from explorer.experiments.common.method import Function, Method, Plan, Problem
from explorer.experiments.common.params import Params, Scalar, Size, StoredDtype, dtype_param, param


class ScaleParams(Params):
    m: Size = param(1024, "Rows of A.", largest=65536)
    n: Size = param(1024, "Columns of A.", largest=65536)
    alpha: Scalar = param(1.0, "Multiplies every element. With 0, A is not read.", label="α")
    dtype: StoredDtype = dtype_param()


ScaleProblem = Problem[ScaleParams]

_SOURCE = Path(__file__).with_name("scale.cu")
_PACK = 16  # bytes that one thread writes
_THREADS = 256


def _kernel(problem: ScaleProblem, device: Device) -> Plan:
    launcher = lru_cache(maxsize=16)(partial(_launcher, problem, device))

    def run(a: Array, alpha: complex = problem.params.alpha) -> Array:
        if not alpha:
            return device.xp.zeros(a.shape, a.dtype)
        return launcher(a.strides, a.data.ptr % _PACK == 0, isinstance(alpha, complex))(a, alpha)

    return Plan(run)


def _launcher(problem: ScaleProblem, device: Device, strides: Shape, aligned: bool, complex_alpha: bool) -> Function:
    shape, dtype, count = problem.output.shape, problem.output.dtype, problem.output.size
    axes = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]) if shape[axis] > 1 else 0)
    stored = tuple(shape[axis] for axis in axes)
    # batch_levels merges the batch axes of a stack of matrices, so each element stands for a 1×1 matrix.
    stack = (*stored, 1, 1), (*(strides[axis] // dtype.itemsize for axis in axes), 0, 0)
    levels = [(length, stride) for length, (stride,) in batch_levels(stored, stack)]
    if len(levels) > 2:
        dense = _kernel(problem, device).run
        return lambda a, alpha: dense(a.copy("C"), alpha)
    (_, between), (length, along) = [(1, 0), (1, 1), *levels][-2:]
    packed = aligned and length == count and along == 1
    wide = problem.precision.accumulator
    scalar = wide if complex_alpha else real_dtype(wide)  # a real α saves two thirds of the operations
    launch = device.kernel(_SOURCE, "scale", T=dtype, ALPHA=scalar, PACKED=packed)
    numbers = tuple(map(np.int64, (count,) if packed else (count, length, between, along)))
    grid = (ceil_div(problem.output.nbytes, _PACK * _THREADS),)
    back = None if axes == sorted(axes) else [axes.index(axis) for axis in range(len(axes))]

    def run(a: Array, alpha: complex) -> Array:
        out = device.empty(stored, dtype)
        launch(grid, (_THREADS,), (a, out, scalar.type(alpha), *numbers))
        return out if back is None else out.transpose(back)

    return run


def _expression(xp: Module, problem: ScaleProblem) -> Function:
    precision = problem.precision

    def expression(a: Array, alpha: complex = problem.params.alpha) -> Array:
        if not alpha:
            return xp.zeros(a.shape, dtype=a.dtype)
        lost = precision.is_16bit and not precision.smallest_normal <= abs(alpha) <= precision.largest  # α does not fit
        return xp.asarray(alpha * (xp.asarray(a, dtype=xp.float32) if lost else a), dtype=a.dtype)

    return expression


def _library(problem: ScaleProblem, device: Device) -> Plan:
    default, scal = problem.params.alpha, device.blas.scal

    def in_place(a: Array, alpha: complex) -> Array:
        scal(a, alpha)
        return a

    def run(a: Array, alpha: complex = default) -> Array:
        # Libraries differ on what scal does with NaN when α is 0.
        return in_place(a.copy("A"), alpha) if alpha else device.xp.zeros(a.shape, a.dtype)

    if default in (0, 1):
        return Plan(run, "With α=1, scal may do nothing, so the time includes a copy." * (default == 1))
    note = "scal works in place. The copy that keeps A unchanged is not timed, but compute does make it."
    return Plan(run, note, stage=lambda a: partial(in_place, a.copy("A"), default))


def _widened(problem: ScaleProblem) -> int:
    """The workspace for converting 16-bit values to float32."""
    return 4 * problem.output.nbytes * problem.precision.is_16bit


def _matrices(draw: Sampler) -> Draw:
    return Draw(
        {"m": draw.size(10, 8000), "n": draw.size(10, 8000), "alpha": 1.5, "dtype": draw.choice(*STORED_DTYPES)}
    )


_FAMILIES = {"matrices": _matrices}


class Scale(SampledExperiment[ScaleParams]):
    name, title, formula, menu_order = "scale", "Scale a matrix", "α·A", 8
    operand_names = ("a",)
    numpy_threads = 1
    params = ScaleParams
    methods = (
        Method(
            "kernel",
            "Vectorised kernel",
            "One pass into a new array, in which each thread loads and stores 16 bytes.",
            _kernel,
            "cuda",
            dtypes=STORED_DTYPES,
            tunable=True,
            sources=(_SOURCE,),
            workspace=lambda problem: problem.output.nbytes * (len(problem.output.shape) > 2),
        ),
        *array_api_methods(_expression, STORED_DTYPES, _widened),
        *library_methods(
            _library,
            "One scal call, which treats the matrix as a vector of m·n elements.",
            dtypes=STORED_DTYPES,
            tunable=True,
            workspace=_widened,
        ),
    )
    families = _FAMILIES
    expression = staticmethod(_expression)

    def infer(self, p: ScaleParams, user_shapes: Shapes) -> dict[str, Any]:
        blas_common.require_axes("a", user_shapes["a"], 1)
        m, n = (1, *user_shapes["a"])[-2:]
        return {"m": m, "n": n}

    def problem(self, p: ScaleParams, user_shapes: Shapes) -> ScaleProblem:
        a = Spec(user_shapes.get("a", (p.m, p.n)), PRECISIONS[p.dtype].storage)
        flops = 6 if isinstance(p.alpha, complex) else 2 if a.dtype.kind == "c" else 1
        notes = ("α is 0, so A is not read: as in BLAS, the result is 0 even where A holds NaN.",) * (p.alpha == 0)
        return Problem(p, {"a": a}, a, flops * a.size, notes)

    def reference(self, problem: ScaleProblem, operands: Sequence[Array]) -> Product:
        return Product(problem.precision, (), beta=problem.params.alpha, addend=operands[0])

    def subproblem_operands(self, problem: ScaleProblem, operands: Sequence[Array], share: float) -> Sequence[Array]:
        shape = problem.output.shape
        axis = -len(shape) if shape[0] * share >= 1 else blas_common.longest_batch_axis(shape, 0) or -1
        return [blas_common.leading_part(operands[0], axis, share)]


EXPERIMENT = Scale()
