"""What the jobs of the form α·(a product) + β·C share."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from explorer.core import units
from explorer.core.arrays import Array, Shape, module_of
from explorer.core.dtypes import PRECISIONS
from explorer.core.errors import ExplorerError, ParameterError
from explorer.devices import Device
from explorer.experiments.common.method import Plan, Problem, writing
from explorer.experiments.common.params import Params


def op_shape(shape: Shape, trans: str) -> Shape:
    """The shape of op(X) from X's, or the other way round."""
    return shape if trans == "N" else (*shape[:-2], shape[-1], shape[-2])


def op_view(x: Array, trans: str) -> Array:
    """op(X) but for its conjugation, with no copy."""
    return x if trans == "N" else x.swapaxes(-1, -2)


def op(x: Array, trans: str) -> Array:
    return op_view(x, trans).conj() if trans == "C" and x.dtype.kind == "c" else op_view(x, trans)


def batch_axes(batch: int) -> Shape:
    return () if batch == 1 else (batch,)


def require_axes(name: str, shape: Shape, least: int, most: int = 64, hint: str = "") -> None:
    if not least <= len(shape) <= most:
        kind = "a vector" if least == 1 else "a matrix"
        stack = " or a stack of them" if most > least else ""
        raise ExplorerError(f"{name} must be {kind}{stack}, but its shape is {shape}. {hint}".strip())


def common_batch(batches: dict[str, Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*batches.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in batches.items())
        raise ExplorerError(
            f"The batch axes do not broadcast: {listed}. Leading axes must be equal or 1, as in numpy.matmul."
        ) from None


def check_addend(name: str, shape: Shape | None, output: Shape, p: Params, beta: complex) -> None:
    """An own addend is never ignored, and never made up."""
    if shape is None:
        if beta != 0:
            raise ParameterError(f"beta is {beta:g}, but there is no {name}. Give {name}, or leave beta out.", "beta")
        return
    if "beta" not in p.model_fields_set:
        raise ParameterError(f"{name} would be ignored, since beta is 0 by default. Give beta=1 to add it.", "beta")
    if len(shape) > len(output) or any(n not in (1, m) for n, m in zip(shape[::-1], output[::-1], strict=False)):
        hint = " Its transpose would fit." if len(shape) > 1 and op_shape(shape, "T") == output else ""
        raise ExplorerError(f"{name} is {units.shape(shape)}, but the product is {units.shape(output)}.{hint}")


def check_scalars(p: Params, **scalars: complex) -> None:
    precision = PRECISIONS[p.dtype]
    for name, value in scalars.items():
        if isinstance(value, complex) and not precision.is_complex:
            raise ParameterError(f"{name} is complex, but dtype is {p.dtype}. Choose a complex dtype.", name)
        if max(abs(value.real), abs(value.imag)) > float(np.finfo(precision.accumulator).max):
            raise ParameterError(f"{name}={value:g} does not fit {precision.accumulator}. Use double precision.", name)


def accumulating(problem: Problem[Any], device: Device, multiply: Callable[[Array, Array, Array], object]) -> Plan:
    """The Plan for `multiply(a, b, out)`, which must leave α·a·b + β·out in out.

    With β≠0, out starts as a private copy of the addend: the BLAS call itself works in place.
    """
    if not problem.params.beta:
        unread = len(problem.inputs) > 2
        return writing(problem, device, (lambda a, b, _addend, out: multiply(a, b, out)) if unread else multiply)

    def stage(a: Array, b: Array, addend: Array) -> Sequence[Array]:
        out = device.empty(problem.output.shape, problem.output.dtype)
        out[...] = addend
        return a, b, out

    def in_place(a: Array, b: Array, out: Array) -> Array:
        multiply(a, b, out)
        return out

    return Plan(in_place, stage)


def without_product(problem: Problem[Any], device: Device) -> Plan:
    """β·C alone, for α=0 or an empty sum. cuBLAS promises neither to skip A and B nor to scale C then."""
    if not problem.params.beta:
        return zeros(problem, device)
    return accumulating(problem, device, lambda a, b, out: device.blas.scal(out, problem.params.beta))


def zeros(problem: Problem[Any], device: Device) -> Plan:
    """The answer where the sums have no terms."""
    return Plan(lambda *operands: device.xp.zeros(problem.output.shape, problem.output.dtype))


def combine(problem: Problem[Any], product: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    """α·product(a, b) + β·c as one would write it, leaving out what α and β make needless."""
    alpha, beta = problem.params.alpha, problem.params.beta

    def expression(a: Array, b: Array, c: Array = None) -> Array:
        out = product(a, b) if alpha else module_of(a).zeros(problem.output.shape, a.dtype)
        if alpha not in (0, 1):
            out *= alpha
        if beta != 0:
            out += beta * c
        return out

    return expression


def leading_part(array: Array, axis: int, share: float) -> Array:
    """About the first `share` of an axis. An array that lacks the axis broadcasts, and stays whole."""
    if -axis > array.ndim:
        return array
    return array[(..., slice(math.ceil(array.shape[axis] * share)), *[slice(None)] * (-axis - 1))]


def longest_batch_axis(output: Shape, core_axes: int) -> int | None:
    """Counted from the end. None where the batch is too short to take a small part of."""
    batch = range(-len(output), -core_axes)
    return max((axis for axis in batch if output[axis] >= 8), key=output.__getitem__, default=None)


def array_api_workspace(problem: Problem[Any]) -> int:
    """CuPy may copy every operand, and widens a batch of 16-bit ones."""
    return problem.bytes * (3 if problem.precision.is_half else 1)


def copy_workspace(problem: Problem[Any]) -> int:
    """BLAS conjugates only what it also transposes, so a complex operand may be copied."""
    return problem.input_bytes * problem.precision.is_complex


def scalar_notes(p: Any, addend: str, shapes: Mapping[str, Shape]) -> tuple[str, ...]:
    notes = ["α is 0, so no method forms the product."] if p.alpha == 0 else []
    return (*notes, *([f"β is 0, so {addend} is not read."] if addend in shapes and p.beta == 0 else []))
