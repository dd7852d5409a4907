"""The families of matrix products that tuning measures, and the features that tell them apart."""

from typing import Any

from explorer.core.dtypes import GEMM_DTYPES
from explorer.experiments.common.families import COMMON_DTYPES, Draw, Sampler, alignment, tile_features
from explorer.experiments.gemm.params import GemmProblem


def _sides(draw: Sampler, low: int, high: int) -> dict[str, Any]:
    return {name: draw.size(low, high) for name in "mnk"}


def _filling(sides: dict[str, Any], elements: int) -> dict[str, Any]:
    """The sides, with the batch at which the operands and the result together have this many elements."""
    m, n, k = (sides[name] for name in "mnk")
    return sides | {"batch": max(2, elements // (m * k + k * n + m * n))}


def _products(draw: Sampler) -> Draw:
    return Draw(_sides(draw, 8, 9000) | {"dtype": draw.choice(*COMMON_DTYPES)})


def _batches(draw: Sampler) -> Draw:
    return Draw(_filling(_sides(draw, 2, 200), draw.size(1e6, 4e7)) | {"dtype": draw.choice(*COMMON_DTYPES)})


def _small_square_batches(draw: Sampler) -> Draw:
    """Most small matrices that people multiply are square, and `_batches` seldom draws three equal sides."""
    sides = dict.fromkeys("mnk", draw.chosen_size(2, 47))
    return Draw(_filling(sides, draw.size(1e6, 1e8)) | {"dtype": draw.choice(*GEMM_DTYPES)})


def _square_batches(draw: Sampler) -> Draw:
    side = draw.size(33, 100)
    return Draw({"size": side, "batch": 20_000_000 // side**2, "dtype": draw.choice(*COMMON_DTYPES)})


def _broadcast_or_thin(draw: Sampler) -> Draw:
    dtype = {"dtype": draw.choice(*COMMON_DTYPES)}
    if draw.chance(0.5):
        return Draw(_sides(draw, 16, 9000) | {draw.choice(*"mnk"): draw.size(1, 15)} | dtype)
    m, n, k = _sides(draw, 2, 200).values()
    elements = draw.size(1e6, 4e7)
    if draw.chance(0.5):
        return Draw(dtype, {"a": (m, k), "b": (max(2, elements // (n * (k + m))), k, n)})
    return Draw(dtype, {"a": (max(2, elements // (m * (k + n))), m, k), "b": (k, n)})


def _assorted(draw: Sampler) -> Draw:
    """What the other families leave out: every dtype, transposes, β, round sizes, and short batches."""
    kind = draw.choice("large", "long", "batch", "batch")
    sides = _sides(draw, *{"large": (400, 6500), "long": (2, 500), "batch": (1, 400)}[kind])
    if kind == "long":
        sides[draw.choice(*"mnk")] = draw.size(9000, 400_000)
    elif draw.chance(0.4):
        sides = dict.fromkeys(sides, sides["m"])
    if draw.chance(0.4):
        sides = {name: 1 << (side - 1).bit_length() if side < 64 else side // 32 * 32 for name, side in sides.items()}
    if kind == "large" and draw.chance(0.3):
        sides = {name: side // 2 for name, side in sides.items()} | {"batch": draw.size(2, 16)}
    transposes = {name: "T" if draw.chance(0.25) else "N" for name in ("trans_a", "trans_b")}
    sizes = _filling(sides, draw.size(1e3, 4e7)) if kind == "batch" else sides
    return Draw(sizes | transposes | {"beta": float(draw.chance(0.2)), "dtype": draw.choice(*GEMM_DTYPES)})


def _large(draw: Sampler) -> Draw:
    """The jobs that people benchmark first. They come nearer to the peak rate than any of the other families."""
    step = draw.choice(1, 8, 256, 256)
    sides = {name: side // step * step for name, side in _sides(draw, 2000, 8500).items()}
    return Draw((sides if draw.chance(0.3) else {"size": sides["m"]}) | {"dtype": draw.choice(*GEMM_DTYPES)})


FAMILIES = {
    "products": _products,
    "batches": _batches,
    "small square batches": _small_square_batches,
    "square batches": _square_batches,
    "broadcast and thin": _broadcast_or_thin,
    "assorted": _assorted,
    "large": _large,
}


def features(problem: GemmProblem) -> dict[str, float]:
    p, (a, b, *_) = problem.params, problem.inputs.values()
    m, n, k, width = p.m, p.n, p.k, a.dtype.itemsize
    return {
        "m": m,
        "n": n,
        "k": k,
        **tile_features(m, n, p.batch),
        "by a vector": min(m, n) == 1,
        "shortest": min(m, n, k),
        "longest": max(m, n, k),
        "shorter of m and n": min(m, n),
        "m·n": m * n,
        "m·n·k": m * n * k,
        "operand alignment": alignment(a.shape[-1] * width, b.shape[-1] * width),
        "alignment": alignment(a.shape[-1] * width, b.shape[-1] * width, n * width),
        "alignment of k": alignment(k * width),
        "alignment of n": alignment(n * width),
        "a is shared": a.size < p.batch * m * k,
        "b is shared": b.size < p.batch * k * n,
        "a is transposed": p.trans_a != "N",
        "b is transposed": p.trans_b != "N",
        "has c": "c" in problem.inputs,
    }
