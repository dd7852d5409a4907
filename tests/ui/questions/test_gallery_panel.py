"""The gallery and a question's answer, driven through their widgets with a real worker."""

import plotly.graph_objects as go
import pytest

import explorer
from explorer import questions
from explorer.questions import recording
from explorer.report import html_tables
from explorer.ui.questions.panel import Gallery
from tests.ui.helpers import ask, box, text


def test_the_gallery_offers_every_question(ui):
    assert all(question.text in text(ui.page.gallery.widget) for question in questions.gallery())


def test_a_question_sets_the_controls_and_each_of_its_runs_can_be_shown(ui, device):
    answer, panel_widget = ask(ui, "blocks"), ui.page.answer.widget
    assert answer.text in text(panel_widget)
    assert all(note in text(panel_widget) for note in answer.notes)
    assert [result.device.kind for result in answer.results] == [device] * 2
    assert (ui.result, box(ui, "m").value, box(ui, "batch").value) == (answer.results[0], "2", "8")
    first = ui.page.charts["output"].plot.spec
    panel_widget.press("run:1")
    assert (ui.result, box(ui, "m").value, box(ui, "batch").value) == (answer.results[1], "16", "1")
    assert not ui.session.state.busy
    assert ui.page.charts["output"].plot.spec != first
    assert all(go.Figure(panel.plot.figure).data for panel in ui.page.charts.values())


def test_a_slider_leaves_the_question_and_closing_it_goes_back(ui):
    ask(ui, "blocks")
    ui.page.answer.widget.press("close")
    assert ui.wait().params["m"] == 48
    ui.session.ask("blocks")
    ui.session.wait(lambda state: state.mode.runs, 120)
    box(ui, "batch").value = "3"  # while it may still be running
    assert (ui.wait().params["m"], ui.result.params["batch"], ui.result.question) == (2, 3, None)
    assert "gx-hidden" in ui.page.answer.widget._dom_classes


def test_a_question_neither_takes_the_users_settings_nor_leaves_its_own(ui):
    ui.session.load("fft", {"shape": (24,)})
    ask(ui, "streaming")
    ui.page.form.experiment.widget.value = "fft"
    assert ui.session.state.arguments == {"shape": (24,)}


def test_a_cancelled_question_says_so_and_run_asks_it_again(ui):
    with ui.session.lock:
        ui.session.ask("blocks")
        ui.page.run_bar.cancel.click()
    ui.wait()
    assert "did not finish" in text(ui.page.answer.widget)
    ui.page.run_bar.run.click()
    ui.wait()
    assert ui.session.state.mode.answer.text in text(ui.page.answer.widget)


def test_a_rejected_run_is_part_of_the_answer_and_no_fault(ui):
    ask(ui, "gram")
    ui.page.answer.widget.press("run:1")
    assert {method.status for method in ui.result.methods} == {"skipped"}
    assert not ui.page.notice.widget.value
    assert all(panel.plot.figure is None and panel.plot.message for panel in ui.page.charts.values())
    assert 'side="outer"' in ui.page.tabs["Code"].snippet.text.replace("'", '"')


@pytest.mark.parametrize("action", ["ask:nothing", "run:7", "close", "", None, ["ask:beta"], {"a": 1}])
def test_a_press_that_is_not_on_offer_does_nothing(ui, action):
    before = ui.session.state
    for widget in (ui.page.gallery.widget, ui.page.answer.widget):
        widget.press(action)
    assert ui.session.state is before


def test_a_recording_is_labelled_runs_nothing_and_gives_way_to_a_run(ui, device, tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "SHIPPED", tmp_path / "recording.jsonl")
    recording.write(recording.SHIPPED, [ask(ui, "blocks")])
    gallery = Gallery(ui.session)
    gallery.use_recording()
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


@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.parametrize("question", questions.gallery(), ids=lambda question: question.name)
def test_every_recorded_run_fills_the_panels_with_no_gpu(ui, question):
    ui.session.ask(question.name, recorded=True)
    for position, result in enumerate(recording.replay(question.name).results):
        ui.page.answer.widget.press(f"run:{position}")
        assert ui.result is result
        assert not ui.page.notice.widget.value
        code = explorer.code(result)
        assert ui.page.tabs["Code"].snippet == next((s for s in code if s.title.startswith("Python, with")), code[0])
        assert all(tip.text in text(ui.page.tabs["Advice"].widget) for tip in result.advice)
        roofline, listing = ui.page.tabs["Roofline"], ui.page.tabs["Kernels"].widget
        for panel in (*ui.page.charts.values(), roofline.roof, roofline.bounds):
            assert bool(go.Figure(panel.plot.figure).data) == any(method.time for method in result.methods)
        for method in (method for method in result.methods if method.kernels):
            listing.press(f"expand:{method.name}")
            assert all("".join(html_tables.kernel_row(kernel)) in text(listing) for kernel in method.kernels)
            listing.press(f"expand:{method.name}")
