"""Questions about one large matrix product."""

import math
from collections.abc import Iterator
from dataclasses import replace

from explorer.analysis import launches, metrics
from explorer.core import units
from explorer.core.result import Result
from explorer.questions.model import Question, Run, run
from explorer.questions.text import against, against_peak, kernel_name, library, sizes, timed

_TOPIC, _LIBRARY = "Large products", ("cublas", "blas")


def _odd_runs(divisor: int) -> list[Run]:
    n = max(4096 // divisor, 64)
    return [
        run(str(n - 1), "gemm", m=n - 1, n=n - 1, k=n - 1, dtype="float16", method=(*_LIBRARY, "padded")),
        run(str(n), "gemm", m=n, n=n, k=n, dtype="float16", method=_LIBRARY),
    ]


def _odd_words(odd: Result, even: Result) -> Iterator[str]:
    slow, quick, padded = library(odd), library(even), timed(odd, "padded")
    if not (slow and quick):
        return
    n, aligned = odd.params["n"], even.params["n"]
    yield f"In float16, {slow.title} takes {slow.takes} at {n}, which is {against(slow, quick, f'at {aligned}')}."
    if odd.device.kind == "cpu":
        yield "On a GPU, 4095 is slow because tensor cores need aligned rows. A CPU has no tensor cores."
    elif slow.is_much_slower(quick):
        yield f"A row of {n} values is {2 * n} bytes, and the fastest tensor-core kernels need a multiple of 16 bytes."
        if kernel_name(slow) != kernel_name(quick) and kernel_name(slow) and kernel_name(quick):
            yield f"So cuBLAS ran {kernel_name(slow)} instead of {kernel_name(quick)}."
    else:
        yield "So alignment costs little here."
    if padded:
        yield f"With padding it takes {padded.takes}, including the copies: {padded.compared_with(slow)}."


def _tf32_runs(divisor: int) -> list[Run]:
    n = max(4096 // divisor, 64)
    return [run(dtype, "gemm", m=n, n=n, k=n, dtype=dtype, method=_LIBRARY) for dtype in ("tf32", "float32")]


def _tf32_words(tensor: Result, single: Result) -> Iterator[str]:
    quick, full = library(tensor), library(single)
    if not (quick and full and quick.method.error and full.method.error):
        return
    if tensor.device.kind == "cpu" or float(tensor.device.capability) < 8:
        yield f"This device has no TF32, so both runs computed in float32: {quick.takes} and {full.takes}."
        yield f"The error is {units.error(full.method.error.relative)}."
        return
    ranking = quick.compared_with(full)
    yield f"At {sizes(tensor, 'm', 'n', 'k')}, TF32 takes {quick.takes} and float32 {full.takes}: {ranking}."
    coarse, fine = quick.method.error, full.method.error
    yield (
        f"TF32's error is {units.error(coarse.relative)} and float32's {units.error(fine.relative)}: "
        f"{coarse.digits:.1f} correct digits against {fine.digits:.1f}."
    )
    if coarse.digits < fine.digits - 1:
        yield "TF32 rounds each operand to 11 significant bits for the tensor cores; the arrays stay float32."


def _beta_runs(divisor: int) -> list[Run]:
    n = max(8192 // divisor, 64)
    return [run(f"β={beta}", "gemm", m=n, n=n, k=8, beta=float(beta), method=_LIBRARY) for beta in (1, 0)]


def _beta_words(adding: Result, plain: Result) -> Iterator[str]:
    yield "gemm stores α·A·B + β·C in C: β=0 overwrites C without reading it, and β=1 adds to it."
    with_c, without = library(adding), library(plain)
    if not (with_c and without and adding.work and plain.work):
        return
    yield (
        f"At {sizes(adding, 'm', 'n', 'k')}, β=1 takes {with_c.takes}, which is {against(with_c, without, 'for β=0')}. "
        f"Reading C raises the memory traffic from {units.size(plain.work.bytes)} to {units.size(adding.work.bytes)}."
    )
    if with_c.method.error:
        yield f"The sum agrees with NumPy's A @ B + C to {units.error(with_c.method.error.relative)}."


def _mapping_runs(divisor: int) -> list[Run]:
    m, n, k = (size // min(divisor, 128) for size in (6144, 15360, 12288))
    return [run("float32", "gemm", m=m, n=n, k=k, method=_LIBRARY)]


def _mapping_words(result: Result) -> Iterator[str]:
    if not (entry := library(result)) or not result.work:
        return
    yield (
        f"In float32, {sizes(result, 'm', 'n', 'k')} is {units.scaled(result.work.flops, 'FLOP')} on "
        f"{units.size(result.work.bytes)} of arrays, and takes {entry.takes}: {entry.rate}."
    )
    if main := launches.main_kernel(entry.method):
        each = result.params["m"] * result.params["n"] / math.prod(main.grid)
        yield (
            f"cuBLAS launches {launches.short_name(main)} as {launches.extent(main.grid)} blocks of "
            f"{math.prod(main.block)} threads: a block for every {each:,.0f} elements of the result. A thread has "
            f"{main.registers} registers, and a block {units.size(main.shared_bytes or 0)} of shared memory."
        )
        yield launches.occupancy(main, result.device.processors)
    else:
        yield launches.describe(result, entry.method)
    yield against_peak(result)


def _tile_runs(divisor: int) -> list[Run]:
    n = max(2048 // divisor, 64)
    shape = {"m": n - 5, "n": n + 3, "k": n - 9}
    return [
        run("tile 16", "gemm", **shape, tile=16, method=(*_LIBRARY, "tiled", "naive")),
        replace(run("tile 32", "gemm", **shape, tile=32, method=("tiled",)), needs_gpu=True),
    ]


def _tile_words(result: Result, larger: Result | None = None) -> Iterator[str]:
    p, stock, tiled, naive = result.params, library(result), timed(result, "tiled"), timed(result, "naive")
    tile, (rows, cols) = p["tile"], (math.ceil(p[name] / p["tile"]) for name in "mn")
    yield (
        f"A {sizes(result, 'm', 'n')} result takes {rows}×{cols} tiles of {tile}×{tile}, which overhang by "
        f"{rows * tile - p['m']} rows and {cols * tile - p['n']} columns. The kernel loads zeros beyond the edges, "
        "and stores nothing there."
    )
    if stock and tiled and tiled.method.error:
        yield f"The result agrees with NumPy to {units.error(tiled.method.error.relative)}."
        yield f"The kernel takes {tiled.takes}, which is {against(tiled, stock, 'for cuBLAS')}."
    elif stock:
        yield f"The kernel was not timed here; {stock.title} takes {stock.takes}."
    if larger and (wide := timed(larger, "tiled")):
        yield f"With tiles of {larger.params['tile']} the kernel takes {wide.takes}."
    if naive and tiled:
        comparison = against(naive, tiled, f"with tiles of {tile}")
        yield f"The naive kernel, with no shared memory, takes {naive.takes}, which is {comparison}."


def _streaming_runs(divisor: int) -> list[Run]:
    n = max(4096 // divisor, 256)
    shape = {"m": n, "n": n, "k": n}
    return [
        replace(run("streamed", "gemm", **shape, memory_limit=3 * n * n, method=("streaming",)), needs_gpu=True),
        run("all in memory", "gemm", **shape, beta=1.0, method=_LIBRARY),
    ]


def _streaming_words(*results: Result) -> Iterator[str]:
    yield "Yes: cut A and B into panels along k, and let each panel's gemm add to C with β=1."
    streamed, whole = timed(results[0], "streaming"), library(results[-1])
    if streamed and streamed.method.error and (work := streamed.result.work):
        yield (
            f"With GPU memory limited to a quarter of the {units.size(work.bytes)} that the arrays need, "
            f"{sizes(streamed.result, 'm', 'n', 'k')} takes {streamed.takes} with transfers, and agrees with "
            f"NumPy to {units.error(streamed.method.error.relative)}."
        )
        yield streamed.method.note
    if whole and whole.method.error:
        total = metrics.end_to_end(whole.result, whole.method)
        moved = f", or about {units.seconds(total)} with its transfers" if total else ""
        shape = sizes(whole.result, "m", "n", "k")
        yield f"With everything in memory, one {shape} gemm with β=1 takes {whole.takes}{moved}."
    if results[0].device.kind == "cpu":
        yield "Streaming the panels needs a GPU, so it was not timed."


QUESTIONS = (
    Question("4095", _TOPIC, "Why is 4095 five times slower than 4096?", _odd_runs, _odd_words),
    Question("tf32", _TOPIC, "What do I gain from TF32 against float32, and what do I lose?", _tf32_runs, _tf32_words),
    Question("beta", _TOPIC, "What does β do?", _beta_runs, _beta_words),
    Question("mapping", _TOPIC, "How does a 6144×15360×12288 product map onto the GPU?", _mapping_runs, _mapping_words),
    Question(
        "tiles",
        _TOPIC,
        "How does a hand-written kernel handle sizes that are no multiple of its tile, "
        "and how far behind cuBLAS is it?",
        _tile_runs,
        _tile_words,
    ),
    Question("streaming", _TOPIC, "My matrices do not fit. Can β accumulate?", _streaming_runs, _streaming_words),
)
