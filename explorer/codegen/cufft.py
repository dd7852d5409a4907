"""Writes C functions that call cuFFT. A plan transforms adjacent axes, and can halve only the fastest one."""

import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from explorer.codegen import c
from explorer.codegen.snippet import Layout, Snippet
from explorer.core.arrays import Shape
from explorer.core.dtypes import Precision
from explorer.devices import Transform

_LETTERS = {"fft": "C2C", "ifft": "C2C", "rfft": "R2C", "irfft": "C2R"}
_PLANS_NOTE = "Planning costs far more than transforming: in a real program, make each plan once and keep it."


class Pass(NamedTuple):
    """One cuFFT plan. The shapes are in memory order, with the slowest axis first, and `axes` are adjacent."""

    kind: str
    axes: range
    source: Shape
    target: Shape
    arrays: tuple[str, str]

    @property
    def outer(self) -> int:
        return math.prod(self.source[: self.axes.start])

    @property
    def inner(self) -> int:
        return math.prod(self.source[self.axes.stop :])

    @property
    def repeats(self) -> int:
        """A plan has only one batch axis.

        If there are batch axes on both sides of `axes`, the slower ones are a loop.
        """
        return self.outer if self.inner > 1 else 1

    def embedding(self, shape: Shape) -> Shape:
        return shape[self.axes.start : self.axes.stop]

    def is_possible(self, half: bool) -> bool:
        """cuFFT needs a real array to be aligned like a complex one and, in half precision, to have a stride of 1."""
        real = self.source if self.kind == "rfft" else self.target
        misaligned = self.repeats > 1 and math.prod(real[self.axes.start :]) % 2
        return "r" not in self.kind or not (misaligned or (half and self.inner > 1))


def transform(t: Transform, shapes: tuple[Shape, Shape], precision: Precision, layout: Layout) -> list[Snippet]:
    """The C function `transform(x, out)` for arrays of these shapes, or no snippet if cuFFT would need a copy."""
    by_rows = layout == "row-major"
    source, target = (shape if by_rows else shape[::-1] for shape in shapes)
    passes = _passes(t.kind, [axis if by_rows else len(source) - 1 - axis for axis in t.axes], source, target)
    if not all(step.is_possible(t.half) for step in passes):
        return []
    general = t.half or max(map(math.prod, shapes)) > c.LARGEST_INT
    real, complex_ = _types(precision)
    x, out = (real if t.kind == kind else complex_ for kind in ("rfft", "irfft"))
    comment = [
        f"out = {t.kind}n(x, axes={t.axes}), as in NumPy.",
        f"x has the shape {shapes[0]} and out {shapes[1]}; both are {layout}, in device memory.",
        *_comments(t),
    ]
    body = ["cufftHandle plan;", "cufftResult status;"]
    for step in passes:
        plan = _general_plan(step, precision) if general else _plan(step, precision)
        block = [*plan, *_execution(step, precision, general), "cufftDestroy(plan);", "if (status) return status;"]
        body += ["{", textwrap.indent("\n".join(block), "    "), "}"] if len(passes) > 1 else block[:-1]
    signature = c.CCall("cufftResult transform", [f"{x} *x, {out} *out"])
    text = c.source("cufftXt.h" if general else "cufft.h", comment, signature, [*body, "return status;"])
    why = "These axes need more than one plan: a plan takes adjacent axes, and halves only the fastest. "
    title = f"C, {'cufftXtMakePlanMany' if general else 'cufftPlanMany'}, {layout}"
    return [Snippet(title, "c", text, why * (len(passes) > 1) + _PLANS_NOTE)]


def round_trip(shape: Shape, precision: Precision, layout: Layout) -> list[Snippet]:
    """The function `filter(x, out, work)`: a 2-D transform of each matrix, the caller's work, and the inverse."""
    if math.prod(shape) > c.LARGEST_INT:
        return []
    matrix = shape[-2:] if layout == "row-major" else shape[:-3:-1]
    stack, element = (math.prod(shape[:-2]), *matrix), _types(precision)[1]
    forward = Pass("fft", range(1, 3), stack, stack, ("x", "out"))
    inverse = forward._replace(kind="ifft", arrays=("out", "out"))
    comment = [f"x and out have the shape {shape}, with {layout} matrices, in device memory.", "Link with -lcufft."]
    signature = c.CCall("cufftResult filter", [f"{element} *x, {element} *out, void (*work)({element} *spectrum)"])
    body = [
        "cufftHandle plan;\ncufftResult status;",
        *_plan(forward, precision),
        *_execution(forward, precision, False),
        "\n// Your own work goes here: a kernel that multiplies element (i, j) by hy[i] * hx[j],",
        f"// and divides it by {math.prod(matrix)}, since cuFFT does not normalise.",
        "if (!status) work(out);\n",
        f"if (!status) {_execution(inverse, precision, False)[0]}",
        "cufftDestroy(plan);\nreturn status;",
    ]
    note = f"The two filters act on different axes, so one 2-D plan handles both, with no transposes. {_PLANS_NOTE}"
    return [Snippet(f"C, cufftPlanMany, {layout}", "c", c.source("cufft.h", comment, signature, body), note)]


