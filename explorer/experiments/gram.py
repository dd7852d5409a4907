"""gram: AᴴA (inner) or AAᴴ (outer)."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

import numpy as np

from explorer.accuracy.matmul_reference import Product
from explorer.accuracy.sampling import Reference
from explorer.core import units
from explorer.core.arrays import Array, Module, Spec
from explorer.core.dtypes import PRECISIONS
from explorer.devices import Card, Device
from explorer.experiments.common import blas_common, skinny_products
from explorer.experiments.common.blas_common import leading_part, op
from explorer.experiments.common.code import Code, Layout, Snippet, cublas, python
from explorer.experiments.common.code.cublas import Matrix
from explorer.experiments.common.experiment import SampledExperiment, Shapes
from explorer.experiments.common.method import Call, Function, Job, Method, plain_methods, writing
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


GramJob = Job[GramParams]

_KERNEL_WINS_UP_TO = {"float32": 32, "complex64": 16, "float64": 12, "complex128": 4}
_LAUNCH_S = 2e-5  # of Python's time, for each matrix of a stack
_TERM_S = 1.2e-8  # cuBLAS does a stack's small results side by side, but each one's terms in turn


def _matrices(job: GramJob) -> int:
    return math.prod(job.output.shape[:-2])


def _each(job: GramJob, device: Device, write: Callable[[Array, Array], None]) -> Call:
    """The Call for a `write` that takes one matrix at a time."""
    stack = job.output.shape[:-2]

    def in_turn(a: Array, out: Array) -> None:
        for entry in np.ndindex(stack):
            write(a[entry], out[entry])

    return writing(job, device, in_turn if stack else write)


def _each_seconds(job: GramJob, card: Card) -> float:
    return job.predicted_s(card) + _LAUNCH_S * (_matrices(job) - 1)


def _expression(xp: Module, job: GramJob) -> Function:
    return (lambda a: op(a, "C") @ a) if job.params.inner else (lambda a: a @ op(a, "C"))


def _gemm(job: GramJob, device: Device) -> Call:
    p = job.params
    conjugate = (p.inner, not p.inner) if job.precision.is_complex else (False, False)
    gemm, tf32 = device.blas.gemm, p.dtype == "tf32"
    return writing(job, device, lambda a, out: gemm(p.wide(a), p.tall(a), out, 1.0, 0.0, conjugate, tf32))


def _syrk(job: GramJob, device: Device) -> Call:
    p = job.params
    return _each(job, device, lambda a, out: device.blas.gram(p.wide(a), out, p.inner))


def _kernel(job: GramJob, device: Device) -> Call:
    p = job.params
    gram: Callable[[Array, Array], None] = skinny_products.gram(device, job.precision, p.inner)
    return _each(job, device, lambda a, out: gram(p.tall(a), out))


def _too_wide(job: GramJob, card: Card) -> str:
    most = skinny_products.most_gram_columns(job.output.dtype.itemsize)
    return f"it is for results of up to {most}×{most}." if job.params.order > most else ""


def _kernel_wins(job: GramJob, card: Card) -> bool:
    """Its arithmetic grows as the square of the columns, which cuBLAS does better, above all on tensor cores."""
    p = job.params
    return p.order <= _KERNEL_WINS_UP_TO.get(p.dtype, 8) and _LAUNCH_S * (_matrices(job) - 1) <= _TERM_S * p.depth


def _syrk_wins(job: GramJob, card: Card) -> bool:
    """It does half the arithmetic, which shows once the result has enough tiles to fill the card."""
    return job.params.order >= 2048 and job.params.depth >= 512


def _plain(job: GramJob, xp: str) -> str:
    adjoint = python.op("a", job.output.shape, "C", job.precision.is_complex)
    return f"out = {adjoint} @ a" if job.params.inner else f"out = a @ {adjoint}"


def _c(job: GramJob, method: str, layout: Layout) -> list[Snippet]:
    p, batch = job.params, _matrices(job)
    writer = cublas.Writer(p.dtype, layout, {"rows": p.rows, "cols": p.cols} | cublas.batch_size(batch))
    a, adjoint = Matrix("a", "rows", "cols"), Matrix("a", "cols", "rows", "C")
    left, right = (adjoint, a) if p.inner else (a, adjoint)
    what = f"out = {'a^H * a' if p.inner else 'a * a^H'}, both {layout}: {a.size}, out is {left.rows} x {left.rows}."
    form = cublas.batch_forms(batch, batch)[0]
    triangle = method == "syrk" and not job.precision.uses_tensor_cores and not form
    call = writer.rank_k(left, "out") if triangle else writer.gemm(left, right, "out", form)
    notes = ["Only the lower triangle is written." * triangle, cublas.FORM_NOTES[form], cublas.no_aliasing("out", "a")]
    return [writer.snippet("gram", what, ("a", ["out"]), [call], notes=notes)]


class Gram(SampledExperiment[GramParams]):
    name, title, formula, rank = "gram", "Matrix times its transpose", "AᴴA or AAᴴ", 4
    operand_names = ("a",)
    product_sizes = ("rows", "cols")
    params = GramParams
    methods = (
        Method("gemm", "gemm", "One gemm call, with A as both operands.", _gemm, workspace=blas_common.copy_workspace),
        Method(
            "syrk",
            "syrk or herk",
            "One triangle by syrk, or herk for complex data, then mirrored.",
            _syrk,
            skip=lambda job, card: f"syrk has no {job.params.dtype} form." if job.precision.uses_tensor_cores else "",
            wins=_syrk_wins,
            seconds=lambda job, card: _each_seconds(job, card) + 1e-7 * job.params.depth * _matrices(job),
        ),
        Method(
            "kernel",
            "Tall-skinny kernel",
            "Our kernel for a few columns: it reads A once, with the whole card.",
            _kernel,
            "cuda",
            skip=_too_wide,
            sources=(skinny_products.SOURCE,),
            wins=_kernel_wins,
            seconds=_each_seconds,
        ),
        *plain_methods(_expression, blas_common.plain_workspace, batches_above=2),
    )
    expression = staticmethod(_expression)
    code = Code(_plain, c=_c)

    def infer(self, p: GramParams, own: Shapes) -> dict[str, Any]:
        blas_common.require_axes("a", own["a"], 2, mend="For a vector, pass a[:, None].")
        return dict(zip(("rows", "cols"), own["a"][-2:], strict=True))

    def job(self, p: GramParams, own: Shapes) -> GramJob:
        precision, stack = PRECISIONS[p.dtype], own.get("a", ())[:-2]
        # By symmetry, only one triangle is work that has to be done.
        flops = precision.flops_per_term * math.prod(stack) * p.depth * p.order * (p.order + 1) // 2
        a, out = (Spec(stack + shape, precision.storage) for shape in ((p.rows, p.cols), (p.order, p.order)))
        return Job(p, {"a": a}, out, flops)

    def prepare(self, method: Method[GramParams], job: GramJob, device: Device) -> Call:
        return super().prepare(method, job, device) if job.flops else blas_common.zeros(job, device)

    def reference(self, job: GramJob, operands: Sequence[Array]) -> Reference:
        p, (a,) = job.params, operands
        return Product(job.precision, (p.wide(a), p.tall(a)), (0,) if p.inner else (1,))

    def part(self, job: GramJob, operands: Sequence[Array], share: float) -> Sequence[Array]:
        p = job.params
        if (axis := blas_common.longest_batch_axis(job.output.shape, 2)) is not None:
            return [leading_part(operands[0], axis, share)]
        if p.depth >= p.order:
            return [leading_part(operands[0], -2 if p.inner else -1, share)]
        return [leading_part(operands[0], -1 if p.inner else -2, share**0.5)]

    def smaller(self, job: GramJob) -> str:
        p = job.params
        if p.order <= p.depth:
            return ""
        other, block, applied = ("outer", "A[:, i:j]ᴴ·A", "Aᴴ·(A·x)") if p.inner else ("inner", "A[i:j]·Aᴴ", "A·(Aᴴ·x)")
        return (
            f"If you meant the {units.shape((p.depth, p.depth))} {other} product, which is a different matrix, use "
            f"side={other!r}. If you need this one, compute blocks of its rows, {block}, with gemm; or apply it to "
            f"a vector without forming it, as {applied}."
        )


EXPERIMENT = Gram()
