"""The dashboard in Chromium, served by the command itself."""

import http.client
import os
import signal
from urllib.parse import urlsplit

import pytest

pytestmark = pytest.mark.browser


def finished(page, shape):
    page.locator(".gx-caption", has_text=shape).first.wait_for()
    page.locator(".gx-stage", has_text="Done").wait_for()
    page.wait_for_function("document.querySelectorAll('.gx-grid .js-plotly-plot').length == 4")


def enter(page, name, text):
    box = page.locator(f".gx-field-{name} input")
    box.fill(text)
    box.press("Enter")


def ink(page):
    return page.locator(".gx-grid .xtick text").first.evaluate("tick => tick.style.fill")


def status(link, path, **headers):
    connection = http.client.HTTPConnection(urlsplit(link).netloc, timeout=30)
    try:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.getheader("Location", "")
    finally:
        connection.close()


def test_voila_from_the_first_chart_to_closing_the_tab(serve, page):
    server, errors = serve(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(server.link)
    finished(page, "×")
    assert "token" not in page.url
    for chart in page.locator(".gx-grid .gx-chart, .gx-side, .gx-headline").all():
        place = chart.bounding_box()
        assert place["y"] + place["height"] <= 900

    page.get_by_label("Keep sizes equal").check()
    enter(page, "m", "63")
    finished(page, "63×63")
    page.locator(".gx-field-m .noUi-handle").press("ArrowRight")
    finished(page, "80×80")

    enter(page, "alpha", "<b>two</b>")
    page.locator(".gx-field-alpha .gx-message", has_text="<b>two</b>").wait_for()
    enter(page, "alpha", "2")
    finished(page, "80×80")

    page.get_by_role("tab", name="Methods").click()
    page.locator(".gx-table .gx-is-ok").first.wait_for()

    light = ink(page)
    page.locator(".gx-icon-button").click()
    page.wait_for_function("was => document.querySelector('.gx-grid .xtick text').style.fill != was", arg=light)

    page.set_viewport_size({"width": 390, "height": 844})
    page.wait_for_function("[...document.querySelectorAll('.gx-grid .main-svg')].every(s => s.clientWidth < 390)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert errors == []

    workers = server.workers()
    assert len(workers) == 1
    page.close(run_before_unload=True)
    server.wait_for_exit(workers)


def test_killing_the_server_leaves_no_worker_and_the_page_says_so(serve, page):
    server = serve()
    page.goto(server.link)
    finished(page, "×")
    workers = server.workers()
    assert workers
    server.process.kill()
    server.wait_for_exit(workers)
    page.locator("#gx-lost").wait_for()


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_stops_the_server_and_its_worker_quietly(serve):
    server = serve()
    assert server.link
    workers = server.workers()
    assert workers
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(60) == 0
    server.wait_for_exit(workers)
    assert server.log.read_text().endswith("Press Ctrl-C to stop.\n")


def test_nobody_gets_in_without_the_token(serve):
    server = serve()
    link = server.link
    for path in ("/", "/?token=wrong"):
        code, target = status(link, path)
        assert (code, urlsplit(target).path) == (302, "/login")
    assert status(link, f"/?{urlsplit(link).query}", Host="example.invalid")[0] == 403
    assert status(link, f"/?{urlsplit(link).query}")[0] == 200


@pytest.mark.parametrize("command", [[], ["lab"]])
def test_a_page_without_the_current_token_says_where_the_link_is_and_accepts_it(serve, page, command):
    link = serve(*command).link
    address = f"{link.partition('?')[0]}?experiment=fft"
    page.goto(address)
    assert "prints a new link in its terminal" in page.locator("main").inner_text()
    page.get_by_label("paste the new link").fill(f"{address}&token=0123")
    page.keyboard.press("Enter")
    page.get_by_text("That is not the current link").wait_for()
    page.get_by_label("paste the new link").fill(link)
    with page.expect_response(address) as arriving:
        page.keyboard.press("Enter")
    assert arriving.value.ok


def test_jupyterlab_opens_the_tour_in_the_data_folder(serve, page, tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_EXPLORER_DATA", str(tmp_path / "data"))
    page.goto(serve("lab").link)
    page.locator(".jp-RenderedMarkdown", has_text="Run the cells in order").wait_for()
    assert (tmp_path / "data" / "notebooks" / "tour.ipynb").is_file()


def test_jupyterlab_shows_the_dashboard_and_follows_its_theme(serve, page, tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_EXPLORER_DATA", str(tmp_path / "data"))
    server = serve("lab")
    link = server.link.replace("tour.ipynb", "dashboard.ipynb")
    assert "Warning" not in server.log.read_text()
    page.goto(link)
    page.get_by_text("| Idle").wait_for()
    page.locator(".jp-Notebook .jp-Cell").first.click()
    page.keyboard.press("Control+Enter")
    page.locator(".gx-stage", has_text="Done").wait_for()
    page.get_by_label("Keep sizes equal").check()
    enter(page, "m", "63")
    finished(page, "63×63")

    light = ink(page)
    page.get_by_role("menuitem", name="Settings").click()
    page.locator(".lm-Menu-itemLabel").get_by_text("Theme", exact=True).click()
    page.get_by_text("JupyterLab Dark", exact=True).click()
    page.wait_for_function("was => document.querySelector('.gx-grid .xtick text').style.fill != was", arg=light)
