"""Time and peak memory of each use of a large results file.

    python benchmarks/results_files.py [--points 2000]

The file holds one measured result, repeated for each point of a sweep. Each use runs in a fresh process. Memory is the
rise of its peak resident size over what the imports took.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from reading import peak_bytes

import explorer
from explorer.cli import main
from explorer.sweeps import grid

JOB = {"size": 8, "device": "cpu"}
USES = {
    "`load`": lambda path, points: explorer.load(path),
    "`load` of the list that `--json` prints": lambda path, points: explorer.load(path.with_suffix(".json")),
    "Resume every point": lambda path, points: list(explorer.sweep("gemm", seed=range(points), out=path, **JOB)),
    "Resume two points": lambda path, points: list(explorer.sweep("gemm", seed=[0, 1], out=path, **JOB)),
    "`compare` with itself": lambda path, points: main(["compare", str(path), str(path)]),
    "`report`": lambda path, points: main(["report", str(path)]),
}


def write(path: Path, points: int) -> None:
    result = explorer.run("gemm", **JOB)
    swept = grid.expand("gemm", JOB | {"seed": range(points)})
    lines = [result.replace(params=p.params, sweep=p.record).model_dump_json() for p in swept]
    path.write_text("\n".join(lines) + "\n", "utf-8")
    path.with_suffix(".json").write_text(f"[{','.join(lines)}]\n", "utf-8")


def measure(use: str, path: Path, points: int) -> None:
    with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere):
        main(["--help"])  # imports every command
        before, start = peak_bytes(), time.process_time()
        USES[use](path, points)
    print(json.dumps([time.process_time() - start, peak_bytes() - before]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=2000)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure(options.measure[0], Path(options.measure[1]), options.points)
        sys.exit()
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder) / "results.jsonl", options.points)
        size = path.stat().st_size
        print(f"{options.points:,} results, {size / 1e6:.0f} MB\n\n| Use | CPU time | Peak memory |\n|---|--:|--:|")
        for use in USES:
            command = [sys.executable, __file__, "--points", str(options.points), "--measure", use, str(path)]
            seconds, peak = json.loads(subprocess.check_output(command))
            print(f"| {use} | {seconds:.1f} s | {peak / 1e6:.0f} MB ({peak / size:.1f}×) |", flush=True)
