"""The whole product on the device, for jobs that SciPy would take too long over.

A witness shares no tree with the methods. It cuts v into lanes, and multiplies along all of them at once.
"""

import math
from dataclasses import replace

import numpy as np

from explorer.core.arrays import Array, Spec
from explorer.core.dtypes import widest
from explorer.devices import Device, DeviceProperties
from explorer.experiments.expm_product import factors, reference
from explorer.experiments.expm_product.batched_ops import stacks_of
from explorer.experiments.expm_product.exponentials import PADE
from explorer.experiments.expm_product.pencil import Pencil, survey
from explorer.experiments.expm_product.problem import Costs, ExpmProblem, budget_bytes
from explorer.experiments.expm_product.reference import Traced
from explorer.experiments.expm_product.tree_reduce import Factors, paced

_DIRECT_S = 10.0  # the longest that is spent on direct exponentials, unless nothing else will do
_TRACED_STACKS = 24


def witnesses(
    problem: ExpmProblem, operands: list[Array], device: Device, props: DeviceProperties
) -> tuple[dict[str, Traced], bool]:
    """The product from factors of different origins, by name; and whether they are in double precision."""
    double = problem.precision.is_double or props.fast_double
    if double:
        dtype = widest(problem.output.dtype)
        operands = [x.astype(dtype, copy=False) for x in operands]
        problem = replace(
            problem, params=problem.params.replace(dtype=dtype.name), output=Spec(problem.output.shape, dtype)
        )
    problem = replace(problem, budget=min(problem.budget, budget_bytes(problem)) // 2)
    pencil, costs = survey(stacks_of(device), *operands), Costs(problem, props)
    if not math.isfinite(pencil.largest_norm):
        return {"": reference.trace(device.xp.full((1, *problem.output.shape), np.nan), device.generator(0))}, double
    pade, series = (
        factors.direct(pencil, PADE, costs, budget_bytes(problem)),
        factors.interpolated(pencil, costs, in_pairs=False),
    )
    sources = {"Taylor exponentials" if series.is_direct else "interpolated exponentials": series}
    if pade.step_s * len(pencil.v) <= _DIRECT_S:
        sources = {"Padé exponentials": pade, **sources}
    most = costs.chunk(1e-9, _TRACED_STACKS, budget_bytes(problem))
    return {name: _by_lanes(pencil, source, most) for name, source in sources.items()}, double


def _by_lanes(pencil: Pencil, source: Factors, most_traced: int) -> Traced:
    stacks, v, rng = pencil.stacks, pencil.v, pencil.stacks.device.generator(0)
    lanes = min(source.chunk, len(v))
    length = len(v) // lanes
    grid, products = v[: lanes * length].reshape(lanes, length), None
    for step in paced(stacks.device, length, 1, lanes * source.step_s):
        made = source.make(grid[:, step.start].copy())
        products = made.copy() if products is None else stacks.multiply(products, made)
        del made
    rest = [source.make(v[lanes * length :])] if len(v) % lanes else []
    whole = None
    assert products is not None
    for stack in (products, *rest):
        for start in range(0, len(stack), most_traced):
            part = reference.trace(stack[start : start + most_traced], rng)
            whole = part if whole is None else reference.join(whole, part, rng)
    assert whole is not None
    return whole
