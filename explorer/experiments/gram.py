"""gram: AᴴA (inner) or AAᴴ (outer)."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import numpy as np

from explorer.accuracy.matmul_reference import Product
from explorer.core import units
from explorer.core.arrays import Array, Module, Spec
from explorer.core.dtypes import FULL_DTYPES, GEMM_DTYPES, PRECISIONS
from explorer.devices import Device, DeviceProperties
from explorer.experiments.common import (
    SampledExperiment,
    Shapes,
    array_api_methods,
    blas_common,
    blocked,
    emulation,
    skinny_products,
    skinny_tiling,
)
from explorer.experiments.common.blas_common import leading_part, op
from explorer.experiments.common.families import Draw, Sampler, alignment, tile_features
from explorer.experiments.common.method import (
    Function,
    Method,
    Plan,
    Problem,
    gemm_arithmetic,
    writing,
)
from explorer.experiments.common.params import Caseless, Dtype, Params, Size, dtype_param, param


class GramParams(Params):
    rows: Size = param(4096, "Rows of A.", largest=32_000_000)
    cols: Size = param(3, "Columns of A.")
    side: Annotated[Literal["inner", "outer"], Caseless] = param(
        "inner", "inner is AᴴA, cols × cols; outer is AAᴴ, rows × rows."
    )
    dtype: Dtype = dtype_param()

    @property
    def inner(self) -> bool:
        return self.side == "inner"

    @property
    def depth(self) -> int:
        """The length of each sum."""
        return self.rows if self.inner else self.cols

    @property
    def order(self) -> int:
        """The side of the result."""
        return self.cols if self.inner else self.rows

    def wide(self, a: Array) -> Array:
        """A as an order × depth view."""
        return a.swapaxes(-1, -2) if self.inner else a

    def tall(self, a: Array) -> Array:
        """A as a depth × order view."""
        return a if self.inner else a.swapaxes(-1, -2)


GramProblem = Problem[GramParams]

_LAUNCH_S = 2e-5  # the host time for each matrix of a stack


def batch_size(problem: GramProblem) -> int:
    return math.prod(problem.output.shape[:-2])


def _each(problem: GramProblem, device: Device, write: Callable[[Array, Array], None]) -> Plan:
    """The Plan for a `write` that takes one matrix at a time."""
    stack = problem.output.shape[:-2]

    def in_turn(a: Array, out: Array) -> None:
        for entry in np.ndindex(stack):
            write(a[entry], out[entry])

    return writing(problem, device, in_turn if stack else write)


def _each_seconds(problem: GramProblem, props: DeviceProperties) -> float:
    return problem.predicted_s(props) + _LAUNCH_S * (batch_size(problem) - 1)


def _syrk_seconds(problem: GramProblem, props: DeviceProperties) -> float:
    return _each_seconds(problem, props) + 1e-7 * problem.params.depth * batch_size(problem)


def _expression(xp: Module, problem: GramProblem) -> Function:
    return (lambda a: op(a, "C") @ a) if problem.params.inner else (lambda a: a @ op(a, "C"))


def _gemm(problem: GramProblem, device: Device) -> Plan:
    p = problem.params
    conjugate = (p.inner, not p.inner) if problem.precision.is_complex else (False, False)
    gemm, arithmetic = device.blas.gemm, problem.precision.arithmetic
    return writing(problem, device, lambda a, out: gemm(p.wide(a), p.tall(a), out, 1.0, 0.0, conjugate, arithmetic))


def _syrk(problem: GramProblem, device: Device) -> Plan:
    p = problem.params
    return _each(problem, device, lambda a, out: device.blas.gram(p.wide(a), out, p.inner))


def _kernel(problem: GramProblem, device: Device) -> Plan:
    p = problem.params
    gram: Callable[[Array, Array], None] = skinny_products.gram(device, problem.precision, p.inner)
    return _each(problem, device, lambda a, out: gram(p.tall(a), out))


def _blocked(problem: GramProblem, device: Device) -> Plan:
    p = problem.params
    conjugate = (p.inner, not p.inner) if problem.precision.is_complex else (False, False)
    multiply = blocked.multiplier(device, problem.precision, conjugate)
    return writing(problem, device, lambda a, out: multiply(p.wide(a), p.tall(a), None, out, 1.0, 0.0))


def _products(problem: GramProblem) -> list[emulation.Product]:
    p, stack = problem.params, problem.output.shape[:-2]
    conjugate = (p.inner, not p.inner) if problem.precision.is_complex else (False, False)
    shapes = (*stack, p.order, p.depth), (*stack, p.depth, p.order)
    return [emulation.Product(*shapes, stack, problem.output.dtype, conjugate, is_hermitian=True)]


def _emulated(problem: GramProblem, device: Device, multiplier: emulation.Multiplier) -> Plan:
    p, multiply = problem.params, multiplier(*_products(problem))
    return writing(problem, device, lambda a, out: multiply(p.wide(a), p.tall(a), out, 1.0, 0.0))


def _too_wide(problem: GramProblem, props: DeviceProperties) -> str:
    most = skinny_tiling.most_gram_columns(problem.output.dtype.itemsize)
    return f"it is for results of up to {most}×{most}." if problem.params.order > most else ""


def _drawn(draw: Sampler, order: int, depth: int, stack: tuple[int, ...] = ()) -> Draw:
    side = "outer" if draw.chance(0.3) else "inner"
    shape = (depth, order) if side == "inner" else (order, depth)
    return Draw({"side": side, "dtype": draw.choice(*GEMM_DTYPES)}, {"a": (*stack, *shape)})


def _tall(draw: Sampler) -> Draw:
    order = draw.chosen_size(1, 128)
    depth = draw.size(order, 4e7 / order)
    stack = (draw.size(2, 4e7 / (order * depth) + 2),) if draw.chance(0.3) else ()
    return _drawn(draw, order, depth, stack)


def _few_columns(draw: Sampler) -> Draw:
    """One large matrix, as in the normal equations of a fit. `_tall` draws too few to tell the two kernels apart."""
    order = draw.size(2, 16)
    return _drawn(draw, order, draw.size(1e6, 1e8) // order)


def _wide(draw: Sampler) -> Draw:
    return _drawn(draw, draw.chosen_size(128, 5000), draw.chosen_size(16, 5000))


_FAMILIES = {"tall": _tall, "few columns": _few_columns, "wide": _wide}


class Gram(SampledExperiment[GramParams]):
    name, title, formula, menu_order = "gram", "Matrix times its transpose", "AᴴA or AAᴴ", 4
    operand_names = ("a",)
    product_sizes = ("rows", "cols")
    params = GramParams
    methods = (
        Method(
            "gemm",
            "gemm",
            "One gemm call, with A as both operands.",
            _gemm,
            dtypes=GEMM_DTYPES,
            arithmetic=gemm_arithmetic,
            tunable=True,
            multi_launch=True,
            workspace=blas_common.copy_workspace,
        ),
        Method(
            "syrk",
            "syrk or herk",
            "Computes one triangle with syrk, or herk for complex data, and mirrors it.",
            _syrk,
            dtypes=FULL_DTYPES,
            tunable=True,
            seconds=_syrk_seconds,
        ),
        Method(
            "kernel",
            "Tall-skinny kernel",
            "A custom kernel for a few columns, which reads A once and uses the whole GPU.",
            _kernel,
            "cuda",
            dtypes=GEMM_DTYPES,
            skip=_too_wide,
            sources=(skinny_products.SOURCE,),
            tunable=True,
            seconds=_each_seconds,
        ),
        blocked.method(_blocked, lambda p: p.order),
        *emulation.methods(_products, _emulated, blas_common.copy_workspace),
        *array_api_methods(_expression, GEMM_DTYPES, blas_common.array_api_workspace, batches_above=2),
    )
    families = _FAMILIES
    expression = staticmethod(_expression)

    def features(self, problem: GramProblem) -> dict[str, float]:
        p, width = problem.params, problem.output.dtype.itemsize
        sizes = {"order": p.order, "depth": p.depth, "order bytes": p.order * width}
        return (
            tile_features(p.order, p.order, batch_size(problem))
            | sizes
            | {"alignment": alignment(p.cols * width), "inner": p.inner}
        )

    def infer(self, p: GramParams, user_shapes: Shapes) -> dict[str, Any]:
        blas_common.require_axes("a", user_shapes["a"], 2, hint="For a vector, pass a[:, None].")
        return dict(zip(("rows", "cols"), user_shapes["a"][-2:], strict=True))

    def problem(self, p: GramParams, user_shapes: Shapes) -> GramProblem:
        """The result is symmetric, so only one triangle counts as FLOPs."""
        precision, stack = PRECISIONS[p.dtype], user_shapes.get("a", ())[:-2]
        flops = precision.flops_per_term * math.prod(stack) * p.depth * p.order * (p.order + 1) // 2
        a, out = (Spec(stack + shape, precision.storage) for shape in ((p.rows, p.cols), (p.order, p.order)))
        return Problem(p, {"a": a}, out, flops)

    def reference(self, problem: GramProblem, operands: Sequence[Array]) -> Product:
        p, (a,) = problem.params, operands
        return Product(problem.precision, (p.wide(a), p.tall(a)), (0,) if p.inner else (1,))

    def subproblem_operands(self, problem: GramProblem, operands: Sequence[Array], share: float) -> Sequence[Array]:
        p = problem.params
        if (axis := blas_common.longest_batch_axis(problem.output.shape, 2)) is not None:
            return [leading_part(operands[0], axis, share)]
        if p.depth >= p.order:
            return [leading_part(operands[0], -2 if p.inner else -1, share)]
        return [leading_part(operands[0], -1 if p.inner else -2, share**0.5)]

    def memory_hint(self, problem: GramProblem) -> str:
        p = problem.params
        if p.order <= p.depth:
            return ""
        other, block, applied = ("outer", "A[:, i:j]ᴴ·A", "Aᴴ·(A·x)") if p.inner else ("inner", "A[i:j]·Aᴴ", "A·(Aᴴ·x)")
        return (
            f"If you meant the {units.shape((p.depth, p.depth))} {other} product, which is a different matrix, use "
            f"side={other!r}. If you need this one, compute blocks of its rows, {block}, with gemm; or apply it to "
            f"a vector without forming it, as {applied}."
        )


EXPERIMENT = Gram()
