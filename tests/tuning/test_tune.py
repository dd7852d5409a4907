"""Tuning and picking, on a real device."""

import json
import logging
import math
import time
from dataclasses import replace

import numpy as np
import pytest

import explorer
from explorer import tuning
from explorer.cli import main
from explorer.core.errors import Cancelled
from explorer.devices import list_gpus, open_device
from explorer.engine import profiles
from explorer.experiments import Plan, catalog, find
from explorer.experiments.common.families import Draw
from explorer.tuning.measure import candidates, measure
from tests.harness import checked

GRAM = find("gram")


@pytest.fixture
def small_families(monkeypatch, quick_peaks):
    """Only gram is tuned, on thirty small problems."""

    def small(draw):
        return Draw({"rows": draw.size(50, 500), "cols": draw.choice(3, 8), "dtype": "float32"})

    for experiment in catalog().values():
        monkeypatch.setattr(experiment, "families", {"small": small} if experiment is GRAM else {})
    monkeypatch.setattr("explorer.tuning.survey._MOST_PROBLEMS", 30)
    monkeypatch.setattr("explorer.tuning.processes.count_for", lambda props: 1)  # others would not see these changes


def changed(name, change):
    """gram's methods, of which one passes its output through `change`."""

    def wrapped(method):
        def prepare(problem, device):
            plan = method.prepare(problem, device)
            return Plan(lambda a: change(plan(a)))

        return replace(method, prepare=prepare)

    return tuple(wrapped(method) if method.name == name else method for method in GRAM.methods)


def slowed(out):
    for _ in range(100):
        out = out.copy()
    time.sleep(0.001 * isinstance(out, np.ndarray))
    return out


def one_wrong_element(out):
    out[-1, 0] += 0.01 * abs(out).max()
    return out


def unwritten(out):
    out[0, 0] = np.nan
    return out


def overflowing(out):
    out[0, 0] = np.inf
    return out


def failing(out):
    raise RuntimeError("no such kernel")


def test_the_command_tunes_every_experiment_and_resets(device, tmp_path, capsys):
    assert main(["tune", "--device", device, "--seconds", "2", "--out", str(tmp_path / "mine.json")]) in (0, 1)
    profile = profiles.read(tmp_path / "mine.json")
    assert [warning for warning in profile.warnings if "Another process" not in warning] == []
    assert profile == profiles.defaults_for(open_device(device).properties).profile
    assert profile.peaks.flops_per_s["float32"] > 1e8
    assert len(profile.transfers) == 8 * (device == "cuda")
    assert json.loads((tmp_path / "mine.json").read_text("utf-8"))["format"] == 1
    assert "Peaks: memory" in capsys.readouterr().out
    assert main(["tune", "--device", device, "--reset"]) == 0
    assert capsys.readouterr().out.startswith("Deleted")
    assert profiles.defaults_for(open_device(device).properties).profile != profile


def test_tuning_moves_the_default_away_from_a_slow_method(device, small_families, monkeypatch):
    a = open_device(device).to_device(np.ones((200, 3), np.float32))
    before = explorer.prepare("gram", a=a, device=device).method
    monkeypatch.setattr(GRAM, "methods", changed(before, slowed))
    profile = explorer.tune(device=device, seconds=3600)  # ample, so that the thirty problems end the run
    assert (30 if device == "cpu" else 15) <= profile.families[0].problems <= 30  # a GPU may skip half
    assert explorer.prepare("gram", a=a, device=device).method != before
    result = checked("gram", device, a=a)
    assert (result.tuning.source, result.tuning.created) == ("tuned", profile.created)
    assert f"The default is {result.default}, by your profile of" in str(result)
    explorer.tune(device=device, reset=True)
    assert explorer.prepare("gram", a=a, device=device).method == before


def test_the_summary_counts_only_the_problems_from_before_the_first_rough_fit(small_families, monkeypatch):
    """The later ones are chosen for being close calls, so they would understate the speed-ups."""
    stages = []
    monkeypatch.setattr(tuning, "_ROUGH_FITS_AT", (0, 0))
    profile = tuning.tune(lambda event: stages.append(event.stage), "cpu", 3600)
    assert "Checked and timed 30 problems" in stages
    assert profile.families[0].problems == 1


@pytest.mark.parametrize("fault", [one_wrong_element, unwritten, overflowing, failing])
@pytest.mark.parametrize("name", ["gemm", "syrk"])
def test_a_faulty_method_is_reported_and_not_timed(device, name, fault, monkeypatch):
    monkeypatch.setattr(GRAM, "methods", changed(name, fault))
    on, problem = open_device(device), GRAM.describe({"rows": 300, "cols": 8}, {})
    with on.active():
        methods = [method for method in candidates(problem, on.properties) if not method.emulated]
        found = measure(problem, methods, GRAM.generate(problem, on), on)
    assert list(found.faults) == [name]
    assert [method for method, seconds in found.seconds.items() if seconds == math.inf] == [name]


def test_an_only_candidate_is_checked_too(monkeypatch):
    cpu, problem = open_device("cpu"), GRAM.describe({"rows": 300, "cols": 8}, {})
    found = measure(problem, changed("gemm", one_wrong_element)[:1], GRAM.generate(problem, cpu), cpu)
    assert list(found.faults) == ["gemm"]


