"""Times explorer.compute beside CuPy, PyTorch, JAX and torch.compile on one GPU, and checks every answer.

    python benchmarks/speed.py [--only PATTERN] [--no-compilers]

Prints the Markdown tables of docs/performance.md, and then lists the targets that were missed. Exits with 1 if a
speed target is missed or an output of explorer.compute is not ok. A high host time is listed, but is not a failure.
"""

import argparse
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np
import torch
from jobs import BETWEEN, TARGETS, Row, expression, multiply_and_sum

import explorer
from explorer.core.arrays import to_host
from explorer.core.dtypes import BFLOAT16
from explorer.devices import open_device
from explorer.engine import peaks, timing
from explorer.experiments import find

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
GPU = open_device("cuda")
HEADER = (
    "| Job | Method | Ours | CuPy | PyTorch | Compiled peers | Speed-up | Of peak | Host µs |\n"
    "|---|---|--:|--:|--:|---|--:|--:|--:|"
)


def to_torch(array: Any) -> Any:
    if array.dtype == BFLOAT16:
        return torch.from_dlpack(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_dlpack(array)


def to_cupy(array: Any) -> Any:
    if getattr(array, "dtype", None) is torch.bfloat16:
        return cupy.from_dlpack(array.view(torch.int16)).view(BFLOAT16)
    return array if isinstance(array, cupy.ndarray) else cupy.from_dlpack(array)


def device_times(contenders: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """Median device time with a cold L2. The contenders take turns, so that all meet the same clocks."""
    calls = {name: timing.wall(GPU, work) for name, work in contenders.items()}
    timer, names = GPU.timer(True, min(0.2, max(calls.values()))), list(contenders)
    samples: dict[str, list[float]] = {name: [] for name in names}
    rng = np.random.default_rng(0)
    for turn in range(int(np.clip(0.15 / min(calls.values()), 7, 41))):
        for name in rng.permutation(names):
            if turn < 5 or calls[name] < 20 * min(calls.values()):
                samples[name].append(timer.sample(contenders[name]))
    return {name: statistics.median(values) for name, values in samples.items()}


def host_times(calls: list[Callable[[], Any]], device_s: float) -> list[float]:
    """How long each call keeps Python busy, with the GPU idle at its start. They take turns, three calls each."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(int(np.clip(0.05 / device_s, 3, 20))):
        for work, times in zip(calls, samples, strict=True):
            for _ in range(3):
                GPU.synchronize()
                start = time.perf_counter()
                work()
                times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in samples]


def jax_time(row: Row, params: Any, operands: list[Any]) -> tuple[float, Any]:
    """JAX has a stream of its own, so its figure is the mean of 50 queued calls."""
    import jax

    jax.config.update("jax_default_matmul_precision", "highest")
    GPU.synchronize()
    function = jax.jit(expression(jax.numpy, row.experiment, params))
    arrays = [jax.numpy.from_dlpack(x.astype(np.int32) if x.dtype.kind == "i" else x) for x in operands]
    output = function(*arrays).block_until_ready()
    start = time.perf_counter()
    for _ in range(50):
        output = function(*arrays)
    output.block_until_ready()
    return (time.perf_counter() - start) / 50, output


def describe(row: Row) -> str:
    settings = (f"{k}={'x'.join(map(str, v)) if isinstance(v, tuple) else v}" for k, v in row.params.items())
    return " ".join([row.experiment, *settings])


def measure(row: Row, compilers: bool, misses: list[str], warnings: list[str]) -> str:
    """The row of the table. Appends to `misses` and `warnings` whatever falls short of its target."""
    experiment = find(row.experiment)
    problem = experiment.describe(row.params, {})
    operands = experiment.generate(problem, GPU)
    # compute's permute takes its order from the host, and validates it on every call. The peers get it on the GPU.
    user_inputs: dict[str, Any] = {
        name: to_host(x) if name in experiment.indices else x for name, x in zip(problem.inputs, operands, strict=True)
    }
    user_inputs = {experiment.operand_names[0]: operands.copy()} if experiment.variadic else user_inputs
    experiment.validate_inputs(problem, operands, GPU)
    settings = {name: value for name, value in row.params.items() if name in ("axes", "axis", "kind", "alpha", "trans")}
    if row.experiment == "fft":
        settings.setdefault("axes", tuple(range(-len(problem.params.shape), 0)))
    tensors, in_torch = [to_torch(x) for x in operands], expression(torch, row.experiment, problem.params)
    contenders: dict[str, Callable[[], Any]] = {
        "ours": partial(explorer.compute, row.experiment, **user_inputs, **settings),
        "cupy": partial(expression(cupy, row.experiment, problem.params), *operands),
        "torch": partial(in_torch, *tensors),
    }
    if compilers and "torch.compile" in row.compilers:
        contenders["torch.compile"] = partial(torch.compile(multiply_and_sum), *tensors)
    checker = experiment.checker(problem, operands, GPU.query(), False)
    statuses = {name: checker.check(to_cupy(work())).status for name, work in contenders.items()}
    times = device_times(contenders)
    if compilers and "jax" in row.compilers:
        times["jax"], output = jax_time(row, problem.params, operands)
        statuses["jax"] = checker.check(to_cupy(output)).status
    hosts = host_times([contenders["ours"], contenders["cupy"]], times["ours"] + times["cupy"])

    def cell(name: str) -> str:
        figure = f"{1e6 * times[name]:,.{0 if times[name] >= 1e-4 else 1}f}"
        return figure if statuses[name] == "ok" else f"{figure} ({statuses[name]})"

    ours, peer = times["ours"], min(times["cupy"], times["torch"])
    if statuses["ours"] != "ok":
        misses.append(f"{describe(row)}: the output is {statuses['ours']}")
    if peer / ours < row.target if row.target else ours > max(1.05 * peer, peer + 2e-6):
        target = f"at least {row.target:g}" if row.target else "at most 5% or 2 µs slower"
        misses.append(f"{describe(row)}: the speed-up is {peer / ours:.2f}, and the target is {target}")
    if hosts[0] > hosts[1] + 25e-6:
        warnings.append(f"{describe(row)}: {1e6 * (hosts[0] - hosts[1]):.0f} µs more")
    limit = peaks.limit_of(problem, GPU, GPU.query().free_bytes)
    cells = [
        describe(row),
        explorer.plan(row.experiment, **user_inputs, **settings).default or "",
        *map(cell, ("ours", "cupy", "torch")),
        ", ".join(f"{name} {cell(name)}" for name in row.compilers if name in times),
        f"{peer / ours:.2f}",
        f"{min(1, limit.floor_s / ours):.0%}" if limit else "",
        f"{1e6 * hosts[0]:.0f}, {1e6 * hosts[1]:.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="only the jobs whose description matches this regular expression")
    parser.add_argument("--no-compilers", action="store_true", help="leave out JAX and torch.compile")
    options = parser.parse_args()
    print(f"{GPU.info.name}; {GPU.versions()}; PyTorch {torch.__version__}. Times in µs.")
    misses: list[str] = []
    warnings: list[str] = []
    for rows in (TARGETS, BETWEEN):
        print(f"\n{HEADER}")
        for row in (row for row in rows if re.search(options.only, repr(row))):
            try:
                line = measure(row, not options.no_compilers, misses, warnings)
            except Exception as error:
                line = f"| {describe(row)} | failed |"
                misses.append(f"{describe(row)}: {error!r}")
            print(line, flush=True)
            GPU.release()
            torch.cuda.empty_cache()
    for title, items in (("Host time over CuPy's by more than 25 µs", warnings), ("Missed targets", misses)):
        if items:
            print(f"\n{title}:\n", *(f"- {item}" for item in items), sep="\n")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
