"""Times the blocked kernel beside CuPy and PyTorch, on batches and thin products.

    python benchmarks/batches.py

Prints the Markdown table of docs/batches.md. Every output is checked, and the exit status is 1 if one is wrong.
"""

import math
import sys

from families import measure

from explorer.core import units
from explorer.core.arrays import Shape, Spec
from explorer.core.dtypes import PRECISIONS
from explorer.devices import open_device
from explorer.engine import peaks
from explorer.experiments import find


def squares(side: int) -> tuple[Shape, Shape]:
    return ((20_000_000 // side**2, side, side),) * 2


JOBS: list[tuple[str, str, tuple[Shape, ...]]] = [
    *(("gemm", "float16", squares(side)) for side in (35, 65, 97)),
    *(("gemm", dtype, squares(side)) for dtype in ("float32", "float64", "complex64") for side in (35, 70)),
    ("gemm", "float32", ((20_000, 100, 6), (20_000, 6, 9))),
    ("gemm", "float16", ((70_000, 3, 78), (70_000, 78, 2))),
    ("gemm", "float16", ((64, 64), (5000, 64, 8))),
    ("gemm", "float64", ((107, 41), (20_000, 41, 2))),
    ("gemm", "float32", ((2_000_000, 9), (9, 7))),
    ("gemm", "float32", ((3072, 1024), (1024, 4))),
    ("gemm", "float32", ((5, 10**6), (10**6, 7))),
    ("gemv", "float16", ((14_381, 3819), (3819,))),
    ("gemv", "float32", ((100_000, 19, 17), (100_000, 17))),
    ("gram", "float32", ((2_000_000, 16),)),
    *(("gram", dtype, ((200_000, 100),)) for dtype in ("float16", "float32", "float64")),
]


def main() -> int:
    gpu, failed = open_device("cuda"), False
    bandwidth = peaks.bandwidth_of(gpu, gpu.query().free_bytes) or gpu.properties.bytes_per_s
    print(f"{gpu.info.name}; {gpu.versions()}. Times in µs.\n")
    print("| Job | Dtype | Stock | `blocked` | Speed-up | Memory time |\n|---|---|--:|--:|--:|--:|")
    for name, dtype, shapes in JOBS:
        experiment, specs = find(name), [Spec(shape, PRECISIONS[dtype].storage) for shape in shapes]
        problem = experiment.describe({"dtype": dtype}, dict(zip(experiment.operand_names, specs, strict=False)))
        times = {name: 1e6 * seconds for name, seconds in measure(problem, gpu, "blocked").seconds.items()}
        failed |= "blocked" not in times
        ours, stock = times.pop("blocked", math.nan), min(times.values(), default=math.nan)
        figures = f"{stock:,.1f} | {ours:,.1f} | {stock / ours:.2f} | {1e6 * problem.bytes / bandwidth:,.1f}"
        print(f"| {name} {' by '.join(map(units.shape, shapes))} | {dtype} | {figures} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
