"""Long jobs show their progress, and the side bar's Cancel stops them."""

import explorer
from tests.ui.browserless import listen


def test_progress_and_cancel(device):
    steps = {"cpu": 50_000, "cuda": 5_000_000}[device]
    ui = explorer.dashboard("expm_product", n=200, steps=steps, method="interpolated", check="none", device=device)
    fractions = set()

    def advancing(state):
        if state.progress.method == "interpolated":
            fractions.add(state.progress.fraction)
        return len(fractions) >= 3

    try:
        ui.session.wait(lambda state: state.estimate is not None, 120)
        ui.session.run()
        ui.session.wait(advancing, 120)
        assert len(fractions) >= 3
        ui.page.run_bar.cancel.click()
        ui.session.wait(lambda state: not state.busy, 60)
        assert ui.session.state.phase == "cancelled"
    finally:
        ui.close()


def test_cancel_stops_a_question(ui):
    ui.session.ask(next(iter(explorer.ask())))
    assert not ui.page.run_bar.cancel.disabled
    ui.page.run_bar.cancel.click()
    ui.wait()
    assert (ui.session.state.phase, ui.session.state.mode.answer) == ("cancelled", None)


def test_cancel_stops_the_output_that_is_being_computed_for_an_export(ui):
    share, cancel = ui.page.share, ui.page.run_bar.cancel
    sent = listen(share.download)
    with ui.session.lock:  # so that it cannot end first
        share.on_message("export")
        share.on_message("output.npy")
        assert (cancel.disabled, "Computing the output" in ui.page.run_bar.status.value) == (False, True)
        cancel.click()
    assert (cancel.disabled, share.menus.notice) == (True, "")
    ui.session.run()
    ui.wait()
    assert sent == []
