"""Helpers for the experiments of the form α·(a product) + β·C."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from explorer.core import units
from explorer.core.arrays import Array, Module, Shape
from explorer.core.errors import ParameterError, ShapeError
from explorer.devices import Device
from explorer.devices.protocol import Addend
from explorer.experiments.common.method import Function, Plan, Problem
from explorer.experiments.common.params import Params

Multiply = Callable[[Array, Array, Array, complex, complex], object]  # (a, b, out, α, β): out = α·a·b + β·out
Fused = Callable[[Array, Array, Any, Array, complex, complex], bool]  # (a, b, c, out, α, β): False if it did nothing


def op_shape(shape: Shape, trans: str) -> Shape:
    """The shape of op(X) from X's, or the other way round."""
    return shape if trans == "N" else (*shape[:-2], shape[-1], shape[-2])


def op_view(x: Array, trans: str) -> Array:
    """op(X) as a view, without any conjugation."""
    return x if trans == "N" else x.swapaxes(-1, -2)


def op(x: Array, trans: str) -> Array:
    return op_view(x, trans).conj() if trans == "C" else op_view(x, trans)  # conj does not copy a real array


def batch_axes(batch: int) -> Shape:
    return () if batch == 1 else (batch,)


def require_axes(name: str, shape: Shape, least: int, most: int = 64, hint: str = "") -> None:
    if not least <= len(shape) <= most:
        kind = "a vector" if least == 1 else "a matrix"
        stack = " or a stack of them" if most > least else ""
        raise ShapeError(f"{name} must be {kind}{stack}, but its shape is {shape}. {hint}".strip(), name)


def common_batch(batches: dict[str, Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*batches.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in batches.items())
        raise ShapeError(
            f"The batch axes do not broadcast: {listed}. Leading axes must be equal or 1, as in numpy.matmul."
        ) from None


def check_addend(name: str, shape: Shape | None, output: Shape, p: Params) -> None:
    """Rejects the user's C or y if it would be ignored, or does not broadcast to the output."""
    if shape is None:
        return
    if "beta" not in p.model_fields_set:
        raise ParameterError(f"{name} would be ignored, since beta is 0 by default. Give beta=1 to add it.", "beta")
    if len(shape) > len(output) or any(n not in (1, m) for n, m in zip(shape[::-1], output[::-1], strict=False)):
        hint = " Its transpose would fit." if len(shape) > 1 and op_shape(shape, "T") == output else ""
        raise ShapeError(f"{name} is {units.shape(shape)}, but the product is {units.shape(output)}.{hint}", name)


def accumulating(problem: Problem[Any], device: Device, multiply: Multiply | None, note: str = "") -> Plan:
    """The plan for `multiply`, or for β·C alone if `multiply` is None.

    With β≠0, out starts as a copy of C, because the BLAS call works in place. α=0 is handled here, because cuBLAS
    does not promise to skip A and B then.
    """
    shape, dtype, empty, p = problem.output.shape, problem.output.dtype, device.empty, problem.params

    def in_place(a: Array, b: Array, out: Array, alpha: complex, beta: complex) -> Array:
        if alpha and multiply:
            multiply(a, b, out, alpha, beta)
        elif not beta:
            out[...] = device.xp.zeros((), dtype)
        elif out.size:
            device.blas.scal(out, beta)
        return out

    def run(
        a: Array, b: Array, c: Any = None, *, out: Array | None = None, alpha: complex = p.alpha, beta: complex = p.beta
    ) -> Array:
        out = empty(shape, dtype) if out is None else out
        if beta:
            device.assign(out, c)
        return in_place(a, b, out, alpha, beta)

    def stage(a: Array, b: Array, c: Array) -> Callable[[], Array]:
        out = empty(shape, dtype)
        device.assign(out, c)
        return partial(in_place, a, b, out, p.alpha, p.beta)

    # A benchmark leaves out the copy only if C could be updated in place, which a broadcast C cannot.
    is_whole = bool(p.beta) and [*problem.inputs.values()][-1].size == problem.output.size
    return Plan(run, note, problem.output, stage if is_whole else None)


def fusing(
    problem: Problem[Any], device: Device, fused: Fused, multiply: Multiply, note: str | Callable[[], str] = ""
) -> Plan:
    """The plan for `fused`, which reads C where it is. If it declines a call, C is copied for `multiply`."""
    shape, dtype, empty, p = problem.output.shape, problem.output.dtype, device.empty, problem.params
    copying = accumulating(problem, device, multiply)

    def run(
        a: Array, b: Array, c: Any = None, *, out: Array | None = None, alpha: complex = p.alpha, beta: complex = p.beta
    ) -> Array:
        out = empty(shape, dtype) if out is None else out
        if alpha and fused(a, b, c, out, alpha, beta):
            return out
        return copying.run(a, b, c, out=out, alpha=alpha, beta=beta)

    return Plan(run, note, problem.output)


def addend_kind(c: Any, out: Array, beta: complex) -> Addend | None:
    """How cuBLASLt can read a C on the GPU, or None if it cannot."""
    if not beta:
        return "none"
    if not c._c_contiguous or c.data.ptr % 16:  # quicker than `flags`
        return None
    if c.size == out.size:
        return "whole"
    return ("bias" if beta == 1 else "row") if c.shape[-1:] == (c.size,) == out.shape[-1:] else None


def combine(xp: Module, problem: Problem[Any], product: Callable[[Array, Array], Array]) -> Function:
    """α·product(a, b) + β·c as a user would write it, leaving out the steps that α and β make unnecessary."""
    p = problem.params

    def expression(a: Array, b: Array, c: Any = None, *, alpha: complex = p.alpha, beta: complex = p.beta) -> Array:
        out = product(a, b) if alpha else xp.zeros(problem.output.shape, dtype=a.dtype)
        if alpha not in (0, 1):
            out *= alpha
        if beta != 0:
            out += beta * c
        return out

    return expression


def leading_part(array: Array, axis: int, share: float) -> Array:
    """About the first `share` of a negative axis. An array without that axis is broadcast, so it is returned whole."""
    if -axis > array.ndim:
        return array
    return array[(..., slice(math.ceil(array.shape[axis] * share)), *[slice(None)] * (-axis - 1))]


def longest_batch_axis(output: Shape, core_axes: int) -> int | None:
    """The longest batch axis, as a negative index. None if no batch axis is long enough to take a small part of."""
    batch = range(-len(output), -core_axes)
    return max((axis for axis in batch if output[axis] >= 8), key=output.__getitem__, default=None)


def array_api_workspace(problem: Problem[Any]) -> int:
    """CuPy may copy every operand, and converts a 16-bit batch to float32."""
    return problem.bytes * (3 if problem.precision.is_16bit else 1)


def copy_workspace(problem: Problem[Any]) -> int:
    """BLAS can conjugate an operand only if it also transposes it, so a complex operand may be copied."""
    return problem.input_bytes * problem.precision.is_complex


def scalar_notes(p: Any, addend: str, shapes: Mapping[str, Shape]) -> tuple[str, ...]:
    notes = ["α is 0, so no method computes the product."] if p.alpha == 0 else []
    return (*notes, *([f"β is 0, so {addend} is not read."] if addend in shapes and p.beta == 0 else []))
