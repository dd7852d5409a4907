"""The widgets, driven from Python, with a real worker."""

import os
import signal
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import plotly.graph_objects as go
import psutil
import pytest

import explorer
from explorer.core import units
from explorer.core.records import DeviceInfo
from explorer.engine import pipeline
from explorer.experiments import catalog
from explorer.ui.layout.header import Header, device_choices
from explorer.ui.results.charts import SamplesPanel
from explorer.ui.settings.controls import slider_stops
from explorer.ui.state import session
from explorer.ui.state.model import RunState
from explorer.ui.widgets.basic import walk


def control(ui, name):
    return ui.page.form.fields.controls[name]


def enter(ui, name, text):
    control(ui, name).box.widget.value = text


def sizes(result):
    return [result.params[name] for name in "mnk"]


def words(widget):
    return " ".join(part.value for part in walk(widget) if type(part).__name__ == "HTML")


def dimmed(panel):
    return "gx-outdated" in panel.widget._dom_classes


def start_stuck_run(ui):
    ui.session.change(extra={"stuck": lambda a, b: time.sleep(600)})
    ui.session.wait(lambda state: "stuck" in state.stage, 120)


@pytest.mark.parametrize("experiment", catalog())
def test_every_experiment_fills_every_panel(ui, device, experiment):
    ui.page.form.experiment.widget.value = experiment
    result = ui.wait()
    assert ui.session.state.failure is None
    assert (result.experiment, result.device.kind) == (experiment, device)
    assert set(ui.page.form.fields.controls) == {field.name for field in catalog()[experiment].fields}
    for panel in [*ui.page.charts.values(), ui.page.tabs["Breakdown"]]:
        assert go.Figure(panel.plot.figure).data
        assert not dimmed(panel)
    best = next(method for method in result.methods if method.name == result.best)
    assert units.seconds(best.time.median_s) in ui.page.summary.headline.value
    assert all(method.name in words(ui.page.tabs["Methods"].widget) for method in result.methods)


def test_a_slider_runs_the_job_with_no_one_waiting_on_it(ui):
    control(ui, "m").slider.widget.value = 64
    deadline = time.monotonic() + 120
    while sizes(ui.result) != [64] * 3 and time.monotonic() < deadline:
        time.sleep(0.02)
    assert sizes(ui.result) == [64] * 3
    assert control(ui, "k").box.widget.value == "64"


def test_an_exact_size_is_not_rounded_to_the_slider(ui):
    ui.page.form.fields.square.widget.value = False
    enter(ui, "n", "63")
    assert sizes(ui.wait()) == [48, 63, 48]
    assert control(ui, "n").slider.widget.value == 64
    ui.page.form.fields.square.widget.value = True
    assert sizes(ui.wait()) == [48] * 3


@pytest.mark.parametrize("slip", ["0", "-4", "1,024", "8x8", "many"])
def test_a_refused_size_leaves_the_sizes_linked(ui, slip):
    enter(ui, "m", slip)
    assert ui.session.state.failure.parameter == "m"
    assert ui.page.form.fields.square.widget.value
    enter(ui, "m", "2e1")
    assert sizes(ui.wait()) == [20] * 3


def test_emptying_a_linked_size_returns_them_all_to_their_defaults(ui):
    enter(ui, "n", "")
    assert sizes(ui.wait()) == sizes(explorer.plan("gemm", device="cpu"))
    assert ui.page.form.fields.square.widget.value


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_a_run_names_one_cache_from_its_first_sample(device, cache):
    arguments = {"size": 32, "cache": cache, "device": device}
    snapshots = []
    final = pipeline.execute("gemm", arguments, snapshots.append)
    run, panel, captions = RunState.empty("gemm", arguments), SamplesPanel(), set()
    for snapshot in snapshots:
        run = run.merged(snapshot)
        if run.result:
            captions.add(panel.chart(run, run.result)[1].split(" · ")[1])
    assert captions == {f"{final.conditions.cache} cache"}


