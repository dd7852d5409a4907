"""Questions, advice, the roofline, kernels and code, driven through their widgets with a real worker."""

import html
import re

import plotly.graph_objects as go
import pytest

import explorer
from explorer import questions
from explorer.analysis import advice
from explorer.questions import recording
from explorer.report import html_tables
from explorer.ui.questions.panel import Gallery


def text(widget):
    return html.unescape(re.sub(r"<[^>]*>", "", widget.value))


def ask(ui, name):
    ui.page.gallery.widget.press("here")
    ui.page.gallery.widget.press(f"ask:{name}")
    ui.wait()
    assert ui.session.state.failure is None
    return ui.session.state.inquiry.answer


def box(ui, name):
    return ui.page.form.fields.controls[name].box.widget


def test_the_gallery_offers_every_question(ui):
    assert all(question.text in text(ui.page.gallery.widget) for question in questions.gallery())


def test_a_question_sets_the_controls_and_each_of_its_runs_can_be_shown(ui, device):
    answer, card = ask(ui, "blocks"), ui.page.answer.widget
    assert answer.text in text(card)
    assert all(note in text(card) for note in answer.notes)
    assert [result.device.kind for result in answer.results] == [device] * 2
    assert (ui.result, box(ui, "m").value, box(ui, "batch").value) == (answer.results[0], "2", "8")
    first = ui.page.charts["output"].plot.spec
    card.press("run:1")
    assert (ui.result, box(ui, "m").value, box(ui, "batch").value) == (answer.results[1], "16", "1")
    assert not ui.session.state.busy
    assert ui.page.charts["output"].plot.spec != first
    assert all(go.Figure(panel.plot.figure).data for panel in ui.page.charts.values())


def test_a_slider_leaves_the_question_and_closing_it_goes_back(ui):
    ask(ui, "blocks")
    ui.page.answer.widget.press("close")
    assert ui.wait().params["m"] == 48
    ui.session.ask("blocks")
    ui.session.wait(lambda state: state.inquiry.runs, 120)
    box(ui, "batch").value = "3"  # while it may still be running
    assert (ui.wait().params["m"], ui.result.params["batch"], ui.result.question) == (2, 3, None)
    assert "gx-hidden" in ui.page.answer.widget._dom_classes


def test_a_question_neither_takes_the_users_settings_nor_leaves_its_own(ui):
    ui.session.load("fft", {"shape": (24,)})
    ask(ui, "streaming")
    ui.page.form.experiment.widget.value = "fft"
    assert ui.session.state.arguments == {"shape": (24,)}


def test_a_cancelled_question_says_so_and_run_asks_it_again(ui):
    with ui.session.runner.lock:
        ui.session.ask("blocks")
        ui.page.run_bar.cancel.click()
    ui.wait()
    assert "did not finish" in text(ui.page.answer.widget)
    ui.page.run_bar.run.click()
    ui.wait()
    assert ui.session.state.inquiry.answer.text in text(ui.page.answer.widget)


def test_a_refused_run_is_part_of_the_answer_and_no_fault(ui):
    ask(ui, "gram")
    ui.page.answer.widget.press("run:1")
    assert {method.status for method in ui.result.methods} == {"skipped"}
    assert not ui.page.notice.widget.value
    assert all(panel.plot.figure is None and panel.plot.message for panel in ui.page.charts.values())
    assert 'side="outer"' in ui.page.tabs["Code"].snippet.text.replace("'", '"')


@pytest.mark.parametrize("action", ["ask:nothing", "run:7", "close", "", None, ["ask:beta"], {"a": 1}])
def test_a_press_that_is_not_on_offer_does_nothing(ui, action):
    before = ui.session.state
    for board in (ui.page.gallery.widget, ui.page.answer.widget):
        board.press(action)
    assert ui.session.state is before


def test_advice_is_tried_measured_and_undone(ui):
    ui.session.load("fft", {"shape": (262_139,)})
    before = ui.wait()
    board = ui.page.tabs.open("Advice").widget
    assert f"Advice · {len(before.advice)}" in ui.page.tabs.widget.titles
    assert all(tip.text in text(board) for tip in before.advice)
    ui.session.set_live(False)
    board.press("try:fft_length")
    after = ui.wait()
    assert after.params["shape"] == [262_144]
    assert advice.gain(before, after) in text(board)
    ui.session.set_live(True)
    board.press("undo")
    assert ui.wait().params == before.params
    assert "gx-trial" not in board.value


def test_advice_for_earlier_settings_cannot_be_tried(ui):
    ui.session.load("fft", {"shape": (262_139,)})
    ui.wait()
    board = ui.page.tabs.open("Advice").widget
    ui.session.set_live(False)
    box(ui, "shape").value = "64"
    board.press("try:fft_length")
    assert (ui.session.state.attempt, ui.session.state.busy) == (None, False)


@pytest.mark.gpu
def test_advice_can_move_the_job_to_the_cpu():
    ui = explorer.dashboard("scale", size=64, device="cuda")
    try:
        before = ui.wait()
        board = ui.page.tabs.open("Advice").widget
        board.press("try:transfers")
        assert ui.wait().device.kind == "cpu"
        assert advice.gain(before, ui.result) in text(board)
    finally:
        ui.close()


