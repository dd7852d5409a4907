"""The host time of one small explorer.compute call: with a cached plan, with a new α, and with a new shape.

    python benchmarks/calls.py [--device cuda]

Prints Markdown. The operands are on the device, and are so small that the call's own overhead is all that counts.
"""

import argparse
import statistics
import time
from collections.abc import Iterable
from typing import Any

import numpy as np

import explorer


def median_us(calls: Iterable[dict[str, Any]]) -> float:
    times = []
    for arguments in calls:
        start = time.perf_counter()
        explorer.compute("gemm", **arguments)
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    device = parser.parse_args().device
    xp = __import__("cupy") if device == "cuda" else np
    b = xp.ones((8, 8), np.float32)
    jobs = [{"a": xp.ones((rows, 8), np.float32), "b": b, "device": device} for rows in range(1, 301)]
    median_us([{"a": b[:, :4], "b": b[:4], "device": device}] * 100)  # loads the libraries
    rows = {
        "A shape that is new": median_us(jobs),
        "The same shape again": median_us(jobs[:1] * 3000),
        "A loop over 300 shapes": median_us(jobs * 10),
        "A new α in every call": median_us(jobs[0] | {"alpha": 2.0 + step} for step in range(3000)),
    }
    print(f"| Call, on {explorer.plan('gemm', device=device).device.name} | Median host time, µs |\n|---|--:|")
    for name, microseconds in rows.items():
        print(f"| {name} | {microseconds:,.1f} |")


if __name__ == "__main__":
    main()
