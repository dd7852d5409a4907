"""fft_filter in plain Python and in C."""

from explorer.codegen import cufft
from explorer.codegen.snippet import Code
from explorer.experiments.fft_filter import FilterParams

_PLAIN = """\
spectrum = {xp}.fft.fft(x, axis=-1)
spectrum *= hx  # your own work on each row's spectrum goes here
halfway = {xp}.fft.ifft(spectrum, axis=-1)

spectrum = {xp}.fft.fft(halfway, axis=-2)
spectrum *= hy[:, None]  # your own work on each column's spectrum goes here
out = {xp}.fft.ifft(spectrum, axis=-2)"""

_STRIDED = """\
# The filters act on different axes, so one 2-D transform handles both.
spectrum = {xp}.fft.fft2(x)
spectrum *= hy[:, None] * hx  # your own work on the spectrum goes here
out = {xp}.fft.ifft2(spectrum)"""

_TRANSPOSED = """\
def filter_rows_and_transpose(x, h):
    spectrum = {xp}.fft.fft(x)
    spectrum *= h  # your own work on each line's spectrum goes here
    return {xp}.ascontiguousarray({xp}.fft.ifft(spectrum).swapaxes(-1, -2))


out = filter_rows_and_transpose(filter_rows_and_transpose(x, hx), hy)"""

CODE: Code[FilterParams] = Code(
    lambda problem, xp: _PLAIN.format(xp=xp),
    {
        "strided": lambda problem, xp: _STRIDED.format(xp=xp),
        "transposed": lambda problem, xp: _TRANSPOSED.format(xp=xp),
    },
    lambda problem, method, layout: cufft.round_trip(problem.output.shape, problem.precision, layout),
)
