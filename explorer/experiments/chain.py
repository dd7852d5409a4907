"""chain: A·B·C·…, for two or more matrices."""

import functools
import itertools
import math
import operator
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from explorer.accuracy.matmul_reference import Product
from explorer.core import units
from explorer.core.arrays import Array, HostArray, Module, Shape, Spec
from explorer.core.dtypes import FULL_DTYPES, GEMM_DTYPES, PRECISIONS
from explorer.core.errors import ParameterError, ShapeError
from explorer.devices import Device, DeviceProperties
from explorer.experiments.common import (
    SampledExperiment,
    Shapes,
    array_api_methods,
    blas_common,
    emulation,
    small_products,
)
from explorer.experiments.common.blas_common import Multiply
from explorer.experiments.common.families import Draw, Sampler, alignment
from explorer.experiments.common.method import Function, Method, Plan, Problem, gemm_arithmetic, writing
from explorer.experiments.common.params import Count, Dims, Dtype, Params, batch_param, dtype_param, param

_MAX_SEARCHED = 128  # matrices in one search for the cheapest order, whose time grows as the cube of their number


class ChainParams(Params):
    dims: Dims = param(
        (512, 32, 512, 32), "Matrix i is dims[i] × dims[i+1], so give one more size than there are matrices."
    )
    batch: Count = batch_param()
    dtype: Dtype = dtype_param()


ChainProblem = Problem[ChainParams]


@dataclass(frozen=True)
class Order:
    """An order in which to multiply the matrices. Step (i, j, shape) replaces product i by product i · product j."""

    steps: tuple[tuple[int, int, Shape], ...]
    terms: int  # multiply-adds in all the steps
    words: str

    @property
    def shape(self) -> Shape:
        return self.steps[-1][2]


