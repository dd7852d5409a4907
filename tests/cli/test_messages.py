"""What a newcomer reads is true, agrees with itself, and points to a fix that works."""

import errno
import math
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import explorer
from explorer.analysis import roofline
from explorer.cli import terminal
from explorer.core.records import Limit
from explorer.experiments import catalog
from explorer.io import output_files
from explorer.report import plain_text


def ran(result):
    return [method for method in result.methods if method.status != "skipped"]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("gemm", {"a": np.full((9, 9), 300.0), "b": np.full((9, 9), 300.0)}),
        ("sums", {"a": np.full((9, 9), 60_000.0)}),
        ("scale", {"a": np.full((9, 9), 60_000.0), "alpha": 2}),
    ],
)
def test_an_output_of_infinities_has_no_correct_digits(name, arguments):
    for method in ran(explorer.run(name, **arguments, dtype="float16", device="cpu")):
        assert (method.status, method.error.relative, method.error.digits) == ("overflow", math.inf, 0)
        assert "65504" in method.reason


def test_the_error_of_a_partial_overflow_says_what_it_leaves_out():
    for method in ran(explorer.run("scale", a=[[60_000.0, 1.0]], alpha=2, dtype="float16", device="cpu")):
        assert (method.status, method.error.relative) == ("overflow", 0)
        assert "stayed finite" in method.error.note


@pytest.mark.parametrize("name", catalog())
def test_a_plan_that_does_not_fit_gives_one_figure(name):
    text = str(explorer.plan(name, memory_limit=100, device="cpu"))
    assert re.search(r"On host +(.+?) of", text)[1] == re.search(r"needs (.+?) of host memory", text)[1]


@pytest.mark.parametrize("name", catalog())
def test_a_method_that_cannot_run_names_those_that_can(name):
    with pytest.raises(explorer.ExplorerError, match="cannot run here") as rejection:
        explorer.plan(name, method=next(m.name for m in catalog()[name].methods if m.needs == "cuda"), device="cpu")
    offered = str(rejection.value).partition("Choose from: ")[2].rstrip(".").split(", ")
    assert set(offered) == {method.name for method in explorer.plan(name, device="cpu").methods if not method.skip}


@pytest.mark.parametrize("name", catalog())
def test_an_experiment_given_as_the_command_points_to_run(command, name):
    outcome = command(f"{name} --size 8")
    assert outcome.status == 2
    assert f"gpu-explorer run {name}" in outcome.err


@pytest.mark.parametrize(
    ("name", "arguments", "guess"),
    [("GEMM", {}, "gemm"), ("gemm", {"A": [[1]]}, "a"), ("gemm", {"method": "BLAS"}, "blas")],
)
def test_a_name_in_capitals_gets_a_guess(name, arguments, guess):
    with pytest.raises(explorer.ExplorerError, match=f"Did you mean '{guess}'"):
        explorer.plan(name, **arguments)


@pytest.mark.parametrize(
    "line",
    [
        "run fft --shape 1,048,576",
        "plan fft_filter --shape 2,048x64",
        "plan chain --dims 8x1,024x8",
        "sweep gemm --size 1,024",
        "sweep gemm --size 64:4,096:x2",
        "sweep gemv --m 100,000",
    ],
)
def test_commas_between_thousands_do_not_make_other_numbers(command, line):
    outcome = command(line)
    assert outcome.status == 2
    assert "between thousands" in outcome.err


def test_commas_still_separate_values():
    assert explorer.plan("fft", shape="8,128", device="cpu").params["shape"] == [8, 128]
    swept = explorer.sweep("scale", size=2, alpha="1,0,0.125", device="cpu")
    assert [result.params["alpha"] for result in swept] == [1, 0, 0.125]


def test_a_function_with_the_wrong_arguments_is_told_the_right_ones():
    extra = {"short": lambda a, b: a @ b, "faulty": lambda a, b, c: len(None)}
    reasons = {m.name: m.reason for m in explorer.run("gemm", size=4, beta=1, extra=extra, device="cpu").methods}
    assert "called with (a, b, c)" in reasons["short"]
    assert reasons["faulty"].endswith("has no len()")


def test_a_seed_is_shown_only_for_generated_operands(command):
    np.save("a.npy", np.ones((2, 2)))
    for verb in ("run", "sweep"):
        assert "seed=0" in command(f"{verb} scale --size 2 --device cpu").out
        assert not re.search("seed=|data=", command(f"{verb} scale --a a.npy --device cpu").out)


