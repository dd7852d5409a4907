"""fft_filter: ifft(fft(x)·hx) along the rows, and then the same with hy along the columns."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from explorer.core import fft_lengths, units
from explorer.core.arrays import Array, Module, Spec
from explorer.core.dtypes import FULL_DTYPES, PRECISIONS
from explorer.core.errors import ParameterError, ShapeError
from explorer.experiments.common import SampledExperiment, Shapes, array_api_methods, blas_common
from explorer.experiments.common.families import Draw, Sampler
from explorer.experiments.common.method import Function, Method, Problem
from explorer.experiments.common.params import Dims, FullDtype, Params, param
from explorer.experiments.fft_filter import fused, library
from explorer.experiments.fft_filter.reference import Filtered
from explorer.experiments.fft_filter.tiling import needs_padding


class FilterParams(Params):
    shape: Dims = param((512, 512), "Rows and columns of x. Any axes before them are a batch.", largest=16384)
    dtype: FullDtype = param("float32", "Sets only the precision: single or double. The result is complex.")


FilterProblem = Problem[FilterParams]


def _expression(xp: Module, problem: FilterProblem) -> Function:
    fft = xp.fft

    def expression(x: Array, hx: Array, hy: Array) -> Array:
        halfway = fft.ifft(fft.fft(x, axis=-1) * hx, axis=-1)
        return xp.asarray(fft.ifft(fft.fft(halfway, axis=-2) * hy[:, None], axis=-2), dtype=x.dtype)

    return expression


def _images(draw: Sampler) -> Draw:
    rounded = fft_lengths.next_fast if draw.chance(0.5) else operator.index
    rows = rounded(draw.size(16, 16384))
    shape = rows, rounded(draw.size(16, min(16384, 1.6e7 / rows)))
    return Draw({"shape": shape, "dtype": draw.choice("float32", "float64")})


_FAMILIES = {"images": _images}


class FftFilter(SampledExperiment[FilterParams]):
    name, title, menu_order = "fft_filter", "Filter by FFT", 9
    formula = "ifft(fft(x)·hx) along rows, then with hy down columns"
    operand_names, vectors = ("x", "hx", "hy"), ("hx", "hy")
    numpy_threads = 1
    params = FilterParams
    methods = (
        Method(
            "strided",
            "Strided plans",
            "One 2-D plan each way, with no transposes, and one multiplication for both filters and the scaling.",
            library.strided,
            dtypes=FULL_DTYPES,
            tunable=True,
            workspace=library.workspace,
            sources=(library.MULTIPLY_SOURCE,),
        ),
        Method(
            "fused",
            "Fused kernel",
            "One kernel for each axis transforms, filters and inverts a line while it stays in shared memory.",
            fused.prepare,
            "cuda",
            dtypes=FULL_DTYPES,
            skip=fused.skip,
            tunable=True,
            workspace=fused.workspace,
            sources=(fused.SOURCE,),
        ),
        Method(
            "transposed",
            "Transposes",
            "Batched 1-D plans along the rows. The columns are filtered as the rows of a transposed copy.",
            library.transposed,
            dtypes=FULL_DTYPES,
            workspace=lambda problem: library.workspace(problem) + problem.output.nbytes,
            sources=(library.MULTIPLY_SOURCE,),
        ),
        *array_api_methods(
            _expression, FULL_DTYPES, lambda problem: library.workspace(problem) + 2 * problem.output.nbytes
        ),
    )
    families = _FAMILIES
    expression = staticmethod(_expression)

    def features(self, problem: FilterProblem) -> dict[str, float]:
        width, features = problem.output.dtype.itemsize, dict[str, float]()
        for name, n in zip(("rows", "columns"), problem.output.shape[-2:], strict=True):
            padded = needs_padding(n, width)
            features |= {name: n, f"largest prime of {name}": max(fft_lengths.prime_factors(n), default=1)}
            features |= {f"fast {name}": fft_lengths.is_fast(n), f"padded {name}": padded}
            features[f"bytes for the {name}"] = n * width * (1 + padded)  # of shared memory
        return features

    def infer(self, p: FilterParams, user_shapes: Shapes) -> dict[str, Any]:
        x = user_shapes["x"]
        blas_common.require_axes("x", x, 2, hint="For one signal, pass x[None] and hy=[1].")
        for name, length, what in (("hx", x[-1], "columns"), ("hy", x[-2], "rows")):
            if user_shapes[name] != (length,):
                hint = " hx and hy would fit if they were swapped." * (user_shapes["hx"] + user_shapes["hy"] == x[-2:])
                hint = f" Pass {name}.ravel()." if math.prod(user_shapes[name]) == length else hint
                raise ShapeError(
                    f"{name} must be a vector with an entry for each of x's {length} {what}, "
                    f"but its shape is {user_shapes[name]}.{hint}",
                    name,
                )
        if 0 in x[-2:]:
            raise ShapeError(f"x is {units.shape(x)}, but an FFT needs at least one point along each axis.")
        return {"shape": x}

    def problem(self, p: FilterParams, user_shapes: Shapes) -> FilterProblem:
        if len(p.shape) < 2:
            raise ParameterError(f"shape needs rows and columns, such as {p.shape[0]}x{p.shape[0]}.", "shape")
        rows, cols = p.shape[-2:]
        spec = partial(Spec, dtype=np.dtype("D" if PRECISIONS[p.dtype].is_double else "F"))
        flops = math.prod(p.shape) * (10 * math.log2(rows * cols) + 12)
        notes = fft_lengths.slow_length_notes((rows, cols))
        return Problem(p, {"x": spec(p.shape), "hx": spec((cols,)), "hy": spec((rows,))}, spec(p.shape), flops, notes)

    def reference(self, problem: FilterProblem, operands: Sequence[Array]) -> Filtered:
        return Filtered(problem.precision, (operands[0].ndim - 2,), *operands)

    def fft_lengths(self, problem: FilterProblem) -> dict[int, int]:
        return dict(list(enumerate(problem.params.shape))[-2:])

    def min_check_elements(self, problem: FilterProblem) -> int:
        return max(problem.output.shape[-2:])

    def subproblem_operands(self, problem: FilterProblem, operands: Sequence[Array], share: float) -> Sequence[Array]:
        """Takes part of the batch or, if the batch is too short, fewer rows."""
        x, hx, hy = operands
        if (axis := blas_common.longest_batch_axis(x.shape, 2)) is not None:
            return [blas_common.leading_part(x, axis, share), hx, hy]
        rows = min(len(hy), fft_lengths.next_fast(math.ceil(len(hy) * share)))
        return [x[..., :rows, :], hx, hy[:rows]]


EXPERIMENT = FftFilter()
