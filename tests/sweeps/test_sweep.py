"""What sweeps, in which order, and what a sweep does with its output file."""

import errno
import tempfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import explorer
from explorer.analysis import grouping
from explorer.core import units
from explorer.core.errors import Cancelled, WriteError
from explorer.experiments import catalog
from explorer.io import store
from explorer.sweeps import grid, runner

QUICK = {"device": "cpu", "method": "blas"}


def values_of(experiment="gemm", **arguments):
    return [point.values for point in grid.expand(experiment, arguments)]


def test_lists_are_combined_with_the_last_changing_fastest(device):
    results = list(explorer.sweep("gemv", m=8, n=[8, 16], dtype=["float32", np.float64], device=device))
    expected = [(8, "float32"), (8, "float64"), (16, "float32"), (16, "float64")]
    assert [(r.params["n"], r.params["dtype"]) for r in results] == expected
    assert [tuple(r.sweep.point.values()) for r in results] == expected
    assert all(r.best and r.output is None and r.device.kind == device for r in results)


@pytest.mark.parametrize("values", [[4, 8], range(4, 9, 4), np.array([4.0, 8.0]), "4:8:x2", ["4", 4, 8.0]])
def test_what_sweeps(values):
    assert values_of(n=values) == [{"n": 4}, {"n": 8}]


def test_a_tuple_is_one_value_and_operands_and_methods_never_sweep():
    assert values_of("fft", shape=(4, 8)) == [{}]
    assert values_of("fft", shape=[(4, 8), "16x2", 32]) == [{"shape": [4, 8]}, {"shape": [16, 2]}, {"shape": [32]}]
    assert values_of(a=[[1, 2], [3, 4]], b=[[1], [2]], method=["blas", "numpy"], device="cuda:0") == [{}]
    assert values_of(alpha="1+2j,0.5", dtype="complex64") == [{"alpha": [1, 2]}, {"alpha": 0.5}]
    assert values_of(device="cpu,cuda:1") == [{"device": "cpu"}, {"device": "cuda:1"}]


@pytest.mark.parametrize("name", catalog())
def test_every_experiment_sweeps_over_size_and_says_so(name, tmp_path):
    results = list(explorer.sweep(name, size=[4, 8], device="cpu", out=tmp_path / "r.jsonl"))
    assert [(r.sweep.point, bool(r.best)) for r in results] == [({"size": 4}, True), ({"size": 8}, True)]
    assert all(np.all(np.equal(results[1].params[sized], 8)) for sized in results[1].sweep.sized)
    assert [r.to_dict() for r in explorer.load(tmp_path / "r.jsonl")] == [r.to_dict() for r in results]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"n": []}, "between 1 and"),
        ({"n": range(10**30)}, "between 1 and"),
        ({"n": [8, "many"]}, "whole number"),
        ({"n": [8, 0]}, "at least 1"),
        ({"size": [8, True]}, "whole number"),
        ({"dtype": ["float32", "float33"]}, "float33"),
        ({"m": range(1, 200), "n": range(1, 200)}, "39,601 points"),
        ({"nn": [8, 16]}, "Did you mean 'n'"),
        ({"a": np.eye(2), "b": np.eye(2), "n": [2, 3]}, "contradicts"),
        ({"n": [8], "device": ["cpu", "tpu"]}, "device must be"),
        ({"n": [8], "device": "cpu", "method": "cublas"}, "cannot run here"),
        ({"n": [8], "out": 3}, "3 is not a file"),
    ],
)
def test_bad_input_is_rejected_before_anything_runs(arguments, words):
    with pytest.raises(explorer.ExplorerError, match=words):
        explorer.sweep("gemm", **arguments)


def test_a_point_that_does_not_fit_is_skipped_with_its_reason(device):
    huge, small = explorer.sweep("gemm", size=[10**6, 8], device=device)
    assert {(method.status, method.skip_code) for method in huge.methods} == {("skipped", "out_of_memory")}
    assert all("TB" in method.reason for method in huge.methods)
    assert (huge.best, huge.params["k"], huge.device.kind) == (None, 10**6, device)
    assert "TB" in repr(huge)
    assert small.best


def test_values_that_do_not_go_together_are_skipped():
    results = list(explorer.sweep("gemm", size=4, alpha=[1, 1j], dtype=["float32", "complex64"], **QUICK))
    assert [r.best for r in results] == ["blas", "blas", None, "blas"]
    assert (results[2].params["alpha"], results[2].params["dtype"]) == ([0, 1], "float32")
    assert results[2].methods[0].skip_code == "rejected"
    assert "complex" in results[2].methods[0].reason


def resumed(out, **arguments):
    steps = []
    list(runner.execute(grid.expand("gemm", QUICK | arguments), steps.append, out=out))
    return [step.resumed for step in steps if step.result]


def test_a_sweep_resumes_whatever_the_spelling(tmp_path):
    out = tmp_path / "r.jsonl"
    assert resumed(out, size=[4, 8]) == [False, False]
    before = out.read_bytes()
    assert resumed(out, size="4:16:x2", dtype="f4") == [True, True, False]
    assert resumed(out, m=[8], n=8, k=8) == [True]
    assert out.read_bytes().startswith(before)
    assert len(explorer.load(out)) == 3


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"method": "numpy"}, {"check": "none"}, {"extra": {"mine": np.matmul}}], ids=str
)
def test_another_job_is_not_taken_for_a_saved_one(tmp_path, change):
    assert resumed(tmp_path / "r.jsonl", size=[4]) + resumed(tmp_path / "r.jsonl", size=[4], **change) == [False] * 2


