"""Uploads are read once, in a worker that can be cancelled or lost, and within limits."""

import time

import numpy as np
import psutil

from explorer.core import units
from explorer.ui.inputs import model
from explorer.ui.widgets import file_transfer
from tests.ui.browserless import upload
from tests.ui.inputs.helpers import HOSTILE, A, B, facts, give, markup, npy, picker


def test_a_file_is_read_once_and_not_by_the_pages_process(ui, inputs, monkeypatch):
    monkeypatch.setattr("explorer.io.matrices.reader._identify", None)
    give(ui, "a", "a.npy", npy(A))
    give(ui, "b", "b.npy", npy(B))
    for operand in "ab":
        inputs.model.operands[operand].choice.source.path.unlink()
    ui.session.change(alpha=2)
    np.testing.assert_array_equal(ui.wait().output, 2 * A @ B)


def test_the_limit_is_stated_and_a_larger_file_is_sent_to_the_command(ui, inputs):
    assert file_transfer.LIMIT >= 200 << 20
    assert units.size(file_transfer.LIMIT) in markup(ui)
    upload(picker(ui, "a").upload, "vast.npy", b"", size=file_transfer.LIMIT + 1)
    assert "gpu-explorer --files" in picker(ui, "a").upload.message


def test_a_lost_file_worker_is_reported_beside_the_operand_and_replaced(ui, inputs):
    give(ui, "a", "a.npy", npy(A))
    reader = psutil.Process(inputs.model.loader.worker().pid)
    reader.suspend()
    upload(picker(ui, "b").upload, "b.npy", npy(B))
    assert "Reading" in facts(ui, "b")
    inputs.switch.press("generate")
    ui.session.change(m=24)
    ui.session.wait(lambda state: not state.busy, 120)
    assert ui.result.params["m"] == 24  # the page is alive meanwhile
    worker = inputs.model.loader.worker()
    reader.kill()
    # It never saw the file, so a new reader gets it. Kill that one too, while it is still starting.
    while (second := worker.pid) in (None, reader.pid):
        time.sleep(0.005)
    psutil.Process(second).kill()
    ui.wait()
    assert "Cannot read b.npy. The worker was killed" in facts(ui, "b")
    np.testing.assert_array_equal(give(ui, "b", "b.npy", npy(B)).output, A @ B)


def test_cancel_stops_every_reading_and_each_can_be_started_again(ui, inputs):
    run_bar = ui.page.run_bar
    with ui.session.lock:  # so that neither can end first
        upload(picker(ui, "a").upload, f"{HOSTILE}.npy", npy(A))
        upload(picker(ui, "b").upload, "b.npy", npy(B))
        assert (run_bar.cancel.disabled, "Reading &lt;img" in run_bar.status.value) == (False, True)
        run_bar.cancel.click()
    ui.wait()
    assert ui.session.state.outdated
    assert (run_bar.cancel.disabled, "Cancelled." in run_bar.status.value) == (True, True)
    for operand in "ab":
        assert "was cancelled" in facts(ui, operand)
        picker(ui, operand).facts.press("reread")
    np.testing.assert_array_equal(ui.wait().output, A @ B)
    assert run_bar.cancel.disabled


def test_old_uploads_are_removed(ui, inputs):
    for number in range(model.SPARE_UPLOADS + 3):
        upload(picker(ui, "a").upload, f"{number}.npy", npy(A + number))
    ui.wait()
    operand = inputs.model.operands["a"]
    assert operand.array[0, 0] == number
    assert len(list(operand.choice.source.path.parent.iterdir())) == model.SPARE_UPLOADS + 1
