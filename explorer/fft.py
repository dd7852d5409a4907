"""NumPy's discrete Fourier transforms, on the GPU where that is faster.

This module is also a backend for SciPy: see `scipy.fft.set_backend`.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np

from explorer.core import host
from explorer.core.errors import ExplorerError, like_numpy
from explorer.engine import libraries, numpy_fft
from explorer.engine.conversion import is_instance

__all__ = [
    "fft", "fft2", "fftn", "ifft", "ifft2", "ifftn", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftn",
]  # fmt: skip

_Norm = Literal["backward", "ortho", "forward"] | None
_Sizes = Sequence[int] | None


def fft(x: Any, n: int | None = None, axis: int = -1, norm: _Norm = None, out: Any = None) -> Any:
    """One-dimensional discrete Fourier transform, as `numpy.fft.fft`.

    Floating-point and complex arrays on a GPU are transformed there. Arrays in host memory go to the GPU only if that
    is expected to be faster, transfers included. Everything else, such as integers or a tensor that needs a gradient,
    is left to the array's own library.

    Parameters
    ----------
    x : array
        A NumPy, CuPy, PyTorch or JAX array, with any number of axes.
    n : int, optional
        The signal is cut, or padded with zeros, to this length.
    axis : int, default -1
        The axis to transform.
    norm : {"backward", "ortho", "forward"}, optional
        Which direction is divided by the length. The default is "backward". "ortho" divides both by its square root.
    out : array, optional
        Where to write the result. It may overlap `x`. JAX arrays cannot be written to.

    Returns
    -------
    array
        Of the type of `x`, on its device, and ordered on its library's current stream. It has the precision of `x`,
        and at least single precision.

    Raises
    ------
    ValueError
        If `n`, `norm` or the shape of `out` is invalid.
    IndexError
        If `x` has no such axis.
    TypeError
        If the result cannot be cast to the dtype of `out`. Each of these errors is also an `ExplorerError`.

    Examples
    --------
    >>> import explorer
    >>> explorer.fft.fft([1.0, 1.0], n=4)
    array([2.+0.j, 1.-1.j, 0.+0.j, 1.+1.j])
    """
    return _transform("fft", x, n, axis, norm, out)


def ifft(x: Any, n: int | None = None, axis: int = -1, norm: _Norm = None, out: Any = None) -> Any:
    """Inverse of `fft`, as `numpy.fft.ifft`.

    It takes the arguments of `fft`.

    Examples
    --------
    >>> import explorer
    >>> explorer.fft.ifft([2.0, 0.0])
    array([1.+0.j, 1.+0.j])
    """
    return _transform("ifft", x, n, axis, norm, out)


def rfft(x: Any, n: int | None = None, axis: int = -1, norm: _Norm = None, out: Any = None) -> Any:
    """The non-negative frequencies of a real signal, as `numpy.fft.rfft`.

    It takes the arguments of `fft`. A complex `x` raises a TypeError.

    Examples
    --------
    >>> import explorer
    >>> explorer.fft.rfft([1.0, 1.0], n=4)
    array([2.+0.j, 1.-1.j, 0.+0.j])
    """
    return _transform("rfft", x, n, axis, norm, out)


def irfft(x: Any, n: int | None = None, axis: int = -1, norm: _Norm = None, out: Any = None) -> Any:
    """Inverse of `rfft`, as `numpy.fft.irfft`.

    It takes the arguments of `fft`. `n` is the length of the output, which is even by default.

    Examples
    --------
    >>> import explorer
    >>> explorer.fft.irfft([2, 1 - 1j, 0])
    array([1., 1., 0., 0.])
    """
    return _transform("irfft", x, n, axis, norm, out)


def fftn(x: Any, s: _Sizes = None, axes: _Sizes = None, norm: _Norm = None, out: Any = None) -> Any:
    """Discrete Fourier transform over any number of axes, as `numpy.fft.fftn`.

    Parameters
    ----------
    x : array
        A NumPy, CuPy, PyTorch or JAX array. `fft` says where it is transformed.
    s : sequence of int, optional
        The signal is cut, or padded with zeros, to these lengths along `axes`. A length of -1 keeps the whole axis.
    axes : sequence of int, optional
        The axes to transform. By default, the last `len(s)` axes, or all of them.
    norm : {"backward", "ortho", "forward"}, optional
        As for `fft`.
    out : array, optional
        As for `fft`.

    Returns
    -------
    array
        As for `fft`.

    Raises
    ------
    ValueError, IndexError, TypeError
        As for `fft`.

    Examples
    --------
    >>> import explorer
    >>> explorer.fft.fftn([[1.0, 2.0]], s=(2, 2), axes=(0, 1)).real.tolist()
    [[3.0, -1.0], [3.0, -1.0]]
    """
    return _transform("fftn", x, s, axes, norm, out)


def ifftn(x: Any, s: _Sizes = None, axes: _Sizes = None, norm: _Norm = None, out: Any = None) -> Any:
    """Inverse of `fftn`, as `numpy.fft.ifftn`.

    It takes the arguments of `fftn`.

    Examples
    --------
    >>> import explorer
    >>> explorer.fft.ifftn([[4.0, 0.0], [0.0, 0.0]]).real.tolist()
    [[1.0, 1.0], [1.0, 1.0]]
    """
    return _transform("ifftn", x, s, axes, norm, out)


def rfftn(x: Any, s: _Sizes = None, axes: _Sizes = None, norm: _Norm = None, out: Any = None) -> Any:
    """`fftn` of a real signal, as `numpy.fft.rfftn`.

    It takes the arguments of `fftn`. The last of `axes` keeps only its non-negative frequencies.

    Examples
    --------
    >>> import explorer
    >>> explorer.fft.rfftn([[1.0] * 8] * 3).shape
    (3, 5)
    """
    return _transform("rfftn", x, s, axes, norm, out)


def irfftn(x: Any, s: _Sizes = None, axes: _Sizes = None, norm: _Norm = None, out: Any = None) -> Any:
    """Inverse of `rfftn`, as `numpy.fft.irfftn`.

    It takes the arguments of `fftn`. `s` holds the lengths of the output.

    Examples
    --------
    >>> import explorer
    >>> explorer.fft.irfftn([[1.0] * 5] * 3).shape
    (3, 8)
    """
    return _transform("irfftn", x, s, axes, norm, out)


def fft2(x: Any, s: _Sizes = None, axes: _Sizes = (-2, -1), norm: _Norm = None, out: Any = None) -> Any:
    """`fftn` over the last two axes, as `numpy.fft.fft2`.

    It takes the arguments of `fftn`.

    Examples
    --------
    >>> import explorer
    >>> explorer.fft.fft2([[1.0, 2.0], [3.0, 4.0]]).real.tolist()
    [[10.0, -2.0], [-4.0, 0.0]]
    """
    return _transform("fft2", x, s, axes, norm, out)


def ifft2(x: Any, s: _Sizes = None, axes: _Sizes = (-2, -1), norm: _Norm = None, out: Any = None) -> Any:
    """Inverse of `fft2`, as `numpy.fft.ifft2`.

    It takes the arguments of `fftn`.

    Examples
    --------
    >>> import explorer
    >>> explorer.fft.ifft2([[10.0, -2.0], [-4.0, 0.0]]).real.tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    return _transform("ifft2", x, s, axes, norm, out)


