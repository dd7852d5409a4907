"""Seeded random settings across every experiment: counts crashes and verdicts, and watches memory.

    python benchmarks/soak.py --count 2000 --device cuda

To share the work between processes, give each its own --seed and a part of the --count. Timing is most of a
small run, and slow on a shared GPU: with --timed 0.05, one run in twenty is timed and the others only checked.
The exit status is 1 after a crash or a verdict other than ok; a true overflow is counted apart. From 2,000
settings on, it is 1 too if memory in use has not levelled off: if its median grows by over 2% from the third
quarter of the run to the last. What an allocator only keeps for reuse is not in use: the GPU's pool, and glibc's
free heap, which "resident" includes. The GPU's figure counts every process, so it needs the GPU to itself.
"""

import argparse
import ctypes
import json
import math
import sys
import time
import traceback
from collections import Counter

import numpy as np
import psutil

from explorer.core import units
from explorer.core.errors import ExplorerError
from explorer.devices import open_device
from explorer.engine import pipeline, planner
from explorer.experiments import catalog

MAX_BYTES, MAX_FLOPS = 24e6, 2e9


def length(rng, largest):
    """Log-uniform, and often on or beside a power of two."""
    n = math.exp(rng.uniform(0, math.log(largest + 1)))
    return max(1, 2 ** round(math.log2(n)) + int(rng.choice([-1, 0, 0, 0, 1]))) if rng.random() < 0.4 else int(n)


def draw(rng, field, dtype, largest):
    if field.kind == "choice":
        return field.choices[rng.integers(len(field.choices))]
    if field.kind == "size":
        return length(rng, largest * (50 if rng.random() < 0.15 else 1))
    if field.kind == "count":
        return length(rng, 2000) if rng.random() < 0.5 else 1
    if field.kind == "shape":
        return tuple(length(rng, largest) for _ in range(max(1, len(field.default) + rng.choice([-1, 0, 0, 1, 2]))))
    if field.kind == "scalar":
        return [0, 1, -1, 0.3, 2.5, 0.5 - 1.5j if dtype.startswith("complex") else 1][rng.integers(6)]
    if field.kind == "axes" and rng.random() < 0.5:
        return tuple(int(axis) for axis in -1 - rng.permutation(3)[: rng.integers(1, 4)])
    if field.kind == "flag":
        return bool(rng.integers(2))
    return int(rng.integers(1000)) if field.name == "seed" else field.default


def settings(rng, experiment, device):
    """Draws until the experiment accepts, and the job is small or medium."""
    while True:
        largest = int(rng.choice([12, 100, 1500]))
        dtype = draw(rng, next(field for field in experiment.fields if field.name == "dtype"), "", largest)
        chosen = {field.name: draw(rng, field, dtype, largest) for field in experiment.fields} | {"dtype": dtype}
        try:
            plan = planner.plan(experiment.name, chosen | {"device": device})
        except ExplorerError:
            continue
        if plan.operand_bytes + plan.output_bytes <= MAX_BYTES and plan.flops <= MAX_FLOPS:
            return chosen


def attempt(name, chosen, device, timed):
    """Each method's status, printing whatever is not ok."""
    try:
        result = pipeline.execute(name, chosen | {"device": device}, timed=timed)
        json.dumps(result.to_dict(), allow_nan=False)
    except Exception:
        print(f"CRASH {name} {chosen}\n{traceback.format_exc()}", flush=True)
        return ["crash"]
    for method in result.methods:
        if method.status not in ("ok", "skipped"):
            print(f"{method.status.upper()} {name} {method.name} {chosen}: {method.reason}", flush=True)
    return [method.status for method in result.methods]


def free_heap():
    """0 where the C library is not glibc 2.33 or later."""

    class Heap(ctypes.Structure):
        _fields_ = (("others", ctypes.c_size_t * 8), ("free", ctypes.c_size_t), ("top", ctypes.c_size_t))

    query = getattr(ctypes.CDLL(None), "mallinfo2", None) if sys.platform == "linux" else None
    if query is None:
        return 0
    query.restype = Heap
    return query().free


def memory(device):
    resident = psutil.Process().memory_info().rss
    used = {"resident": resident, "host": resident - free_heap()}
    if device.info.kind == "cuda":
        used["GPU"] = device.info.memory_bytes - device.query().free_bytes
    return used


def levelled_off(history):
    """Prints the median of each quarter of the run."""
    level = True
    for place in history[0]:
        quarters = [np.median(part) for part in np.array_split([used[place] for used in history], 4)]
        growth = quarters[3] - quarters[2]
        figures = ", ".join(f"{quarter / 1e6:,.0f}" for quarter in quarters)
        print(f"{place} memory in each quarter, MB: {figures}; the last grew {growth / quarters[2]:.1%}")
        level &= place == "resident" or growth <= 0.02 * quarters[2]
    return level


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=2000, help="settings to try")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--timed", type=float, default=1.0, help="share of the runs that are timed as well")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop early after this long")
    parser.add_argument("--experiment", action="append", choices=list(catalog()), help="only this one; repeatable")
    options = parser.parse_args()
    names, device = options.experiment or list(catalog()), open_device(options.device)
    counts, history, start = Counter(), [], time.perf_counter()
    print(f"{device.info.name}, seed {options.seed}", flush=True)
    for number in range(1, options.count + 1):
        rng, name = np.random.default_rng([options.seed, number]), names[(options.seed + number) % len(names)]
        timed = rng.random() < options.timed
        counts.update(attempt(name, settings(rng, catalog()[name], options.device), options.device, timed))
        elapsed = time.perf_counter() - start
        last = number == options.count or elapsed > options.seconds or not device.healthy()
        if device.healthy():
            history.append(memory(device))
        if last or number % max(1, options.count // 10) == 0:
            used = ", ".join(f"{place} {units.size(size)}" for now in history[-1:] for place, size in now.items())
            print(f"{number} settings, {elapsed:.0f} s: {dict(counts)}; {used}", flush=True)
        if last:
            break
    level = len(history) < 2000 or levelled_off(history)
    return int(bool(counts.keys() - {"ok", "skipped", "overflow"}) or not level)


if __name__ == "__main__":
    sys.exit(main())
