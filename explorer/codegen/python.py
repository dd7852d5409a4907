"""Pieces of Python source."""

import json
from typing import Any

import numpy as np

from explorer.core.arrays import Shape, Spec
from explorer.core.dtypes import BFLOAT16
from explorer.experiments import Problem


def literal(value: object) -> str:
    if isinstance(value, str):
        return json.dumps(value)
    return repr(value).strip("()") if isinstance(value, complex) else repr(value)


def dtype(of: np.dtype[Any], xp: str) -> str:
    return "ml_dtypes.bfloat16" if of == BFLOAT16 else f"{xp}.{of.name}"


def normal(spec: Spec, xp: str) -> str:
    """An expression for an array of normally distributed numbers, drawn from a generator called `rng`."""
    if spec.dtype.kind == "c":
        pairs = Spec((*spec.shape, 2), np.dtype(spec.dtype.char.lower()))
        return f"{normal(pairs, xp)}.view({dtype(spec.dtype, xp)})[..., 0]"
    if spec.dtype.itemsize == 2:
        return f"{normal(Spec(spec.shape, np.dtype(np.float32)), xp)}.astype({dtype(spec.dtype, xp)})"
    return f"rng.standard_normal({spec.shape}, dtype={dtype(spec.dtype, xp)})"


def op(name: str, shape: Shape, trans: str, is_complex: bool) -> str:
    if trans == "N":
        return name
    return name + ".conj()" * (trans == "C" and is_complex) + (".T" if len(shape) == 2 else ".swapaxes(-1, -2)")


def combined(problem: Problem[Any], xp: str, product: str, addend: str) -> str:
    """The statements in `product`, which set `out`, and then those that apply α and β. α=0 omits the product."""
    alpha, beta = problem.params.alpha, problem.params.beta
    zeros = f"out = {xp}.zeros({problem.output.shape}, a.dtype)  # alpha is 0"
    lines = [product if alpha else zeros]
    if alpha not in (0, 1):
        lines.append(f"out *= {literal(alpha)}")
    if beta:
        lines.append(f"out += {addend}" if beta == 1 else f"out += {beta!r} * {addend}")
    return "\n".join(lines)
