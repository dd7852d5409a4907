"""The jobs that speed.py times, and how each peer would write them."""

import functools
import operator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Row:
    experiment: str
    params: dict[str, Any]
    target: float | None = None  # the least speed-up over CuPy and PyTorch; None allows 5% or 2 µs slower
    compilers: tuple[str, ...] = ()  # "jax" or "torch.compile", where they are known to beat CuPy and PyTorch


def row(experiment: str, target: float | None = None, *compilers: str, **params: Any) -> Row:
    return Row(experiment, params, target, compilers)


TARGETS = [
    row("gemm", 0.97, size=8192, dtype="bfloat16"),
    row("gemm", 0.97, size=8192),
    row("gemm", 0.97, m=6144, n=15360, k=12288),
    row("gemm", 0.97, size=4096, dtype="float16"),
    row("gemm", 3, "jax", size=4095, dtype="float16"),
    row("gemm", 45, "jax", "torch.compile", size=3, batch=10**6),
    row("gemm", 24, size=4, batch=10**6, dtype="float64"),
    row("gemm", 6.5, "jax", size=8, batch=10**6),
    row("gemm", 2, "jax", size=16, batch=10**5),
    row("gemv", 0.97, size=16384),
    row("gemv", 7, m=20_000_000, n=3),
    row("fft", 0.9, shape=(2048, 2048), axes=(0,), dtype="complex64"),
    row("fft", 0.97, shape=(8192,), batch=8192, dtype="complex64"),
    row("gram", 6, rows=800_000, cols=3, dtype="float64"),
    row("gram", 7, rows=20_000_000, cols=3, dtype="float64"),
    row("chain", 3, "jax", dims=(16, 16, 16, 16), batch=10**5),
    row("chain", 0.95, dims=(8192, 64, 8192, 64)),
    row("sums", 0.97, size=3000, axis=0),
    row("sums", 0.97, size=3000, axis=1),
    row("sums", 1.2, m=20_000_000, n=3, axis=0),
    row("permute", 2.5, "jax", size=8192),
    row("scale", 0.97, size=8192, alpha=1.5),
    row("fft_filter", 1.6, "jax", shape=(2048, 2048), dtype="complex64"),
]

BETWEEN = [
    row("gemm", size=100),
    row("gemm", size=1023, dtype="float16"),
    row("gemm", size=1279, dtype="float16"),
    row("gemm", size=1501, dtype="float64"),
    row("gemm", size=2047, dtype="bfloat16"),
    row("gemm", size=3001),
    row("gemm", size=2, batch=4 * 10**6, dtype="complex128"),
    row("gemm", m=5, n=7, k=3, batch=500_000),
    row("gemm", size=12, batch=200_000, dtype="float16"),
    row("gemm", size=24, batch=50_000, dtype="float64"),
    row("gemm", size=32, batch=30_000),
    row("gemm", size=64, batch=10_000, dtype="float16"),
    row("gemm", size=8, batch=100),
    row("gemv", size=3000, dtype="float64"),
    row("gemv", m=2_000_000, n=17, dtype="float16"),
    row("gemv", m=500_000, n=100),
    row("gemv", m=5, n=4_000_000, trans="T", dtype="complex64"),
    row("fft", shape=(1000, 1000), kind="rfft"),
    row("fft", shape=(4099,), batch=512, dtype="complex64"),
    row("fft", shape=(128, 128, 128), kind="ifft", dtype="complex128"),
    row("fft", shape=(4096,), batch=1024, kind="irfft"),
    row("gram", rows=2_000_000, cols=8),
    row("gram", rows=500_000, cols=13, dtype="complex64"),
    row("gram", rows=200_000, cols=100),
    row("gram", rows=4096, cols=4096),
    row("chain", dims=(3, 3, 3, 3, 3), batch=10**6, dtype="float64"),
    row("chain", dims=(32, 32, 32, 32), batch=20_000),
    row("sums", m=20_000_000, n=3, axis=1),
    row("sums", m=100_000, n=257, axis=0, dtype="float64"),
    row("sums", size=16384, axis=1, dtype="float16"),
    row("sums", size=300, axis=0),
    row("permute", m=1_000_000, n=17, dtype="float64"),
    row("permute", m=300, n=100_000),
    row("scale", m=3001, n=3001, alpha=1.5, dtype="float16"),
    row("fft_filter", shape=(512, 512), dtype="complex128"),
    row("fft_filter", shape=(1000, 3000), dtype="complex64"),
]


def expression(xp: Any, experiment: str, p: Any) -> Any:
    """The job as a user of CuPy, PyTorch or JAX writes it. A chain is given its cheapest order."""
    if experiment == "fft":
        axes = p.axes or tuple(range(-len(p.shape), 0))
        return lambda x: getattr(xp.fft, f"{p.kind}n")(x, None, axes)
    if experiment == "chain" and p.dims[1] < p.dims[2]:
        return lambda a, b, c: a @ (b @ c)
    fft, ifft = xp.fft.fft, xp.fft.ifft
    return {
        "gemm": operator.matmul,
        "gemv": lambda a, x: (a if p.trans == "N" else a.T) @ x,
        "gram": lambda a: (a.conj() if "complex" in p.dtype else a).T @ a,
        "chain": lambda *matrices: functools.reduce(operator.matmul, matrices),
        "sums": lambda a: a.sum(p.axis),
        "permute": lambda a, order: a[:, order],
        "scale": lambda a: a * p.alpha,
        "fft_filter": lambda x, hx, hy: ifft(fft(ifft(fft(x) * hx), None, 0) * hy[:, None], None, 0),
    }[experiment]


def multiply_and_sum(a: Any, b: Any) -> Any:
    """A batched product as torch.compile can fuse it. Given a @ b, it only calls cuBLAS."""
    return (a[..., None] * b[..., None, :, :]).sum(-2)
