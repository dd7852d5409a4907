"""fft: NumPy's fftn, ifftn, rfftn and irfftn."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator

from explorer.accuracy.fft_reference import Spectrum
from explorer.core import fft_lengths, units
from explorer.core.arrays import Array, Module, Shape, Spec, module_of, round_to_half
from explorer.core.downsample import DisplayAxes
from explorer.core.dtypes import FULL_DTYPES, PRECISIONS, Arithmetic
from explorer.core.errors import DtypeError, ParameterError, ShapeError
from explorer.core.fft_lengths import with_length, with_lengths
from explorer.devices import Device, DeviceProperties, Transform
from explorer.experiments.common import SampledExperiment, Shapes, array_api_methods, generate, params
from explorer.experiments.common.blas_common import batch_axes, leading_part
from explorer.experiments.common.method import Function, Method, Plan, Problem, full_arithmetic
from explorer.experiments.common.params import (
    AnyDtype,
    Axes,
    Caseless,
    Count,
    Dims,
    OptionalRate,
    OptionalSizes,
    Params,
    param,
)
from explorer.experiments.fft import families, kernels, passes

Kind = Annotated[Literal["fft", "ifft", "rfft", "irfft"], Caseless]
Norm = Annotated[Literal["backward", "ortho", "forward"], Caseless, BeforeValidator(lambda v: v or "backward")]
FftDtype = Annotated[Literal["float16", "float32", "float64", "complex64", "complex128"], AnyDtype]


class FftParams(Params):
    shape: Dims = param((4096,), "Shape of one signal; for irfft, of the real output.", largest=1 << 24)
    batch: Count = params.batch_param()
    kind: Kind = param("fft", "Forward or inverse (i), on complex or real (r) signals.")
    axes: Axes = param(
        None, "Axes to transform, counting any batch axis. By default, all those of shape.", advanced=True
    )
    norm: Norm = param("backward", "Which direction is scaled, as in NumPy.", advanced=True)
    length: OptionalSizes = param(
        None,
        "Cuts the signal, or pads it with zeros: one length for the last transformed axis, or one for each.",
        advanced=True,
    )
    sample_rate: OptionalRate = param(
        None,
        "Samples per second, to show the spectrum in Hz. A WAV file gives its own.",
        label="rate (Hz)",
        advanced=True,
    )
    dtype: FftDtype = param("float32", "Sets only the precision: half, single or double.")

    @property
    def half(self) -> bool:
        """Whether the transform runs in half precision. Its complex arrays are then complex64 with float16 values."""
        return self.dtype == "float16"


FftProblem = Problem[FftParams]

_DTYPES = ("float16", *FULL_DTYPES)
_HALF = Arithmetic("float16", np.dtype("float16"), peak="float32")  # cuFFT uses no tensor cores


def transform_of(problem: FftProblem) -> Transform:
    p = problem.params
    axes = _axes(p, len(problem.output.shape))
    lengths = tuple(problem.output.shape[axis] for axis in axes)
    if p.kind == "rfft":
        lengths = (*lengths[:-1], _new_lengths(p, axes).get(axes[-1], problem.inputs["x"].shape[axes[-1]]))
    scaled = "backward" if p.kind.startswith("i") else "forward"
    power = 0.5 if p.norm == "ortho" else float(p.norm == scaled)
    return Transform(p.kind, axes, lengths, math.prod(lengths) ** -power, problem.params.half)


def _long_axes(t: Transform) -> list[int]:
    """The transformed axes of more than one point. With just one, as for a single column, the transform is 1-D."""
    return [axis for axis, length in zip(t.axes, t.lengths, strict=True) if length > 1]


def _axes(p: FftParams, ndim: int) -> Shape:
    if p.axes is None:
        axes = tuple(range(ndim - len(p.shape), ndim))
    elif any(not -ndim <= axis < ndim for axis in p.axes):
        raise ParameterError(f"axes {p.axes} is out of range for an array with {ndim} axes, counted from 0.", "axes")
    else:
        axes = tuple(axis % ndim for axis in p.axes)
    if len(set(axes)) < len(axes):
        raise ParameterError(f"axes {p.axes} names an axis twice.", "axes")
    if len(axes) > 3:
        raise ParameterError(f"An FFT has at most three dimensions, not {len(axes)}. Choose them with axes.", "axes")
    return axes


def _new_lengths(p: FftParams, axes: Shape) -> dict[int, int]:
    """The lengths that `length` sets, by axis."""
    if not isinstance(p.length, tuple):
        return {axes[-1]: p.length} if p.length else {}
    if len(p.length) != len(axes):
        raise ParameterError(
            f"length has {len(p.length)} numbers, but the transform is along {list(axes)}. "
            "Give one number for each of those axes, or one for the last of them.",
            "length",
        )
    return dict(zip(axes, p.length, strict=True))


def _apply(module: Module, problem: FftProblem) -> Function:
    t, routine, norm = transform_of(problem), getattr(module, f"{problem.params.kind}n"), problem.params.norm
    return lambda x: routine(x, t.lengths, t.axes, norm)


def _expression(xp: Module, problem: FftProblem) -> Function:
    return _apply(xp.fft, problem)


def _library(problem: FftProblem, device: Device, strided: tuple[bool, bool] = (True, True)) -> Plan:
    t, transform = transform_of(problem)._replace(strided=strided), device.fft.transform
    note = "This device has no half FFT, so this one ran in single precision and was rounded to half."
    note = note if t.half and not device.properties.half_fft else ""
    return Plan(lambda x, out=None: transform(x, t, out), note, problem.output)


def _plain_cupy(problem: FftProblem, device: Device) -> Plan:
    """cuFFT reads real numbers in aligned pairs, and CuPy does not check that, so rfft copies a misaligned view."""
    note = "CuPy has no half FFT, so this one ran in single precision." if problem.params.half else ""
    expression = _expression(device.xp, problem)
    if problem.params.kind != "rfft":
        return Plan(expression, note=note)
    return Plan(lambda x: expression(x.copy("A") if x.data.ptr % (2 * x.itemsize) else x), note=note)


def _workspace(problem: FftProblem) -> int:
    """A copy of the input, and a work area. A length with a large prime factor is padded to about twice its size."""
    is_slow = not all(map(fft_lengths.is_fast, transform_of(problem).lengths))
    copies = (10 if is_slow else 3) + (problem.params.length is not None)
    return max(problem.input_bytes, problem.output.nbytes) * copies


def _job(problem: FftProblem) -> kernels.Job:
    return kernels.Job(transform_of(problem), problem.inputs["x"], problem.output)


def _needs_no_transpose(problem: FftProblem, props: DeviceProperties) -> str:
    t, shape = transform_of(problem), problem.output.shape
    others = [axis for axis, length in enumerate(shape) if axis not in t.axes and length > 1]
    if t.kind == "irfft" or not others or min(others) < max(t.axes):
        return "it is for transforms along the first axes of an array, other than irfft."
    return ""


def _cufft_arithmetic(problem: FftProblem, props: DeviceProperties) -> Arithmetic:
    return _HALF if problem.params.half else problem.precision.full_arithmetic


_ABOUT = "One plan that uses the array's strides, to avoid a transposed copy where the library allows it."
_SCIPY = Method("scipy", "SciPy's FFT", _ABOUT, _library, "cpu", dtypes=_DTYPES, workspace=_workspace)
_TRANSPOSED = Method(
    "transposed",
    "Transposed cuFFT plan",
    "A transposed copy makes each signal contiguous, and the result is returned as a transposed view.",
    partial(_library, strided=(False, False)),
    "cuda",
    dtypes=FULL_DTYPES,
    skip=_needs_no_transpose,
    tunable=True,
    workspace=_workspace,
)
_STRIDED_INPUT = replace(
    _TRANSPOSED,
    name="strided_input",
    title="cuFFT plan with a strided input",
    about="One plan reads with the array's strides, and writes each signal contiguously, as a transposed view.",
    prepare=partial(_library, strided=(True, False)),
)
_KERNEL: Method[FftParams] = Method(
    "kernel",
    "Shared-memory kernels",
    "Each line stays in shared memory for its whole transform: by mixed radix, or by Bluestein's method.",
    lambda problem, device: kernels.prepare(_job(problem), device),
    "cuda",
    dtypes=FULL_DTYPES,
    skip=lambda problem, props: kernels.skip(_job(problem), props),
    tunable=True,
    least_gain_s=1.2e-6,  # it is compiled for each length, and takes longer than cuFFT to launch
    workspace=lambda problem: kernels.workspace(_job(problem)),
    sources=(passes.MIXED_RADIX, passes.BLUESTEIN),
)
_CUPY, _NUMPY = array_api_methods(_expression, _DTYPES, _workspace)


class Fft(SampledExperiment[FftParams]):
    name, title, formula, menu_order = "fft", "Fourier transform", "fftn, ifftn, rfftn or irfftn", 3
    operand_names = vectors = ("x",)
    label_params = ("sample_rate",)
    numpy_threads = 1
    params = FftParams
    methods = (
        replace(
            _SCIPY, name="cufft", title="Strided cuFFT plan", needs="cuda", arithmetic=_cufft_arithmetic, tunable=True
        ),
        _STRIDED_INPUT,
        _TRANSPOSED,
        _KERNEL,
        _SCIPY,
        replace(_CUPY, prepare=_plain_cupy, arithmetic=full_arithmetic),
        _NUMPY,
    )
    families = families.FAMILIES
    expression = staticmethod(_expression)

    def features(self, problem: FftProblem) -> dict[str, float]:
        return families.features(transform_of(problem), problem.output)

    def infer(self, p: FftParams, user_shapes: Shapes) -> dict[str, Any]:
        shape = user_shapes["x"]
        if not shape:
            raise ShapeError("x is a single number. Give an array with at least one axis.")
        if p.kind == "irfft":
            axes = _axes(p.replace(shape=shape), len(shape))
            last = axes[-1]
            stated = p.shape[last] if "shape" in p.model_fields_set and len(p.shape) == len(shape) else 0
            natural = stated if stated // 2 + 1 == shape[last] else 2 * (shape[last] - 1)
            shape = with_length(shape, last, _new_lengths(p, axes).get(last, max(natural, 0)))
        return {"shape": shape, "batch": 1}

    def problem(self, p: FftParams, user_shapes: Shapes) -> FftProblem:
        given = (*batch_axes(p.batch), *p.shape)
        axes, precision = _axes(p, len(given)), PRECISIONS[p.dtype]
        lengths = [_new_lengths(p, axes).get(axis, given[axis]) for axis in axes]
        _check_lengths(lengths, p.half)
        signal = with_lengths(given, axes, lengths)
        real, complex_ = (np.dtype(char) for char in ("dD" if precision.is_double else "fF"))
        if p.kind == "rfft":
            x = Spec(given, np.dtype(np.float16) if p.half else real)
            out = Spec(with_length(signal, axes[-1], lengths[-1] // 2 + 1), complex_)
        elif p.kind == "irfft":
            x, out = Spec(with_length(given, axes[-1], given[axes[-1]] // 2 + 1), complex_, p.half), Spec(signal, real)
        else:
            x, out = Spec(given, complex_, p.half), Spec(signal, complex_)
        flops = (2.5 if "r" in p.kind else 5) * math.prod(signal) * math.log2(math.prod(lengths))
        notes = fft_lengths.slow_length_notes(lengths)
        return Problem(p, {"x": replace(x, shape=user_shapes.get("x", x.shape))}, out, flops, notes)

    def describe(self, given: Mapping[str, Any], specs: Mapping[str, Spec]) -> FftProblem:
        x = specs.get("x")
        if x and x.dtype.kind == "c" and str(given.get("kind")).lower() == "rfft":
            raise ParameterError("rfft takes a real signal, but x is complex. Use kind='fft', or pass x.real.", "kind")
        problem = super().describe(given, specs)
        if problem.params.sample_rate and not self.display_axes(problem).sample_rate:
            unused = "The sample rate is not used: only fft and rfft along one axis are shown in Hz."
            problem = replace(problem, notes=(*problem.notes, unused))
        if x and problem.params.axes is None and sum(length > 1 for length in x.shape) > 1:
            kind = problem.params.kind
            note = f"x is transformed along every axis, as by {kind}n. Give axes=-1 for {kind}, or axes=0 for columns."
            return replace(problem, notes=(note, *problem.notes))
        return problem

    def resized(self, problem: FftProblem, operands: Sequence[Array | Spec]) -> FftProblem:
        t = transform_of(problem)
        length = problem.params.length or (t.lengths[-1] if t.kind == "irfft" else None)
        pinned = problem.params.replace(axes=t.axes, length=length)
        return super().resized(replace(problem, params=pinned), operands)

    def generate(self, problem: FftProblem, device: Device) -> list[Array]:
        """For irfft, x is the spectrum of a real signal, scaled so that its values have the signal's magnitude."""
        if problem.params.kind != "irfft":
            return super().generate(problem, device)
        p, axes = problem.params, transform_of(problem).axes
        real = Spec((*batch_axes(p.batch), *p.shape), problem.output.dtype)
        lengths = tuple(real.shape[axis] for axis in axes)
        signal = generate(device.xp, device.generator(p.seed), real, p.data)
        x = device.fft.transform(signal, Transform("rfft", axes, lengths, math.prod(lengths) ** -0.5))
        return [round_to_half(x) if problem.params.half else device.xp.ascontiguousarray(x)]

    def reference(self, problem: FftProblem, operands: Sequence[Array]) -> Spectrum:
        t, apply = transform_of(problem), partial(_apply, problem=problem)
        x = operands[0][tuple(map(slice, _job(problem).used))]  # what is cut off must not set the tolerance
        if not x.size:  # only padding is left
            x = module_of(x).zeros(with_lengths(x.shape, t.axes, [1] * len(t.axes)), x.dtype)
        return Spectrum(problem.precision, x, lambda fft, x: apply(fft)(x), t.axes, t.lengths, t.factor)

    def subproblem_operands(self, problem: FftProblem, operands: Sequence[Array], share: float) -> Sequence[Array]:
        (x,), axes = operands, transform_of(problem).axes
        batch = [axis for axis in range(x.ndim) if axis not in axes]
        return [leading_part(x, max(batch, key=x.shape.__getitem__) - x.ndim, share)] if batch else operands

    def min_check_elements(self, problem: FftProblem) -> int:
        return math.prod(problem.output.shape[axis] for axis in transform_of(problem).axes)

    def display_axes(self, problem: FftProblem) -> DisplayAxes:
        t = transform_of(problem)
        look: Any = "spectrum" if not t.inverse else "matrix" if len(t.axes) > 1 else "vector"
        shape, long = problem.output.shape, _long_axes(t)
        if t.inverse or len(long) != 1:
            return DisplayAxes(shape, tuple(sorted(t.axes))[-2:], look)
        return DisplayAxes(shape, tuple(long), look, math.prod(t.lengths), problem.params.sample_rate)

    def fft_lengths(self, problem: FftProblem) -> dict[int, int]:
        t, batch = transform_of(problem), len(problem.output.shape) - len(problem.params.shape)
        return {axis - batch: n for axis, n in zip(t.axes, t.lengths, strict=True) if axis >= batch}

    def size_step(self, given: Mapping[str, Any]) -> int:
        """The spectrum of an odd length has the same shape as that of the even length below it."""
        return 2 if str(given.get("kind")).lower() == "irfft" else 1

    def signal_defaults(self, axes: Shape, sample_rate: float | None) -> dict[str, Any]:
        return {"axes": axes, "sample_rate": sample_rate}


def _check_lengths(lengths: Sequence[int], half: bool) -> None:
    if 0 in lengths:
        raise ShapeError("An FFT needs at least one point along each axis. For irfft of one point, give length=1.")
    if half and any(n & (n - 1) or n == 1 for n in lengths):
        padded = units.shape([1 << max(1, (n - 1).bit_length()) for n in lengths])
        raise DtypeError(
            f"Half precision needs lengths that are powers of two, not {units.shape(lengths)}. "
            f"Use dtype='float32', or pad to {padded} with length={padded.replace('×', 'x').replace(',', '')}.",
            "dtype",
        )


EXPERIMENT = Fft()