@pytest.mark.parametrize(("experiment", "unit"), [("gemm", "FLOP/s"), ("permute", "B/s")])
def test_the_roofline_shows_the_verdict_the_methods_and_earlier_runs(ui, experiment, unit):
    panel = ui.page.tabs.open("Roofline")
    for size in (48, 96):
        ui.session.load(experiment, {"size": size})
        result = ui.wait()
    assert text(panel.verdict.widget) == result.limit.verdict
    figure = go.Figure(panel.roof.plot.figure)
    assert sum(trace.mode == "markers" for trace in figure.data) > sum(bool(m.time) for m in result.methods)
    assert "Other runs" in [trace.name for trace in figure.data]
    assert all(tick.endswith(unit) for tick in figure.layout.yaxis.ticktext)
    assert go.Figure(panel.ceilings.plot.figure).data


def test_kernels_are_listed_on_a_gpu_and_explained_on_a_cpu(ui, device):
    shown = text(ui.page.tabs["Kernels"].widget)
    launched = [kernel for method in ui.result.methods for kernel in method.kernels[:6]]
    assert bool(launched) == (device == "cuda") == ("ran on the CPU" not in shown)
    assert all("".join(html_tables.kernel_row(kernel)) in shown for kernel in launched)


def test_the_code_follows_the_method_the_file_and_the_settings(ui):
    panel = ui.page.tabs.open("Code")
    for method in (method.name for method in ui.result.methods if method.status != "skipped"):
        panel.widget.press(f"method:{method}")
        for snippet in explorer.code(ui.result, method):
            panel.widget.press(f"file:{snippet.title}")
            assert panel.snippet == snippet
            assert text(panel.widget).endswith(snippet.text)
    panel.widget.press(f"file:{explorer.code(ui.result)[0].title}")
    box(ui, "m").value = "37"
    assert explorer.code(ui.wait(), method)[0] == panel.snippet
    assert "37" in panel.snippet.text


def test_a_tab_that_is_not_open_is_not_drawn(ui):
    code = ui.page.tabs.open("Code").widget
    ui.page.tabs.open("Breakdown")
    before = code.value
    box(ui, "m").value = "41"
    ui.wait()
    assert code.value == before
    ui.page.tabs.widget.selected_index = ui.page.tabs.widget.titles.index("Code")
    assert code.value != before


def test_a_users_names_stay_text(ui):
    ui.session.change(extra={"<img src=x>": lambda a, b: a @ b})
    ui.wait()
    code = ui.page.tabs["Code"].widget
    code.press("method:<img src=x>")
    assert "<img src=x>" in text(code)
    for shown in (code.value, ui.page.tabs["Kernels"].widget.value, ui.page.tabs["Roofline"].roof.plot.spec):
        assert "<img" not in shown


def test_a_memory_limit_can_be_typed_and_cleared(ui):
    limit = ui.page.form.fields.options.memory.widget
    limit.value = "1kB"
    assert "does not fit" in ui.page.notice.widget.value
    limit.value = ""
    assert "memory_limit" not in ui.session.state.arguments


def test_a_recording_is_labelled_runs_nothing_and_gives_way_to_a_run(ui, device, tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "SHIPPED", tmp_path / "recording.jsonl")
    recording.write(recording.SHIPPED, [ask(ui, "blocks")])
    gallery = Gallery(ui.session)
    gallery.prefer()
    assert [action for action in gallery.widget.actions if action.startswith("ask:")] == ["ask:blocks"]
    gallery.widget.press("ask:blocks")
    assert ui.result.recording
    assert not ui.session.state.busy
    label = recording.label(ui.result)
    assert all(label in text(part) for part in (gallery.widget, ui.page.answer.widget, ui.page.header.note))
    assert all(go.Figure(panel.plot.figure).data for panel in ui.page.charts.values())
    ui.session.set_live(False)
    box(ui, "batch").value = "3"
    assert label in text(ui.page.header.note)  # it is still on screen, dimmed
    ui.page.run_bar.run.click()
    assert not ui.wait().recording
    assert "ecording" not in text(ui.page.header.note)
    assert ui.page.charts["output"].heading.value == "Result"


def test_a_saved_result_can_be_viewed_before_the_device_is_open():
    stored = explorer.run("gemm", size=20, dtype="complex64", alpha=1 + 2j, device="cpu")
    ui = explorer.dashboard("fft", device="cpu")
    try:
        ui.session.view(stored)
        assert ui.wait() is stored
        assert (box(ui, "m").value, box(ui, "alpha").value) == ("20", "1+2j")
        assert "Saved run" in text(ui.page.header.note)
        ui.page.run_bar.run.click()
        assert ui.wait() is not stored
        assert ui.result.params == stored.params
    finally:
        ui.close()


@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.parametrize("question", questions.gallery(), ids=lambda question: question.name)
def test_every_recorded_run_fills_the_panels_with_no_gpu(ui, question):
    ui.session.ask(question.name, recorded=True)
    for position, result in enumerate(recording.replay(question.name).results):
        ui.page.answer.widget.press(f"run:{position}")
        assert ui.result is result
        assert not ui.page.notice.widget.value
        assert ui.page.tabs["Code"].snippet == explorer.code(result)[0]
        assert all(tip.text in text(ui.page.tabs["Advice"].widget) for tip in result.advice)
        roofline, listing = ui.page.tabs["Roofline"], ui.page.tabs["Kernels"].widget
        for panel in (*ui.page.charts.values(), roofline.roof, roofline.ceilings):
            assert bool(go.Figure(panel.plot.figure).data) == any(method.time for method in result.methods)
        for method in (method for method in result.methods if method.kernels):
            listing.press(f"fold:{method.name}")
            assert all("".join(html_tables.kernel_row(kernel)) in text(listing) for kernel in method.kernels)
            listing.press(f"fold:{method.name}")
