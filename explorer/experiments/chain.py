"""chain: A·B·C·…, for two or more matrices."""

import functools
import itertools
import math
import operator
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from explorer.accuracy.matmul_reference import Product
from explorer.core import units
from explorer.core.arrays import Array, Module, Shape, Spec
from explorer.core.dtypes import GEMM_DTYPES, PRECISIONS
from explorer.core.errors import ParameterError, ShapeError
from explorer.devices import Device, DeviceProperties
from explorer.experiments.common import SampledExperiment, Shapes, array_api_methods, blas_common, small_products
from explorer.experiments.common.method import Function, Method, Plan, Problem, gemm_arithmetic, writing
from explorer.experiments.common.params import Count, Dims, Dtype, Params, batch_param, dtype_param, param

_MAX_SEARCHED = 128  # finding the cheapest order takes time that grows as the cube of the chain's length


class ChainParams(Params):
    dims: Dims = param(
        (512, 32, 512, 32), "Matrix i is dims[i] × dims[i+1], so give one more size than there are matrices."
    )
    batch: Count = batch_param()
    dtype: Dtype = dtype_param()


ChainProblem = Problem[ChainParams]


@dataclass(frozen=True)
class Order:
    """An order in which to multiply consecutive matrices. Step (i, j) replaces product i by product i · product j."""

    shape: Shape
    words: str
    steps: tuple[tuple[int, int, Shape], ...] = ()
    terms: int = 0
    first: int = 0

    def times(self, other: "Order") -> "Order":
        shape = (*_broadcast(self.shape[:-2], other.shape[:-2]), self.shape[-2], other.shape[-1])
        words = "·".join(f"({order.words})" if order.steps else order.words for order in (self, other))
        steps = (*self.steps, *other.steps, (self.first, other.first, shape))
        return Order(shape, words, steps, _terms(self, other), self.first)


@functools.lru_cache(maxsize=256)
def _broadcast(a: Shape, b: Shape) -> Shape:
    return blas_common.common_batch({"left": a, "right": b})


def _terms(a: Order, b: Order) -> int:
    return a.terms + b.terms + math.prod(_broadcast(a.shape[:-2], b.shape[:-2])) * math.prod(a.shape[-2:]) * b.shape[-1]


def _singles(shapes: Sequence[Shape]) -> list[Order]:
    names = string.ascii_uppercase if len(shapes) <= 26 else [f"M{i}" for i in range(len(shapes))]
    return [Order(shape, names[i], first=i) for i, shape in enumerate(shapes)]


@functools.lru_cache(maxsize=64)
def left_to_right(shapes: tuple[Shape, ...]) -> Order:
    return functools.reduce(Order.times, _singles(shapes))


@functools.lru_cache(maxsize=64)
def cheapest(shapes: tuple[Shape, ...]) -> Order:
    """The order with the fewest FLOPs, by dynamic programming. A very long chain is searched in segments."""
    orders = _singles(shapes)
    while len(orders) > 1:
        orders = [_search(orders[i : i + _MAX_SEARCHED]) for i in range(0, len(orders), _MAX_SEARCHED)]
    return orders[0]


def _search(orders: list[Order]) -> Order:
    best = {(i, i + 1): order for i, order in enumerate(orders)}
    for length in range(2, len(orders) + 1):
        for i in range(len(orders) - length + 1):
            splits = ((best[i, j], best[j, i + length]) for j in range(i + length - 1, i, -1))
            left, right = min(splits, key=lambda pair: _terms(*pair))
            best[i, i + length] = left.times(right)
    return best[0, len(orders)]


def shapes_of(problem: ChainProblem) -> tuple[Shape, ...]:
    return tuple(spec.shape for spec in problem.inputs.values())


def _in_order(order: Order, problem: ChainProblem, device: Device) -> Plan:
    gemm, dtype, arithmetic = device.blas.gemm, problem.output.dtype, problem.precision.arithmetic

    def run(*matrices: Array) -> Array:
        products = dict(enumerate(matrices))
        for i, j, shape in order.steps:
            out = device.empty(shape, dtype)
            gemm(products[i], products.pop(j), out, arithmetic=arithmetic)
            products[i] = out
        return products[0]

    words = order.words if len(order.words) <= 120 else f"{order.words[:120]}…"
    return Plan(run, note=f"{words}: {units.scaled(order.terms * problem.precision.flops_per_term, 'FLOP')}.")


