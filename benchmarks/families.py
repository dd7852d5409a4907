"""Draws fresh problems from the families of shapes, and times the default beside every candidate, CuPy and PyTorch.

    python benchmarks/families.py [--only PATTERN] [--count N | --total N] [--seed S] [--out FILE.json]

Prints the figures of docs/performance.md and docs/tuning.md.
The default is timed through explorer.compute, and every output is checked. Exits with 1 if a target is missed.
"""

import argparse
import json
import math
import re
import secrets
import statistics
import sys
import time
from concurrent.futures import wait
from dataclasses import replace
from itertools import cycle, islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import explorer
from explorer.core import units
from explorer.core.arrays import to_host
from explorer.devices import Device, open_device
from explorer.engine import inputs, peers, profiles
from explorer.engine.select import select, unsupported
from explorer.experiments import Plan, Problem, find
from explorer.tuning import processes
from explorer.tuning.measure import Measurement, candidates, checked_calls, median_times
from explorer.tuning.problems import every_family

# The least geometric mean of the speed-up over the faster of CuPy and PyTorch.
TARGETS = {
    "gemm products": 1.05,
    "gemm batches": 1.8,
    "gemm square batches": 1.6,
    "gemm broadcast and thin": 1.2,
    "gemv large": 1.15,
    "fft lines": 1.5,
}


class Row(NamedTuple):
    family: str
    problem: Problem[Any]
    default: str
    seconds: dict[str, float]

    @property
    def ours(self) -> float:
        return self.seconds.get("compute", math.inf)

    @property
    def stock(self) -> float:
        return min((self.seconds[name] for name in ("cupy", "torch") if name in self.seconds), default=math.nan)

    @property
    def fastest(self) -> float:
        """Of the built-in methods. The default method was timed twice, and must not lose to itself."""
        return min((t for name, t in self.seconds.items() if name not in ("torch", self.default)), default=math.inf)

    def is_behind(self, other: float, share: float, seconds: float) -> bool:
        return self.ours > max((1 + share) * other, other + seconds)

    def __str__(self) -> str:
        shapes = " and ".join(units.shape(spec.shape) for spec in self.problem.inputs.values())
        times = ", ".join(f"{name} {1e6 * seconds:,.1f}" for name, seconds in self.seconds.items())
        return f"{self.family}, {self.problem.params.dtype} {shapes}, by {self.default}: {times} µs"


def public_call(problem: Problem[Any], device: Device, operands: list[Any]) -> Plan:
    experiment = find(problem.experiment)
    named = {
        name: to_host(x) if name in experiment.indices else x for name, x in zip(problem.inputs, operands, strict=True)
    }
    arguments = dict(problem.params) | ({experiment.operand_names[0]: operands} if experiment.variadic else named)
    return Plan(lambda *_: explorer.compute(problem.experiment, **arguments))


def measure(problem: Problem[Any], device: Device, only: str = "") -> Measurement:
    """Times CuPy, PyTorch and the named method, or else the public call and every candidate."""
    experiment, props = find(problem.experiment), device.properties
    operands = inputs.prepare_inputs(experiment, problem, {}, device)[0]
    methods = [method for method in candidates(problem, props) if not method.emulated and only in ("", method.name)]
    ours = replace(select(problem, props), name="compute", prepare=lambda *_: public_call(problem, device, operands))
    stock = [m for m in peers.with_built_in(experiment) if m.name in ("cupy", "torch") and m not in methods]
    stock = [replace(m, seconds=ours.seconds) for m in stock if not unsupported(m, problem, props)]
    calls, faults = checked_calls(problem, [*methods, *[ours] * (not only), *stock], operands, device)
    if "torch" in calls:  # without its conversions
        calls["torch"] = stock[-1].prepare(problem, device).timed_call(*operands)
    return Measurement(problem, median_times(calls, device, 15), faults)


