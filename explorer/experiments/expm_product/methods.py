"""The methods that run on either device."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from explorer.core.arrays import Array
from explorer.core.dtypes import FULL_DTYPES
from explorer.devices import Device, DeviceProperties
from explorer.experiments.common.method import Method, Plan
from explorer.experiments.expm_product import factors, tree_reduce
from explorer.experiments.expm_product.batched_ops import MAX_INVERTED, SOURCES, ops_for
from explorer.experiments.expm_product.exponentials import PADE, STACKS_HELD, TAYLOR, Family, exponentials
from explorer.experiments.expm_product.pencil import Pencil, make_pencil
from explorer.experiments.expm_product.problem import LAUNCH_S, Costs, ExpmParams, ExpmProblem, scipy_seconds, workspace
from explorer.experiments.expm_product.reference import scipy_loop

Algorithm = Callable[[Pencil, Costs], tuple[Array, str]]  # returns the product, and a note on how it was computed


def _prepare(algorithm: Algorithm, problem: ExpmProblem, device: Device) -> Plan:
    ops, costs, notes = ops_for(device), Costs(problem, device.properties), [""]

    def run(a: Array, b: Array, v: Array) -> Array:
        pencil = make_pencil(ops, a, b, v)
        if not math.isfinite(pencil.largest_norm):
            notes[0] = "A + vB itself overflows."
            return device.xp.full(a.shape, np.nan, a.dtype)
        product, notes[0] = algorithm(pencil, costs)
        return product

    return Plan(run, note=lambda: notes[0])


def _by_tree(pencil: Pencil, source: tree_reduce.Factors) -> tuple[Array, str]:
    return tree_reduce.ordered_product(pencil.ops, source, pencil.v), source.note


def _batched(family: Family, pencil: Pencil, costs: Costs) -> tuple[Array, str]:
    return _by_tree(pencil, factors.direct(pencil, family, costs, costs.budget))


def _interpolated(pencil: Pencil, costs: Costs) -> tuple[Array, str]:
    if len(pencil.v) > 1 and (pencil.norm_b == 0 or (pencil.is_real and pencil.low == pencil.high)):
        factor = exponentials(pencil, TAYLOR, pencil.v[:1])[0]
        note = "All the factors are equal, so one of them was raised to a power."
        return tree_reduce.power(pencil.ops, factor, len(pencil.v)), note
    return _by_tree(pencil, factors.interpolated(pencil, costs))


def _one_by_one(pencil: Pencil, costs: Costs) -> tuple[Array, str]:
    ops, product = pencil.ops, None
    for step in tree_reduce.chunks_with_progress(ops.device, len(pencil.v), 1, _loop_step_s(costs)):
        factor = exponentials(pencil, PADE, pencil.v[step])[0]
        product = factor.copy() if product is None else ops.multiply(product, factor)
    assert product is not None
    return product, ""


def _prepare_loop(problem: ExpmProblem, device: Device) -> Plan:
    """CuPy's own expm is not used, because it gives NaN for a stiff matrix."""
    if device.properties.host_arrays:
        return Plan(scipy_loop, note="Uses SciPy's expm.")
    return _prepare(_one_by_one, problem, device)


def _loop_step_s(costs: Costs) -> float:
    if costs.props.host_arrays:
        return scipy_seconds(costs.problem)
    return LAUNCH_S * (15 + 12 * (costs.problem.params.n // MAX_INVERTED)) + costs.exponential(9)


def _seconds(step_s: Callable[[Costs], float]) -> Callable[[ExpmProblem, DeviceProperties], float]:
    return lambda problem, props: 50 * LAUNCH_S + problem.params.steps * step_s(Costs(problem, props))


def _sources(*names: str) -> tuple[Path, ...]:
    return tuple(SOURCES[name] for name in (*names, "pencil", "combine", "norms", "runs"))


_method = partial(Method[ExpmParams], dtypes=FULL_DTYPES, workspace=workspace, multi_launch=True)
INTERPOLATED = _method(
    "interpolated",
    "Interpolated in v",
    "Computes a few exponentials, and interpolates all the others, singly or in pairs, with one gemm per chunk.",
    partial(_prepare, _interpolated),
    seconds=_seconds(lambda costs: costs.series(12) + costs.tree_product),
    sources=_sources("weights"),
)
BATCHED = _method(
    "batched",
    "Batched Padé",
    "Scaling and squaring with a Padé approximant, one chunk at a time, and then a tree of batched gemms.",
    partial(_prepare, partial(_batched, PADE)),
    seconds=_seconds(lambda costs: costs.exponential(9)),
    sources=_sources("invert"),
)
BATCHED_TAYLOR = _method(
    "taylor",
    "Batched Taylor",
    "Like Batched Padé, but with a Taylor polynomial, which takes more products but no linear solve.",
    partial(_prepare, partial(_batched, TAYLOR)),
    seconds=_seconds(lambda costs: costs.exponential(8)),
    sources=_sources(),
)
LOOP = _method(
    "loop",
    "Loop",
    "A Python loop that computes one exponential and one product at a time.",
    _prepare_loop,
    workspace=lambda problem: problem.input_bytes + (STACKS_HELD + 2) * problem.output.nbytes,
    seconds=_seconds(_loop_step_s),
)
