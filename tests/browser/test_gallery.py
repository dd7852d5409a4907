"""The gallery and the tabs that explain a result, in Chromium."""

import pytest

from explorer.questions import recording

pytestmark = pytest.mark.browser


def start(serve, page):
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(serve().link)
    page.locator(".gx-stage", has_text="Done").wait_for()
    return errors


def choose(page, words):
    page.get_by_role("dialog").get_by_role("button", name=words).click()
    page.locator(".gx-answer", has_text=words).locator(".gx-answer-text").wait_for()
    assert not page.get_by_role("dialog").is_visible()


def lowest(page):
    parts = page.locator(".gx-answer, .gx-side, .gx-grid .gx-chart")
    return parts.evaluate_all("parts => Math.max(...parts.map(part => part.getBoundingClientRect().bottom + scrollY))")


def test_a_question_then_its_advice_roofline_and_code(serve, page):
    errors = start(serve, page)
    page.locator(".gx-gallery-button").click()
    choose(page, "a prime FFT length")
    assert lowest(page) <= 900
    shape = page.locator(".gx-field-shape input")
    prime, other = (
        int(label.split()[0].replace(",", "")) for label in page.locator(".gx-answer .gx-pill").all_inner_texts()
    )
    for run, length in ((1, other), (0, prime)):
        page.locator(".gx-answer .gx-pill").nth(run).click()
        page.locator(".gx-caption", has_text=f"length {length:,}").wait_for()
        assert shape.input_value() == str(length)

    page.get_by_role("tab", name="Advice").click()
    page.locator('[data-action="try:fft_length"]').click()
    page.locator(".gx-gain", has_text="now takes").wait_for()
    assert int(shape.input_value()) > prime
    assert not page.locator(".gx-answer").is_visible()

    page.get_by_role("tab", name="Roofline").click()
    page.locator(".gx-verdict", has_text="This job is").wait_for()
    page.locator(".gx-roofs .scatterlayer .point").first.wait_for()

    page.get_by_role("tab", name="Code").click()
    page.locator(".gx-code").get_by_role("button", name="row-major").click()
    source = page.locator(".gx-source pre", has_text="cufftPlanMany")
    source.wait_for()
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.locator(".gx-source").get_by_role("button", name="Copy").click()
    page.get_by_role("button", name="Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == source.text_content()
    assert errors == []


def test_every_recorded_answer_is_labelled_and_fits_the_window(serve, page):
    errors = start(serve, page)
    page.locator(".gx-gallery-button").click()
    page.get_by_role("dialog").get_by_role("button", name="GPU recording").click()
    page.locator('[data-action="recording"][aria-pressed="true"]').wait_for()
    page.keyboard.press("Escape")
    for answer in recording.load().values():
        page.locator(".gx-gallery-button").click()
        choose(page, answer.question)
        assert page.locator(".gx-answer-text").text_content() == answer.text
        page.locator(".gx-provenance", has_text=recording.label(answer.results[0])).wait_for()
        assert lowest(page) <= 900, answer.name

    page.set_viewport_size({"width": 390, "height": 844})
    page.get_by_role("tab", name="Kernels").click()
    page.locator(".gx-kernels .gx-waves").first.wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert errors == []
