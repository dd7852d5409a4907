"""expm_product: expm(A+v₁B)·expm(A+v₂B)·…, the propagator of a driven linear system."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from explorer.accuracy.sampling import Checker
from explorer.core import units
from explorer.core.arrays import Array, Module, Shape, Spec
from explorer.core.dtypes import PRECISIONS, real_dtype
from explorer.core.errors import ShapeError
from explorer.devices import Device, DeviceProperties
from explorer.experiments.common.data import generate
from explorer.experiments.common.experiment import Experiment, Shapes
from explorer.experiments.common.method import Function, Plan, Problem
from explorer.experiments.expm_product.batch_checker import BatchChecker
from explorer.experiments.expm_product.batched_ops import ops_for
from explorer.experiments.expm_product.checker import ProductChecker
from explorer.experiments.expm_product.cross_check import recomputed
from explorer.experiments.expm_product.fused import FUSED
from explorer.experiments.expm_product.methods import BATCHED, BATCHED_TAYLOR, INTERPOLATED, LOOP
from explorer.experiments.expm_product.pencil import norm_bounds
from explorer.experiments.expm_product.problem import ExpmParams, ExpmProblem, require_finite, scipy_seconds
from explorer.experiments.expm_product.reference import ONE_THREAD, plain_loop

_FEW_STEPS = 8  # a tall v with so few columns is more likely one pulse than a batch


def _pulses_and_steps(b: Shape, v: Shape) -> tuple[Shape, int]:
    """v's batch axes and the length of a pulse. v has an axis for the controls if b is a stack."""
    if not v:
        raise ShapeError("v must have one value for each step, but it is a single number.", "v")
    if len(b) == 2:
        return v[:-1], v[-1]
    if len(v) == 1 and b[0] in (1, v[0]):  # as a file's single column or row is read
        return (), v[0] // b[0]
    if v[-1] != b[0]:
        hint = " Swap its last two axes." * (v[-2:-1] == b[:1])
        raise ShapeError(
            f"b holds {b[0]} controls, so v must be steps×{b[0]}, with a column for each, but its shape is {v}.{hint}",
            "v",
        )
    return v[:-2], v[-2]


