"""Sweeps, links, comparisons and downloads in Chromium, and the report with no server at all."""

import numpy as np
import pytest

import explorer
from explorer.io.history import History, to_jsonl
from tests.hostile import H100, HOSTILE, with_hostile_text

pytestmark = pytest.mark.browser


def shows(page, shape):
    page.locator(".gx-grid .gx-caption", has_text=shape).first.wait_for()
    page.locator(".gx-stage", has_text="Done").wait_for()


def sweep(page, sizes):
    page.locator(".gx-axis-listed input").first.fill(sizes)
    page.locator(".gx-sweep-status", has_text=f"size = {sizes[:2]}").wait_for()
    page.get_by_role("button", name="Start sweep").click()


def download(page, action, path):
    page.get_by_role("button", name="Export").click()
    with page.expect_download() as arriving:
        page.locator(f'[data-action="{action}"]').click()
    arriving.value.save_as(path)
    return path


def test_from_a_sweep_to_a_link_a_comparison_and_a_report(serve, page, tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_EXPLORER_DATA", str(tmp_path / "data"))
    server, faults = serve(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.goto(f"{server.link}&experiment=gemm&m=900&n=700&k=1&data=constant")
    shows(page, "900×700")
    output = np.load(download(page, "output.npy", tmp_path / "output.npy"))  # more than one chunk
    assert (output.shape, np.unique(output).size, bool(output.all())) == ((900, 700), 1, True)

    page.get_by_role("tab", name="Sweep").click()
    page.locator(".gx-axis-spacing select").first.select_option(label="List")
    page.locator(".gx-axis-listed input").first.wait_for()
    sweep(page, "10:500")
    page.locator(".gx-sweep .point").first.wait_for()
    page.locator(".gx-sweep").get_by_role("button", name="Cancel").click()
    page.get_by_text("Cancelled after").wait_for()

    sweep(page, "16, 40, 128")
    page.get_by_text("Finished 3 of 3 points").wait_for()
    chart = page.locator(".gx-sweep .gx-wide")
    chart.scroll_into_view_if_needed()
    chart.locator(".xtick", has_text="128").wait_for()
    points = chart.locator(".trace:has(.point)").first.locator(".point")
    points.nth(2).wait_for()
    points.nth(1).click(force=True)
    shows(page, "40×40")

    page.get_by_role("button", name="Share").click()
    page.wait_for_function("document.querySelector('.gx-share-link').value.includes('m=40')")
    link = page.locator(".gx-share-link").input_value()
    assert link == f"{server.link.partition('?')[0]}?experiment=gemm&m=40&n=40&k=40&data=constant"
    page.goto(link)
    shows(page, "40×40")

    page.get_by_role("tab", name="History").click()
    page.locator("tr", has_text="gemm over size, 3 points").get_by_role("button", name="Pin").click()
    page.get_by_role("button", name="Unpin").wait_for()
    theirs = [r.replace(params=r.params | {"data": "constant"}, device=with_hostile_text(r).device) for r in H100]
    content = to_jsonl([*theirs, *map(with_hostile_text, H100)]) + b"\n" * 3_000_000
    name = "<img src=x onerror=alert(1)>.jsonl"
    page.locator(".gx-history input").set_input_files({"name": name, "mimeType": "text/plain", "buffer": content})
    page.locator(".gx-comparison", has_text=name).get_by_text("Of 2 jobs in common").wait_for()
    report = download(page, "comparison.html", tmp_path / "report.html")

    server.stop()
    page.goto(report.as_uri())
    page.get_by_text("Of 2 jobs in common").wait_for()
    page.locator(".point").first.wait_for()
    assert HOSTILE in page.locator("main").inner_text()
    assert (page.locator("img").count(), faults) == (0, [])


def test_a_double_click_removes_one_history_entry(serve, page, tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_EXPLORER_DATA", str(tmp_path / "data"))
    history = History()
    for number in range(5):
        history.new("file").write(H100[:1], f"file {number}")
    page.goto(serve().link)
    shows(page, "×")
    page.get_by_role("tab", name="History").click()
    page.locator("tr", has_text="file 0").locator(".gx-remove").click()
    page.get_by_text("Removed file 0").wait_for()
    page.locator("tr", has_text="file 3").locator(".gx-remove").hover()
    for count in (1, 2):  # the next row moves under the pointer between the two clicks
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        page.get_by_text("Removed file 3").wait_for()
    page.locator("tr", has_text="file 4").locator(".gx-pin").click()  # handled after both clicks
    page.get_by_role("button", name="Unpin").wait_for()
    assert [entry.name for entry in history.entries() if entry.name] == ["file 4", "file 2", "file 1"]


def sweep_dtypes_too(page, sizes, count):
    page.get_by_role("tab", name="Sweep").click()
    page.locator(".gx-axis-spacing select").first.select_option(label="List")
    page.locator(".gx-axis-name select").nth(1).select_option(label="dtype")
    page.locator(".gx-sweep-status", has_text="dtype =").wait_for()
    page.locator(".gx-axis-listed input").nth(1).fill("float32, float64")
    sweep(page, sizes)
    page.get_by_text(f"Finished {count} of {count} points").wait_for()


def test_switching_views_and_squeezing_the_window_log_no_error(serve, page):
    errors = []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.goto(f"{serve().link}&experiment=gemm&m=16&n=16&k=16")
    shows(page, "16×16")
    sweep_dtypes_too(page, "16, 32", 4)
    page.locator(".gx-sweep .heatmap-label").first.wait_for()
    page.locator(".gx-sweep-head select").select_option(label="Best method's curves")
    page.locator(".gx-sweep .gx-wide .point").first.wait_for()
    page.set_viewport_size({"width": 1, "height": 900})
    page.wait_for_timeout(2000)  # a plot that is out of sight draws late
    page.set_viewport_size({"width": 500, "height": 900})
    page.wait_for_function("document.querySelector('.gx-sweep .gx-wide .main-svg').clientWidth > 400")
    assert errors == []


LABELS_COLLIDE = """() => [...document.querySelectorAll('.gx-sweep .gx-chart')].some(chart => {
  const boxes = [...chart.querySelectorAll('.heatmap-label')].map(label => label.getBoundingClientRect());
  return boxes.some(a => boxes.some(b => a.left < b.left && b.left < a.right && a.top < b.bottom && b.top < a.bottom));
})"""


def test_the_sweep_and_history_tabs_in_jupyterlab(serve, page, tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_EXPLORER_DATA", str(tmp_path / "data"))
    page.goto(serve("lab").link.replace("tour.ipynb", "dashboard.ipynb"))
    page.get_by_text("| Idle").wait_for()
    page.add_style_tag(content=".Toastify { display: none }")  # JupyterLab's own question about news
    page.locator(".jp-Notebook .jp-Cell").first.click()
    page.keyboard.press("Control+Enter")
    shows(page, "×")

    sweep_dtypes_too(page, "10:70:10", 14)
    page.wait_for_function("document.querySelectorAll('.gx-sweep .heatmap-label').length == 4 * 14")
    assert not page.evaluate(LABELS_COLLIDE)
    stored = download(page, "sweep.jsonl", tmp_path / "saved.jsonl")
    assert len(explorer.load(stored)) == 14

    page.get_by_role("button", name="Export").click()
    page.keyboard.press("b")  # the notebook's key for a new cell
    for control in (".gx-field-m .noUi-handle", ".gx-field-m input", '[data-action="start"]'):
        with page.expect_response(
            lambda response: "/checkpoints" in response.url and response.request.method == "POST"
        ):
            page.locator(control).press("Control+s")  # a save ends by making a checkpoint
    page.keyboard.press("b")
    page.get_by_role("button", name="Share").click()
    page.get_by_label("Link to open").fill("http://127.0.0.1:8866/?experiment=gemm&m=33&n=35")
    page.keyboard.press("Enter")
    shows(page, "33×35")

    sweep(page, "20:500")
    page.locator(".gx-stage", has_text="Sweeping").wait_for()
    page.locator(".gx-run").get_by_role("button", name="Cancel").click()
    page.locator(".gx-sweep-status", has_text="Cancelled").wait_for()

    page.get_by_role("tab", name="History").click()
    page.locator("tr", has_text="14 points").get_by_role("button", name="Pin").click()
    page.locator(".gx-history input").set_input_files(stored)
    page.locator(".gx-comparison", has_text="saved.jsonl").get_by_text("Of 14 jobs in common").wait_for()
    assert page.locator(".jp-Notebook .jp-Cell").count() == 1


def test_a_link_runs_only_its_own_job_and_a_reload_keeps_the_settings(serve, page, tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_EXPLORER_DATA", str(tmp_path / "data"))
    page.goto(f"{serve().link}&experiment=gemm&m=30&n=20&k=10&memory_limit=90MB")
    shows(page, "30×20")
    recorded = [result for path in (tmp_path / "data").rglob("*.jsonl") for result in explorer.load(path)]
    assert [result.params["m"] for result in recorded] == [30]

    page.locator(".gx-field-n input").fill("25")
    page.keyboard.press("Enter")
    page.wait_for_url("**n=25*")
    page.reload()
    shows(page, "30×25")
    assert "limit 90 MB" in page.locator(".gx-job").inner_text()


def test_a_table_of_jobs_is_ranked_and_a_row_loads_into_the_controls(serve, page, tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_EXPLORER_DATA", str(tmp_path / "data"))
    (table := tmp_path / "layers.csv").write_text("Name;M;N;Count\nsmall;8;8;1\nlarge;96;80;1000000\nbad;x;8;1\n")
    page.goto(f"{serve().link}&experiment=gemm&m=32&n=32&k=32")
    shows(page, "32×32")
    page.get_by_role("tab", name="Sweep").click()
    page.locator(".gx-sweep input[type=file]").set_input_files(table)
    page.get_by_text("layers.csv, 3 rows").wait_for()
    page.get_by_role("button", name="Start sweep").click()
    page.get_by_text("line 4 (bad): m must be a whole number").wait_for()
    assert page.locator(".gx-ranked .gx-link").all_inner_texts() == ["large", "small"]
    page.get_by_role("button", name="large").click()
    page.locator(".gx-sweep-status", has_text="Loaded large").wait_for()
    shows(page, "96×80")
