"""A user's files in Chromium: up, through the job, and down again."""

import numpy as np
import pytest

from explorer.core import units
from explorer.ui.widgets.file_transfer import LIMIT

pytestmark = pytest.mark.browser

HOSTILE = "<img src=x onerror=window.ran=1>"


@pytest.fixture
def uploads(tmp_path, monkeypatch):
    """Lists the copies that the server keeps."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return lambda: list((tmp_path / "tmp").rglob("gpu-explorer-*/*.*"))


def picker(page, place):
    return page.locator(".gx-operand").nth(place)


def open_pickers(page, link):
    page.goto(link)
    page.locator(".gx-stage", has_text="Done").wait_for()
    page.get_by_text("Your own matrices").click()
    picker(page, 1).locator(".gx-chooser option").first.wait_for(state="attached")


def output(page, shape):
    page.locator(".gx-caption", has_text=shape).first.wait_for()
    page.locator(".gx-stage", has_text="Done").wait_for()
    page.get_by_role("button", name="Export").click()
    with page.expect_download() as download:
        page.locator('[data-action="output.npy"]').click()
    return np.load(download.value.path())


def test_two_uploads_give_their_product_and_go_with_the_tab(serve, page, tmp_path, uploads):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-9, 9, (1500, 1000)).astype(float), rng.integers(-9, 9, (1000, 7))
    np.save(tmp_path / "a.npy", a)
    np.savetxt(tmp_path / "b.csv", b, "%d", ",", header="p,q,r,s,t,u,v", comments="")
    assert (tmp_path / "a.npy").stat().st_size > 10 << 20
    with (tmp_path / "vast.npy").open("wb") as vast:
        vast.truncate(LIMIT + 1)
    server = serve()
    open_pickers(page, server.link)

    picker(page, 0).locator("input[type=file]").set_input_files(tmp_path / "vast.npy")
    picker(page, 0).get_by_text(f"up to {units.size(LIMIT)}. For a larger file").wait_for()
    picker(page, 0).locator("input[type=file]").set_input_files(tmp_path / "a.npy")
    picker(page, 1).locator("input[type=file]").set_input_files(tmp_path / "b.csv")
    np.testing.assert_array_equal(output(page, "1500×7"), a @ b)
    assert "1500×1000 float64" in picker(page, 0).inner_text()

    workers = server.workers()
    assert (len(workers), len(uploads())) == (2, 2)
    page.close(run_before_unload=True)
    server.wait_for_exit(workers)
    server.until(lambda: not uploads(), 30)


def test_server_files_hostile_names_and_a_killed_kernel(serve, page, tmp_path, uploads):
    a, b = np.arange(12.0).reshape(3, 4), np.arange(20.0).reshape(4, 5)
    np.savez(tmp_path / "both.npz", **{HOSTILE: a, "B": b})
    np.save(tmp_path / "b.npy", b)
    np.save(tmp_path / "private.npy", b)
    server = serve("--files", str(tmp_path / "b.npy"))
    open_pickers(page, f"{server.link}&experiment=gemm&a={tmp_path / 'private.npy'}&files={tmp_path / 'private.npy'}")
    assert picker(page, 1).locator(".gx-chooser option").all_inner_texts()[1:] == ["b.npy"]
    assert page.locator(".gx-preview").count() == 0

    content = {"name": f"{HOSTILE}.npz", "mimeType": "text/html", "buffer": (tmp_path / "both.npz").read_bytes()}
    picker(page, 0).locator("input[type=file]").set_input_files(content)
    picker(page, 0).locator(".gx-variable select").select_option(index=1)
    picker(page, 1).locator(".gx-chooser select").select_option(label="b.npy")
    np.testing.assert_array_equal(output(page, "3×5"), a @ b)
    page.keyboard.press("Escape")
    page.get_by_role("tab", name="Conditions").click()
    page.get_by_text(f"{HOSTILE}.npz:{HOSTILE}").first.wait_for()
    assert (page.locator("img[src=x]").count(), page.evaluate("window.ran")) == (0, None)

    workers = server.workers()
    assert len(uploads()) == 1
    workers[0].parent().kill()
    server.wait_for_exit(workers)
    page.locator("#gx-lost").wait_for(timeout=40_000)
    assert not uploads()
