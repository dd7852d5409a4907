"""The Sweep tab, driven from Python, with a real worker."""

import re
import time

import numpy as np
import plotly.graph_objects as go
import psutil
import pytest

import explorer
from explorer.experiments import catalog
from explorer.sweeps import grid
from explorer.ui.share import exports
from explorer.ui.state.history_recorder import HistoryRecorder
from explorer.ui.sweep.controller import SweepController
from explorer.ui.sweep.defaults import ValueRange
from explorer.ui.sweep.panel import SweepPanel
from tests.hostile import H100
from tests.ui.browserless import tell
from tests.ui.helpers import text


@pytest.fixture
def tab(ui):
    with ui.session.lock:
        ui.page.sweep.cancel()
    return ui.page.tabs.open("Sweep")


def choose(tab, *axes):
    for row, (name, listed) in zip(tab.form.rows, [*axes, ("", "")], strict=False):
        row.name.widget.value = name
        row.spacing.widget.value = "list"
        row.boxes["listed"].widget.value = listed


def finish(ui):
    controller = ui.page.sweep
    ui.session.wait(lambda state: controller.phase != "running" and not state.busy, 240)
    return controller


def sizes(controller):
    return [result.sweep.point["size"] for result in controller.series.results]


def stall_at(size, marker):
    """A method that hangs at one size, for as long as a file exists."""

    def stalling(a, b):
        while a.shape[0] == size and marker.exists():
            time.sleep(0.05)
        return a @ b

    marker.touch()
    return {"stalling": stalling}


def start_stalling(ui, tab, marker):
    ui.session.change(extra=stall_at(24, marker), method="stalling")
    ui.wait()
    choose(tab, ("size", "16, 24, 32"))
    tab.bar.press("start")
    controller = ui.page.sweep
    ui.session.wait(lambda _: controller.progress.done == 1 and "stalling" in controller.progress.stage, 120)
    return controller


def test_curves_grow_skip_what_does_not_fit_and_load_a_clicked_point(ui, tab, device):
    ui.session.change(alpha="2")
    choose(tab, ("size", "16, 32, 4000000"))
    tab.bar.press("start")
    controller = ui.page.sweep
    ui.session.wait(lambda _: tab.charts and tab.charts[0].plot.figure and controller.series, 120)
    finish(ui)
    assert (controller.phase, sizes(controller)) == ("done", [16, 32, 4_000_000])
    assert {(r.device.kind, r.params["alpha"]) for r in controller.series.results} == {(device, 2)}
    assert "size=4000000" in tab.omissions.value
    assert controller.series.results[2].methods[0].reason[:20] in tab.omissions.value
    assert ("With transfers, the GPU" in tab.findings.value) == (device == "cuda")
    for chart in tab.charts[:3]:
        assert go.Figure(chart.plot.figure).data

    plot = tab.charts[0].plot
    number, trace = next((n, t) for n, t in enumerate(plot.figure["data"]) if "customdata" in t)
    methods = [method for result in controller.series.results[:2] for method in result.methods]
    assert trace["y"][:2] == [method.time.median_s for method in methods if method.title == trace["name"]]
    tell(plot, {"trace": number, "point": 1})
    assert [ui.wait().params[name] for name in ("m", "n", "k", "alpha")] == [32, 32, 32, 2]
    assert ui.page.form.fields.controls["k"].box.widget.value == "32"


def test_two_parameters_give_a_heatmap_whose_cells_load(ui, tab):
    ui.session.change(method=ui.result.default)
    choose(tab, ("m", "8, 16"), ("dtype", "float32, float64"))
    tab.bar.press("start")
    finish(ui)
    plot = tab.charts[0].plot
    (trace,) = go.Figure(plot.figure).data
    assert (trace.type, [len(row) for row in trace.z]) == ("heatmap", [2, 2])
    for nonsense in ({"trace": 9, "point": [0, 0]}, {"trace": 0, "point": "x"}, {"trace": 0, "point": 0}, {}):
        tell(plot, nonsense)
    assert not ui.session.state.busy
    tell(plot, {"trace": 0, "point": [1, 0]})
    assert [ui.wait().params[name] for name in ("m", "n", "dtype")] == [8, 48, "float64"]
    tab.picker.widget.value = "Best method's curves"
    assert [t["name"] for t in plot.figure["data"] if "name" in t] == ["dtype=float32", "dtype=float64"]


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_the_cpu_and_a_gpu_keep_their_own_curves(ui, tab):
    choose(tab, ("size", "16, 32"), ("device", "cpu, cuda"))
    tab.bar.press("start")
    names = {result.device.name for result in finish(ui).series.results}
    assert {trace["name"] for trace in tab.charts[0].plot.figure["data"] if "name" in trace} == names
    assert len(names) == 2


