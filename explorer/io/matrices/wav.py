"""WAV recordings, as (channels, samples), with the values that scipy.io.wavfile gives."""

import io
from collections.abc import Iterator

import numpy as np
from scipy.io import wavfile

from explorer.core import units
from explorer.core.arrays import HostArray
from explorer.core.errors import ReadError
from explorer.io.matrices.base import ReadLog, Variable, counted, require_memory
from explorer.io.matrices.input_file import InputFile

_UNKNOWN_LENGTH = 0x7FFF0000  # programs that write to a pipe declare at least this


def entries(source: InputFile) -> Iterator[Variable]:
    yield Variable("", lambda log: _load(source, log), signal_axes=(-1,))


def _load(source: InputFile, log: ReadLog) -> HostArray:
    require_memory(4 * source.size, "the recording")
    contents = source.open().read()
    declared = int.from_bytes(contents[4:8], "big" if contents.startswith(b"RIFX") else "little")
    # SciPy only warns about a truncated file. Some programs include the first 8 bytes, or a missing pad byte.
    if declared < _UNKNOWN_LENGTH and len(contents) < declared + 7 and len(contents) != declared:
        raise ReadError(
            f"it is cut short: it declares {units.size(declared + 8)}, and holds {units.size(len(contents))}. "
            "Save or copy it again."
        )
    try:
        # Read from memory, so that a damaged chunk length cannot cause a huge allocation.
        rate, samples = wavfile.read(io.BytesIO(contents))
    except ValueError as error:
        if "Unknown wave file format" in str(error):
            raise ReadError("its audio is compressed. Save it as PCM or floating-point WAV.") from None
        raise
    if samples.size == 0:
        raise ReadError("it holds no samples. Save it again.")
    log.sample_rate = rate or None
    channels = counted(samples.size // len(samples), "channel")
    log.notes.append(f"{channels} of {counted(len(samples), 'sample')} at {rate:,} Hz.")
    if samples.dtype.kind in "iu":
        span = np.iinfo(samples.dtype)
        log.notes.append(f"Samples are integers on a scale of {span.min:,} to {span.max:,}, not scaled to ±1.")
    return np.array(samples.T, order="C")
