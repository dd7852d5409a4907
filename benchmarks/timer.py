"""Compares the device time that a run reports with CUPTI's, which PyTorch's profiler reads.

    python benchmarks/timer.py

CUPTI times the same call under the same cold cache, in a separate pass, since tracing slows the launches.
Prints the Markdown table of docs/performance.md. Exits with 1 unless the times agree to within 4 µs or 2%.
"""

import statistics
import sys

from torch.profiler import ProfilerActivity, profile

import explorer
from explorer.devices import open_device

SIZES, CALLS = (64, 256, 1024, 4096), 20


def cupti_seconds(n: int) -> float:
    """From the start of a call's first kernel to the end of its last."""
    gpu = open_device("cuda")
    a, b = (gpu.generator(seed).standard_normal((n, n), dtype="float32") for seed in (0, 1))
    explorer.compute("gemm", a=a, b=b)
    timer = gpu.timer(True, 0.01)
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        for _ in range(CALLS):
            timer.sample(lambda: explorer.compute("gemm", a=a, b=b))
    calls: list[list[float]] = []
    for event in sorted(trace.events(), key=lambda event: event.time_range.start):
        if event.name == "hold":
            calls.append([])
        elif event.device_type.name == "CUDA" and event.name != "evict" and calls:
            calls[-1] += [event.time_range.start, event.time_range.end]
    return statistics.median(max(times) - min(times) for times in calls if times) / 1e6


def main() -> int:
    results = {n: explorer.run("gemm", size=n, method="cublas", device="cuda") for n in SIZES}
    print(f"{results[64].device.name}\n\n| n | Reported, µs | CUPTI, µs |\n|--:|--:|--:|")
    misses = []
    for n, result in results.items():
        time = result.methods[0].time
        assert time is not None, result.methods[0].reason
        ours, theirs = time.median_s, cupti_seconds(n)
        print(f"| {n} | {1e6 * ours:,.1f} | {1e6 * theirs:,.1f} |")
        if abs(ours - theirs) > max(4e-6, 0.02 * theirs):
            misses.append(f"n={n}: the times differ by more than 4 µs and more than 2%")
    if misses:
        print("\nMissed targets:\n", *(f"- {miss}" for miss in misses), sep="\n")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
