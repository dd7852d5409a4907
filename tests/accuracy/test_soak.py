"""The soak at the ends of the range: it finds no false verdict, and its judge can tell a false one."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

from explorer.experiments import find

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def test_a_short_soak_finds_no_false_verdict(device):
    command = [sys.executable, BENCHMARKS / "soak.py", "--extreme", "--count", "90", "--device", device]
    done = subprocess.run([*command, "--processes", "2"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "90 jobs" in done.stdout
    assert "0 false verdicts" in done.stdout


def test_the_judge_rejects_each_kind_of_false_verdict():
    module, gemm = runpy.run_path(str(BENCHMARKS / "soak_extremes.py")), find("gemm")
    with np.errstate(all="ignore"):
        jobs = (module["ExtremeJob"](np.random.default_rng(i), gemm, gemm.describe({"size": 8}, {})) for i in range(99))
        job = next(job for job in jobs if abs(job.exponent) < 50 and not job.special)
    right = module["scaled"](job.truth, job.exponent).astype(np.float32)
    assert job.why_false("ok", right, True) == ""
    assert all(job.why_false(status, right, True) for status in ("wrong", "overflow", "imprecise"))
    assert all(job.why_false("ok", output, False) for output in (0 * right, 1.001 * right, np.nan * right))