def test_scalars_choices_and_the_batch_reach_the_job(ui):
    control(ui, "dtype").menu.widget.value = "complex64"
    enter(ui, "alpha", "1+2j")
    control(ui, "beta").slider.widget.value = 0.5
    control(ui, "batch").slider.widget.value = 3
    params = ui.wait().params
    assert [params[name] for name in ("dtype", "alpha", "beta", "batch")] == ["complex64", [1, 2], 0.5, 3]
    assert control(ui, "alpha").box.widget.value == "1+2j"
    output = ui.page.charts["output"]
    first = output.plot.spec
    output.picker.widget.value = 2
    assert output.plot.spec != first


def test_a_shape_has_a_slider_for_each_dimension(ui):
    ui.session.load("fft", {})
    enter(ui, "shape", "16x20")
    control(ui, "shape").sliders[1].widget.value = 32
    assert ui.wait().params["shape"] == [16, 32]
    assert "dB" in ui.page.charts["output"].plot.spec


def test_rapid_moves_end_on_the_last_and_no_stale_result_lands(ui):
    landed = []

    def watch(state):
        if not state.outdated and "m" in state.arguments:
            landed.append(state.run.result.params["m"] == state.arguments["m"])

    ui.session.subscribe(watch)
    for size in [16, 20, 24, 28] * 50 + [40]:
        control(ui, "m").slider.widget.value = size
        time.sleep(0.002)
    assert sizes(ui.wait()) == [40] * 3
    assert landed
    assert all(landed)


@pytest.mark.parametrize("text", ["<img src=x>", "-4", "1.5", "1e999", "9" * 40])
def test_a_bad_size_gets_a_message_and_the_last_result_stays(ui, text):
    before = ui.result
    enter(ui, "m", text)
    assert ui.wait() is before
    assert dimmed(ui.page.summary)
    assert ui.page.run_bar.run.disabled
    assert "gx-bad" in ui.page.notice.widget.value
    assert "<img" not in words(ui.page.widget)
    enter(ui, "m", "32")
    assert sizes(ui.wait()) == [32] * 3
    assert not ui.page.notice.widget.value


def test_a_refusal_is_shown_beside_its_control(ui):
    enter(ui, "alpha", "two")
    assert ui.session.state.failure.message in words(control(ui, "alpha").widget).replace("&#39;", "'")
    assert control(ui, "alpha").box.widget.value == "two"


def test_a_job_that_does_not_fit_is_never_started(ui):
    enter(ui, "m", "2000000")
    assert ui.session.state.phase == "idle"
    assert "does not fit" in ui.page.notice.widget.value
    assert units.size(ui.session.state.plan.device_bytes) in ui.page.run_bar.estimate.value


@pytest.mark.parametrize("why", ["slow", "not live"])
def test_a_job_can_wait_for_run(ui, monkeypatch, why):
    if why == "slow":
        monkeypatch.setattr(session, "LIVE_LIMIT_S", 0.0)
    else:
        ui.page.run_bar.live.widget.value = False
    enter(ui, "m", "40")
    assert sizes(ui.wait()) == [48] * 3
    assert "Press Run" in ui.page.run_bar.status.value
    ui.page.run_bar.run.click()
    assert sizes(ui.wait()) == [40] * 3


def test_unticked_methods_do_not_run(ui):
    default = ui.result.default
    for name, tick in ui.page.form.fields.options.methods.items():
        if name != default:
            tick.widget.value = False
    assert [method.name for method in ui.wait().methods if method.time] == [default]


def test_with_no_check_the_error_panel_says_why_it_is_empty(ui):
    ui.page.form.fields.options.menus["check"].widget.value = "none"
    ui.wait()
    plot = ui.page.charts["error"].plot
    assert plot.figure is None
    assert "checking is off" in plot.message


