"""What `gpu-explorer profile` costs a script, and how close its forecasts come.

    python benchmarks/profiler.py [--device cpu]

For each script in benchmarks/scripts/, it applies the suggested lines, and compares the new time with the forecast
and the new output with the old. A batched line takes the place of its whole loop.
"""

import argparse
import ast
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SCRIPTS = Path(__file__).with_name("scripts")
# The set-up, the call and the number of calls.
CALLS = {
    "3×3 @": ("a = np.eye(3)", "a @ a", 200_000),
    "3×3 np.dot": ("a = np.eye(3)", "np.dot(a, a)", 200_000),
    "3×3 a.dot": ("a = np.eye(3)", "a.dot(a)", 200_000),
    "3×3 np.einsum": ("a = np.eye(3)", "np.einsum('ij,jk->ik', a, a)", 100_000),
    "FFT of 16": ("a = np.ones(16)", "np.fft.fft(a, axis=0)", 50_000),
    "a function that is not recorded": ("f = lambda: None", "f()", 2_000_000),
    "700×700 @": ("a = np.ones((700, 700))", "a @ a", 60),
    "FFT of 2²⁰": ("a = np.ones(2**20)", "np.fft.fft(a)", 20),
}
TIMED = """
import time, numpy as np
def main():
    {0}
    start = time.perf_counter()
    for _ in range({2}):
        {1}
    print((time.perf_counter() - start) / {2})
main()
"""


def profile(script: Path, *flags: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "explorer", "profile", "--json", *flags, str(script)]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def run(script: Path) -> tuple[float, str]:
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, str(script)], text=True)
    return time.perf_counter() - start, printed


def overhead(folder: Path) -> None:
    print("| Call | Alone | Profiled |\n|---|--:|--:|")
    for name, parts in CALLS.items():
        (script := folder / "calls.py").write_text(TIMED.format(*parts))
        pairs = [(run(script)[1], profile(script, "--budget", "1").stderr.split()[0]) for _ in range(5)]
        alone, profiled = (statistics.median(map(float, column)) for column in zip(*pairs, strict=True))
        print(f"| {name} | {1e6 * alone:,.2f} µs | {1e6 * profiled:,.2f} µs |", flush=True)


def rewritten(source: str, report: dict, uses_gpu: bool) -> str:
    lines, imports = source.split("\n"), ""
    loops = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.For)]
    for line in report["lines"]:
        code, gpu_s = line["cpu_replacement"], line["gpu_with_transfers_s"]
        if uses_gpu and line["status"] == "ok" and gpu_s < (line["cpu_replacement_s"] or line["cpu_s"]):
            code, imports = line["gpu_replacement"], "import cupy, explorer\n"
        first = last = line["line"]
        if code and line["batch"] > 1:
            first = max(loop.lineno for loop in loops if loop.lineno < last)
        if code:
            indent = lines[first - 1][: -len(lines[first - 1].lstrip())]
            lines[first - 1 : last] = [indent + code] + [""] * (last - first)
    return imports + "\n".join(lines)


def forecasts(folder: Path, device: str) -> None:
    print("\n| Script | Before | Forecast | After | Same output |\n|---|--:|--:|--:|---|")
    for script in sorted(SCRIPTS.glob("*.py")):
        report = json.loads(profile(script, "--device", device).stdout)
        forecast = report["forecast"]
        expected_s = min(forecast["cpu_s"], forecast["gpu_s"] or forecast["cpu_s"])
        (edited := folder / script.name).write_text(
            rewritten(script.read_text(), report, expected_s < forecast["cpu_s"])
        )
        runs = [[run(path) for _ in range(3)] for path in (script, edited)]
        before_s, after_s = (statistics.median(seconds for seconds, _ in some) for some in runs)
        same = np.allclose(*(np.array(some[0][1].split(), float) for some in runs), rtol=1e-6)
        print(f"| {script.name} | {before_s:.2f} s | {expected_s:.2f} s | {after_s:.2f} s | {same} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    with tempfile.TemporaryDirectory() as name:
        overhead(Path(name))
        forecasts(Path(name), parser.parse_args().device)