def _ordered(name: str, title: str, about: str, choose: Callable[[tuple[Shape, ...]], Order]) -> Method[ChainParams]:
    def prepare(problem: ChainProblem, device: Device) -> Plan:
        return _in_order(choose(shapes_of(problem)), problem, device)

    def workspace(problem: ChainProblem) -> int:
        sizes = sorted(math.prod(shape) for _, _, shape in choose(shapes_of(problem)).steps[:-1])
        return sum(sizes[-3:]) * problem.output.dtype.itemsize

    def seconds(problem: ChainProblem, props: DeviceProperties) -> float:
        shapes = shapes_of(problem)
        return problem.predicted_s(props) * choose(shapes).terms / max(1, cheapest(shapes).terms)

    return Method(
        name,
        title,
        about,
        prepare,
        dtypes=GEMM_DTYPES,
        arithmetic=gemm_arithmetic,
        multi_launch=True,
        workspace=workspace,
        seconds=seconds,
    )


def _fused(problem: ChainProblem, device: Device) -> Plan:
    multiply = small_products.multiplier(problem, device)
    return writing(problem, device, lambda *arrays: multiply(arrays[:-1], arrays[-1]))


def _expression(xp: Module, problem: ChainProblem) -> Function:
    return lambda *matrices: functools.reduce(operator.matmul, matrices)


_LEFT_TO_RIGHT = _ordered("left_to_right", "Left to right", "One gemm after another, as A @ B @ C does.", left_to_right)


class Chain(SampledExperiment[ChainParams]):
    name, title, formula, menu_order = "chain", "Chain of products", "A·B·C·…", 5
    operand_names, variadic = ("matrices",), True
    product_sizes = ("dims",)
    params = ChainParams
    methods = (
        _ordered("cheapest", "Cheapest order", "One gemm after another, in the order with the fewest FLOPs.", cheapest),
        _LEFT_TO_RIGHT,
        Method(
            "fused",
            "Fused kernel",
            "A custom kernel for batches of small matrices, which keeps intermediate products in shared memory.",
            _fused,
            "cuda",
            dtypes=GEMM_DTYPES,
            skip=small_products.skip_reason,
            is_preferred=small_products.beats_cublas,
            sources=(small_products.SOURCE,),
        ),
        *array_api_methods(
            _expression,
            GEMM_DTYPES,
            lambda problem: blas_common.array_api_workspace(problem) + _LEFT_TO_RIGHT.workspace(problem),
            _LEFT_TO_RIGHT.seconds,
            batches_above=2,
        ),
    )
    expression = staticmethod(_expression)

    def infer(self, p: ChainParams, user_shapes: Shapes) -> dict[str, Any]:
        for name, shape in user_shapes.items():
            blas_common.require_axes(name, shape, 2, hint="For a vector, add an axis: x[None] or x[:, None].")
        for (first, a), (second, b) in itertools.pairwise(user_shapes.items()):
            if a[-1] != b[-2]:
                turned = second if a[-1] == b[-1] else first if a[-2] == b[-2] else ""
                raise ShapeError(
                    f"{first} is {units.shape(a)} and {second} is {units.shape(b)}: {a[-1]} columns against "
                    f"{b[-2]} rows.{f' The transpose of {turned} would fit here.' if turned else ''}"
                )
        shapes = list(user_shapes.values())
        batch = blas_common.common_batch({name: shape[:-2] for name, shape in user_shapes.items()})
        return {"dims": (shapes[0][-2], *(shape[-1] for shape in shapes)), "batch": math.prod(batch)}

    def problem(self, p: ChainParams, user_shapes: Shapes) -> ChainProblem:
        if len(p.dims) < 3:
            raise ParameterError(f"dims needs at least three numbers, for two matrices; got {len(p.dims)}.", "dims")
        precision, batch = PRECISIONS[p.dtype], blas_common.batch_axes(p.batch)
        shapes = user_shapes or {
            f"matrices[{i}]": (*batch, *sides) for i, sides in enumerate(itertools.pairwise(p.dims))
        }
        order = cheapest(tuple(shapes.values()))
        inputs = {name: Spec(shape, precision.storage) for name, shape in shapes.items()}
        return Problem(p, inputs, Spec(order.shape, precision.storage), precision.flops_per_term * order.terms)

    def reference(self, problem: ChainProblem, operands: Sequence[Array]) -> Product:
        return Product(problem.precision, operands)

    def numpy_seconds(self, problem: ChainProblem, cpu: DeviceProperties) -> float:
        return _LEFT_TO_RIGHT.seconds(problem, cpu)

    def subproblem_operands(self, problem: ChainProblem, operands: Sequence[Array], share: float) -> Sequence[Array]:
        """Only the batch is divided, because fewer rows would change which order is cheapest."""
        axis = blas_common.longest_batch_axis(problem.output.shape, 2)
        return operands if axis is None else [blas_common.leading_part(x, axis, share) for x in operands]


EXPERIMENT = Chain()
