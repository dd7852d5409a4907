"""Operands that are not uploads: a notebook's arrays and files, and the files that --files offers."""

import os

import numpy as np
import psutil
import pytest
import scipy.io

import explorer
from explorer.cli import main
from explorer.server import allowed_files, launch
from tests.ui.inputs.helpers import A, B, facts, give, npy, pick, picker, sources


def test_arrays_and_files_from_the_notebook_are_in_the_pickers(tmp_path, device):
    np.savetxt(tmp_path / "b.txt", B)
    array = np.where(A == 1, np.inf, A)
    if device == "cuda":
        import cupy

        array = cupy.asarray(A)
    ui = explorer.dashboard("gemm", a=array, b=tmp_path / "b.txt", c=None, device=device)
    try:
        (tmp_path / "b.txt").unlink()
        assert sources(ui.wait()) == ["array", "b.txt"]
        assert ">11</td>" in facts(ui, "a")
        assert ("1 infinite value" in facts(ui, "a")) == (device == "cpu")
        ui.page.inputs.switch.press("generate")
        assert sources(ui.wait()) == ["generated"] * 2
    finally:
        ui.close()


def test_server_files_are_offered_and_closing_leaves_nothing(tmp_path, monkeypatch):
    scipy.io.savemat(tmp_path / "both.mat", {"A": A, "B": B})
    np.save(tmp_path / "b.npy", B)
    np.save(tmp_path / "private.npy", B)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    allowed_files.offer([str(tmp_path / "b.npy")])
    ui = explorer.dashboard("gemm", a=tmp_path / "both.mat", b=B, device="cpu")
    try:
        with pytest.raises(explorer.ExplorerError, match="once a is ready"):
            ui.wait()
        inputs = ui.page.inputs
        assert [label for label, _ in picker(ui, "b").source.widget.options[1:]] == [
            "b.npy",
            "both.mat",
            "your array b",
        ]
        pick(picker(ui, "a").variable, "A")
        pick(picker(ui, "b").source, "b.npy")
        assert sources(ui.wait()) == ["both.mat:A", "b.npy"]
        np.testing.assert_array_equal(ui.result.output, A @ B)
        give(ui, "b", str(tmp_path / "private.npy"), npy(2 * B))  # a name is only a name
        np.testing.assert_array_equal(ui.result.output, 2 * A @ B)
        stored, reader = inputs.model.operands["b"].choice.source.path, inputs.model.loader.worker().pid
    finally:
        ui.close()
    assert not stored.exists()
    assert not psutil.pid_exists(reader)
    assert (tmp_path / "b.npy").exists()


@pytest.mark.parametrize("command", [[], ["lab"]])
def test_the_flag_takes_several_files_and_rejects_others(tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    served = []
    monkeypatch.setattr(
        launch, f"serve_{'lab' if command else 'dashboard'}", lambda *_: served.append(allowed_files.offered())
    )
    for name in ("a.npy", "b c.csv"):
        (tmp_path / name).touch()
    assert main([*command, "--files", "a.npy", "b c.csv", "--no-browser"]) == 0
    assert main(command) == 0
    assert served == [{name: tmp_path / name for name in ("a.npy", "b c.csv")}, {}]
    (tmp_path / "empty").mkdir()
    for name, words in (("absent.npy", "There is no file"), ("", "There is no file"), ("empty", "has no file that")):
        assert main([*command, "--files", name]) == 2
        assert words in capsys.readouterr().err
