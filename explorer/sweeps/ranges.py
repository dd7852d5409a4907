"""Parses lists and ranges: `256,512`, `100:200:10`, `64:4096:x2`, `64x64:1024x1024:x2`."""

import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice

from explorer.core.errors import ParameterError
from explorer.experiments.common.params import reject_thousands

MAX_POINTS = 10_000
_NUMBER = re.compile(r"[-+]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})(e[-+]?\d{1,3})?", re.IGNORECASE)
_DASHED = re.compile(r"\d[\d.x×]{0,60}\s*(-|–|\.\.|…|to)\s*\d[\d.x×]{0,60}")  # 64-512, 64..512; not 1e-3 or 1-2j
_FORMS = "A range is START:END:STEP, such as 100:200:10, or START:END:xFACTOR, such as 64:4096:x2."


def is_list(text: str) -> bool:
    """Whether the text is meant as several values."""
    return "," in text or ":" in text or bool(_DASHED.fullmatch(text.strip()))


def parse_values(text: str, name: str, *, whole: bool = True) -> list[str]:
    """Returns each value as text that `run` accepts. Commas separate values and ranges; a range includes its ends.

    With `whole`, a geometric range is rounded to whole numbers, so that a factor such as x1.5 works for sizes.
    """
    try:
        reject_thousands(text)
    except ValueError as error:
        raise ParameterError(f"{name} {error}; got {text!r}.", name) from None
    values: list[str] = []
    for item in map(str.strip, text.split(",")):
        try:
            if not item:
                raise ValueError("it has an empty item. Put one value between each pair of commas.")
            if _DASHED.fullmatch(item):
                raise ValueError(f"a range takes colons. {_FORMS}")
            values += _expand(item, whole) if ":" in item else [item]
            if len(values) > MAX_POINTS:
                raise ValueError(f"it has over {MAX_POINTS:,} points. Take larger steps.")
        except (ValueError, OverflowError) as error:
            raise ParameterError(f"{name} cannot sweep over {text!r}: {error}", name) from None
    return list(dict.fromkeys(values))


def _expand(item: str, whole: bool) -> list[str]:
    start, end, *rest = map(str.strip, item.split(":"))
    step = rest[0] if rest else "1"
    geometric = step[:1] in ("x", "X", "×", "*")
    firsts, lasts = ([_number(side) for side in re.split("[x×]", shape)] for shape in (start, end))
    if len(rest) > 1 or len(firsts) != len(lasts):
        raise ValueError(_FORMS if len(rest) > 1 else f"{start} and {end} have different numbers of axes.")
    # An axis that is the same at both ends stays fixed, as in 64x3:1024x3:x2.
    walks = {
        axis: list(islice(_walk(first, last, _number(step[geometric:]), geometric), MAX_POINTS + 1))
        for axis, (first, last) in enumerate(zip(firsts, lasts, strict=True))
        if first != last
    }
    counts = {len(walk) for walk in walks.values()} or {1}
    if len(counts) > 1:
        raise ValueError("its axes need different numbers of steps. List the shapes, with commas.")
    return [
        "x".join(_text(walks[axis][i] if axis in walks else x, whole and geometric) for axis, x in enumerate(firsts))
        for i in range(counts.pop())
    ]


def _number(text: str) -> Fraction:
    """Parses a number exactly, so that 0:1:0.1 passes through 0.3 and ends on 1."""
    if not _NUMBER.fullmatch(text.strip()):
        raise ValueError(f"{text!r} is not a number. {_FORMS}")
    return Fraction(text)


def _walk(first: Fraction, last: Fraction, step: Fraction, geometric: bool) -> Iterator[Fraction]:
    if geometric and (first * last <= 0 or step <= 0):
        raise ValueError("a geometric range needs a positive factor, and cannot touch or cross zero.")
    second = first * step if geometric else first + step
    if (second - first) * (last - first) <= 0:
        raise ValueError(f"its step never leads from the start to the end. {_FORMS}")
    value, low, high = first, min(first, last), max(first, last)
    while low <= value <= high:
        yield value
        value = value * step if geometric else value + step
        if value.denominator.bit_length() > 4096:  # exact powers of 1.001 would grow without bound
            value = Fraction(float(value))


def _text(value: Fraction, rounded: bool) -> str:
    return str(round(value)) if rounded or value.denominator == 1 else repr(float(value))