def test_a_slider_interrupts_a_sweep_which_then_goes_on(ui, tab):
    ui.session.change(method=ui.result.default)
    choose(tab, ("size", "16, 24, 32"))
    tab.bar.press("start")
    controller = ui.page.sweep
    ui.session.wait(lambda _: controller.progress.done >= 1, 120)
    first = controller.series.results[0]
    ui.session.change(m=20, dtype="float64")
    assert ui.wait().params["m"] == 20
    assert sizes(finish(ui)) == [16, 24, 32]
    assert controller.series.results[0] == first
    assert {result.params["dtype"] for result in controller.series.results} == {"float32"}


@pytest.mark.parametrize("fault", ["cancel", "side bar", "kill"])
def test_a_stopped_sweep_keeps_its_points_and_the_history_and_resumes(ui, tab, tmp_path, fault):
    recorder, run_bar = ui.page.recorder, ui.page.run_bar
    controller = start_stalling(ui, tab, tmp_path / "stall")
    before = {entry: entry.read() for entry in recorder.history.entries()[:3]}
    assert "Sweep · 1" in ui.page.tabs.widget.titles
    if fault == "kill":
        psutil.Process(ui.session.runner.worker().pid).kill()
    elif fault == "cancel":
        tab.bar.press("cancel")
    else:
        assert (run_bar.cancel.disabled, "Sweeping" in run_bar.status.value) == (False, True)
        run_bar.cancel.click()
        assert "Cancelled after" in tab.bar.value
        assert "Cancelled." in run_bar.status.value
    assert sizes(finish(ui)) == [16]
    assert ("The worker" if fault == "kill" else "Cancelled after 1 of 3") in tab.bar.value
    assert run_bar.cancel.disabled
    assert "Sweep" in ui.page.tabs.widget.titles
    assert {entry: entry.read() for entry in before} == before
    assert {entry.kind for entry in before} == {"run", "sweep"}

    (tmp_path / "stall").unlink()
    tab.bar.press("resume")
    assert not run_bar.cancel.disabled
    assert (finish(ui).phase, sizes(controller)) == ("done", [16, 24, 32])
    assert recorder.latest.read() == list(controller.series.results)
    assert (run_bar.cancel.disabled, "Done." in run_bar.status.value) == (True, True)


def test_cancel_stops_a_run_and_the_sweep_that_waits_for_it(ui, tab, tmp_path):
    controller = start_stalling(ui, tab, tmp_path / "stall")
    ui.session.change(m=24)
    assert controller.paused
    ui.page.run_bar.cancel.click()
    assert (finish(ui).phase, ui.session.state.phase) == ("cancelled", "cancelled")
    assert ui.page.run_bar.cancel.disabled


def test_closed_tabs_are_not_built_and_another_device_stops_a_sweep(tmp_path):
    ui = explorer.dashboard("gemm", size=16, device="auto", method="stalling", extra=stall_at(24, tmp_path / "stall"))
    try:
        ui.wait()
        controller = ui.page.sweep
        with ui.session.lock:
            controller.start({"size": ["24"]})
        assert not {"Sweep", "History"} & set(ui.page.tabs.panels)
        ui.session.use_device("cpu")
        assert (ui.wait().device.kind, controller.phase, controller.resumable) == ("cpu", "cancelled", False)
    finally:
        ui.close()


def test_ranges_are_counted_as_they_are_typed_and_bad_ones_are_explained(ui, tab):
    choose(tab, ("size", ""))
    row = tab.form.rows[0]
    for spacing, step, words in [("geometric", "2", "10, 20, 40"), ("linear", "15", "10, 25, 40")]:
        row.spacing.widget.value = spacing
        for part, typed in {"start": "10", "end": "40", "step": step}.items():
            row.boxes[part].widget.value = typed
        assert f"3 points: </b>size = {words}<" in tab.bar.value
    row.boxes["end"].widget.value = "<i>"
    assert "&lt;i&gt;&#39; is not a number" in tab.bar.value
    assert "disabled" in tab.bar.value


@pytest.mark.parametrize(
    ("name", "listed", "words"),
    [
        ("size", "abc", "abc"),
        ("size", "16, 0", "size must"),
        ("m", "8, 2.5", "2.5"),
        ("alpha", "1, two", "two"),
        ("dtype", "float32, float7", "float7"),
    ],
)
def test_a_value_that_cannot_be_used_is_explained_and_cannot_be_started(ui, tab, name, listed, words):
    choose(tab, (name, listed))
    assert words in re.search(r'gx-message">([^<]*)', tab.bar.value)[1]
    assert "disabled" in tab.bar.value
    tab.bar.press("start")
    assert ui.page.sweep.phase != "running"


@pytest.mark.parametrize("name", ["cache", "device"])
def test_an_unknown_cache_or_device_is_rejected(tab, monkeypatch, name):
    choose(tab, ("size", "16"))
    monkeypatch.setattr(tab.form.rows[1], "range", ValueRange(name, listed="abc"))  # the CPU's menu offers neither
    with pytest.raises(explorer.ExplorerError, match=f"{name} must be one of .*'abc'"):
        tab.form.axes()


