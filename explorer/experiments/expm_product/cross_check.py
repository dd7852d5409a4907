"""Recomputes the whole product on the device, for jobs that would take SciPy too long.

To be independent of the methods, it does not use their reduction tree. It cuts v into contiguous lanes, and multiplies
sequentially along all the lanes at once.
"""

import math
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from explorer.core.arrays import Array, Spec
from explorer.core.dtypes import widest
from explorer.devices import DeviceProperties, device_name, open_device
from explorer.experiments.expm_product import factors, reference
from explorer.experiments.expm_product.batched_ops import ops_for
from explorer.experiments.expm_product.exponentials import PADE
from explorer.experiments.expm_product.pencil import Pencil, make_pencil
from explorer.experiments.expm_product.problem import Costs, ExpmProblem, budget_bytes
from explorer.experiments.expm_product.reference import Tracked
from explorer.experiments.expm_product.tree_reduce import Factors, chunks_with_progress, ordered_products

_DIRECT_S = 10.0  # the most time to spend on direct exponentials, unless interpolation is impossible
_TRACKED_STACKS = 24


def independent_products(
    problem: ExpmProblem, operands: list[Array], props: DeviceProperties
) -> tuple[dict[str, Tracked], bool]:
    """One pulse's product for each way of computing the factors, and whether the products are in double precision."""
    pencil, costs = _pencil(problem, operands, props)
    device, double = pencil.ops.device, costs.problem.precision.is_double
    if not math.isfinite(pencil.largest_norm):
        return {"": reference.track(device.xp.full((1, *pencil.a.shape), np.nan), device.generator(0))}, double
    pade = factors.direct(pencil, PADE, costs, costs.budget)
    series = factors.interpolated(pencil, costs, in_pairs=False)
    sources = {"Taylor exponentials" if series.is_direct else "interpolated exponentials": series}
    if pade.step_s * len(pencil.v) <= _DIRECT_S:
        sources = {"Padé exponentials": pade, **sources}
    most = costs.chunk(1e-9, _TRACKED_STACKS, costs.budget)
    return {name: _by_lanes(pencil, source, most) for name, source in sources.items()}, double


def recomputed(problem: ExpmProblem, operands: list[Array], props: DeviceProperties) -> Array:
    """The products of many pulses, to find those that deserve a full check.

    This does use the methods' tree, but takes the pulses in reverse, so that they fall into other chunks.
    """
    a, b, v = operands
    pencil, costs = _pencil(problem, [a, b, v[::-1]], props)
    out = pencil.ops.xp.full((len(v), *a.shape), np.nan, pencil.dtype)
    if math.isfinite(pencil.largest_norm):
        source = factors.direct(pencil, PADE, costs, costs.budget)
        if source.step_s * problem.params.factors > _DIRECT_S / 10:
            source = factors.interpolated(pencil, costs, in_pairs=False)
        ordered_products(pencil.ops, source, pencil.v.reshape(v.shape), out)
    return out[::-1]


def _pencil(problem: ExpmProblem, operands: list[Array], props: DeviceProperties) -> tuple[Pencil, Costs]:
    """In double precision, unless the job is in single precision and the device's double precision is slow."""
    if problem.precision.is_double or props.fast_double:
        dtype = widest(problem.output.dtype)
        operands = [x.astype(dtype, copy=False) for x in operands]
        params, output = problem.params.replace(dtype=dtype.name), Spec(problem.output.shape, dtype)
        problem = replace(problem, params=params, output=output)
    costs, (a, b, v) = Costs(replace(problem, budget=min(problem.budget, budget_bytes(problem)) // 2), props), operands
    device = open_device("cpu" if isinstance(a, np.ndarray) else device_name(props.info))
    return make_pencil(ops_for(device), a, b, problem.params.ordered(v), costs.corners), costs


def _by_lanes(pencil: Pencil, source: Factors, max_tracked: int) -> Tracked:
    ops, v, rng = pencil.ops, pencil.v, pencil.ops.device.generator(0)
    lanes = min(source.chunk, len(v))
    length = len(v) // lanes
    grid, products = v[: lanes * length].reshape(lanes, length, -1), None
    for step in chunks_with_progress(ops.device, length, 1, lanes * source.step_s):
        made = source.make(grid[:, step.start].copy())
        products = made.copy() if products is None else ops.multiply(products, made)
        del made
    rest = [source.make(v[lanes * length :])] if len(v) % lanes else []
    assert products is not None
    pieces = (x[start : start + max_tracked] for x in (products, *rest) for start in range(0, len(x), max_tracked))
    return reduce(partial(reference.join, rng=rng), (reference.track(piece, rng) for piece in pieces))
