"""Finds the strongest peaks of a spectrum at full resolution, on the device that holds the spectrum."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from explorer.core.arrays import Array, module_of
from explorer.core.downsample import DisplayAxes
from explorer.core.records import SpectralPeak

MAX_PEAKS = 5
_WEAKEST = 1e-3  # 60 dB below the strongest peak
_CHUNK = 1 << 20  # elements examined at a time


def strongest_peaks(signal: Array, spectrum: Array, display: DisplayAxes, epsilon: float) -> tuple[SpectralPeak, ...]:
    """The highest local maxima of the magnitude, strongest first. In a batch, each bin counts with its largest value.

    Bin 0 is the signal's mean, and is not a peak. Nor is the mirror image of a real signal's peak, or anything within
    the rounding error, whose relative size is `epsilon`. A spectrum that is not finite has no peaks.
    """
    xp, length = module_of(spectrum), display.signal_length
    is_complex = signal.dtype.kind == "c" and bool(signal.imag.any())
    stop = length if is_complex else length // 2 + 1
    spectrum = xp.moveaxis(spectrum, display.frequency_axis, -1)
    found = []
    for start in range(1, stop, _CHUNK):
        end = min(start + _CHUNK, stop)
        first, last = max(start - 1, 1), min(end + 1, stop)  # with a neighbour on each side, where there is one
        padded = xp.pad(_magnitudes(spectrum[..., first:last]), (first - start + 1, end + 1 - last))
        if not xp.isfinite(padded).all():
            return ()
        middle = padded[1:-1]
        heights = middle * ((middle > padded[:-2]) & xp.greater_equal(middle, padded[2:]))
        for _ in range(MAX_PEAKS):
            index = int(heights.argmax())
            found.append((float(heights[index]), start + index))
            heights[index] = 0
    found = sorted(found, key=lambda peak: -peak[0])[:MAX_PEAKS]
    floor = max(epsilon * float(_magnitudes(spectrum[..., :1])[0]), _WEAKEST * found[0][0] if found else 0)
    peaks = [SpectralPeak(bin=index, magnitude=height) for height, index in found if height > floor]
    if not display.sample_rate:
        return tuple(peaks)
    sign = float if is_complex else abs  # fftfreq makes the Nyquist frequency negative
    return tuple(peak.replace(frequency_hz=sign(float(display.hertz(peak.bin)))) for peak in peaks)


def _magnitudes(spectra: Array) -> Array:
    """The largest magnitude at each index of the last axis."""
    xp = module_of(spectra)
    with np.errstate(over="ignore"):
        return reduce(xp.maximum, (xp.abs(part).reshape(-1, part.shape[-1]).max(axis=0) for part in _parts(spectra)))


def _parts(spectra: Array) -> Iterator[Array]:
    """Views that divide the batch, each of about one chunk at most."""
    if spectra.size <= max(_CHUNK, spectra.shape[-1]):
        yield spectra
        return
    for half in module_of(spectra).array_split(spectra, 2, int(np.argmax(spectra.shape[:-1]))):
        yield from _parts(half)
