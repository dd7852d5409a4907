"""The right values in the wrong form, as a newcomer first types them, are answered with the right form."""

import re
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import explorer
from explorer.experiments import catalog

A = np.eye(2)


def rejection(function, *values, **arguments):
    with pytest.raises(explorer.ExplorerError) as caught:
        function(*values, **arguments)
    return str(caught.value)


def required(experiment):
    return [name for name in experiment.operand_names if name not in experiment.optional]


@pytest.mark.parametrize("verb", ["run", "compute", "plan", "sweep", "dashboard"])
def test_values_by_position_are_told_their_keywords(verb):
    function = getattr(explorer, verb)
    assert f"{verb}('gemm', a=…, b=…)" in rejection(function, "gemm", A, A)
    assert ("size=…" in rejection(function, "gemm", 512)) == (verb != "compute")
    assert "Unknown experiment" in rejection(function, A, A)
    for name, experiment in catalog().items():
        assert all(f"{operand}=" in rejection(function, name, A) for operand in required(experiment))


@pytest.mark.parametrize("verb", ["run", "plan", "sweep"])
@pytest.mark.parametrize("name", catalog())
def test_values_with_no_flag_are_told_their_flags(command, verb, name):
    for values in ("A.npy B.npy", "512"):
        outcome = command(f"{verb} {name} {values}")
        assert outcome.status == 2
        assert all(f"--{flag} " in outcome.err for flag in [*required(catalog()[name]), "size"])


@pytest.mark.parametrize("line", ["a.npy", "lab a.npy"])
def test_a_file_for_the_dashboard_is_told_its_flag(command, line):
    np.save("a.npy", A)
    outcome = command(line)
    assert (outcome.status, "--files" in outcome.err) == (2, True)


@pytest.mark.parametrize("values", ["3,2,1,0", "3 2 1 0", "[3, 2, 1, 0]", "[[1.5,-2e3],[3,4]]", "1 2; 3 4", "0:3"])
def test_values_in_place_of_a_file_are_told_how_to_write_one(command, values):
    np.save("a.npy", np.arange(8.0).reshape(2, 4))
    outcome = command("run permute --a a.npy --order", values)
    assert (outcome.status, "only as files" in outcome.err) == (2, True)
    text, name = re.search(r"`echo (.+) > (\S+)`", outcome.err).groups()
    Path(name).write_text(f"{text}\n")
    assert explorer.compute("permute", a="a.npy", order=name, device="cpu")[0].tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize("name", ["1.npy", "2024-01.csv", "x", "./1"])
def test_a_missing_file_is_not_taken_for_values(command, name):
    assert "Check the path" in command("run scale --a", name).err


@pytest.mark.parametrize("flags", ["--size 10,000", "--size 1,024", "--m 16,384", "--batch 1,000,000", "--seed 1,000"])
def test_commas_between_thousands_in_one_number(command, flags):
    outcome = command(f"run gemm {flags}")
    assert (outcome.status, "no commas between thousands" in outcome.err) == (2, True)


def test_what_may_be_one_number_or_two_gets_both_fixes(command):
    message = command("plan gemm --size 128,256").err
    assert "between thousands" in message
    assert "gpu-explorer sweep gemm --size 128,256" in message


@pytest.mark.parametrize("verb", ["run", "plan", "dashboard"])
def test_several_values_point_to_sweep(verb):
    for name, arguments in [
        ("gemm", {"size": [64, 128]}),
        ("gemm", {"m": range(8, 32, 8), "n": (8, 16)}),
        ("gemm", {"k": np.array([8, 16])}),
        ("gemm", {"size": "8:64:x2"}),
        ("gemm", {"dtype": ["float32", "float64"]}),
        ("gemm", {"cache": ["cold", "warm"]}),
        ("fft", {"shape": [(8, 8), (16, 16)]}),
    ]:
        assert "use explorer.sweep" in rejection(getattr(explorer, verb), name, **arguments)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("gemm", {"size": [8, "many"]}), ("gemm", {"size": [8]}), ("fft", {"shape": [8, 8], "axes": [0, -2]})],
)
def test_no_sweep_is_suggested_that_would_not_help(name, arguments):
    assert "sweep" not in rejection(explorer.run, name, **arguments)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [("gemm", "size", (8, 16)), ("gemm", "dtype", ("float32", "float64")), ("fft", "shape", ((4, 4), (8, 8)))],
)
def test_a_tuple_in_a_sweep_points_to_a_list(name, key, value):
    assert f"use a list: {key}=[" in rejection(explorer.sweep, name, **{key: value})


@pytest.mark.parametrize(
    "flags",
    [
        "gemm --size 64-512",
        "gemm --m 64..512",
        "gemm --n 8,64-512",
        "gemm --k 64-512:x2",
        "gemm --alpha 0.5-2",
        "fft --shape 8x8-64x64",
    ],
)
def test_a_range_in_another_spelling_gets_the_syntax(command, flags):
    outcome = command(f"sweep {flags}")
    assert (outcome.status, "START:END:STEP" in outcome.err) == (2, True)


def test_a_minus_within_a_number_is_no_range():
    swept = explorer.sweep("scale", size=2, alpha="1e-3,1-2j,-1", dtype="complex64", device="cpu")
    assert [result.params["alpha"] for result in swept] == [0.001, [1, -2], -1]


def test_an_archive_or_mapping_lists_its_names(tmp_path):
    arrays = {"left": A, "right": A}
    np.savez(tmp_path / "both.npz", **arrays)
    scipy.io.savemat(tmp_path / "both.mat", arrays)
    with np.load(tmp_path / "both.npz") as archive:
        for value in (archive, arrays, scipy.io.loadmat(tmp_path / "both.mat")):
            for function in (explorer.run, explorer.compute, explorer.sweep):
                assert "archive or mapping, which holds 'left', 'right'." in rejection(function, "scale", a=value)
    assert "empty archive or mapping" in rejection(explorer.run, "scale", a={})


def test_equally_near_names_are_all_guessed(command):
    assert "Did you mean 'gemm' or 'gemv'?" in command("run gem").err
    assert "Did you mean 'gemm'?" in command("run gemmm").err
    assert "Did you mean 'trans_a' or 'trans_b'?" in rejection(explorer.run, "gemm", trans="T")


def test_compute_offers_only_the_options_that_it_takes():
    def offered(function):
        return set(rejection(function, "gemm", a=A, b=A, out=A).partition("Choose from: ")[2].rstrip(".").split(", "))

    assert offered(explorer.run) - offered(explorer.compute) == {"extra", "check", "cache"}


@pytest.mark.parametrize("name", ["matmul", "dot", "mm", "np.matmul", "MatMul"])
def test_a_function_name_for_a_matrix_product_points_to_gemm(command, name):
    outcome = command(f"run {name}")
    assert (outcome.status, "'gemm'" in outcome.err) == (2, True)
    for function in (explorer.run, explorer.compute, explorer.plan, explorer.sweep):
        with pytest.raises(explorer.ExplorerError, match="'gemm'") as caught:
            function(name, a=A, b=A)
        assert caught.value.code == "unknown_name"


@pytest.mark.parametrize(
    ("name", "suggested"),
    [
        ("einsum", {"gemm", "gemv", "gram", "chain"}),
        *((name, set()) for name in ("solve", "svd", "eigh", "inv", "spmv")),
    ],
)
def test_what_is_not_covered_gets_no_guess_by_spelling(command, name, suggested):
    outcome = command(f"run {name}")
    assert (outcome.status, "not cover" in outcome.err) == (2, True)
    assert {known for known in catalog() if repr(known) in outcome.err} == suggested
