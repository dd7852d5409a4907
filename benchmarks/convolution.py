"""Times convolve beside CuPy's and PyTorch's convolutions on one GPU, and checks each of our answers.

    python benchmarks/convolution.py

Prints the Markdown table of docs/convolution.md. Exits with 1 if a target is missed or an output is not ok.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from cupyx.scipy import ndimage, signal
from speed import GPU, device_times

import explorer
from explorer.engine.select import unsupported
from explorer.experiments import find
from explorer.experiments.convolve.geometry import geometry_of

CONVOLVE = find("convolve")
METHODS = ("direct", "overlap_save", "fft")
# The signal, the filter, and the least speed-up over the fastest of CuPy and PyTorch, in float32 with mode="same".
TARGETS = [
    ((10**7,), (31,), 4),
    ((10**7,), (255,), 4),
    ((10**7,), (4001,), 2.5),
    ((256, 48_000), (513,), 4),
    ((4096, 4096), (7, 7), 10),
    ((4096, 4096), (63, 63), 2),
]
MOST_PRODUCTS = 1e10  # beyond this, the libraries' direct sums cannot win, and would only make the benchmark slow
Contenders = dict[str, Callable[[], Any]]


def stock(problem: Any, x: Any, h: Any) -> Contenders:
    g = geometry_of(problem.params)
    h = h.reshape(g.h)
    found: Contenders = {f.__name__: partial(f, x, h, "same", g.core) for f in (signal.fftconvolve, signal.oaconvolve)}
    if problem.output.size * g.terms <= MOST_PRODUCTS:
        found["convolve"] = partial(signal.convolve, x, h, "same", "direct")
        found["ndimage"] = partial(ndimage.convolve, x, h, mode="constant")
        function = torch.nn.functional.conv1d if len(g.core) == 1 else torch.nn.functional.conv2d
        images, taps = (torch.from_dlpack(a).reshape(-1, 1, *g.along_core(a.shape)) for a in (x, h))
        found["PyTorch"] = partial(function, images, taps, padding="same")  # a correlation, which costs the same
    return found


def ours(problem: Any, x: Any, h: Any) -> Contenders:
    able = [m.name for m in CONVOLVE.methods if m.name in METHODS and not unsupported(m, problem, GPU.properties)]
    found = {name: partial(explorer.compute, "convolve", x=x, h=h, mode="same", method=name) for name in able}
    return {**found, "default": partial(explorer.signal.convolve, x, h, "same")}


def measure(shape: tuple[int, ...], taps: tuple[int, ...], target: float, misses: list[str]) -> str:
    """The row of the table. Appends to `misses` whatever falls short."""
    problem = CONVOLVE.describe({"shape": shape, "taps": taps, "mode": "same"}, {})
    x, h = CONVOLVE.generate(problem, GPU)
    sizes = ["×".join(f"{n:,}" for n in lengths) for lengths in (shape, taps)]
    mine, theirs = ours(problem, x, h), stock(problem, x, h)
    for work in (mine | theirs).values():
        work()
    checker = CONVOLVE.checker(problem, [x, h], GPU.query(), False)
    statuses = {name: checker.check(work()).status for name, work in mine.items()}
    misses += [f"{' with '.join(sizes)}: {name} is {status}" for name, status in statuses.items() if status != "ok"]
    times = device_times(mine | theirs)
    fastest = min(theirs, key=times.__getitem__)
    if (speedup := times[fastest] / times["default"]) < target:
        misses.append(f"{' with '.join(sizes)}: the speed-up is {speedup:.2f}, and the target is {target}")
    cells = [f"{1e6 * times[name]:,.0f}" if name in times else "" for name in (*METHODS, "default", fastest)]
    return f"| {' | '.join(sizes + cells)} ({fastest}) | {speedup:.1f} |"


def main() -> int:
    torch.backends.cudnn.allow_tf32 = False  # it is on by default, and gives about three digits
    print(f"{GPU.info.name}; {GPU.versions()}; PyTorch {torch.__version__}. Times in µs.\n")
    print(f"| Signal | Filter | {' | '.join(f'`{name}`' for name in METHODS)} | Default | Fastest stock | Speed-up |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    misses: list[str] = []
    for row in TARGETS:
        print(measure(*row, misses), flush=True)
    if misses:
        print("\nMissed targets:\n", *(f"- {miss}" for miss in misses), sep="\n")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
