"""expm_product: expm(A+v₁B)·expm(A+v₂B)·…, the propagator of a driven linear system."""

import importlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from explorer.accuracy.sampling import Checker
from explorer.core import units
from explorer.core.arrays import Array, Module, Spec, all_finite, to_host
from explorer.core.dtypes import PRECISIONS
from explorer.core.errors import OperandError, ShapeError
from explorer.devices import Device, DeviceProperties
from explorer.experiments.common.data import generate
from explorer.experiments.common.experiment import Experiment, Shapes
from explorer.experiments.common.method import Function, Plan, Problem
from explorer.experiments.expm_product.batched_ops import ops_for, real_dtype
from explorer.experiments.expm_product.checker import ProductChecker
from explorer.experiments.expm_product.fused import FUSED
from explorer.experiments.expm_product.methods import BATCHED, BATCHED_TAYLOR, INTERPOLATED, LOOP
from explorer.experiments.expm_product.pencil import norm_bounds
from explorer.experiments.expm_product.problem import ExpmParams, ExpmProblem, scipy_seconds
from explorer.experiments.expm_product.reference import ONE_THREAD, scipy_loop


class ExpmProduct(Experiment[ExpmParams]):
    name, title, formula, menu_order = "expm_product", "Product of exponentials", "expm(A+v₁B)·expm(A+v₂B)·…", 10
    operand_names, vectors = ("a", "b", "v"), ("v",)
    params = ExpmParams
    methods = (INTERPOLATED, FUSED, BATCHED, BATCHED_TAYLOR, LOOP)

    def infer(self, p: ExpmParams, user_shapes: Shapes) -> dict[str, Any]:
        a, b, v = (user_shapes[name] for name in self.operand_names)
        for name, shape in (("a", a), ("b", b)):
            if len(shape) != 2 or shape[0] != shape[1]:
                raise ShapeError(f"{name} must be one square matrix, but its shape is {shape}.", name)
        if a != b:
            raise ShapeError(f"a is {units.shape(a)} and b is {units.shape(b)}: A + vB needs them the same size.")
        if len(v) != 1:
            raise ShapeError(f"v must be a vector, with one value for each step, but its shape is {v}.", "v")
        return {"n": a[0], "steps": v[0]}

    def problem(self, p: ExpmParams, user_shapes: Shapes) -> ExpmProblem:
        """Only the products count as FLOPs, because the cost of the exponentials depends on the method."""
        precision = PRECISIONS[p.dtype]
        matrix, v = Spec((p.n, p.n), precision.storage), Spec((p.steps,), precision.storage)
        return Problem(p, {"a": matrix, "b": matrix, "v": v}, matrix, precision.flops_per_term * p.n**3 * p.steps)

    def expression(self, xp: Module, problem: ExpmProblem) -> Function:
        if xp is np:
            return scipy_loop
        expm = importlib.import_module("cupyx.scipy.linalg").expm

        def loop(a: Array, b: Array, v: Array) -> Array:
            product = xp.eye(len(a), dtype=a.dtype)
            for value in v:
                product = product @ expm(a + value * b)
            return product

        return loop

    def checker(self, problem: ExpmProblem, operands: Sequence[Array], props: DeviceProperties, full: bool) -> Checker:
        return ProductChecker(problem, operands, self.display_axes(problem), props, full)

    def subproblem_operands(self, problem: ExpmProblem, operands: Sequence[Array], share: float) -> Sequence[Array]:
        a, b, v = operands
        return a, b, v[: math.ceil(len(v) * share)]

    def threads(self, problem: ExpmProblem) -> int:
        return int(problem.params.n < ONE_THREAD.stop)

    def numpy_seconds(self, problem: ExpmProblem, cpu: DeviceProperties) -> float:
        return problem.params.steps * scipy_seconds(problem)

    def generate(self, problem: ExpmProblem, device: Device) -> list[Array]:
        """A and B are skew-Hermitian, with 2-norms just under 1 and ½, so the product is unitary. v is in [−1, 1]."""
        xp, rng = device.xp, device.generator(problem.params.seed)
        data, dtype = problem.params.data, problem.output.dtype
        matrices = xp.triu(generate(xp, rng, Spec((2, *problem.output.shape), dtype), data))
        matrices = xp.ascontiguousarray(matrices - matrices.conj().swapaxes(1, 2))
        norms = norm_bounds(ops_for(device), matrices.copy()).tolist()
        a, b = (x * (target / (norm or 1)) for x, target, norm in zip(matrices, (1, 0.5), norms, strict=True))
        steps = Spec((problem.params.steps,), real_dtype(dtype))
        if data in ("integers", "constant"):
            return [a, b, (generate(xp, rng, steps, data) * (0.25 if data == "integers" else 1)).astype(dtype)]
        return [a, b, (2 * generate(xp, rng, steps, "uniform") - 1).astype(dtype)]

    def validate_inputs(self, problem: ExpmProblem, operands: list[Array], device: Device) -> tuple[str, ...]:
        for name, x in zip(self.operand_names, operands, strict=True):
            if not all_finite(x):
                values = to_host(x)
                where = tuple(np.argwhere(~np.isfinite(values))[0].tolist())
                what = "NaN" if np.isnan(values[where]) else "infinite"
                raise OperandError(
                    f"{name}{list(where)} is {what}, so the exponential is undefined. Give finite values only.", name
                )
        return ()

    def empty_plan(self, problem: ExpmProblem, device: Device) -> Plan:
        note = "With no steps, the product is the identity." * (problem.params.steps == 0)
        return Plan(lambda a, b, v: device.xp.eye(len(a), dtype=a.dtype), note)


EXPERIMENT = ExpmProduct()
