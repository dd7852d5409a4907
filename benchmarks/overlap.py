"""Large products of NumPy arrays, in parts whose transfers overlap the work, against the same products done whole.

    python benchmarks/overlap.py

Draws fresh shapes and dtypes, and keeps those that are divided by default. Prints Markdown. Exits with 1 if the parts
are over 10% slower than the whole, or give another answer.
"""

import statistics
import sys
import time
from typing import Any
from unittest import mock

import cupy
import numpy as np

import explorer
from explorer.devices import open_device
from explorer.engine import compute, overlap
from explorer.engine.request import parse
from explorer.engine.select import select

PRODUCTS, MOST_BYTES = 20, 3 << 29


def draw(rng: np.random.Generator) -> list[Any]:
    """The operands of a product that is divided: a third have a batch axis, and the sizes are log-uniform."""
    props = open_device("cuda").properties
    while True:
        m, n, k = np.geomspace(500, 20_000, 10_000)[rng.integers(10_000, size=3)].astype(int).tolist()
        batch = (int(rng.integers(2, 33)),) * (rng.random() < 1 / 3)
        dtype = np.dtype(rng.choice(["float16", "float32", "float64", "complex64"]))
        a, b = (np.broadcast_to(np.zeros((), dtype), shape) for shape in ((*batch, m, k), (k, n)))
        request = parse("gemm", {"a": a, "b": b})
        problem = request.problem
        if problem.bytes < MOST_BYTES and overlap.divide(request.experiment, select(problem, props), problem, props):
            return [cupy.random.standard_normal(x.shape, np.float32).astype(dtype).get() for x in (a, b)]


def speedup(a: Any, b: Any) -> float:
    """The whole's median time over that of the parts, or 0 if their answers differ."""
    in_parts = explorer.prepare("gemm", a=a, b=b)
    compute.forget_plans()
    with mock.patch.object(overlap, "divide", return_value=None):
        whole = explorer.prepare("gemm", a=a, b=b)
    ours, expected = (plan(a, b).ravel()[::101].astype(complex) for plan in (in_parts, whole))
    agrees = np.linalg.norm(ours - expected) <= 1e-3 * np.linalg.norm(expected)
    times: dict[Any, list[float]] = {whole: [], in_parts: []}
    for _ in range(7):
        for plan, samples in times.items():
            start = time.perf_counter()
            result = plan(a, b)
            samples.append(time.perf_counter() - start)
            del result
    whole_s, parts_s = map(statistics.median, times.values())
    cells = f"{a.shape} | {b.shape} | {a.dtype} | {whole_s * 1e3:.1f} ms | {parts_s * 1e3:.1f} ms"
    print(f"| {cells} |{'' if agrees else ' WRONG'}", flush=True)
    return whole_s / parts_s * agrees


def main() -> int:
    print(f"{open_device('cuda').info.name}\n\n| a | b | dtype | Whole | In parts |\n|---|---|---|--:|--:|")
    rng = np.random.default_rng()
    speedups = [speedup(*draw(rng)) for _ in range(PRODUCTS)]
    mean = np.prod(speedups) ** (1 / PRODUCTS)
    print(f"\nSpeed-up: geometric mean {mean:.2f}, worst {min(speedups):.2f}, best {max(speedups):.2f}.")
    return int(min(speedups) < 1 / 1.1)


if __name__ == "__main__":
    sys.exit(main())