def rfft2(x: Any, s: _Sizes = None, axes: _Sizes = (-2, -1), norm: _Norm = None, out: Any = None) -> Any:
    """`rfftn` over the last two axes, as `numpy.fft.rfft2`.

    It takes the arguments of `fftn`.

    Examples
    --------
    >>> import explorer
    >>> explorer.fft.rfft2([[1.0] * 8] * 3).shape
    (3, 5)
    """
    return _transform("rfft2", x, s, axes, norm, out)


def irfft2(x: Any, s: _Sizes = None, axes: _Sizes = (-2, -1), norm: _Norm = None, out: Any = None) -> Any:
    """Inverse of `rfft2`, as `numpy.fft.irfft2`.

    It takes the arguments of `fftn`.

    Examples
    --------
    >>> import explorer
    >>> explorer.fft.irfft2([[1.0] * 5] * 3, s=(3, 9)).shape
    (3, 9)
    """
    return _transform("irfft2", x, s, axes, norm, out)


def _transform(name: str, x: Any, lengths: Any, axes: Any, norm: _Norm, out: Any) -> Any:
    def work(arrays: list[Any], out: Any) -> Any:
        return numpy_fft.on_gpu(numpy_fft.steps_of(name, arrays[0].shape, lengths, axes, norm), arrays[0], norm, out)

    try:
        result = None if libraries.is_tiny(x) else libraries.call(work, (x,), out)
        if result is not None:
            return result
        xp, (x,) = libraries.promoted((x,), least="float32")
        if xp is np:  # `out` is not passed on, because the ifft2 and irfft2 of some NumPy versions ignore it
            x = getattr(np.fft, name)(x, lengths, axes, norm)
        elif xp.__name__ == "cupy" and x.dtype.kind in "biu":  # CuPy's own irfft does not always agree with NumPy's
            x = _transform(name, x.astype(float), lengths, axes, norm, None)
        else:
            for step in numpy_fft.steps_of(name, tuple(x.shape), lengths, axes, norm):
                x = getattr(xp.fft, f"{step.kind}n")(x, step.lengths, step.axes, norm)
        return x if out is None else numpy_fft.cast_into_exact(out, x)
    except (ValueError, TypeError, IndexError) as error:
        raise like_numpy(error) from None