def test_several_skipped_methods_share_a_sentence():
    lines = plain_text.skips([("a", "it needs this."), ("b", "it needs this."), ("c", "it needs that.")])
    assert lines == ["Skipped a, b: each needs this.", "Skipped c: it needs that."]


@pytest.mark.parametrize(("share", "doubted"), [(0.9, False), (1.2, False), (3, True)])
def test_a_peak_that_is_far_exceeded_is_doubted(share, doubted):
    result = explorer.run("gemm", size=8, method="numpy", device="cpu")
    floor_s = share * ran(result)[0].time.median_s
    rate = result.work.flops / floor_s
    limit = Limit(bytes_per_s=1e15, flops_per_s=rate, launch_s=1e-9, floor_s=floor_s, bound="arithmetic")
    assert ("doctor --measure" in roofline.verdict(result.replace(limit=limit))) == doubted


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENAMETOOLONG])
def test_freeing_space_is_suggested_only_for_a_full_disk(number):
    with pytest.raises(explorer.ExplorerError) as rejection, output_files.reporting_write_errors(Path("c.npy")):
        raise OSError(number, "Cause")
    assert rejection.value.code == "unwritable_file"
    assert ("space" in str(rejection.value)) == (number in (errno.ENOSPC, errno.EDQUOT))


def test_standard_output_on_a_full_disk_is_no_fault_of_the_installation(command, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(terminal, "echo", full)
    outcome = command("plan gemm --device cpu")
    assert outcome.status == 2
    assert "disk is full" in outcome.err


def test_doctor_finds_a_cache_that_cannot_be_written(command, monkeypatch):
    assert "cache" not in " ".join(command("doctor --device cpu --json").json["problems"])
    Path("file").touch()
    monkeypatch.setenv("GPU_EXPLORER_CACHE", "file/cache")
    assert "GPU_EXPLORER_CACHE" in " ".join(command("doctor --device cpu --json").json["problems"])


@pytest.mark.parametrize("verb", ["run", "plan"])
@pytest.mark.parametrize(
    ("line", "name", "values"),
    [
        ("gemm --size 8,16 --method blas", "m", [8, 16]),
        ("gemm --size 8 --trans-a T --n 4:16:x2 --method blas", "n", [4, 8, 16]),
        ("scale --size 8 --alpha=-1,2", "alpha", [-1, 2]),
        ("sums --a 'my table.csv' --read decimal=comma --dtype float32,float64", "dtype", ["float32", "float64"]),
        ("sums --size 8 --cache cold,warm", "m", [8, 8]),
        ("fft --shape 8,4 --batch 1,2", "shape", [[8, 4], [8, 4]]),
        ("fft --shape 4x4:8x8:x2", "shape", [[4, 4], [8, 8]]),
    ],
)
def test_a_list_is_rejected_with_a_sweep_that_runs_it(command, verb, line, name, values):
    Path("my table.csv").write_text("1,5;2,5\n3,5;4,5\n")
    outcome = command(verb, *shlex.split(line), "--device", "cpu", "--json")
    program, *words = shlex.split(outcome.err.splitlines()[-1])
    assert (outcome.status, program, words[0]) == (2, "gpu-explorer", "sweep")
    assert [result["params"][name] for result in command("", *words).json] == values


@pytest.mark.parametrize("flags", ["--m 1,000", "--size 8,many", "--size 8,8", "--size x"])
def test_no_sweep_is_suggested_that_would_not_help(command, flags):
    outcome = command(f"plan gemm {flags}")
    assert (outcome.status, "sweep" in outcome.err) == (2, False)


def test_a_list_of_shapes_is_one_shape_with_a_warning(command):
    outcome = command("plan chain --dims 2x3x4,5x6x7 --json")
    assert outcome.json["params"]["dims"] == [2, 3, 4, 5, 6, 7]
    assert "gpu-explorer sweep chain --dims 2x3x4,5x6x7" in outcome.err
    assert "gpu-explorer sweep fft --shape 4x4,8x8" in command("run fft --shape 4x4,8x8").err
    assert "sweep" not in command("plan fft --shape 4,8").err


def test_a_list_of_devices_points_to_sweep(command):
    assert "gpu-explorer sweep gemm --device cpu,auto" in command("plan gemm --device cpu,auto").err
