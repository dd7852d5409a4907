"""Describes a method's kernel launches: how many there are, and how well they occupy the GPU."""

import math

from explorer.analysis import metrics
from explorer.core import units
from explorer.core.records import Kernel, MethodResult
from explorer.core.result import Result


def extent(dims: tuple[int, ...]) -> str:
    """A grid or a block, without its trailing ones: 24×120."""
    while len(dims) > 1 and dims[-1] == 1:
        dims = dims[:-1]
    return units.shape(dims)


def short_name(kernel: Kernel, limit: int = 80) -> str:
    return kernel.name if len(kernel.name) <= limit else f"{kernel.name[: limit - 1]}…"


def count(method: MethodResult) -> int:
    return sum(kernel.count for kernel in method.kernels)


def main_kernel(method: MethodResult) -> Kernel | None:
    """The kernel that probably takes most of the time. It is a guess, since kernels are not timed separately."""
    return max((kernel for kernel in method.kernels if kernel.grid), key=_weight, default=None)


def _weight(kernel: Kernel) -> float:
    """Heavy kernels are launched often, fill the GPU, and give each thread many registers."""
    return kernel.count * min(1.0, kernel.waves or 1.0) * (kernel.registers or 0)


def occupancy(kernel: Kernel, processors: int) -> str:
    """A sentence on how one launch occupies a GPU with that many multiprocessors. Empty for a copy or a fill."""
    blocks, resident = math.prod(kernel.grid), kernel.blocks_per_processor
    if not kernel.grid or not resident or not processors:
        return ""
    if blocks < processors:
        idle = f"{processors - blocks} of the {processors} multiprocessors"
        return f"With {blocks} block{'s' * (blocks > 1)}, the launch leaves {idle} idle."
    wave = resident * processors
    holds = f"The {processors} multiprocessors hold {resident} block{'s' * (resident > 1)} each"
    if blocks <= wave:
        return f"{holds}, so all {blocks:,} blocks run at once and fill {units.percent(blocks / wave)} of a wave."
    last = f"the last {units.percent(blocks % wave / wave)} full" if blocks % wave else "all full"
    return f"{holds}, so the {blocks:,} blocks run in {math.ceil(blocks / wave):,} waves, {last}."


def describe(result: Result, method: MethodResult) -> str:
    """One or two sentences on what the method launched, or on why that is not known."""
    if result.device.kind != "cuda":
        return "Kernels are listed only on a GPU."
    if not method.kernels:
        return method.kernels_note or ("The launches were not listed." if method.time else "The method did not run.")
    shown = sorted(method.kernels, key=_weight, reverse=True)[:2]
    parts = [
        (f"{k.count:,} × " if k.count > 1 else "")
        + (f"{short_name(k)} (grid {extent(k.grid)}, block {extent(k.block)})" if k.grid else f"a {k.name}")
        for k in shown
    ]
    listed = " and ".join(parts)
    if len(shown) < len(method.kernels):
        listed = f"{count(method):,} times, including {listed}"
    grids = [kernel for kernel in method.kernels if kernel.grid]
    alone = occupancy(grids[0], result.device.processors) if len(grids) == 1 else ""
    return " ".join(filter(None, [f"{metrics.title(method)} launches {listed}.", alone, method.kernels_note]))
