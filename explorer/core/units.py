"""Figures as people read them: 1.38 ms, 796 TFLOP/s, 5.12 TB."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from explorer.core.errors import ParameterError

_PREFIXES = ("", "k", "M", "G", "T", "P", "E")


def figure(value: float) -> str:
    """Three significant digits, with no exponent for everyday magnitudes."""
    if not math.isfinite(value) or not 1e-3 <= abs(value) < 1e7:
        return f"{value:.3g}"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:.3g}"


def scaled(value: float, unit: str) -> str:
    """`value` with the decimal prefix that leaves one to three digits before the point."""
    step = 0
    while abs(value) >= 999.5 and step < len(_PREFIXES) - 1:
        value, step = value / 1000, step + 1
    return f"{figure(value)} {_PREFIXES[step]}{unit}"


def seconds(value: float) -> str:
    if value >= 7200:
        return f"{figure(value / 3600)} h"
    if value >= 120:
        return f"{figure(value / 60)} min"
    for unit, factor in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if value >= 0.9995 * factor:
            return f"{figure(value / factor)} {unit}"
    return f"{figure(value / 1e-9)} ns"


def size(nbytes: float) -> str:
    return scaled(nbytes, "B")


def times(ratio: float) -> str:
    return f"{figure(ratio) if ratio >= 100 else f'{ratio:.2g}' if ratio < 99.5 else '100'}×"


def error(value: float) -> str:
    """A small number in short scientific form: 2.1e-7."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    mantissa, exponent = f"{value:.1e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def percent(share: float) -> str:
    if 0 < share < 1e-6:
        return "<0.0001%"
    return f"{100 * share:.0f}%" if share >= 0.0995 else f"{100 * share:.2g}%"


def shape(dims: Sequence[int]) -> str:
    return "×".join(f"{dim:,}" if dim >= 100_000 else str(dim) for dim in dims) or "scalar"


def settings(params: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={setting(value)}" for name, value in params.items() if value is not None)


def setting(value: Any) -> str:
    """A parameter's value as a user would type it. Different values never give the same text."""
    if not isinstance(value, list):
        return _exact(value) if isinstance(value, float) else str(value)
    if len(value) == 2 and all(isinstance(part, float) for part in value):
        real, imaginary = map(_exact, value)
        return f"{real}{'' if imaginary.startswith('-') else '+'}{imaginary}j"
    return "x".join(map(str, value))


def _exact(value: float) -> str:
    return short if float(short := f"{value:g}") == value else str(value).removesuffix(".0")


def parse_size(value: object, parameter: str) -> int:
    """Bytes from a number, or from text such as '512MB' or '4 GiB'."""
    match = re.fullmatch(r"\s*(\d{1,30}(?:\.\d*)?(?:e\+?\d{1,2})?)\s*(?:([kmgt])(i?))?b?\s*", str(value).lower())
    if match:
        power = " kmgt".index(match[2] or " ")
        nbytes = int(float(match[1]) * (1024 if match[3] else 1000) ** power)
        if nbytes > 0:
            return nbytes
    raise ParameterError(
        f"{parameter} must be a positive number of bytes or a size such as '4GiB', not {value!r}.", parameter
    )