def test_own_arrays_set_the_sizes_and_own_functions_race(ui):
    a, b = np.arange(12.0).reshape(3, 4), np.arange(20.0).reshape(4, 5)
    extra = {"<i>mine": lambda a, b: a @ b, "off": lambda a, b: a @ b + 1}
    ui.session.load("gemm", {"a": a, "b": b, "extra": extra})
    result = ui.wait()
    np.testing.assert_array_equal(result.output, a @ b)
    assert {m.name: m.status for m in result.methods if m.name in extra} == {"<i>mine": "ok", "off": "wrong"}
    assert control(ui, "n").box.widget.value == "5"
    assert control(ui, "n").slider.widget.disabled
    assert ui.page.charts["error"].picker.widget.value == "off"
    assert "off: wrong" in ui.page.summary.warnings.value
    assert "<i>mine" not in words(ui.page.widget)
    enter(ui, "alpha", "2")
    assert ui.wait().params["alpha"] == 2


def test_cancel_stops_a_job_that_does_not_listen(ui):
    start_stuck_run(ui)
    ui.page.run_bar.cancel.click()
    ui.wait(30)
    assert "Cancelled" in ui.page.run_bar.status.value
    ui.session.change("extra", m=24)
    assert ui.wait().params["m"] == 24


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_killed_worker_is_reported_and_the_next_run_works(ui):
    start_stuck_run(ui)
    os.kill(ui.session.runner.worker.pid, signal.SIGKILL)
    ui.wait()
    assert "worker was killed" in ui.page.notice.widget.value
    ui.session.change("extra", m=24)
    assert ui.wait().params["m"] == 24
    assert not ui.page.notice.widget.value


def test_another_device_gets_a_new_worker_and_close_ends_it(device):
    ui = explorer.dashboard("gemm", size=16, device=device)
    try:
        ui.wait()
        first = ui.session.runner.worker.pid
        ui.session.use_device("cpu")
        assert ui.wait().device.kind == "cpu"
        second = ui.session.runner.worker.pid
    finally:
        ui.close()
    assert first != second
    assert not psutil.pid_exists(first)
    assert not psutil.pid_exists(second)
    assert ui.result.best


def test_a_missing_card_is_an_error_on_the_page():
    ui = explorer.dashboard(device="cuda:99")
    try:
        assert ui.wait() is None
        assert "cuda:99" in ui.page.notice.widget.value
    finally:
        ui.close()


@pytest.mark.parametrize(("experiment", "arguments"), [("gem", {}), ("gemm", {"dtpye": "float16"})])
def test_bad_arguments_are_refused_at_once_and_leave_no_worker(experiment, arguments):
    before = psutil.Process().children()
    with pytest.raises(explorer.ExplorerError, match="Did you mean"):
        explorer.dashboard(experiment, **arguments)
    assert psutil.Process().children() == before


def test_like_cards_are_told_apart_in_the_picker():
    charts = tuple(DeviceInfo(kind="cuda", name="A100", index=index) for index in range(2))
    assert device_choices(charts) == [("0: A100", "cuda:0"), ("1: A100", "cuda:1"), ("CPU", "cpu")]


def test_with_several_cards_the_header_offers_them_and_passes_on_the_choice(ui):
    chosen, state = [], ui.session.state
    header = Header(SimpleNamespace(use_device=chosen.append))
    header.show(replace(state, gpus=()))
    assert "gx-hidden" in header.picker.widget._dom_classes
    header.show(replace(state, gpus=tuple(DeviceInfo(kind="cuda", name="A100", index=i) for i in range(2))))
    assert ("gx-hidden" in header.picker.widget._dom_classes, chosen) == (False, [])
    header.picker.widget.label = "1: A100"
    assert chosen == ["cuda:1"]


def test_the_slider_stops_at_round_sizes():
    assert slider_stops(20) == (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20)
    assert slider_stops(3000)[-6:] == (1280, 1536, 1792, 2048, 2560, 3000)
