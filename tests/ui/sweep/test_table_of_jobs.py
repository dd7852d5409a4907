"""A table of jobs in the Sweep tab, with a real worker."""

import pytest

from explorer.analysis.grouping import split
from explorer.ui.sweep.controller import SweepController
from tests.hostile import require_only_text
from tests.ui.browserless import upload
from tests.ui.helpers import text

TABLE = b"Name;M;N;Count;Alpha\n<img src=x>;8;16;3;\nbad;x;8;1;\nhead;4;4;1;0,5\nagain;8;16;1;\n"


@pytest.fixture
def tab(ui):
    panel = ui.page.tabs.open("Sweep")
    yield panel
    panel.bar.press("close")


def finish(ui, controller):
    ui.session.wait(lambda state: controller.phase != "running" and not state.busy, 240)
    assert (controller.phase, controller.unfinished) == ("done", "")
    results = sorted(controller.series.results, key=lambda result: result.row.number)
    return [[result.params[name] for name in ("m", "n", "k", "alpha")] for result in results if result.best]


def test_a_table_is_run_ranked_repeated_and_resumed(ui, tab):
    ui.session.change(alpha="2")
    upload(tab.form.upload, "layers.csv", TABLE)
    assert "layers.csv, 4 rows: m, n, alpha from the table" in text(tab.bar)
    tab.bar.press("start")
    controller, recorder, expected = ui.page.sweep, ui.page.recorder, [[8, 16, 48, 2], [4, 4, 48, 0.5], [8, 16, 48, 2]]
    assert finish(ui, controller) == expected
    ui.session.wait(lambda _: "The 3 rows that were timed take" in tab.ranking.value, 30)
    assert "line 3 (bad): m must be a whole number" in text(tab.ranking)
    require_only_text(tab.ranking.value)
    entry = next(entry for entry in recorder.history.entries() if entry.kind == "sweep")
    assert recorder.unfinished(entry) == ""

    tab.ranking.press("row:2")
    assert [ui.wait().params[name] for name in ("m", "n", "k", "alpha")] == expected[1]

    (series,), _ = split(entry.read())
    with ui.session.lock:
        controller.open(entry, series)
        controller.repeat()
    assert finish(ui, controller) == expected

    entry.write(series.results[:1])
    reloaded = SweepController(ui.session, recorder, ui.page._temp)
    with ui.session.lock:
        reloaded.open_unfinished(entry)
        assert reloaded.unfinished == "1 of 4 points"
        reloaded.resume()
    assert finish(ui, reloaded) == expected
    assert (len(entry.read()), len(split(entry.read())[0])) == (4, 1)


def test_a_file_that_is_no_table_is_explained_and_can_be_closed(ui, tab):
    upload(tab.form.upload, "matrix.csv", b"1,2\n3,4\n")
    assert "matrix.csv cannot be read as a table of jobs" in text(tab.bar)
    tab.bar.press("close")
    assert "size = " in text(tab.bar)