def test_the_command_exits_with_1_after_a_wrong_method(small_families, monkeypatch, capsys):
    monkeypatch.setattr(GRAM, "methods", changed("gemm", one_wrong_element))
    assert main(["tune", "--device", "cpu"]) == 1
    assert "Warning: The gram method gemm had a fault" in capsys.readouterr().out
    assert explorer.plan("gram", device="cpu").default != "gemm"


@pytest.mark.parametrize("stage", ["Measuring", "Checked", "Learning"])
def test_an_interrupted_tuning_keeps_the_earlier_profile(small_families, data_folder, stage):
    def interrupt(event):
        if event.stage.startswith(stage):
            raise Cancelled

    tuning.tune(None, "cpu")
    (path,) = (data_folder / "tuning").iterdir()
    before = path.read_bytes()
    with pytest.raises(Cancelled):
        tuning.tune(interrupt, "cpu", 5)
    assert [(file, file.read_bytes()) for file in path.parent.iterdir()] == [(path, before)]


def test_prepare_stores_a_pick_that_later_calls_follow(device, monkeypatch):
    a = open_device(device).to_device(np.arange(600, dtype=np.float32).reshape(200, 3) % 5)
    before = explorer.prepare("gram", a=a, device=device).method
    monkeypatch.setattr(GRAM, "methods", changed(before, slowed))
    plan = explorer.prepare("gram", a=a, device=device, tune=True)
    assert plan.method != before
    assert (plan(a) == a.T @ a).all()
    tuning.reload()  # as in another program
    result = checked("gram", device, rows=200, cols=3)
    assert (result.default, result.tuning.source) == (plan.method, "pick")
    assert explorer.plan("gram", rows=201, cols=3, device=device).default == before


def test_a_pick_with_emulation_allowed_applies_where_nothing_emulates(monkeypatch):
    monkeypatch.setattr(GRAM, "methods", changed("gemm", slowed))
    assert explorer.prepare("gram", a=np.ones((200, 3)), device="cpu", tune=True, emulate=True).method != "gemm"


def test_tuning_ends_the_note_on_picks_that_no_longer_apply(small_families):
    props = open_device("cpu").properties
    profiles.store.writable_path(profiles.records.Picks, props).write_text("{")
    assert "is damaged" in profiles.notes(props)[0]
    explorer.tune(device="cpu")
    assert profiles.notes(props) == ()


def test_a_pick_that_is_slower_in_a_whole_call_is_not_stored(monkeypatch):
    monkeypatch.setattr(GRAM, "methods", changed("syrk", slowed))
    assert "stays the default" in tuning.pick(None, "gram", {"device": "cpu"}, "syrk")
    assert explorer.plan("gram", device="cpu").default == "gemm"


def test_a_damaged_file_gets_a_note_in_a_result_and_one_line_in_the_log(device, caplog):
    props = open_device(device).properties
    profiles.store.writable_path(profiles.Profile, props).write_text("{")
    assert any("is damaged" in note for note in checked("gram", device).notes)
    with caplog.at_level(logging.WARNING, "explorer"):
        for n in (2, 3):
            assert explorer.compute("gram", a=np.ones((n, 1)), device=device) == n
    assert caplog.text.count("is damaged") == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: explorer.tune(device="cpu", seconds=0), "seconds must be a number from 1"),
        (lambda: explorer.tune(device="cpu", seconds="long"), "seconds must be a number from 1"),
        (lambda: explorer.tune(device="cpu", seconds=math.nan), "seconds must be a number from 1"),
        (lambda: explorer.tune(device="gpu"), "device must be"),
        (lambda: explorer.tune(device="cpu", out="no/such/folder.json"), "there is no folder"),
        (lambda: explorer.tune(device="cpu", out="other.json"), "which would be lost"),
        (lambda: explorer.tune(device="cpu", out="p.json", reset=True), "reset measures nothing"),
        (lambda: explorer.prepare("gram", a=np.eye(2), method="syrk", tune=True), "cannot be combined with method"),
        (lambda: explorer.prepare("gram", tune=True), "needs your operands"),
        (lambda: explorer.prepare("gram", a=np.eye(2), tune="no"), "tune must be True or False"),
    ],
)
def test_bad_arguments_are_rejected_before_any_work(call, message, tmp_path, monkeypatch, data_folder):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.json").write_text("{}")
    with pytest.raises(explorer.ExplorerError, match=message):
        call()
    assert list(data_folder.rglob("*.json")) == []


def test_a_data_folder_that_cannot_be_written_is_rejected_before_any_work(data_folder):
    data_folder.write_text("a file")
    with pytest.raises(explorer.ExplorerError, match="GPU_EXPLORER_DATA"):
        explorer.tune(device="cpu")
    assert explorer.plan("gram", device="cpu").default == "gemm"


@pytest.mark.skipif(bool(list_gpus()), reason="There is a GPU to tune.")
def test_the_cpu_is_not_tuned_in_place_of_a_missing_gpu():
    with pytest.raises(explorer.ExplorerError, match="There is no GPU to tune"):
        explorer.tune()
