"""expm_product beside PyTorch's matrix_exp with a product tree: python benchmarks/expm.py

Wall time of `explorer.compute` on operands that are already on the GPU. Prints the Markdown tables of
docs/performance.md, and then lists the targets that were missed, in which case it exits with 1.
"""

import statistics
import sys
import time

import cupy
import numpy as np
import torch

import explorer

# n, steps, dtype, PyTorch's quickest chunk, and for each method (None is the default) the least speed-up.
CASES = [
    (200, 100_000, "float64", 2048, {None: 25, "batched": 1.3, "taylor": 1.3}),
    (200, 100_000, "complex128", 2048, {None: 12}),
    (64, 1_000_000, "float64", 32768, {None: 15}),
    (12, 1_000_000, "float64", 1_000_000, {None: 6}),
    (2, 1_000_000, "float64", 1_000_000, {None: 10}),
]
AGREEMENT = 1e-9
MAX_BYTES = 4 << 30


def operands(n, steps, dtype):
    """Skew-Hermitian A and B with 2-norms 1 and 0.5, and v uniform in [−1, 1]."""
    rng = np.random.default_rng(0)

    def skew(norm):
        x = rng.standard_normal((n, n)) + (1j * rng.standard_normal((n, n)) if "complex" in dtype else 0)
        x = x - x.conj().T
        return cupy.asarray(x * (norm / np.linalg.norm(x, 2)), dtype)

    return {"a": skew(1), "b": skew(0.5), "v": cupy.asarray(rng.uniform(-1, 1, steps))}


def with_torch(a, b, v, chunk):
    product = torch.eye(len(a), dtype=a.dtype, device=a.device)
    for values in v.split(chunk):
        stack = torch.linalg.matrix_exp(a + values[:, None, None] * b)
        while len(stack) > 1:
            pairs = stack[:-1:2] @ stack[1::2]
            stack = torch.cat([pairs, stack[-1:]]) if len(stack) % 2 else pairs
        product = product @ stack[0]
    return product


def timed(work, budget_s=0.4):
    """The median of as many runs as fit the budget, and the answer."""
    samples = []
    while sum(samples) < budget_s and len(samples) < 30:
        cupy.cuda.runtime.deviceSynchronize()
        start = time.perf_counter()
        answer = work()
        cupy.cuda.runtime.deviceSynchronize()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples), answer


def time_torch(given, chunk):
    a, b, v = (torch.from_dlpack(x) for x in given.values())
    with_torch(a, b, v[:chunk], chunk)
    seconds, answer = timed(lambda: with_torch(a, b, v, chunk))
    answer = answer.cpu().numpy()
    torch.cuda.empty_cache()
    return seconds, answer


def time_ours(given, method=None):
    """Also the most memory that CuPy's pool took from the GPU."""
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    explorer.compute("expm_product", **given, method=method)
    seconds, answer = timed(lambda: explorer.compute("expm_product", **given, method=method))
    return seconds, answer.get(), pool.total_bytes()


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def misses(job, memory, error):
    if not memory < MAX_BYTES:
        yield f"{job}: it took {gibibytes(memory)}, and the limit is {gibibytes(MAX_BYTES)}"
    if not error <= AGREEMENT:
        yield f"{job}: the error is {error:.1e}, and the limit is {AGREEMENT:g}"


def compare():
    """Prints the comparison with PyTorch, and yields the targets that were missed."""
    row("n", "Steps", "dtype", "Method", "PyTorch", "Ours", "Speed-up", "Difference", "Memory")
    print("|--:|--:|---|---|--:|--:|--:|--:|--:|")
    for n, steps, dtype, chunk, targets in CASES:
        given = operands(n, steps, dtype)
        torch_s, reference = time_torch(given, chunk)
        for method, target in targets.items():
            seconds, answer, memory = time_ours(given, method)
            difference, speedup = np.linalg.norm(answer - reference) / np.linalg.norm(reference), torch_s / seconds
            times = f"{torch_s * 1e3:.1f} ms", f"{seconds * 1e3:.2f} ms", f"{speedup:.2f}×"
            row(n, f"{steps:,}", dtype, method or "default", *times, f"{difference:.1e}", gibibytes(memory))
            job = f"n={n} steps={steps} {dtype} {method or 'default'}"
            yield from misses(job, memory, difference)
            if speedup < target:
                yield f"{job}: the speed-up is {speedup:.2f}, and the target is at least {target}"


def scaling():
    """Prints how the time grows with the steps, and yields the targets that were missed."""
    (short_s, _, _), (long_s, answer, memory) = (time_ours(operands(200, n, "float64")) for n in (10**5, 10**6))
    loss = np.linalg.norm(answer.T @ answer - np.eye(200)) / 200**0.5
    print()
    row("n=200, float64", "100,000 steps", "1,000,000 steps", "Ratio", "Memory", "Loss of orthogonality")
    print("|---|--:|--:|--:|--:|--:|")
    times = f"{short_s * 1e3:.1f} ms", f"{long_s * 1e3:.1f} ms", f"{long_s / short_s:.2f}"
    row("default", *times, gibibytes(memory), f"{loss:.1e}")
    yield from misses("n=200 steps=1000000 float64", memory, loss)
    if not 8.5 <= long_s / short_s <= 11:
        yield f"10 times the steps took {long_s / short_s:.2f} times as long, and the target is 8.5 to 11"


def gibibytes(nbytes):
    return f"{nbytes / 2**30:.2f} GiB"


def main():
    print(f"{torch.cuda.get_device_name()}, CuPy {cupy.__version__}, PyTorch {torch.__version__}\n", flush=True)
    missed = [*compare(), *scaling()]
    if missed:
        print("\nMissed targets:\n", *(f"- {miss}" for miss in missed), sep="\n")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