def test_a_changed_operand_is_not_taken_for_the_saved_one(tmp_path):
    out, file, a = tmp_path / "r.jsonl", tmp_path / "a.npy", np.eye(3)
    flags = []
    for value in (1, 1, 2):
        a[2, 2] = value
        np.save(file, a)
        flags += resumed(out, a=file, b=np.ones((3, 2))[:, ::2], alpha=[1])
    assert flags == [False, True, False]


def test_another_devices_results_are_not_resumed(tmp_path):
    (result,) = explorer.sweep("gemm", size=[4], **QUICK)
    store.append(tmp_path / "r.jsonl", result.replace(device=result.device.replace(name="Another processor")))
    assert resumed(tmp_path / "r.jsonl", size=[4]) == [False]


def test_a_skipped_point_is_tried_again_but_saved_once(tmp_path):
    assert resumed(tmp_path / "r.jsonl", size=[10**6]) + resumed(tmp_path / "r.jsonl", size=[10**6]) == [False] * 2
    assert len(explorer.load(tmp_path / "r.jsonl")) == 1


def test_a_failed_method_is_tried_again_and_the_same_failure_is_saved_once(tmp_path):
    out, needed = tmp_path / "r.jsonl", tmp_path / "needed"
    arguments = {"size": [4], "method": ["blas", "mine"], "extra": {"mine": lambda a, b: (needed.stat(), a @ b)[1]}}
    assert resumed(out, **arguments) + resumed(out, **arguments) == [False, False]
    needed.touch()
    assert resumed(out, **arguments) + resumed(out, **arguments) == [False, True]
    assert [result.methods[1].status for result in explorer.load(out)] == ["failed", "ok"]


def test_an_edited_function_is_measured_again(tmp_path):
    out = tmp_path / "r.jsonl"
    versions = [lambda a, b: a @ b, lambda a, b: a @ b, lambda a, b: b @ a, lambda a, b: a @ b]
    flags = [resumed(out, size=[4], method="mine", extra={"mine": function})[0] for function in versions]
    assert flags == [False, True, False, False]
    assert [result.methods[0].status for result in explorer.load(out)] == ["ok", "wrong", "ok"]


def test_what_a_function_itself_changes_is_not_an_edit(tmp_path):
    calls = []
    arguments = {"method": "mine", "extra": {"mine": lambda a, b: calls.append(1) or a @ b}}
    assert resumed(tmp_path / "r.jsonl", size=[4, 5], **arguments) == [False, False]
    assert calls
    assert resumed(tmp_path / "r.jsonl", size=[4, 5, 6], **arguments) == [True, True, False]


def test_a_point_that_another_sweep_saves_meanwhile_is_saved_once(tmp_path):
    out, steps = tmp_path / "r.jsonl", []

    def observe(step):
        steps.append(step)
        if step.stage.startswith("size=4: Timing") and not out.exists():
            resumed(out, size=[4, 5])

    list(runner.execute(grid.expand("gemm", QUICK | {"size": [4, 5, 6]}), observe, out=out))
    assert [step.resumed for step in steps if step.result] == [False, True, False]
    assert [result.params["m"] for result in explorer.load(out)] == [4, 5, 6]


def test_a_read_only_file_gives_a_finished_sweep_and_rejects_any_other(tmp_path, monkeypatch):
    def read_only(**_):  # permissions would not stop root
        raise OSError(errno.EROFS, "Read-only file system")

    resumed(out := tmp_path / "r.jsonl", size=[4, 10**6], extra={"mine": np.matmul})
    monkeypatch.setattr(tempfile, "TemporaryFile", read_only)
    assert resumed(out, size=[4, 10**6], extra={"mine": np.matmul}) == [True, True]
    for sizes, function in (([4, 5], np.matmul), ([4], np.add)):
        with pytest.raises(WriteError, match="Read-only"):
            next(explorer.sweep("gemm", size=sizes, extra={"mine": function}, out=out, **QUICK))


def test_close_values_get_different_labels():
    results = list(explorer.sweep("gemm", size=[4, 5], alpha=[1.0000001, 1.0000002], **QUICK))
    assert [curve.label for curve in grouping.curves(results, "size")] == ["alpha=1.0000001", "alpha=1.0000002"]
    values = [1.0, 0.1, 1e6, 1234567.0, 1e-50, [1.0, -2.0], [0.5, 1.0000001]]
    assert " ".join(map(units.setting, values)) == "1 0.1 1e+06 1234567 1e-50 1-2j 0.5+1.0000001j"


@given(st.complex_numbers(allow_nan=False, allow_infinity=False))
def test_a_setting_reads_back_exactly(z):
    assert (float(units.setting(z.real)), complex(units.setting([z.real, z.imag]))) == (z.real, z)


def test_progress_rises_and_cancel_keeps_the_finished_points(tmp_path):
    steps = []

    def observe(step):
        steps.append(step)
        if step.stage.startswith("size=6: Timing"):
            raise Cancelled

    with pytest.raises(Cancelled):
        list(runner.execute(grid.expand("gemm", QUICK | {"size": [4, 5, 6, 7]}), observe, out=tmp_path / "r.jsonl"))
    assert [r.params["m"] for r in explorer.load(tmp_path / "r.jsonl")] == [4, 5]
    assert [(step.done, step.total, step.fraction) for step in steps if step.result] == [(1, 4, 0.25), (2, 4, 0.5)]
    assert [step.fraction for step in steps] == sorted(step.fraction for step in steps)