class ExpmProduct(Experiment[ExpmParams]):
    name, title, formula, menu_order = "expm_product", "Product of exponentials", "expm(A+v₁B)·expm(A+v₂B)·…", 10
    operand_names, vectors, stacks = ("a", "b", "v"), ("v",), ("b",)
    params = ExpmParams
    methods = (FUSED, INTERPOLATED, BATCHED, BATCHED_TAYLOR, LOOP)

    def infer(self, p: ExpmParams, user_shapes: Shapes) -> dict[str, Any]:
        a, b, v = (user_shapes[name] for name in self.operand_names)
        if len(a) != 2 or a[0] != a[1]:
            raise ShapeError(f"a must be one square matrix, but its shape is {a}.", "a")
        if len(b) not in (2, 3) or b[-2] != b[-1] or b[:-2] == (0,):
            hint = " Put the controls' axis first, with np.moveaxis(b, -1, 0)." * (len(b) == 3 and b[:2] == a)
            raise ShapeError(
                f"b must be one square matrix, or a stack with one for each control, but its shape is {b}.{hint}", "b"
            )
        if a != b[-2:]:
            raise ShapeError(f"a is {units.shape(a)} and b is {units.shape(b)}: A + vB needs them the same size.")
        pulses, steps = _pulses_and_steps(b, v)
        if len(b) == len(v) == 2 and steps <= _FEW_STEPS and steps < v[0] and "batch" not in p.model_fields_set:
            fix = "For one pulse, pass v.ravel()" if steps == 1 else f"For {steps} controls, give b a matrix for each"
            raise ShapeError(
                f"v is {units.shape(v)} and b is one matrix, so each row of v would be a pulse of length {steps}. "
                f"{fix}. If you do mean {v[0]:,} pulses, pass batch={v[0]}.",
                "v",
            )
        return {"n": a[0], "steps": steps, "controls": math.prod(b[:-2]), "batch": math.prod(pulses)}

    def problem(self, p: ExpmParams, user_shapes: Shapes) -> ExpmProblem:
        """Only the products count as FLOPs, because the cost of the exponentials depends on the method."""
        precision, matrix, controls = PRECISIONS[p.dtype], (p.n, p.n), (p.controls,) * (p.controls > 1)
        generated = {"a": matrix, "b": controls + matrix, "v": (p.batch,) * (p.batch > 1) + (p.steps, *controls)}
        shapes = user_shapes or generated
        inputs = {name: Spec(shapes[name], precision.storage) for name in self.operand_names}
        output = Spec(_pulses_and_steps(shapes["b"], shapes["v"])[0] + matrix, precision.storage)
        return Problem(p, inputs, output, precision.flops_per_term * p.n**3 * p.factors)

    def expression(self, xp: Module, problem: ExpmProblem) -> Function:
        return partial(plain_loop, problem)

    def checker(self, problem: ExpmProblem, operands: Sequence[Array], props: DeviceProperties, full: bool) -> Checker:
        p, (a, b, v), axes = problem.params, operands, len(problem.output.shape) - 2
        if not axes:
            return ProductChecker(problem, operands, props, full)
        controls, pulses = p.stacked(b, v)

        def for_pulse(number: int, share: float) -> Checker:
            one = a, b, pulses[number].reshape((1,) * axes + v.shape[axes:])
            return ProductChecker(self.resized(problem, one), one, props, full, share)

        def recompute(some: slice) -> Array:
            return recomputed(problem, [a, controls, pulses[some]], props)

        seconds = p.steps * scipy_seconds(problem)
        return BatchChecker(problem, self.display_axes(problem), "pulse", for_pulse, seconds, recompute, full)

    def subproblem_operands(self, problem: ExpmProblem, operands: Sequence[Array], share: float) -> Sequence[Array]:
        """Fewer pulses, and then fewer steps."""
        (a, b, v), axes = operands, len(problem.output.shape) - 2
        if v.ndim == 1 < problem.params.controls:
            return operands
        index = []
        for length in v.shape[: axes + 1]:
            index.append(slice(kept := math.ceil(length * share)))
            share = min(1.0, share * length / max(kept, 1))
        return a, b, v[tuple(index)]

    def threads(self, problem: ExpmProblem) -> int:
        return int(problem.params.n < ONE_THREAD.stop)

    def numpy_seconds(self, problem: ExpmProblem, cpu: DeviceProperties) -> float:
        return problem.params.factors * scipy_seconds(problem)

    def generate(self, problem: ExpmProblem, device: Device) -> list[Array]:
        """A and B are skew-Hermitian, with 2-norms just under 1 and ½, so the product is unitary. v is in [−1, 1]."""
        p, xp, dtype, rng = problem.params, device.xp, problem.output.dtype, device.generator(problem.params.seed)
        matrices = xp.triu(generate(xp, rng, Spec((1 + p.controls, p.n, p.n), dtype), p.data))
        matrices = xp.ascontiguousarray(matrices - matrices.conj().swapaxes(1, 2))
        norms = norm_bounds(ops_for(device), matrices.copy()).tolist()
        a = matrices[0] * (1 / (norms[0] or 1))
        b = xp.stack([x * (0.5 / (norm or 1)) for x, norm in zip(matrices[1:], norms[1:], strict=True)])
        steps = Spec(problem.inputs["v"].shape, real_dtype(dtype))
        if p.data in ("integers", "constant"):
            v = generate(xp, rng, steps, p.data) * (0.25 if p.data == "integers" else 1)
        else:
            v = 2 * generate(xp, rng, steps, "uniform") - 1
        return [a, b.reshape(problem.inputs["b"].shape), v.astype(dtype)]

    def validate_inputs(self, problem: ExpmProblem, operands: list[Array], device: Device) -> tuple[str, ...]:
        for name, x in zip(self.operand_names, operands, strict=True):
            require_finite(name, x)
        return ()

    def empty_plan(self, problem: ExpmProblem, device: Device) -> Plan:
        xp, note = device.xp, "With no steps, the product is the identity." * (problem.params.steps == 0)
        return Plan(lambda a, b, v: xp.broadcast_to(xp.eye(len(a), dtype=a.dtype), problem.output.shape).copy(), note)


EXPERIMENT = ExpmProduct()