def _passes(kind: str, axes: Sequence[int], source: Shape, target: Shape) -> list[Pass]:
    """The plans of a transform. The real-to-complex or complex-to-real plan ends at the halved axis.

    The other plans work in place, on the spectrum.
    """
    left = set(axes)
    runs: list[range] = []
    while left:
        last = first = axes[-1] if "r" in kind and not runs else max(left)
        while first - 1 in left:
            first -= 1
        runs.append(range(first, last + 1))
        left -= set(runs[-1])
    main = Pass(kind, runs[0], source, target, ("x", "out"))
    if kind == "irfft":
        return [*(Pass("ifft", run, source, source, ("x", "x")) for run in runs[1:]), main]
    return [main, *(Pass(kind.removeprefix("r"), run, target, target, ("out", "out")) for run in runs[1:])]


def _comments(t: Transform) -> list[str]:
    comments = [
        f"cuFFT does not normalise: multiply out by {t.factor!r} for NumPy's values." * (t.factor != 1),
        "x is destroyed, and must be the spectrum of a real signal." * (t.kind == "irfft"),
        "A real number is a float16, and a complex one a pair of them. They overflow above 65504." * t.half,
    ]
    return [*filter(None, comments), "Link with -lcufft."]


def _types(precision: Precision) -> tuple[str, str]:
    """The C types of a real and a complex number. C has no half type, so integers of the same sizes are used."""
    if precision.is_16bit:
        return "unsigned short", "unsigned"
    return ("cufftDoubleReal", "cufftDoubleComplex") if precision.is_double else ("cufftReal", "cufftComplex")


def _letters(step: Pass, precision: Precision) -> str:
    letters = _LETTERS[step.kind]
    return letters.replace("C", "Z").replace("R", "D") if precision.is_double else letters


def _layout(step: Pass, integer: str) -> tuple[str, str, str, int]:
    """The declaration of the length arrays, the input's arguments, the output's arguments, and the batch size."""
    source, target = step.embedding(step.source), step.embedding(step.target)
    arrays = {"n": target if step.kind == "irfft" else source, "inembed": source, "onembed": target}
    declared = c.listed(*(f"{name}[] = {{{c.listed(*values)}}}" for name, values in arrays.items()))
    given, made = (
        f"{name}, /* stride */ {step.inner}, /* distance */ {1 if step.inner > 1 else math.prod(arrays[name])}"
        for name in ("inembed", "onembed")
    )
    return f"{integer} {declared};", given, made, step.inner if step.inner > 1 else step.outer


def _plan(step: Pass, precision: Precision) -> list[str]:
    arrays, given, made, batch = _layout(step, "int")
    last = f"CUFFT_{_letters(step, precision)}, /* batch */ {batch}"
    call = c.CCall("cufftPlanMany", [f"&plan, {len(step.axes)}, n", given, made, last])
    return [arrays, f"{call.after('status = ')};", "if (status) return status;"]


def _general_plan(step: Pass, precision: Precision) -> list[str]:
    """A plan by cufftXtMakePlanMany, for half precision and 64-bit sizes, which cufftPlanMany does not support."""
    arrays, given, made, batch = _layout(step, "long long")
    bits = 16 if precision.is_16bit else 64 if precision.is_double else 32
    source, target, work = (f"CUDA_{letter}_{bits}F" for letter in f"{_LETTERS[step.kind][::2]}C")
    lines = [f"plan, {len(step.axes)}, n", f"{given}, {source}", f"{made}, {target}"]
    call = c.CCall("cufftXtMakePlanMany", [*lines, f"/* batch */ {batch}, &work_bytes, {work}"])
    create = "size_t work_bytes;\nstatus = cufftCreate(&plan);\nif (status) return status;"
    return [arrays, create, f"{call.after('status = ')};"]


def _execution(step: Pass, precision: Precision, general: bool) -> list[str]:
    looped = step.repeats > 1
    arrays = (
        name + f" + i * {math.prod(shape) // step.repeats}" * looped
        for name, shape in zip(step.arrays, (step.source, step.target), strict=True)
    )
    direction = "CUFFT_INVERSE" if step.kind.startswith("i") else "CUFFT_FORWARD"
    routine = "cufftXtExec" if general else f"cufftExec{_letters(step, precision)}"
    call = f"status = {routine}({c.listed('plan', *arrays, direction * (general or 'r' not in step.kind))});"
    if looped:
        return [f"for (size_t i = 0; i < {step.repeats} && !status; i++)", f"    {call}"]
    return ["if (!status) " * general + call]
