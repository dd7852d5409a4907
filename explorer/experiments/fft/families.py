"""The families of FFTs that tuning measures, and the features that tell them apart."""

import itertools
import math

from explorer.core import fft_lengths
from explorer.core.arrays import Spec, next_power_of_two
from explorer.core.fft_lengths import with_length
from explorer.devices import Transform
from explorer.experiments.common.families import Draw, Sampler
from explorer.experiments.fft import routes


def _lines(draw: Sampler) -> Draw:
    length, axis = draw.size(8, 20_000), draw.choice(0, 1)
    shape = with_length((8_000_000 // length,) * 2, axis, length)
    return Draw({"shape": shape, "axes": (axis,), "dtype": draw.choice("complex64", "complex128")})


def _assorted(draw: Sampler) -> Draw:
    """Every kind, in up to three dimensions, with round lengths and with few points too."""
    rank, points = draw.choice(1, 1, 1, 2, 2, 3), draw.size(1e3, 1.6e7)
    rounding, sizes = draw.choice(0, 1, 2), [draw.size(8, points ** (1 / rank)) for _ in range(rank)]
    lengths = tuple((n, fft_lengths.next_fast(n), 1 << (n.bit_length() - 1))[rounding] for n in sizes)
    batch = max(1, points // math.prod(lengths))
    shape, first = ((*lengths, batch), 0) if draw.chance(0.3) else ((batch, *lengths), 1)
    options = {"kind": draw.choice("fft", "ifft", "rfft", "irfft"), "dtype": draw.choice("float32", "float64")}
    return Draw({"shape": shape, "axes": tuple(range(first, first + rank))} | options)


def _columns(draw: Sampler) -> Draw:
    """Round lengths down the first axis. cuFFT's strided plan is very quick for some, and very slow for others."""
    size = draw.size(64, 10_000)
    length = draw.choice(fft_lengths.next_fast(size), size // 40 * 40, 1 << (size.bit_length() - 1))
    options = {"kind": draw.choice("fft", "fft", "ifft", "rfft"), "dtype": draw.choice("float32", "float64")}
    return Draw({"shape": (length, draw.chosen_size(300_000 // length, 1.6e7 / length)), "axes": (0,)} | options)


def _rows(draw: Sampler) -> Draw:
    """Lengths with no large prime factor, along the last axis. cuFFT takes one pass over memory for only some."""
    lengths = itertools.count(draw.size(64, 20_000))
    length = next(n for n in lengths if routes.has_radices(fft_lengths.prime_factors(n), 16))
    options = {"kind": draw.choice("fft", "fft", "ifft", "rfft"), "dtype": draw.choice("float32", "float64")}
    return Draw({"shape": (draw.size(1e6, 1.6e7) // length, length), "axes": (1,)} | options)


FAMILIES = {"lines": _lines, "rows": _rows, "columns": _columns, "assorted": _assorted}


def features(t: Transform, output: Spec) -> dict[str, float]:
    shape = output.shape
    by_axis = list(map(fft_lengths.prime_factors, t.lengths))
    factors = [factor for primes in by_axis for factor in primes]
    length, largest, stride = max(t.lengths), max(factors, default=1), math.prod(shape[max(t.axes) + 1 :])
    width, twos = output.dtype.itemsize * (1 + (t.kind == "irfft")), length & -length
    return {
        "length": length,
        "odd part": length // twos,
        "fill of a power of two": length / next_power_of_two(length),
        "line bytes": length * width,
        "signal bytes": math.prod(t.lengths) * width,
        "dimensions": len(t.axes),
        "transforms": math.prod(length for axis, length in enumerate(shape) if axis not in t.axes),
        "stride": stride,
        "strided": stride > 1,
        "alignment of the stride": math.gcd(stride * width, 128),
        "largest prime": largest,
        **{f"a prime above {limit}": largest > limit for limit in (7, 31, 127)},  # cuFFT changes its method there
        "primes": len(factors),
        "distinct primes": len(set(factors)),
        "sum of primes": sum(factors),
        "axes without radices": sum(not routes.has_radices(primes, width) for primes in by_axis),
        "prime last axis": len(by_axis[-1]) == 1,
        "real": "r" in t.kind,
        "inverse": t.inverse,
        "scaled": t.factor != 1,
    }
