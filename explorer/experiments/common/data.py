"""Generated operands, drawn on the device that will use them."""

import numpy as np

from explorer.core.arrays import Array, Module, RandomGenerator, Spec, round_to_half

_CHUNK = 1 << 20  # real numbers drawn at a time, so that temporaries stay small


def generate(xp: Module, rng: RandomGenerator, spec: Spec, kind: str) -> Array:
    """A random array of the given kind.

    "normal" is N(0, 1), "uniform" is in [0, 1), and "integers" are from −4 to 4. "constant" is 0.1, which no binary
    format holds exactly. "ill-conditioned" is normal, with the rows and the columns each scaled over three orders of
    magnitude.
    """
    out = xp.empty(spec.shape, spec.dtype)
    reals = out.reshape(-1).view(spec.dtype.char.lower()) if spec.dtype.kind == "c" else out.reshape(-1)
    drawn = np.float64 if reals.itemsize == 8 else np.float32
    for start in range(0, reals.size, _CHUNK):
        piece = reals[start : start + _CHUNK]
        piece[...] = _draw(xp, rng, kind, piece.size, drawn)
    if kind == "ill-conditioned":
        for axis, length in enumerate(spec.shape[::-1][:2]):
            grades = 10 ** xp.linspace(0, -3, length, dtype=drawn).reshape(-1, *[1] * axis)
            xp.multiply(out, grades.astype(out.dtype), out=out)
    return round_to_half(out) if spec.half else out


def _draw(xp: Module, rng: RandomGenerator, kind: str, count: int, dtype: type) -> Array:
    if kind == "constant":
        return xp.full(count, 0.1, dtype)
    if kind == "uniform":
        return rng.random(count, dtype=dtype)
    if kind == "integers":
        return xp.minimum(xp.floor(9 * rng.random(count, dtype=dtype)), 8) - 4
    return rng.standard_normal(count, dtype=dtype)