class _Products:
    """Builds an Order. The product of neighbouring matrices is known by the position of the first of them."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self._shapes, self._last = list(shapes), list(range(len(shapes)))
        self._opened, self._closed = [0] * len(shapes), [0] * len(shapes)  # parentheses at each matrix
        self._steps: list[tuple[int, int, Shape]] = []
        self._terms = 0

    def multiply(self, i: int, j: int) -> int:
        a, b = self._shapes[i], self._shapes[j]
        self._shapes[i] = shape = (*_broadcast(a[:-2], b[:-2]), a[-2], b[-1])
        self._steps.append((i, j, shape))
        self._terms += math.prod(shape) * a[-1]
        self._last[i] = self._last[j]
        self._opened[i] += 1
        self._closed[self._last[i]] += 1
        return i

    def multiply_cheapest(self, products: Sequence[int]) -> int:
        splits = _cheapest_splits([self._shapes[i] for i in products])

        def multiply_range(start: int, count: int) -> int:
            if count == 1:
                return products[start]
            left = int(splits[start, count])
            return self.multiply(multiply_range(start, left), multiply_range(start + left, count - left))

        return multiply_range(0, len(products))

    def order(self) -> Order:
        count = len(self._shapes)
        names = string.ascii_uppercase if count <= 26 else [f"M{i}" for i in range(count)]
        words = "·".join("(" * self._opened[i] + names[i] + ")" * self._closed[i] for i in range(count))
        return Order(tuple(self._steps), self._terms, words[1:-1])


@functools.lru_cache(maxsize=256)
def _broadcast(a: Shape, b: Shape) -> Shape:
    return blas_common.common_batch({"left": a, "right": b})


def _cheapest_splits(shapes: Sequence[Shape]) -> HostArray:
    """Element [i, n] is the number of matrices in the left part of the best split of the n matrices from i on.

    This is the usual dynamic programming, on all ranges of one length at once. Ties go to the longest left part.
    """
    count, axes = len(shapes), max(map(len, shapes))
    dims = np.array([shapes[0][-2], *(shape[-1] for shape in shapes)], float)
    own_batch = batch = np.array([(1,) * (axes - len(shape)) + shape[:-2] for shape in shapes], float)
    from_start, to_end = np.zeros((2, count + 1, count + 1))  # the costs of ranges, by one end and by length
    splits = np.zeros((count, count + 1), int)
    for n in range(2, count + 1):
        ranges = count - n + 1
        batch = np.where(batch[:-1] == 1, own_batch[n - 1 :], batch[:-1])
        inner = np.lib.stride_tricks.sliding_window_view(dims[1:-1], n - 1)[:, ::-1]
        outputs = batch.prod(axis=1) * dims[:ranges] * dims[n:]
        costs = from_start[:ranges, n - 1 : 0 : -1] + to_end[n:, 1:n] + outputs[:, None] * inner
        from_start[:ranges, n] = to_end[n:, n] = costs.min(axis=1)
        splits[:ranges, n] = n - 1 - costs.argmin(axis=1)
    return splits


@functools.lru_cache(maxsize=64)
def left_to_right(shapes: tuple[Shape, ...]) -> Order:
    products = _Products(shapes)
    functools.reduce(products.multiply, range(len(shapes)))
    return products.order()


@functools.lru_cache(maxsize=64)
def cheapest(shapes: tuple[Shape, ...]) -> Order:
    """The order with the fewest FLOPs.

    A very long chain is searched in segments, outwards from its smallest dimension. The products so far
    then keep that dimension, so the order is close to the cheapest.
    """
    products, positions = _Products(shapes), range(len(shapes))
    if len(shapes) > _MAX_SEARCHED:
        dims, step = [shapes[0][-2], *(shape[-1] for shape in shapes)], _MAX_SEARCHED - 1
        narrowest = dims.index(min(dims))
        left: list[int] = []
        right: list[int] = []
        for end in range(narrowest, 0, -step):
            left = [products.multiply_cheapest([*positions[max(0, end - step) : end], *left])]
        for start in range(narrowest, len(shapes), step):
            right = [products.multiply_cheapest([*right, *positions[start : start + step]])]
        products.multiply_cheapest(left + right)
    else:
        products.multiply_cheapest(positions)
    return products.order()


def shapes_of(problem: ChainProblem) -> tuple[Shape, ...]:
    return tuple(spec.shape for spec in problem.inputs.values())


def _in_order(order: Order, problem: ChainProblem, device: Device, multiplies: Sequence[Multiply]) -> Plan:
    """`multiplies` has a function for each step."""
    dtype = problem.output.dtype

    def run(*matrices: Array) -> Array:
        products = dict(enumerate(matrices))
        for (i, j, shape), multiply in zip(order.steps, multiplies, strict=True):
            out = device.empty(shape, dtype)
            multiply(products[i], products.pop(j), out, 1.0, 0.0)
            products[i] = out
        return products[0]

    words = order.words if len(order.words) <= 120 else f"{order.words[:120]}…"
    return Plan(run, note=f"{words}: {units.scaled(order.terms * problem.precision.flops_per_term, 'FLOP')}.")


def _ordered(name: str, title: str, about: str, choose: Callable[[tuple[Shape, ...]], Order]) -> Method[ChainParams]:
    def prepare(problem: ChainProblem, device: Device) -> Plan:
        order = choose(shapes_of(problem))
        gemm = functools.partial(device.blas.gemm, arithmetic=problem.precision.arithmetic)
        return _in_order(order, problem, device, [gemm] * len(order.steps))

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


def _cheapest_products(problem: ChainProblem) -> list[emulation.Product]:
    shapes, products = list(shapes_of(problem)), []
    for i, j, shape in cheapest(shapes_of(problem)).steps:
        products.append(emulation.Product(shapes[i], shapes[j], shape[:-2], problem.output.dtype))
        shapes[i] = shape
    return products


def _emulated(problem: ChainProblem, device: Device, multiplier: emulation.Multiplier) -> Plan:
    return _in_order(cheapest(shapes_of(problem)), problem, device, list(map(multiplier, _cheapest_products(problem))))


def _fused(problem: ChainProblem, device: Device) -> Plan:
    multiply = small_products.multiplier(problem, device)
    return writing(problem, device, lambda *arrays: multiply(arrays[:-1], arrays[-1]))


def _expression(xp: Module, problem: ChainProblem) -> Function:
    return lambda *matrices: functools.reduce(operator.matmul, matrices)


_CHEAPEST = _ordered("cheapest", "Cheapest order", "One gemm after another, in the order of fewest FLOPs.", cheapest)
_LEFT_TO_RIGHT = _ordered("left_to_right", "Left to right", "One gemm after another, as A @ B @ C does.", left_to_right)


def _batches(draw: Sampler) -> Draw:
    dims = [draw.size(2, 64) for _ in range(draw.choice(3, 4, 4, 5, 6))]
    dims = dims[:1] * len(dims) if draw.chance(0.5) else dims
    batch = max(2, draw.size(1e4, 4e7) // sum(rows * cols for rows, cols in itertools.pairwise(dims)))
    return Draw({"dims": tuple(dims), "batch": batch, "dtype": draw.choice(*GEMM_DTYPES)})


def _large(draw: Sampler) -> Draw:
    """Only emulation can beat cuBLAS on these, so they are drawn in the dtypes that can be emulated."""
    dims = [draw.size(200, 4000) for _ in range(draw.choice(3, 4, 4, 5))]
    dims = dims[:1] * len(dims) if draw.chance(0.5) else dims
    return Draw({"dims": tuple(dims), "dtype": draw.choice("float32", "float32", *FULL_DTYPES)})


_FAMILIES = {"batches": _batches, "large": _large}


class Chain(SampledExperiment[ChainParams]):
    name, title, formula, menu_order = "chain", "Chain of products", "A·B·C·…", 5
    operand_names, variadic = ("matrices",), True
    product_sizes = ("dims",)
    params = ChainParams
    methods = (
        replace(_CHEAPEST, tunable=True),
        _LEFT_TO_RIGHT,
        Method(
            "fused",
            "Fused kernel",
            "A custom kernel for batches of small matrices, which keeps intermediate products in shared memory.",
            _fused,
            "cuda",
            dtypes=GEMM_DTYPES,
            skip=small_products.skip_reason,
            tunable=True,
            sources=(small_products.SOURCE,),
        ),
        *emulation.methods(_cheapest_products, _emulated, _CHEAPEST.workspace),
        *array_api_methods(
            _expression,
            GEMM_DTYPES,
            lambda problem: blas_common.array_api_workspace(problem) + _LEFT_TO_RIGHT.workspace(problem),
            _LEFT_TO_RIGHT.seconds,
            batches_above=2,
        ),
    )
    families = _FAMILIES
    expression = staticmethod(_expression)

    def features(self, problem: ChainProblem) -> dict[str, float]:
        p, width = problem.params, problem.output.dtype.itemsize
        sizes = {"matrices": len(p.dims) - 1, "batch": p.batch, "shortest": min(p.dims), "longest": max(p.dims)}
        # `fused` multiplies from left to right, which may not be the cheapest order.
        in_order = p.dims[0] * sum(rows * cols for rows, cols in itertools.pairwise(p.dims[1:]))
        return sizes | {
            "batched": p.batch > 1,
            "rows": p.dims[0],
            "bytes each": problem.bytes / p.batch,
            "FLOPs each": problem.flops / p.batch,
            "products in the written order": in_order,
            "alignment": alignment(*(n * width for n in p.dims[1:])),
        }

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
