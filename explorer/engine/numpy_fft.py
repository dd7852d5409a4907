"""Translates the arguments of NumPy's FFT functions into jobs of the `fft` experiment."""

import operator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from explorer.core.arrays import Array, Shape, module_of
from explorer.core.dtypes import STORAGE_DTYPES
from explorer.core.errors import InvalidAxisError, InvalidTypeError, InvalidValueError
from explorer.engine import libraries
from explorer.experiments import find

_FFT = find("fft")
_MOST_AXES = 3  # in one cuFFT plan
_NORMS = (None, "backward", "ortho", "forward")


class Step(NamedTuple):
    """A transform over up to three different axes. `lengths` are those of the signal, after cutting or padding."""

    kind: str
    axes: Shape
    lengths: Shape


def steps_of(name: str, shape: Shape, lengths: Any, axes: Any, norm: str | None) -> tuple[Step, ...]:
    """The steps of `numpy.fft.<name>(x, lengths, axes, norm)`. Raises the kind of error that NumPy would."""
    if norm not in _NORMS:
        raise InvalidValueError(f'norm must be "backward", "ortho" or "forward"; got {norm!r}.')
    if name[-1] in "2n":
        lengths = None if lengths is None else tuple(n if n is None else operator.index(n) for n in lengths)
        return _steps(name[:-1], shape, lengths, None if axes is None else tuple(map(operator.index, axes)))
    if lengths is not None and operator.index(lengths) < 1:
        raise InvalidValueError(f"n must be at least 1; got {lengths}.")
    return _steps(name, shape, None if lengths is None else (operator.index(lengths),), (operator.index(axes),))


@lru_cache(maxsize=1024)
def _steps(kind: str, shape: Shape, lengths: tuple[int | None, ...] | None, axes: Shape | None) -> tuple[Step, ...]:
    axes = tuple(range(-len(shape if lengths is None else lengths), 0)) if axes is None else axes
    if lengths is not None and len(lengths) != len(axes):
        raise InvalidValueError(f"s has {len(lengths)} lengths, but there are {len(axes)} axes to transform.")
    if any(not -len(shape) <= axis < len(shape) for axis in axes):
        raise InvalidAxisError(f"x has {len(shape)} axes, so it cannot be transformed along {list(axes)}.")
    if "r" in kind and not axes:
        raise InvalidAxisError("A real transform needs at least one axis.")
    lengths = lengths or (None,) * len(axes)
    sizes = [shape[axis] if n is None or n == -1 else n for axis, n in zip(axes, lengths, strict=True)]
    if kind == "irfft" and lengths[-1] is None:
        sizes[-1] = 2 * (sizes[-1] - 1)
    if min(sizes, default=1) < 1:
        raise InvalidValueError(f"An FFT needs at least one point along each axis, but the lengths are {sizes}.")
    # NumPy starts from the last axis, except that an inverse real transform ends with it. An axis may be repeated.
    steps: list[Step] = []
    for axis, n in zip([axis % len(shape) for axis in reversed(axes)], reversed(sizes), strict=True):
        if steps and len(steps[-1].axes) < _MOST_AXES and axis not in steps[-1].axes:
            steps[-1] = Step(steps[-1].kind, (axis, *steps[-1].axes), (n, *steps[-1].lengths))
        else:
            steps.append(Step(kind.replace("r", "") if steps else kind, (axis,), (n,)))
    return tuple(reversed(steps) if kind == "irfft" else steps)


def on_gpu(steps: tuple[Step, ...], x: Array, norm: str | None, out: Array | None = None) -> Array | None:
    """The transform of a NumPy or CuPy array, or None where the array's own library does better."""
    is_host = isinstance(x, np.ndarray)
    if not steps or x.dtype not in STORAGE_DTYPES or (is_host and len(steps) > 1):  # each step would make the trip
        return None
    if steps[0].kind == "rfft" and x.dtype.kind == "c":
        raise InvalidTypeError("A real transform takes a real signal, but x is complex. Use fft, or pass x.real.")
    if is_host and steps[-1].kind == "irfft" and x.itemsize == 2:  # NumPy and SciPy disagree on the result's dtype
        return None
    for step in steps:
        settings = settings_of(step, norm)
        if x.itemsize == 2:  # NumPy transforms in single precision, and the experiment would use half
            settings["dtype"] = "float32"
        signal, kept = resized(x, step)
        if (job := libraries.on_gpu(_FFT, "x", [signal], settings)) is None:
            return None
        if kept:
            signal[kept] = x[kept]
        result = job.problem.output
        if out is not None and step is steps[-1] and out.shape == result.shape and out.dtype == result.dtype:
            return job([signal], out)
        x = job([signal])
    return x if out is None else cast_into_exact(out, x)


def settings_of(step: Step, norm: str | None) -> dict[str, Any]:
    """The parameters of the `fft` experiment for a step."""
    settings: dict[str, Any] = {"kind": step.kind, "axes": step.axes}
    if norm:
        settings["norm"] = norm
    if step.kind == "irfft":
        settings["length"] = step.lengths[-1]
    return settings


def resized_shape(shape: Shape, step: Step) -> Shape:
    """The shape after cutting or padding to the step's lengths."""
    lengths = list(shape)
    for axis, n in zip(step.axes[:-1] if step.kind == "irfft" else step.axes, step.lengths, strict=False):
        lengths[axis] = n  # the experiment itself cuts or pads the last axis of an irfft
    return tuple(lengths)


def resized(x: Array, step: Step) -> tuple[Array, tuple[slice, ...]]:
    """x cut to the step's lengths. If it needs padding, zeros of that shape and the part of them that x must fill."""
    if (shape := resized_shape(x.shape, step)) == x.shape:
        return x, ()
    kept = tuple(slice(min(pair)) for pair in zip(shape, x.shape, strict=True))
    cut = x[kept]
    return (cut, ()) if cut.shape == shape else (module_of(x).zeros(shape, x.dtype), kept)


def cast_into_exact(out: Array, result: Array) -> Array:
    """`libraries.cast_into`, except that the `out` of an FFT must have exactly the result's shape."""
    if getattr(out, "shape", result.shape) != result.shape:
        raise InvalidValueError(f"out has shape {tuple(out.shape)}, but the result's is {tuple(result.shape)}.")
    libraries.cast_into(out, result)
    return out