def compile_for(problem: Problem[Any], device_name: str) -> None:
    """Fills the caches of compiled kernels. Other processes do this for all the problems before any is timed."""
    device, experiment = open_device(device_name), find(problem.experiment)
    methods = [m for m in experiment.methods if (m.tunable or m.name == "cupy") and not m.emulated]
    with device.active():
        operands = inputs.prepare_inputs(experiment, problem, {}, device)[0]
        checked_calls(problem, [m for m in methods if not unsupported(m, problem, device.properties)], operands, device)
        del operands
        device.release(1 << 30)


def table_row(name: str, rows: list[Row]) -> str:
    speedups = [row.stock / row.ours for row in rows if row.stock < math.inf and row.ours < math.inf] or [math.nan]
    close = sum(not row.is_behind(row.fastest, 0.05, 2e-6) for row in rows)
    behind = sum(row.is_behind(row.stock, 0.1, 2e-6) for row in rows)
    figures = f"{statistics.geometric_mean(speedups):.2f} | {min(speedups):.2f} | {behind} | {close / len(rows):.1%}"
    return f"| {name} | {len(rows)} | {figures} |"


def misses(rows: list[Row]) -> list[str]:
    found = [f"More than 15% and 3 µs behind stock: {row}" for row in rows if row.is_behind(row.stock, 0.15, 3e-6)]
    if sum(row.is_behind(row.fastest, 0.05, 2e-6) for row in rows) > 0.05 * len(rows):
        found.append("The default is within 5% or 2 µs of the fastest method on fewer than 95% of the problems.")
    for family, target in TARGETS.items():
        speedups = [row.stock / row.ours for row in rows if row.family == family and row.ours < math.inf]
        if len(speedups) >= 100 and statistics.geometric_mean(speedups) < target:
            found.append(f"{family}: the mean speed-up is below {target}.")
    return found


def as_json(row: Row) -> dict[str, Any]:
    return {
        "experiment": row.problem.experiment,
        "family": row.family,
        "params": row.problem.params.model_dump(mode="json"),
        "shapes": {name: spec.shape for name, spec in row.problem.inputs.items()},
        "default": row.default,
        "seconds": row.seconds,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="only the families whose name matches this regular expression")
    parser.add_argument("--count", type=int, default=100, help="problems from each family")
    parser.add_argument("--total", type=int, help="instead, this many problems in all, spread evenly over the families")
    parser.add_argument("--seed", type=int, default=1 + secrets.randbelow(10**6), help="tuning draws with seed 0")
    parser.add_argument("--seconds", type=float, default=3600, help="stop timing after this long")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--out", type=Path, help="save every time as JSON")
    options = parser.parse_args()
    device = open_device(options.device)
    props = device.query()
    streams = {
        key: drawn for key, drawn in every_family(props, options.seed).items() if re.search(options.only, " ".join(key))
    }
    total = options.total or options.count * len(streams)
    jobs = list(islice(((key, next(drawn)) for key, drawn in cycle(streams.items())), total))
    with processes.started(processes.count_for(props), props) as pool:
        wait([pool.submit(compile_for, problem, options.device) for _, problem in jobs if pool.size > 1])
    rows, faults, deadline = [], [], time.perf_counter() + options.seconds
    with device.active():
        for family, problem in takewhile(lambda _: time.perf_counter() < deadline, jobs):
            found = measure(problem, device)
            rows.append(Row(" ".join(family), problem, select(problem, props).name, found.seconds))
            faults += [found.fault_text(name) for name in found.faults if name not in ("cupy", "torch")]
            device.release(props.free_bytes // 4)
    if options.out:
        options.out.write_text(json.dumps({"device": props.info.name, "problems": [as_json(row) for row in rows]}))
    defaults = profiles.defaults_for(props)
    print(f"{props.info.name}; profile: {defaults.source if defaults.profile else 'none'}; seed {options.seed}\n")
    print("| Family | Problems | Mean speed-up | Worst | Behind | Near the fastest |\n|---|--:|--:|--:|--:|--:|")
    for family in map(" ".join, streams):
        if members := [row for row in rows if row.family == family]:
            print(table_row(family, members))
    print(table_row("All", rows))
    if missed := [*faults, *misses(rows)]:
        print("\nMissed targets:\n", *(f"- {miss}" for miss in missed), sep="\n")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