# The two names below are the protocol of SciPy's backends.
__ua_domain__ = "numpy.scipy.fft"


def __ua_function__(function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Whatever stays off the GPU goes to SciPy's own code. Declining it would fail if this is the global backend."""
    import scipy.fft

    name = function.__name__
    is_tiny = arguments and libraries.is_tiny(arguments[0])
    if not is_tiny and name in __all__ and (call := _scipy_arguments(name, arguments, keywords)):
        x, lengths, axes, norm = call
        if is_instance(x, "cupy"):
            return _transform(name, x, lengths, axes, norm, None)
        if type(x) is np.ndarray and not libraries.is_tiny(x):
            with suppress(ExplorerError, TypeError):  # SciPy then raises its own error, or accepts what NumPy does not
                steps = numpy_fft.steps_of(name, x.shape, lengths, axes, norm)
                if (result := numpy_fft.on_gpu(steps, x, norm)) is not None:
                    return result
    with scipy.fft.set_backend("scipy", only=True):
        return function(*arguments, **keywords)


def _scipy_arguments(name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, ...] | None:
    """x, the lengths, the axes and norm. None for a call with arguments that only SciPy can judge."""
    is_1d = name[-1] == "t"
    axes: Any = -1 if is_1d else (-2, -1) if name[-1] == "2" else None
    names = ("x", *(("n", "axis") if is_1d else ("s", "axes")), "norm", "overwrite_x", "workers")
    given = dict(zip(names, arguments, strict=False)) | dict(keywords)
    if len(given) < len(arguments) + len(keywords) or not given.keys() <= set(names) or "x" not in given:
        return None
    workers = given.get("workers")
    if workers is not None and (type(workers) is not int or workers == 0 or workers < -host.cores()):
        return None
    lengths, axes = given.get(names[1]), given.get(names[2], axes)
    if not is_1d:  # SciPy takes one number for a sequence
        lengths, axes = ((value,) if isinstance(value, int) else value for value in (lengths, axes))
    return given["x"], lengths, axes, given.get("norm")
