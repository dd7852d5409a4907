"""Wall time of whole calls, beside CuPy, PyTorch and NumPy: small jobs in a loop, tensors, and NumPy arrays in and out.

    python benchmarks/wall_time.py

Prints Markdown. Exits with 1 if a target is missed, or an answer differs from its peer's.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
import scipy.fft
import torch

import explorer

Calls = dict[str, Callable[[], Any]]


def wall_times(calls: Calls, repeats: int, rounds: int) -> dict[str, float]:
    """Median seconds for one call of a loop, which ends when the GPU has finished. The contenders take turns."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            torch.cuda.synchronize()
            samples[name].append((time.perf_counter() - start) / repeats)
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def on_host(x: Any) -> Any:
    x = x.cpu().to(torch.complex64).numpy() if torch.is_tensor(x) else cupy.asnumpy(x)
    return x.astype(np.float32) if x.itemsize == 2 else x


def row(job: str, calls: Calls, target: Callable[[dict[str, float]], bool], repeats: int = 1, rounds: int = 5) -> bool:
    ours, peer = on_host(calls["Ours"]()), on_host(list(calls.values())[-1]())
    agrees = np.linalg.norm(ours - peer) <= 1e-2 * np.linalg.norm(peer)
    times = wall_times(calls, repeats, rounds)
    scale, unit = (1e6, "µs") if times["Ours"] < 1e-3 else (1e3, "ms")
    cells = [
        f"{times[name] * scale:,.1f} {unit}" if name in times else "" for name in ("Ours", "CuPy", "PyTorch", "NumPy")
    ]
    print(
        f"| {job} | {' | '.join(cells)} |{'' if target(times) else ' MISSED'}{'' if agrees else ' WRONG'}", flush=True
    )
    return target(times) and agrees


def in_a_loop() -> list[bool]:
    a, x = cupy.random.random((64, 64), np.float32), cupy.random.random(2048, np.float32).view(np.complex64)
    c, y = cupy.empty_like(a), cupy.empty_like(x)
    ta, tx = map(torch.from_dlpack, (a, x))
    product, transform = explorer.prepare("gemm", a=a, b=a), explorer.prepare("fft", x=x)
    big, weights, bias = (
        torch.randn(*shape, device="cuda").bfloat16() for shape in ((8, 512, 768), (768, 3072), (3072,))
    )
    rows = {
        "`matmul`, 64³ float32": (
            {"Ours": lambda: explorer.matmul(a, a), "CuPy": lambda: a @ a, "PyTorch": lambda: ta @ ta},
            lambda t: t["Ours"] <= t["CuPy"],
        ),
        "The same, prepared, with `out`": (
            {
                "Ours": lambda: product(a, a, out=c),
                "CuPy": lambda: cupy.matmul(a, a, out=c),
                "PyTorch": lambda: ta @ ta,
            },
            lambda t: t["Ours"] <= t["PyTorch"],
        ),
        "`fft.fft`, 1,024 complex64": (
            {
                "Ours": lambda: explorer.fft.fft(x),
                "CuPy": lambda: cupy.fft.fft(x),
                "PyTorch": lambda: torch.fft.fft(tx),
            },
            lambda t: t["Ours"] <= t["CuPy"],
        ),
        "The same, prepared, with `out` ": (
            {"Ours": lambda: transform(x, out=y), "PyTorch": lambda: torch.fft.fft(tx)},
            lambda t: t["Ours"] <= t["PyTorch"],
        ),
        "`compute`, bfloat16 tensors (8, 512, 768) by (768, 3072), plus a bias": (
            {
                "Ours": lambda: explorer.compute("gemm", a=big, b=weights, c=bias, beta=1),
                "PyTorch": lambda: torch.nn.functional.linear(big, weights.T, bias),
            },
            lambda t: t["Ours"] <= t["PyTorch"] + 25e-6,
        ),
        "`matmul`, the same tensors without the bias": (
            {"Ours": lambda: explorer.matmul(big, weights), "PyTorch": lambda: big @ weights},
            lambda t: t["Ours"] <= t["PyTorch"] + 25e-6,
        ),
    }
    return [row(job, calls, target, 300, 15) for job, (calls, target) in rows.items()]


def is_level(times: dict[str, float]) -> bool:
    return times["Ours"] <= max(1.2 * min(times.values()), min(times.values()) + 5e-6)


def numpy_in_and_out(shape: tuple[int, ...], least_speedup: float = 0.0) -> bool:
    """Without a least speed-up over the GPU libraries, the target is to be within 20% or 5 µs of the fastest peer."""
    a, b = np.random.default_rng(0).random((2, *shape), np.float32)
    calls = {
        "Ours": lambda: explorer.matmul(a, b),
        "CuPy": lambda: (cupy.asarray(a) @ cupy.asarray(b)).get(),
        "PyTorch": lambda: (torch.from_numpy(a).cuda() @ torch.from_numpy(b).cuda()).cpu().numpy(),
    }
    if a.size < 1 << 24:
        calls["NumPy"] = lambda: a @ b

    def target(times: dict[str, float]) -> bool:
        if least_speedup:
            return least_speedup * times["Ours"] <= min(times["CuPy"], times["PyTorch"])
        return is_level(times)

    return row(
        f"`matmul`, NumPy in and out, {'×'.join(map(str, shape))} float32", calls, target, 1 + 10**5 // (a.size + 500)
    )


def fft_through_scipy(shape: tuple[int, ...]) -> bool:
    """The last column is SciPy's own FFT, on one thread as by default."""
    x = np.random.default_rng(0).random((*shape, 2), np.float32).view(np.complex64)[..., 0]

    def with_backend() -> Any:
        with scipy.fft.set_backend(explorer.fft):
            return scipy.fft.fftn(x)

    calls = {
        "Ours": with_backend,
        "CuPy": lambda: cupy.fft.fftn(cupy.asarray(x)).get(),
        "PyTorch": lambda: torch.fft.fftn(torch.from_numpy(x).cuda()).cpu().numpy(),
        "NumPy": lambda: scipy.fft.fftn(x),
    }
    job = f"`scipy.fft.fftn` with the backend, {'×'.join(map(str, shape))} complex64"
    return row(job, calls, is_level, 1 + 10**5 // (x.size + 500))


def main() -> int:
    print(f"{torch.cuda.get_device_name()}\n\n| Job | Ours | CuPy | PyTorch | NumPy |\n|---|--:|--:|--:|--:|")
    met = in_a_loop()
    met += [numpy_in_and_out((n, n)) for n in (3, 256, 1024, 2048)]
    met += [numpy_in_and_out((10**6, 3, 3), 3), numpy_in_and_out((8192, 8192), 2.5)]
    met += [fft_through_scipy(shape) for shape in ((1024,), (16384,), (1 << 18,), (2048, 2048))]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