def test_a_sweep_that_fails_before_its_first_point_offers_no_resume(ui, tab):
    with ui.session.lock:
        ui.page.sweep.start({"dtype": ["float32", "float7"]})
    assert finish(ui).phase == "failed"
    assert "float7" in tab.bar.value
    assert "resume" not in tab.bar.actions


def test_opening_an_old_sweep_leaves_the_running_one_running(ui, tab, tmp_path):
    old = ui.page.recorder.add("sweep", H100[:2])
    controller = start_stalling(ui, tab, tmp_path / "stall")
    listing, own = ui.page.tabs.open("History").listing, ui.page.recorder.latest
    assert "running1 of 3 points" in text(listing)
    assert f"remove:{own.key}" not in listing.actions
    listing.press(f"open:{old.key}")
    assert (controller.phase, sizes(controller)) == ("running", [16, 128])
    assert "still running" in tab.bar.value
    assert set(tab.bar.actions) == {"back", "cancel"}
    (tmp_path / "stall").unlink()
    assert (finish(ui).phase, sizes(controller)) == ("done", [16, 128])
    tab.bar.press("back")
    assert sizes(controller) == [16, 24, 32]
    assert "Finished 3 of 3" in tab.bar.value


def reloaded(ui):
    """The Sweep tab of a new page, which has only the history's files to go by."""
    controller = SweepController(ui.session, HistoryRecorder(), None)
    return controller, SweepPanel(ui.session, controller)


@pytest.mark.parametrize(
    ("experiment", "arguments", "axes"),
    [
        ("gemm", {"size": 8, "dtype": "complex64", "alpha": "1+2j", "check": False}, {"m": ["4", "5", "6"]}),
        ("fft", {"shape": "8x4", "axes": (0, 1), "memory_limit": np.int64(10**9)}, {"seed": ["1", "2", "3"]}),
    ],
)
def test_an_unfinished_sweep_says_so_after_a_reload_and_resumes(ui, tab, experiment, arguments, axes):
    ui.session.load(experiment, arguments)
    ui.session.change(method=ui.wait().default)
    ui.wait()
    with ui.session.lock:
        ui.page.sweep.start(axes)
    whole, entry = finish(ui).series.results, ui.page.recorder.latest
    assert reloaded(ui)[0].series is None
    entry.write(whole[:1])  # as a cancellation leaves it
    ui.session.load("gemm", {"size": 48, "check": "auto"})
    ui.wait()

    controller, panel = reloaded(ui)
    panel.show(ui.session.state)
    assert "unfinished sweep from the history, with 1 of 3 points" in panel.bar.value
    assert "unfinished1 of 3 points" in text(ui.page.tabs.open("History").listing)
    (group,) = exports.result_sets(ui.session.state, controller, ui.page.recorder)["sweep"].read()
    assert "1 of 3 points" in group.text
    controller.load(controller.series.results[0])
    assert ui.session.state.arguments.get("memory_limit") == ("1000000000" if "memory_limit" in arguments else None)
    panel.bar.press("resume")
    ui.session.wait(lambda _: controller.phase != "running", 120)
    assert (controller.phase, controller.unfinished, entry.read()[0]) == ("done", "", whole[0])
    assert [result.sweep for result in entry.read()] == [result.sweep for result in whole]


def test_a_reloaded_sweep_does_not_resume_without_the_users_function_or_on_another_device(ui, tab, tmp_path):
    start_stalling(ui, tab, tmp_path / "stall")
    tab.bar.press("cancel")
    entry = ui.page.recorder.latest

    def bar():
        _, panel = reloaded(ui)
        panel.show(ui.session.state)
        return panel.bar

    assert "does not keep your own inputs (stalling)" in bar().value
    assert "resume" not in bar().actions

    entry.write_plan(entry.plan.replace(user_inputs=(), options={"a": str(tmp_path / "private.npy")}))
    edited = bar()
    edited.press("resume")
    assert "Unknown parameter &#39;a&#39;" in edited.value

    entry.write([result.replace(device=result.device.replace(name="Their GPU")) for result in entry.read()])
    assert "It can resume only on Their GPU." in bar().value
    assert "resume" not in bar().actions


@pytest.mark.parametrize("experiment", catalog())
def test_every_proposal_is_a_sweep_that_can_run(ui, tab, experiment):
    ui.session.set_live(False)
    ui.session.load(experiment, {})
    row = tab.form.rows[0]
    for _, name in row.name.widget.options:
        row.name.widget.value = name
        for spacing in ["list"] if row.spacing.widget.disabled else ["geometric", "linear", "list"]:
            row.spacing.widget.value = spacing
            values = tab.form.axes()
            assert 1 <= len(values[name]) <= 16, (name, spacing)
            assert len(grid.expand(experiment, values)) == len(values[name]), (name, spacing)
