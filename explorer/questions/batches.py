"""Questions about many small products, and chains of them."""

from collections.abc import Iterator

from explorer.core import units
from explorer.core.result import Result
from explorer.questions.model import Question, Run, run
from explorer.questions.text import (
    against,
    against_peak,
    from_python,
    launch_count,
    library,
    method_times,
    sizes,
    timed,
)

_TOPIC, _LIBRARY = "Small products and chains", ("cublas", "blas")
_BATCHED = (*_LIBRARY, "pointer_array", "small")


def _batching_runs(divisor: int) -> list[Run]:
    batches = (max(1024 // divisor, 64), 16, 2)
    return [run(f"batch {b}", "gemm", m=32, n=32, k=32, batch=b, method=(*_BATCHED, "loop")) for b in batches]


def _batching_words(*results: Result) -> Iterator[str]:
    pairs = [(timed(result, *_BATCHED), timed(result, "loop")) for result in reversed(results)]
    measured = [(batched, loop) for batched, loop in pairs if batched and loop]
    pays = [loop.is_much_slower(batched) for batched, loop in measured]
    shape = sizes(results[0], "m", "n")
    if pays and pays[-1]:
        first = next(i for i in range(len(pays)) if all(pays[i:]))
        batch = measured[first][0].result.params["batch"]
        yield f"For {shape} matrices, batching pays {'from' if first else 'even for'} a batch of {batch}."
    elif pays:
        yield f"For {shape} matrices, batching does not clearly pay here."
    for batched, loop in measured:
        yield (
            f"A batch of {batched.result.params['batch']} takes {loop.takes} in a loop and {batched.takes} in one "
            f"call: {batched.compared_with(loop)}."
        )
    yield method_times(results[0], f"For a batch of {results[0].params['batch']}")


def _million_runs(divisor: int) -> list[Run]:
    batch = 1_000_000 // divisor
    return [run(f"batch {batch:,}", "gemm", m=3, n=3, k=3, batch=batch, method=(*_BATCHED, "cupy", "numpy"))]


def _million_words(result: Result) -> Iterator[str]:
    yield method_times(result, f"For {result.params['batch']:,} products of 3×3 matrices")
    yield against_peak(result)


def _block_runs(divisor: int) -> list[Run]:
    return [
        run("eight 2×2 products", "gemm", m=2, n=2, k=2, batch=8, method=(*_BATCHED, "loop")),
        run("one 16×2 by 2×16", "gemm", m=16, n=16, k=2, method=_LIBRARY),
    ]


def _block_words(blocks: Result, whole: Result) -> Iterator[str]:
    batched, loop, one = timed(blocks, *_BATCHED), timed(blocks, "loop"), library(whole)
    if blocks.work and whole.work:
        yield (
            "They are different jobs: the 16×16 result holds the product of every pair of blocks, with your eight on "
            f"its diagonal, and needs {whole.work.flops:,.0f} FLOP instead of {blocks.work.flops:,.0f}."
        )
    if batched and one:
        eight = against(one, batched, f"for the eight products in one call ({batched.title})")
        yield f"The single product takes {one.takes}, which is {eight}."
    if loop:
        yield f"Eight separate calls take {loop.takes}."
    yield from_python(loop, batched)
    yield against_peak(whole)


def _chain_runs(divisor: int) -> list[Run]:
    n, batch = max(8192 // divisor, 256), 100_000 // divisor
    return [
        run("large matrices", "chain", dims=(n, 64, n, 64), method=("cheapest", "left_to_right")),
        run("a batch of small ones", "chain", dims=(16, 16, 16, 16), batch=batch, method=("cheapest", "fused")),
    ]


def _chain_words(large: Result, small: Result) -> Iterator[str]:
    yield "BLAS has no such call, so you need two gemms, and their order can matter."
    best, plain = timed(large, "cheapest"), timed(large, "left_to_right")
    if best and plain:
        yield (
            f"With dims {sizes(large, 'dims')}, left to right ({plain.method.note.rstrip('.')}) takes {plain.takes}, "
            f"and the cheapest order ({best.method.note.rstrip('.')}) takes {best.takes}: "
            f"{best.compared_with(plain)}."
        )
    fused, gemms = timed(small, "fused"), timed(small, "cheapest")
    job = f"{small.params['batch']:,} chains of three {units.shape(small.params['dims'][:2])} matrices"
    if fused and gemms:
        how = "in one launch" if launch_count(fused) == 1 else "in one call"
        yield (
            f"For {job}, the fused kernel takes {fused.takes} {how}, against {gemms.takes} for two batched gemms "
            f"({fused.compared_with(gemms)})."
        )
    elif gemms:
        yield f"For {job}, two batched gemms take {gemms.takes}."


QUESTIONS = (
    Question("batching", _TOPIC, "When does batching pay?", _batching_runs, _batching_words),
    Question("million", _TOPIC, "What about a million 3×3 products?", _million_runs, _million_words),
    Question("blocks", _TOPIC, "Eight 2×2 block products, or one 16×2 by 2×16 product?", _block_runs, _block_words),
    Question("chain", _TOPIC, "Can I multiply three matrices in one call?", _chain_runs, _chain_words),
)
